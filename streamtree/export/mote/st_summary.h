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

typedef struct {
    const uint8_t *in;
    uint8_t *out; /* NULL when reading */
    size_t size;  /* in bytes */
    uint32_t at;  /* in bits; each byte's lowest comes first */
    bool has_failed;
} st_tape;

/* A summary that is being written or read, and what is known so far of its current leaf. */
typedef struct {
    st_tape tape;
    st_head *head;
    uint32_t rows;
    float scale; /* near the spread of a regression leaf's residuals */
    int used;    /* by the last histogram */
    st_hint *hints;
} st_stream;

/* st_tape.c */
bool st_tape_require(st_tape *tape, bool holds);
int st_bit_length(uint64_t value);
int st_order_for(uint64_t count);
uint64_t st_code_bits(st_tape *tape, uint64_t value, int n_bits);
bool st_code_flag(st_tape *tape, bool flag);
uint64_t st_code_natural(st_tape *tape, uint64_t value, int order);
uint32_t st_code_count(st_tape *tape, uint32_t count, int order, uint32_t most);
uint64_t st_code_rice(st_tape *tape, uint64_t value, int order);
int64_t st_code_signed(st_tape *tape, int64_t value, int order);
float st_code_in_steps(st_tape *tape, float value, float step, int order);
int st_code_exponent(st_tape *tape, float value, int usual_exponent);
float st_power_of_two(int exponent);
int64_t st_whole(float value);

/* st_sums.c */
void st_write_sums(st_stream *out, st_summary_space *space);
void st_add_sums(st_stream *in, st_summary_space *space, const st_head *before, const st_head *after);

#endif
