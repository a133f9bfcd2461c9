/* A summary: the tallies, and then each leaf's head, histograms and linear sums.
 *
 * A leaf's statistics are several times larger unpacked than on the air. So a node keeps a poll's totals as
 * bytes, and adds a child's by reading both side by side, one histogram at a time, as it writes their sum.
 */
#include "st_summary.h"

#define MOST_COUNT INT32_MAX /* so that the sum of two still fits */
#define EXPECTED_TALLY 4
#define EXPECTED_ROWS 16
#define MANY_BINS 8
#define LEAST_BINS 4 /* the widest grid covers all floats with this many */

/* Codes the next of some counts, in an order that follows their running mean. */
static uint32_t code_next(st_tape *tape, uint32_t count, uint32_t *expected)
{
    count = st_code_count(tape, count, st_order_for(*expected), MOST_COUNT);
    *expected = (*expected + count) / 2;
    return count;
}

#if ST_CLASSES

/* Codes each level's hits, as a difference from the level before. Great class weights may saturate them. */
static void code_scores(st_stream *stream)
{
    uint32_t *hits = stream->head->hits;
    int64_t last = stream->head->rows[0];
    for (int level = 0; level < ST_LEVELS; level++) {
        last += st_code_signed(&stream->tape, hits[level] - last, 1);
        hits[level] = st_tape_require(&stream->tape, last >= 0) ? (uint32_t)ST_MIN(last, MOST_COUNT) : 0;
    }
}

/* Adds one head to another. */
static void add_head(st_head *sum, const st_head *head)
{
    for (int group = 0; group < ST_CLASSES; group++) sum->rows[group] += head->rows[group];
    for (int level = 0; level < ST_LEVELS; level++) sum->hits[level] += head->hits[level];
}

#else

/* Codes the scale, the targets' mean and range, and the errors, each rounded to a share of its noise. */
static void code_scores(st_stream *stream)
{
    st_tape *tape = &stream->tape;
    st_head *head = stream->head;
    float rows = (float)stream->rows;
    /* However well a leaf fits, its scale is not far below the targets' spread, or a float's precision. */
    float wanted = fmaxf(sqrtf(head->squares / rows), head->losses[0] / rows / 64);
    wanted = fmaxf(wanted, fabsf(head->mean) * (wanted > 0 ? 0x1p-22f : 0x1p-16f));
    int exponent = st_code_flag(tape, wanted > 0) ? st_code_exponent(tape, 1.4142f * wanted, 0) : 0;
    float scale = stream->scale = st_power_of_two(exponent);
    float origin = st_code_in_steps(tape, head->mean, scale, 3);
    if (st_code_flag(tape, head->least != 0 || head->greatest != 0)) {
        head->least = origin - st_code_in_steps(tape, origin - scale * floorf(head->least / scale), scale, 3);
        head->greatest =
            origin + st_code_in_steps(tape, scale * ceilf(head->greatest / scale) - origin, scale, 3);
    }
    float step = scale * sqrtf(rows) / 16;
    int order = st_order_for(stream->rows) / 2 + 4;
    head->mean = origin + st_code_in_steps(tape, rows * (head->mean - origin), step, order) / rows;
    st_tape_require(tape, tape->out || isfinite(head->mean));
    head->residuals = st_code_in_steps(tape, head->residuals, step, 5);
    for (int level = 0; level < ST_LEVELS; level++) {
        head->losses[level] = fmaxf(st_code_in_steps(tape, head->losses[level], step, order + 1), 0);
    }
    head->squares = fmaxf(st_code_in_steps(tape, head->squares, step * scale, order + 1), 0);
}

/* Adds one head to another. */
static void add_head(st_head *sum, const st_head *head)
{
    if (!head->rows[0]) return;
    sum->rows[0] += head->rows[0];
    sum->mean += (head->mean - sum->mean) * ((float)head->rows[0] / (float)sum->rows[0]);
    if (head->least != 0 || head->greatest != 0)
        st_widen(&sum->least, &sum->greatest, head->least, head->greatest);
    sum->residuals += head->residuals;
    for (int level = 0; level < ST_LEVELS; level++) sum->losses[level] += head->losses[level];
    sum->squares += head->squares;
}

#endif

