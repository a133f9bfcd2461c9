/* MessagePack, without the maps, texts and extensions that no message has.
 *
 * A value starts with a *marker* byte. A small value is part of its marker. Otherwise the marker says how
 * many bytes follow, the most significant first.
 */
#include "st_pack.h"

enum {
    SHORT_ARRAY = 0x90,
    NIL = 0xC0,
    NO = 0xC2,
    YES = 0xC3,
    BYTES = 0xC4, /* and the next two, for lengths of 1, 2 and 4 bytes */
    FLOAT32 = 0xCA,
    FLOAT64 = 0xCB,
    UNSIGNED = 0xCC, /* and the next three, for 1, 2, 4 and 8 bytes */
    SIGNED = 0xD0,   /* likewise */
    ARRAY = 0xDC,    /* and the next, for lengths of 2 and 4 bytes */
    SMALL_NEGATIVE = 0xE0
};

typedef enum { IS_INVALID, IS_NIL, IS_FLAG, IS_NATURAL, IS_NEGATIVE, IS_FLOAT, IS_BYTES, IS_ARRAY } type;

/* Returns a reader that stands at the start of some bytes. */
st_reader st_reader_of(st_bytes bytes)
{
    st_reader in = {bytes.start, bytes.start, bytes.size ? bytes.start + bytes.size : bytes.start, false};
    return in;
}

/* Fails the reader unless a condition holds, and returns whether it is still sound. */
bool st_require(st_reader *in, bool holds)
{
    in->has_failed |= !holds;
    return !in->has_failed;
}

/* Returns whether all the bytes were read, without a failure. */
bool st_read_all(const st_reader *in)
{
    return !in->has_failed && in->at == in->end;
}

/* Takes the next bytes as they are. It returns none if there are too few. */
st_bytes st_read_raw(st_reader *in, size_t size)
{
    st_bytes bytes = {in->at, 0};
    if (size && st_require(in, size <= (size_t)(in->end - in->at))) {
        bytes.size = size;
        in->at += size;
    }
    return bytes;
}

/* Returns the float that these bits stand for. */
float st_float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Returns the bits of a float. */
uint32_t st_bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Rounds the 64-bit float of these bits down to a float. A finite one stays finite. */
float st_float_below(uint64_t bits)
{
    const uint32_t greatest = 0x7F7FFFFF;
    bool is_negative = bits >> 63;
    int exponent = (int)(bits >> 52 & 0x7FF) - 1023 + 127;
    if (exponent == 0x7FF - 1023 + 127) return bits << 12 ? NAN : is_negative ? -INFINITY : INFINITY;
    /* A float of too small an exponent has fewer bits. */
    uint64_t digits = bits << 12 >> 12 | (uint64_t)(bits << 1 != 0) << 52;
    int n_lost = exponent > 0 ? 29 : ST_MIN(30 - exponent, 63);
    uint64_t size = ((uint64_t)ST_MAX(exponent - 1, 0) << 23) + (digits >> n_lost);
    size += is_negative && digits << (64 - n_lost) != 0;
    return st_float_of((uint32_t)is_negative << 31 | (uint32_t)ST_MIN(size, greatest));
}

/* Reads an unsigned integer of this many bytes, the most significant first. */
uint64_t st_read_word(st_reader *in, size_t size)
{
    st_bytes bytes = st_read_raw(in, size);
    uint64_t word = 0;
    for (size_t i = 0; i < bytes.size; i++) word = word << 8 | bytes.start[i];
    return word;
}

/* Reads the start of a value, and returns its type. `word` gets a flag, a natural number, -1 - n for a
 * negative number n, the bits of a 32-bit float, or a length. */
static type read_start(st_reader *in, uint64_t *word)
{
    unsigned marker = (unsigned)st_read_word(in, 1);
    type found = IS_INVALID;
    *word = 0;
    if (marker < 0x80 || marker >= SMALL_NEGATIVE) {
        found = marker < 0x80 ? IS_NATURAL : IS_NEGATIVE;
        *word = marker < 0x80 ? marker : 0xFF - marker;
    } else if (marker >= UNSIGNED && marker < SIGNED + 4) {
        unsigned n_bits = 8u << (marker & 3);
        *word = st_read_word(in, n_bits / 8);
        found = marker >= SIGNED && *word >> (n_bits - 1) ? IS_NEGATIVE : IS_NATURAL;
        *word ^= found == IS_NEGATIVE ? UINT64_MAX >> (64 - n_bits) : 0;
    } else if (marker >= BYTES && marker < BYTES + 3) {
        found = IS_BYTES;
        *word = st_read_word(in, 1u << (marker - BYTES));
    } else if ((marker & 0xF0) == SHORT_ARRAY || marker == ARRAY || marker == ARRAY + 1) {
        found = IS_ARRAY;
        *word = marker < ARRAY ? marker - SHORT_ARRAY : st_read_word(in, 2u << (marker - ARRAY));
    } else if (marker == FLOAT32 || marker == FLOAT64) {
        found = IS_FLOAT;
        *word = st_read_word(in, marker == FLOAT32 ? 4 : 8);
        if (marker == FLOAT64) *word = st_bits_of(st_float_below(*word));
    } else if (marker == NIL || marker == NO || marker == YES) {
        found = marker == NIL ? IS_NIL : IS_FLAG;
        *word = marker == YES;
    }
    /* Each element takes at least a byte, so no loop over a length can outlast the payload. */
    st_require(in, (found != IS_ARRAY && found != IS_BYTES) || *word <= (uint64_t)(in->end - in->at));
    return st_require(in, found != IS_INVALID) ? found : IS_INVALID;
}

