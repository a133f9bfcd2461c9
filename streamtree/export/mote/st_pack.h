/* The part of MessagePack that nodes use.
 *
 * After its first failure a reader returns zeros, and a writer writes nothing. So a whole message needs only
 * one check, at its end.
 */
#ifndef ST_PACK_H
#define ST_PACK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ST_MIN(a, b) ((a) < (b) ? (a) : (b))
#define ST_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Bytes that something else owns. */
typedef struct {
    const uint8_t *start;
    size_t size;
} st_bytes;

typedef struct {
    const uint8_t *start, *at, *end;
    bool has_failed;
} st_reader;

typedef struct {
    uint8_t *start, *at, *end;
    bool has_failed;
} st_writer;

/* Returns a reader that stands at the start of some bytes. */
st_reader st_reader_of(st_bytes bytes);

/* Fails the reader unless a condition holds, and returns whether it is still sound. */
bool st_require(st_reader *in, bool holds);

/* Returns whether all the bytes were read, without a failure. */
bool st_read_all(const st_reader *in);

/* Takes the next bytes as they are. It returns none if there are too few. */
st_bytes st_read_raw(st_reader *in, size_t size);

/* Reads an integer from 0 to `most`. */
uint64_t st_read_natural(st_reader *in, uint64_t most);

/* Reads an integer of either sign, which must fit 32 bits. */
int32_t st_read_integer(st_reader *in);

/* Reads a float or an integer. A 64-bit float is rounded down, and NaN fails. */
float st_read_number(st_reader *in);

/* Reads true or false. */
bool st_read_flag(st_reader *in);

/* Reads a nil if one is next, and returns whether it did. */
bool st_read_nil(st_reader *in);

/* Reads the length of an array, which must be in this range. */
size_t st_read_array(st_reader *in, size_t least, size_t most);

/* Reads a string of bytes. */
st_bytes st_read_bytes(st_reader *in);

/* Passes over a value of any kind, and returns its MessagePack. */
st_bytes st_read_any(st_reader *in);

/* Each of these writes what its namesake reads, in the shortest form. */
void st_write_raw(st_writer *out, st_bytes bytes);
void st_write_natural(st_writer *out, uint64_t value);
void st_write_integer(st_writer *out, int32_t value);
void st_write_flag(st_writer *out, bool flag);
void st_write_nil(st_writer *out);
void st_write_array(st_writer *out, size_t length);
void st_write_bytes(st_writer *out, st_bytes bytes);

/* Begins a string of bytes, which the caller then writes raw. */
void st_write_bytes_head(st_writer *out, size_t size);

/* Returns the float that these bits stand for. */
float st_float_of(uint32_t bits);

/* Rounds the 64-bit float of these bits down to a float. A finite one stays finite. */
float st_float_below(uint64_t bits);

#endif