/* Codes the start of a leaf. If it has no rows, that is all of it. */
static void code_head(st_stream *stream)
{
    uint32_t expected = EXPECTED_ROWS;
    stream->rows = 0;
    stream->used = 0;
    for (int group = 0; group < ST_GROUPS; group++) {
        stream->head->rows[group] = code_next(&stream->tape, stream->head->rows[group], &expected);
        stream->rows += stream->head->rows[group];
        st_tape_require(&stream->tape, stream->rows <= MOST_COUNT);
    }
    if (stream->rows) code_scores(stream);
}

/* Holds a number within the floats. */
static float finite_part(float value)
{
    return ST_CLIP(value, -FLT_MAX, FLT_MAX);
}

/* Returns the upper edge of a value's bin, on a grid of this width. */
float st_edge_above(float value, float width)
{
    /* So far out, every float is an edge. */
    if (!(fabsf(value) < width * 0x1p23f)) return value;
    float edge = ceilf(value / width) * width;
    /* A tiny quotient rounds to zero. Adding zero turns -0 into 0. */
    return finite_part(edge + (edge < value ? width : 0.0f));
}

/* Codes a histogram's width and edges: as whole steps if they are regular, and otherwise as floats. */
static void code_grid(st_tape *tape, st_histogram *histogram, st_hint *hint)
{
    float *edges = histogram->edges;
    int last = histogram->used - 1;
    bool has_width = st_code_flag(tape, histogram->width > 0), is_regular = true;
    hint->width_exponent = (int16_t)(has_width ? st_code_exponent(tape, histogram->width, 0) : 0);
    float step = st_power_of_two(ST_MIN(hint->width_exponent, 127));
    histogram->width = has_width ? step : 0;
    for (int bin = 0; tape->out && bin <= last; bin++) {
        is_regular &= (float)st_whole(edges[bin] / step) * step == edges[bin];
    }
    if (st_code_flag(tape, !is_regular)) {
        bool is_wide = st_code_flag(tape, false);
        for (int bin = 0; bin <= last; bin++) {
            uint64_t bits = st_code_bits(tape, st_bits_of(edges[bin]), is_wide ? 64 : 32);
            /* A wide edge is rounded up, so that its bin still holds its values. It may meet the next. */
            edges[bin] = is_wide ? -st_float_below(bits ^ (uint64_t)1 << 63) : st_float_of((uint32_t)bits);
            bool ascends = !bin || edges[bin] > edges[bin - 1] || (is_wide && edges[bin] == edges[bin - 1]);
            st_tape_require(tape, isfinite(edges[bin]) && ascends);
        }
    } else {
        int64_t steps = st_code_signed(tape, st_whole(edges[0] / step), 4);
        bool has_gaps = st_code_flag(tape, st_whole(edges[last] / step) != steps + last);
        for (int bin = 0; bin <= last; bin++) {
            uint64_t skipped = bin && has_gaps ? (uint64_t)(st_whole(edges[bin] / step) - steps - 1) : 0;
            if (bin) steps += 1 + (has_gaps ? (int64_t)st_code_natural(tape, skipped, 0) : 0);
            edges[bin] = finite_part(ldexpf((float)steps, hint->width_exponent));
        }
    }
    hint->middle = edges[histogram->used / 2];
}

/* Codes one class's count in each bin, until none of its rows are left. Returns the rows that are in none. */
static uint32_t code_counts(st_tape *tape, st_histogram *histogram, int group, uint32_t rest)
{
    int used = histogram->used;
    /* The first of many bins is usually in a tail. Each of the others is expected to be like the last. */
    uint64_t expected = used ? rest / (uint32_t)(used > MANY_BINS ? used * MANY_BINS : used) : 0;
    for (int bin = 0; bin < used && rest; bin++) {
        uint64_t count = histogram->counts[bin][group];
        if (bin == used - 1) {
            count = rest - st_code_count(tape, rest - (uint32_t)count, 0, rest);
        } else {
            /* Up to twice the expected count, the code is a signed difference. Above, it is the count. */
            uint64_t code = count >= expected ? 2 * (count - expected) : 2 * (expected - count) - 1;
            code = st_code_rice(tape, count > 2 * expected ? count : code, 3 * st_bit_length(expected) / 4);
            count = code > 2 * expected ? code : code & 1 ? expected - (code + 1) / 2 : expected + code / 2;
        }
        expected = st_tape_require(tape, count <= rest) ? count : 0;
        histogram->counts[bin][group] = (uint32_t)expected;
        rest -= (uint32_t)expected;
    }
    return rest;
}

