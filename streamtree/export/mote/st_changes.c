/* Reading splits, the changes in an update, and the records in a snapshot.
 *
 * A node's *key* is a hash of the splits on its path, so it means the same in every copy of the tree.
 */
#include "st_wire.h"

#define FNV_OFFSET 0xCBF29CE484222325u
#define FNV_PRIME 0x100000001B3u
#define FLOAT64_MARKER 0xCB
#define NO_WIDTH 0x80

/* Adds the low bytes of a word, the lowest first, to the FNV-1a hashes of two keys, if there are any. */
static void hash(uint64_t *keys, uint64_t word, int size)
{
    for (int i = 0; keys && i < size; i++, word >>= 8) {
        keys[0] = (keys[0] ^ (word & 0xFF)) * FNV_PRIME;
        keys[1] = (keys[1] ^ (word & 0xFF)) * FNV_PRIME;
    }
}

/* Checks a split and returns its bytes. It adds the split to the hashes of its children's keys, if given. */
static st_bytes read_split(st_reader *in, uint64_t *keys)
{
    const uint8_t *start = in->at;
    st_read_array(in, 5, 5);
    size_t feature = (size_t)st_read_natural(in, ST_FEATURES - 1), room = st_rooms[feature];
    hash(keys, feature, 4);
    st_require(in, st_read_word(in, 1) == FLOAT64_MARKER);
    uint64_t threshold = st_read_word(in, 8);
    st_require(in, !isnan(st_float_below(threshold)));
    hash(keys, threshold, 8);
    hash(keys, st_read_flag(in), 1); /* whether a missing reading goes left */
    st_read_natural(in, UINT64_MAX); /* its importance */
    for (size_t n_left = st_read_array(in, room > 0, room); n_left; n_left--) {
        hash(keys, st_read_natural(in, room - 1), 4);
    }
    return (st_bytes){start, (size_t)(in->at - start)};
}

/* Returns whether a row goes left at a split that has been checked. */
bool st_goes_left(st_bytes split, const float *x)
{
    st_reader in = st_reader_of(split);
    st_read_array(&in, 5, 5);
    size_t feature = (size_t)st_read_natural(&in, ST_FEATURES - 1);
    float threshold = st_read_number(&in); /* rounded down, so a float compares as with the original */
    bool missing_left = st_read_flag(&in);
    if (isnan(x[feature])) return missing_left;
    if (!st_rooms[feature]) return x[feature] <= threshold;
    st_read_natural(&in, UINT64_MAX); /* its importance */
    for (size_t n_left = st_read_array(&in, 0, SIZE_MAX); n_left; n_left--) {
        if ((uint16_t)st_read_natural(&in, UINT16_MAX) == floorf(x[feature])) return true;
    }
    return false;
}

/* Reads the exponents of a leaf's bin widths, which it may lack. */
static st_bytes read_widths(st_reader *in)
{
    st_bytes widths = st_read_bytes(in);
    st_require(in, widths.size == 0 || widths.size == ST_NUMERIC);
    return widths;
}

/* Returns the width of the finest bins that a leaf may use for a numeric feature. */
float st_width_of(st_bytes widths, int numeric)
{
    int code = (size_t)numeric < widths.size ? widths.start[numeric] : NO_WIDTH;
    return code == NO_WIDTH ? 0 : ldexpf(1, code < 128 ? code : code - 256);
}

/* Reads one change of an update, and returns whether it is well formed. Its predictors and trunk are only
 * delimited, so unpack them before you believe them. */
bool st_read_change(st_reader *in, st_change *change)
{
    static const uint8_t lengths[] = {[ST_GROW] = 6, [ST_REFRESH] = 3, [ST_TRUNK] = 3, [ST_REST] = 3};
    st_reader start = *in;
    memset(change, 0, sizeof *change);
    size_t length = st_read_array(in, 3, 6);
    change->kind = (st_change_kind)st_read_natural(in, ST_REST);
    if (!st_require(in, length == lengths[change->kind])) return false;
    if (change->kind == ST_TRUNK) {
        *in = start;
        change->packed[0] = st_read_any(in);
        return !in->has_failed;
    }
    change->key = st_read_natural(in, UINT64_MAX);
    if (change->kind == ST_GROW) {
        change->child_keys[0] = (FNV_OFFSET ^ '<') * FNV_PRIME;
        change->child_keys[1] = (FNV_OFFSET ^ '>') * FNV_PRIME;
        hash(change->child_keys, change->key, 8);
        change->split = read_split(in, change->child_keys);
        change->widths = read_widths(in);
        change->packed[0] = st_read_any(in);
        change->packed[1] = st_read_any(in);
    } else if (change->kind == ST_REFRESH) {
        change->packed[0] = st_read_any(in);
    } else {
        change->is_resting = st_read_flag(in);
    }
    return !in->has_failed;
}

/* Reads one node of a snapshot, as st_read_change does. */
bool st_read_record(st_reader *in, st_record *record)
{
    memset(record, 0, sizeof *record);
    st_read_array(in, 5, 5);
    record->key = st_read_natural(in, UINT64_MAX);
    bool has_alternative = st_read_flag(in);
    record->is_leaf = st_read_nil(in);
    if (record->is_leaf) {
        st_read_array(in, 5, 5);
        record->born = st_read_integer(in);
        record->widths = read_widths(in);
        record->predictor = st_read_any(in);
        record->is_refreshed = !st_read_nil(in);
        if (record->is_refreshed) record->predictor = st_read_any(in);
        record->is_resting = st_read_flag(in);
    } else {
        record->split = read_split(in, NULL);
        st_require(in, st_read_nil(in));
    }
    if (!st_read_nil(in)) record->trunk = st_read_any(in);
    return st_require(in, !has_alternative);
}
