/* The sums from which the root fits a leaf's linear model, as they travel at the end of the leaf's summary.
 *
 * Each term has a *step* near its standard deviation. The classes' totals travel in such steps, and so does
 * the Cholesky factor of the scatter within classes, in which the target is one more row. The products are
 * the sum of an outer product for each class and for each column, so a reader adds those up as they come.
 */
#include "st_summary.h"

#define STEP_SHARE 0.7f /* of a standard deviation */
#define EXPECTED_ENTRY 4
/* A pivot below this share of its term's squares is a float's rounding error. */
#define LEAST_PIVOT 1e-5f

/* Returns the product of two terms, in either order. */
float *st_product_of(st_sums *sums, int one, int other)
{
    return &sums->products[one > other ? ST_PAIR(one, other) : ST_PAIR(other, one)];
}

/* Returns a term's total over all classes. */
float st_term_total(const st_sums *sums, int term)
{
    float total = 0;
    for (int group = 0; group < ST_GROUPS; group++) total += sums->totals[group][term];
    return total;
}

/* Makes the sums of a head's rows what they would have been with another origin for one numeric feature. */
static void move_origin(st_sums *sums, const st_head *head, int numeric, float origin)
{
    int gap = ST_VALUES + numeric;
    float shift = sums->origins[numeric] - origin, present = 0;
    sums->origins[numeric] = origin;
    if (!ST_VALUES || shift == 0) return;
    /* The value term gains `shift` in each row that has a reading. */
    for (int term = 0; term < ST_TERMS; term++) {
        float where_present = st_term_total(sums, term) - *st_product_of(sums, gap, term);
        *st_product_of(sums, numeric, term) += shift * where_present * (term == numeric ? 2 : 1);
    }
    for (int group = 0; group < ST_GROUPS; group++) {
        float rows = (float)head->rows[group] - sums->totals[group][gap];
        sums->totals[group][numeric] += shift * rows;
        present += rows;
    }
    *st_product_of(sums, numeric, numeric) += shift * (shift * present);
#if !ST_CLASSES
    sums->with_target[numeric] -= shift * sums->with_target[gap];
#endif
}

/* Adds `factor` times the products of a vector's terms, and `target` times the terms themselves. */
static void add_products(st_sums *sums, const float *vector, float factor, float target)
{
    for (int term = 0; term < ST_TERMS; term++) {
        float scaled = factor * vector[term];
        for (int other = 0; other <= term && scaled != 0; other++) {
            sums->products[ST_PAIR(term, other)] += scaled * vector[other];
        }
#if !ST_CLASSES
        sums->with_target[term] += target * vector[term];
#endif
    }
    (void)target;
}

/* Codes each class's gaps in a feature, and leaves them in its hint. Returns the rows that have a reading.
 * The histogram has given the missing values, so only the wild ones are sent. */
static uint32_t code_gaps(st_stream *stream, const st_sums *sums, int numeric)
{
    uint32_t *gaps = stream->hints[numeric].missing, present = stream->rows;
    /* If readings have overflowed a float, the writer reports them all as wild. */
    bool is_spoiled = !isfinite(sums->origins[numeric] + sums->products[ST_PAIR(numeric, numeric)]);
    for (int group = 0; group < ST_GROUPS; group++) {
        uint32_t binned = stream->head->rows[group] - gaps[group];
        int64_t wild = is_spoiled ? binned : st_whole(sums->totals[group][ST_VALUES + numeric]) - gaps[group];
        if (binned) {
            gaps[group] += st_code_count(&stream->tape, (uint32_t)ST_CLIP(wild, 0, binned), 0, binned);
        }
        present -= gaps[group];
    }
    return present;
}

/* Codes each feature's gaps, step and origin, and moves the sums to that origin. `head` is of the sums' rows.
 * A term that does not vary gets a step of 0. */
static void code_origins(st_stream *stream, st_summary_space *space, const st_head *head)
{
    st_tape *tape = &stream->tape;
    st_sums *sums = &space->sums;
    float rows = (float)stream->rows;
    for (int numeric = 0; numeric < ST_VALUES; numeric++) {
        const st_hint *hint = &stream->hints[numeric];
        uint32_t present = code_gaps(stream, sums, numeric);
        float gaps = (float)(stream->rows - present), origin = hint->middle, offset = 0, wanted = 0;
        space->steps[ST_VALUES + numeric] = STEP_SHARE * sqrtf(gaps * (float)present) / rows;
        space->steps[numeric] = 0;
        if (!present) continue;
        if (tape->out) {
            float total = st_term_total(sums, numeric), mean = total / (float)present;
            float scatter = sums->products[ST_PAIR(numeric, numeric)] - mean * total;
            offset = sums->origins[numeric] - origin + mean;
            wanted = fmaxf(STEP_SHARE * sqrtf(fmaxf(scatter, 0) / rows), fabsf(offset) / 16);
        }
        if (st_code_flag(tape, wanted > 0)) {
            space->steps[numeric] = st_power_of_two(st_code_exponent(tape, wanted, hint->width_exponent));
            origin += st_code_in_steps(tape, offset, space->steps[numeric] / 4, 3);
        }
        move_origin(sums, head, numeric, origin);
    }
}

