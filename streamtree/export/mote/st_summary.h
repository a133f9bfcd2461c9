/* Writing a node's counts as a summary, and adding two summaries without unpacking either. */
#ifndef ST_SUMMARY_H
#define ST_SUMMARY_H

#include "st_model.h"
#include "st_tape.h"

/* Writes the tallies, and the statistics of the leaves at some places. If they do not fit, it tries again
 * with wider bins. It returns the size, or 0 if even those do not fit. */
size_t st_summary_write(const st_model *model, st_space *space, const uint16_t *places, size_t n_leaves,
                        uint8_t *out, size_t room);

/* Writes the sum of two summaries, as above. It also returns 0 if one is malformed, or counts 2^31 rows. */
size_t st_summary_add(st_space *space, size_t n_tallies, size_t n_leaves, st_bytes ours, st_bytes theirs,
                      uint8_t *out, size_t room);

/* The rest is for st_summary.c and st_sums.c. */

/* A summary that is being written or read, and what is known so far of its current leaf. */
typedef struct {
    st_tape tape;
    st_head head;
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