/* Reads the start of a value that must be of this type, and whose word must be in this range. */
static uint64_t read_typed(st_reader *in, type wanted, uint64_t least, uint64_t most)
{
    uint64_t word;
    type found = read_start(in, &word);
    return st_require(in, found == wanted && word >= least && word <= most) ? word : 0;
}

/* Reads an integer from 0 to `most`. */
uint64_t st_read_natural(st_reader *in, uint64_t most)
{
    return read_typed(in, IS_NATURAL, 0, most);
}

/* Reads an integer of either sign, which must fit 32 bits. */
int32_t st_read_integer(st_reader *in)
{
    uint64_t word;
    type found = read_start(in, &word);
    if (!st_require(in, (found == IS_NATURAL || found == IS_NEGATIVE) && word <= INT32_MAX)) return 0;
    return found == IS_NATURAL ? (int32_t)word : -1 - (int32_t)word;
}

/* Reads a float or an integer. A 64-bit float is rounded down, and NaN fails. */
float st_read_number(st_reader *in)
{
    uint64_t word;
    type found = read_start(in, &word);
    float value = found == IS_FLOAT ? st_float_of((uint32_t)word) : (float)(word + (found == IS_NEGATIVE));
    st_require(in, (found == IS_FLOAT || found == IS_NATURAL || found == IS_NEGATIVE) && !isnan(value));
    return in->has_failed ? 0.0f : found == IS_NEGATIVE ? -value : value;
}

/* Reads true or false. */
bool st_read_flag(st_reader *in)
{
    return read_typed(in, IS_FLAG, 0, 1);
}

/* Reads a nil if one is next, and returns whether it did. */
bool st_read_nil(st_reader *in)
{
    bool is_nil = !in->has_failed && in->at != in->end && *in->at == NIL;
    st_read_raw(in, is_nil);
    return is_nil;
}

/* Reads the length of an array, which must be in this range. */
size_t st_read_array(st_reader *in, size_t least, size_t most)
{
    return (size_t)read_typed(in, IS_ARRAY, least, most);
}

/* Reads a string of bytes. */
st_bytes st_read_bytes(st_reader *in)
{
    return st_read_raw(in, (size_t)read_typed(in, IS_BYTES, 0, SIZE_MAX));
}

/* Passes over a value of any type, and returns its MessagePack. */
st_bytes st_read_any(st_reader *in)
{
    st_bytes value = {in->at, 0};
    for (uint64_t n_awaited = 1; n_awaited && !in->has_failed; n_awaited--) {
        uint64_t length;
        type found = read_start(in, &length);
        n_awaited += found == IS_ARRAY ? length : 0;
        st_read_raw(in, found == IS_BYTES ? (size_t)length : 0);
    }
    value.size = in->has_failed ? 0 : (size_t)(in->at - value.start);
    return value;
}

/* Writing. Each function writes what its namesake reads, in the shortest form. */

void st_write_raw(st_writer *out, st_bytes bytes)
{
    out->has_failed |= bytes.size > (size_t)(out->end - out->at);
    if (bytes.size && !out->has_failed) {
        memmove(out->at, bytes.start, bytes.size);
        out->at += bytes.size;
    }
}

/* Writes a marker, and then the low bytes of a word. */
static void write_start(st_writer *out, unsigned marker, uint64_t word, size_t size)
{
    uint8_t bytes[9] = {(uint8_t)marker};
    for (size_t i = size; i > 0; i--, word >>= 8) bytes[i] = (uint8_t)word;
    st_write_raw(out, (st_bytes){bytes, size + 1});
}

/* Returns 0, 1, 2 or 3 for a word that needs 1, 2, 4 or 8 bytes. */
static unsigned size_class(uint64_t word)
{
    return (unsigned)((word > UINT8_MAX) + (word > UINT16_MAX) + (word > UINT32_MAX));
}

void st_write_natural(st_writer *out, uint64_t value)
{
    bool is_small = value < 0x80;
    unsigned width = size_class(value);
    write_start(out, is_small ? (unsigned)value : UNSIGNED + width, value, is_small ? 0 : 1u << width);
}

void st_write_integer(st_writer *out, int32_t value)
{
    if (value >= 0) {
        st_write_natural(out, (uint64_t)value);
    } else if (value >= -32) {
        write_start(out, (uint8_t)value, 0, 0);
    } else {
        unsigned width = size_class(2 * (uint64_t)(-1 - value));
        write_start(out, SIGNED + width, (uint64_t)value, 1u << width);
    }
}

void st_write_nil(st_writer *out)
{
    write_start(out, NIL, 0, 0);
}

void st_write_flag(st_writer *out, bool flag)
{
    write_start(out, flag ? YES : NO, 0, 0);
}

void st_write_array(st_writer *out, size_t length)
{
    if (length < 16) write_start(out, SHORT_ARRAY + (unsigned)length, 0, 0);
    else write_start(out, ARRAY, length, 2); /* no payload has room for a longer one */
}

/* Begins a string of bytes, which the caller then writes raw. */
void st_write_bytes_head(st_writer *out, size_t size)
{
    write_start(out, BYTES + size_class(size), size, 1u << size_class(size));
}

void st_write_bytes(st_writer *out, st_bytes bytes)
{
    st_write_bytes_head(out, bytes.size);
    st_write_raw(out, bytes);
}