/* Codes a class's totals of the terms, and leaves them in the work space's column. */
static void code_totals(st_stream *stream, st_summary_space *space, int group)
{
    float noise = sqrtf((float)stream->head->rows[group]);
    for (int numeric = 0; numeric < ST_VALUES; numeric++) {
        float step = space->steps[numeric], total = space->sums.totals[group][numeric];
        space->column[numeric] = step > 0 ? st_code_in_steps(&stream->tape, total, step * noise / 2, 3) : 0;
        space->column[ST_VALUES + numeric] = (float)stream->hints[numeric].missing[group];
    }
}

/* Codes the work space's column, whose pivot is at `first`. Its last entry is the target's. */
static void code_column(st_stream *stream, st_summary_space *space, int first, uint64_t *expected)
{
    st_tape *tape = &stream->tape;
    const float *steps = space->steps;
    float *column = space->column;
    /* A column is sent only if its pivot is not 0, so a positive pivot must not round to 0. */
    int64_t wanted = ST_MAX(st_whole(column[first] / steps[first]), column[first] > 0);
    uint64_t pivot = st_code_natural(tape, (uint64_t)wanted, st_order_for(stream->rows) / 2);
    column[first] = steps[first] * (float)pivot;
    for (int term = first + 1; term < ST_TERMS && pivot; term++) {
        if (steps[term] > 0) {
            int64_t multiple =
                st_code_signed(tape, st_whole(column[term] / steps[term]), st_order_for(*expected));
            *expected = *expected / 2 + (uint64_t)(multiple < 0 ? -multiple : multiple);
            column[term] = steps[term] * (float)multiple;
        }
    }
    if (!ST_CLASSES && pivot) {
        column[ST_TERMS] = st_code_in_steps(tape, column[ST_TERMS], stream->scale / 4, 3);
    }
}

/* Writes the sums in the work space, which this destroys. */
void st_write_sums(st_stream *out, st_summary_space *space)
{
    st_sums *sums = &space->sums;
    uint64_t expected = EXPECTED_ENTRY;
    code_origins(out, space, out->head);
    for (int group = 0; group < ST_GROUPS; group++) {
        if (out->head->rows[group]) {
            code_totals(out, space, group);
            add_products(sums, sums->totals[group], -1 / (float)out->head->rows[group], 0);
        }
    }
    /* Each column of the factor is taken out of the scatter, and the next is found in what is left. */
    for (int first = 0; first < ST_TERMS; first++) {
        float step = space->steps[first], pivot = sums->products[ST_PAIR(first, first)];
        if (!(step > 0)) continue;
        memset(space->column, 0, sizeof space->column);
        if (pivot > LEAST_PIVOT * 4 * step * step * (float)out->rows) {
            float root = sqrtf(pivot);
            for (int term = first; term < ST_TERMS; term++) {
                if (space->steps[term] > 0) space->column[term] = sums->products[ST_PAIR(term, first)] / root;
            }
#if !ST_CLASSES
            space->column[ST_TERMS] = sums->with_target[first] / root;
#endif
            add_products(sums, space->column, -1, -space->column[ST_TERMS]);
        }
        code_column(out, space, first, &expected);
    }
}

/* Reads some sums, and adds them to those in the work space. The heads are of those, before and after. */
void st_add_sums(st_stream *in, st_summary_space *space, const st_head *before, const st_head *after)
{
    st_sums *sums = &space->sums;
    uint64_t expected = EXPECTED_ENTRY;
    float from_mean = 0;
    code_origins(in, space, before);
#if ST_CLASSES
    (void)after;
#else
    /* Targets are measured from the mean of all rows so far. */
    add_products(sums, sums->totals[0], 0, before->mean - after->mean);
    from_mean = in->head->mean - after->mean;
#endif
    for (int group = 0; group < ST_GROUPS; group++) {
        if (in->head->rows[group]) {
            code_totals(in, space, group);
            add_products(sums, space->column, 1 / (float)in->head->rows[group], from_mean);
            for (int term = 0; term < ST_TERMS; term++) sums->totals[group][term] += space->column[term];
        }
    }
    for (int first = 0; first < ST_TERMS; first++) {
        if (space->steps[first] > 0) {
            memset(space->column, 0, sizeof space->column);
            code_column(in, space, first, &expected);
            add_products(sums, space->column, 1, space->column[ST_TERMS]);
        }
    }
}
