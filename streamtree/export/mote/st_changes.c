/* The records of updates and snapshots, and the keys that name a tree's nodes.
 *
 * A key is a hash of the splits on a node's path, so it means the same in every copy of the tree.
 */
#include <math.h>
#include <string.h>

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

/* Reads a split, and adds it to the hashes of its children's keys, if there are any. */
static void read_split(st_reader *in, st_split *split, uint64_t *keys)
{
    memset(split, 0, sizeof *split);
    split->packed.start = in->at;
    st_read_array(in, 5, 5);
    split->feature = (uint16_t)st_read_natural(in, ST_FEATURES - 1);
    hash(keys, split->feature, 4);

    st_bytes threshold = st_read_raw(in, 9);
    uint64_t bits = 0;
    for (size_t i = 1; i < threshold.size; i++) bits = bits << 8 | threshold.start[i];
    split->threshold = st_float_below(bits);
    st_require(in, threshold.size && threshold.start[0] == FLOAT64_MARKER && !isnan(split->threshold));
    hash(keys, bits, 8);

    split->missing_left = st_read_flag(in);
    hash(keys, split->missing_left, 1);
    st_read_natural(in, UINT64_MAX); /* its importance */
    size_t room = st_rooms[split->feature];
    for (size_t n_left = st_read_array(in, room > 0, room); n_left; n_left--) {
        size_t category = (size_t)st_read_natural(in, room - 1);
        split->left_categories[category / 8] |= (uint8_t)(1 << category % 8);
        hash(keys, category, 4);
    }
    split->packed.size = (size_t)(in->at - split->packed.start);
}

bool st_unpack_split(st_bytes packed, st_split *split)
{
    st_reader in = st_reader_of(packed);
    read_split(&in, split, NULL);
    return st_read_all(&in);
}

/* Reads the exponents of a leaf's bin widths, which it may lack. */
static st_bytes read_widths(st_reader *in)
{
    st_bytes widths = st_read_bytes(in);
    st_require(in, widths.size == 0 || widths.size == ST_NUMERIC);
    return widths;
}

float st_width_of(st_bytes widths, int numeric)
{
    int code = (size_t)numeric < widths.size ? widths.start[numeric] : NO_WIDTH;
    return code == NO_WIDTH ? 0 : ldexpf(1, code < 128 ? code : code - 256);
}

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
        read_split(in, &change->split, change->child_keys);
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
        read_split(in, &record->split, NULL);
        st_require(in, st_read_nil(in));
    }
    if (!st_read_nil(in)) record->trunk = st_read_any(in);
    return st_require(in, !has_alternative);
}

/* Writes some MessagePack, or a nil if there is none. */
static void write_or_nil(st_writer *out, st_bytes packed)
{
    if (packed.size) {
        st_write_raw(out, packed);
    } else {
        st_write_nil(out);
    }
}

void st_write_record(st_writer *out, const st_record *record)
{
    static const uint8_t blank_bytes[] = {0x96, 0x90, 0x90, 0xC4, 0, 0xC4, 0, 0xC4, 0, 0};
    const st_bytes blank = {blank_bytes, sizeof blank_bytes}, none = {NULL, 0};
    st_bytes latest = record->predictor.size ? record->predictor : blank;
    st_write_array(out, 5);
    st_write_natural(out, record->key);
    st_write_flag(out, false);
    write_or_nil(out, record->is_leaf ? none : record->split.packed);
    if (record->is_leaf) {
        st_write_array(out, 5);
        st_write_integer(out, record->born);
        st_write_bytes(out, record->widths);
        /* A mote has dropped what a refreshed leaf inherited. A root can do without that. */
        st_write_raw(out, record->is_refreshed ? blank : latest);
        write_or_nil(out, record->is_refreshed ? latest : none);
        st_write_flag(out, record->is_resting);
    } else {
        st_write_nil(out);
    }
    write_or_nil(out, record->trunk);
}