/* Codes one feature's histogram, and notes what the linear sums need of it. */
static void code_histogram(st_stream *stream, int feature, st_histogram *histogram)
{
    st_tape *tape = &stream->tape;
    st_hint *hint = &stream->hints[ST_LINEAR && !st_rooms[feature] ? st_indices[feature] : ST_VALUES];
    int64_t used = stream->used + st_code_signed(tape, histogram->used - stream->used, 2);
    st_tape_require(tape, used >= 0 && used <= (st_rooms[feature] ? st_rooms[feature] : ST_WIRE_BINS));
    stream->used = histogram->used = tape->has_failed ? 0 : (uint16_t)used;
    if (histogram->used && !st_rooms[feature]) code_grid(tape, histogram, hint);
    for (int group = 0; group < ST_GROUPS; group++) {
        hint->missing[group] = code_counts(tape, histogram, group, stream->head->rows[group]);
    }
#if !ST_CLASSES
    for (int bin = 0; bin < histogram->used; bin++) {
        if (histogram->counts[bin][0]) {
            float step = stream->scale * sqrtf((float)histogram->counts[bin][0]) / 2;
            histogram->residuals[bin] = st_code_in_steps(tape, histogram->residuals[bin], step, 2);
        }
    }
#endif
}

/* Adds the rows of one bin to another, and empties it. */
static void pour(st_histogram *from, int source_bin, st_histogram *to, int target_bin)
{
    for (int group = 0; group < ST_GROUPS; group++) {
        to->counts[target_bin][group] += from->counts[source_bin][group];
        from->counts[source_bin][group] = 0;
    }
#if !ST_CLASSES
    to->residuals[target_bin] += from->residuals[source_bin];
    from->residuals[source_bin] = 0;
#endif
}

/* Moves a histogram to a wider grid, adding up the bins that fall together. */
static void coarsen(st_histogram *histogram, float width)
{
    int last = -1;
    for (int bin = 0; bin < histogram->used; bin++) {
        float edge = st_edge_above(histogram->edges[bin], width);
        last += last < 0 || histogram->edges[last] != edge;
        histogram->edges[last] = edge;
        if (last < bin) pour(histogram, bin, histogram, last);
    }
    histogram->width = width;
    histogram->used = (uint16_t)(last + 1);
}

/* Widens a grid as little as it must, to have at most this many bins. */
static void limit_bins(st_histogram *histogram, int most_bins)
{
    while (histogram->used > most_bins) {
        /* A width below the least distance between edges would join no bins. */
        float nearest = FLT_MAX;
        int above;
        for (int bin = 1; bin < histogram->used; bin++) {
            nearest = fminf(nearest, histogram->edges[bin] - histogram->edges[bin - 1]);
        }
        frexpf(fmaxf(nearest, FLT_MIN), &above);
        coarsen(histogram, fminf(fmaxf(st_power_of_two(above - 1), 2 * histogram->width), 0x1p127f));
    }
}

/* Pours one histogram into another. Numeric bins move to the finest grid that holds both. */
static void add_histogram(st_histogram *sum, st_histogram *added, int feature)
{
    if (added->width > sum->width) coarsen(sum, added->width);
    for (int bin = 0; bin < added->used; bin++) {
        if (st_rooms[feature]) {
            sum->used = ST_MAX(sum->used, added->used);
            pour(added, bin, sum, bin);
            continue;
        }
        float edge = st_edge_above(added->edges[bin], sum->width);
        int place = 0;
        while (place < sum->used && sum->edges[place] < edge) place++;
        if (place == sum->used || sum->edges[place] != edge) {
            for (int later = sum->used++; later > place; later--) {
                sum->edges[later] = sum->edges[later - 1];
                pour(sum, later - 1, sum, later);
            }
            sum->edges[place] = edge;
        }
        pour(added, bin, sum, place);
        limit_bins(sum, ST_WIRE_BINS);
    }
}

