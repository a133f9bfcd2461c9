/* What st_summary.c, st_sums.c and st_tape.c share.
 *
 * A *tape* is a stream of bits that one function both writes and reads, so the two directions cannot
 * disagree. To *code* a value is to write or to read it, as the tape says. When writing, a function here
 * returns the value that it wrote, as it was rounded. When reading, it ignores the value and returns what it
 * read. After its first failure a tape reads zeros and writes nothing, so a whole summary needs only one
 * check, at its end.
 */
#ifndef ST_SUMMARY_H
#define ST_SUMMARY_H

#include "st_model.h"

/* st_tape.c */

typedef struct {
    const uint8_t *in;
    uint8_t *out; /* NULL when reading */
    size_t size;  /* in bytes */
    uint32_t at;  /* in bits; each byte's lowest comes first */
    bool has_failed;
} st_tape;

/* Fails the tape unless a condition holds, and returns whether it is still sound. */
bool st_tape_require(st_tape *tape, bool holds);

/* Returns the number of bits in a value, without its leading zeros. */
int st_bit_length(uint64_t value);

/* Returns the order of the code that suits a count of about this size. */
int st_order_for(uint64_t count);

/* Codes the low bits of a value. */
uint64_t st_code_bits(st_tape *tape, uint64_t value, int n_bits);

/* Codes a flag in one bit. */
bool st_code_flag(st_tape *tape, bool flag);

/* Codes a natural number below 2^53, in the Exp-Golomb code of this order. */
uint64_t st_code_natural(st_tape *tape, uint64_t value, int order);

/* Codes a natural number, which must be at most `most`. */
uint32_t st_code_count(st_tape *tape, uint32_t count, int order, uint32_t most);

/* Codes a natural number in the Rice code of this order, which is shorter near 2^order. */
uint64_t st_code_rice(st_tape *tape, uint64_t value, int order);

/* Codes an integer, for which 0, -1, 1, -2 become the natural numbers 0, 1, 2, 3. */
int64_t st_code_signed(st_tape *tape, int64_t value, int order);

/* Codes a number as a whole multiple of `step`. */
float st_code_in_steps(st_tape *tape, float value, float step, int order);

/* Codes the exponent of the greatest power of two that is at most a positive number, and returns it. */
int st_code_exponent(st_tape *tape, float value, int usual_exponent);

/* Returns a power of two. It is never 0, but it is infinite if it is too large for a float. */
float st_power_of_two(int exponent);

/* Rounds a number to an integer that any code can hold. NAN gives 0. */
int64_t st_whole(float value);

/* st_sums.c */

/* A summary that is being written or read, and what is known so far of its current leaf. */
typedef struct {
    st_tape tape;
    st_head *head;
    uint32_t rows;
    float scale; /* near the spread of a regression leaf's residuals */
    int used;    /* by the last histogram */
    st_hint *hints;
} st_stream;

/* Writes the sums in the work space, which this destroys. */
void st_write_sums(st_stream *out, st_summary_space *space);

/* Reads some sums, and adds them to those in the work space. The heads are of those, before and after. */
void st_add_sums(st_stream *in, st_summary_space *space, const st_head *before, const st_head *after);

#endif
