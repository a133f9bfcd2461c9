/* The part of MessagePack that nodes use.
 *
 * After its first failure a reader returns zeros, and a writer writes nothing. So a whole message needs only
 * one check, at its end.
 */
#ifndef ST_PACK_H
#define ST_PACK_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define ST_MIN(a, b) ((a) < (b) ? (a) : (b))
#define ST_MAX(a, b) ((a) > (b) ? (a) : (b))
#define ST_CLIP(value, low, high) ST_MIN(ST_MAX(value, low), high)
/* Readings and targets count as if they were within this of 0, so that no sum of squares overflows. */
#define ST_LARGEST 1e15f

/* Bytes that something else owns. */
typedef struct {
    const uint8_t *start;
    size_t size;
} st_bytes;

#define ST_NO_BYTES ((st_bytes){NULL, 0})

typedef struct {
    const uint8_t *start, *at, *end;
    bool has_failed;
} st_reader;

typedef struct {
    uint8_t *start, *at, *end;
    bool has_failed;
} st_writer;

st_reader st_reader_of(st_bytes bytes);
bool st_require(st_reader *in, bool holds);
bool st_read_all(const st_reader *in);
st_bytes st_read_raw(st_reader *in, size_t size);
float st_float_of(uint32_t bits);
uint32_t st_bits_of(float value);
float st_float_below(uint64_t bits);
uint64_t st_read_word(st_reader *in, size_t size);
uint64_t st_read_natural(st_reader *in, uint64_t most);
int32_t st_read_integer(st_reader *in);
float st_read_number(st_reader *in);
bool st_read_flag(st_reader *in);
bool st_read_nil(st_reader *in);
size_t st_read_array(st_reader *in, size_t least, size_t most);
st_bytes st_read_bytes(st_reader *in);
st_bytes st_read_any(st_reader *in);
void st_write_raw(st_writer *out, st_bytes bytes);
void st_write_natural(st_writer *out, uint64_t value);
void st_write_integer(st_writer *out, int32_t value);
void st_write_nil(st_writer *out);
void st_write_flag(st_writer *out, bool flag);
void st_write_array(st_writer *out, size_t length);
void st_write_bytes_head(st_writer *out, size_t size);
void st_write_bytes(st_writer *out, st_bytes bytes);

#endif