/* Copies one feature's bins from a leaf's statistics to an empty histogram, which has wider counts. */
static void copy_histogram(const st_counts *own, int feature, st_histogram *histogram)
{
    const st_grid *grid = st_rooms[feature] ? NULL : &own->grids[st_indices[feature]];
    const st_bin *bins = grid ? grid->bins : &own->categories[st_indices[feature]];
    if (grid) histogram->width = grid->width;
    for (int bin = 0; bin < (grid ? grid->used : st_rooms[feature]); bin++) {
        if (grid) histogram->edges[bin] = grid->edges[bin];
        for (int group = 0; group < ST_GROUPS; group++) {
            histogram->counts[bin][group] = bins[bin].rows[group];
            if (bins[bin].rows[group]) histogram->used = (uint16_t)(bin + 1);
        }
#if !ST_CLASSES
        histogram->residuals[bin] = bins[bin].residuals;
#endif
    }
}

/* Writes one leaf: the node's own statistics, if it has any, or else the sum of each input's next leaf. */
static void write_leaf(const st_counts *own, st_stream in[2], int n_inputs, st_stream *out, int most_bins,
                       st_summary_space *space)
{
    memset(space->heads, 0, sizeof space->heads);
    if (own) *out->head = own->head;
#if ST_CLASSES
    for (int level = 0; own && level < ST_LEVELS; level++) {
        out->head->hits[level] = (uint32_t)ST_MIN(own->hits[level] + 0.5f, 0x1p31f);
    }
#endif
    for (int i = 0; i < n_inputs; i++) {
        code_head(&in[i]);
        add_head(out->head, in[i].head);
    }
    code_head(out);

    st_histogram *sum = &space->histograms[0], *added = &space->histograms[1];
    for (int feature = 0; feature < ST_FEATURES && out->rows; feature++) {
        memset(sum, 0, sizeof *sum);
        if (own) copy_histogram(own, feature, sum);
        for (int i = 0; i < n_inputs; i++) {
            if (!in[i].rows) continue;
            memset(added, 0, sizeof *added);
            code_histogram(&in[i], feature, added);
            if (!in[i].tape.has_failed) add_histogram(sum, added, feature);
        }
        limit_bins(sum, st_rooms[feature] ? ST_MOST_BINS : most_bins);
        code_histogram(out, feature, sum);
    }

    if (ST_LINEAR && out->rows) {
        if (own) space->sums = own->sums;
        else memset(&space->sums, 0, sizeof space->sums);
        if (in[0].rows) st_add_sums(&in[0], space, &space->heads[3], in[0].head);
        if (in[1].rows) st_add_sums(&in[1], space, in[0].head, out->head);
        st_write_sums(out, space);
    }
}

/* Writes a summary with as many bins as fit, and returns its size. That is 0 if even the fewest do not fit,
 * or if an input is malformed or has 2^31 rows. */
size_t st_summary_write(const st_source *from, st_summary_space *space, uint8_t *bytes, size_t room)
{
    for (int most_bins = ST_WIRE_BINS; most_bins >= LEAST_BINS; most_bins /= 2) {
        st_stream in[2];
        st_stream out = {
            .tape = {.out = bytes, .size = room}, .head = &space->heads[2], .hints = space->hints[2]};
        uint32_t expected[3] = {EXPECTED_TALLY, EXPECTED_TALLY, EXPECTED_TALLY};
        int n_inputs = from->model ? 0 : 2;
        for (int i = 0; i < 2; i++) {
            st_tape tape = {.in = from->summaries[i].start, .size = from->summaries[i].size};
            in[i] = (st_stream){.tape = tape, .head = &space->heads[i], .hints = space->hints[i]};
        }
        for (size_t index = 0; index < from->n_tallies; index++) {
            uint32_t tally = from->model ? st_model_tally(from->model, index) : 0;
            for (int i = 0; i < n_inputs; i++) tally += code_next(&in[i].tape, 0, &expected[i]);
            code_next(&out.tape, tally, &expected[2]);
        }
        for (size_t leaf = 0; leaf < from->n_leaves && !out.tape.has_failed; leaf++) {
            const st_tally *tally = from->model ? &from->model->tallies[from->places[leaf]] : NULL;
            write_leaf(tally ? ST_COUNTS_OF(from->model, tally) : NULL, in, n_inputs, &out, most_bins, space);
        }
        for (int i = 0; i < n_inputs; i++) {
            bool is_all_read = (in[i].tape.at + 7) / 8 == in[i].tape.size;
            if (in[i].tape.has_failed || (!is_all_read && !out.tape.has_failed)) return 0;
        }
        if (!out.tape.has_failed) return (out.tape.at + 7) / 8;
    }
    return 0;
}
