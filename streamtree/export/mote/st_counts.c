/* A leaf's statistics: a histogram of each feature, and the sums from which a linear model is fitted.
 *
 * A numeric feature is counted on the finest grid, with a power of two as its width, on which its readings
 * occupy at most ST_BINS bins. A coarser bin is a union of finer ones, so any two nodes' grids can be added.
 *
 * A reading beyond the *fences* of the leaf's predictor is *wild*, such as a fill value of -999 or a spike.
 * The histograms count it, so that the root can judge it, but a linear model takes it as missing.
 */
#include "st_model.h"

#define FINEST_WIDTH 0x1p-60f
/* Spikes of many sizes would each take a bin, so they are made to share this many. */
#define MOST_WILD_BINS (ST_BINS / 5)
/* Linear sums are kept if at most this share of their readings are wild, and the variance looks sound. */
#define HARMLESS_SHARE 0.01f

/* Returns the statistics in which a leaf should count a row, or NULL if it rests, or there is no room. */
st_counts *st_counts_for(st_model *model, const st_tree_node *leaf, st_tally *tally, int group)
{
    if (!tally || leaf->is_resting) return NULL;
    for (int index = 0; index < ST_COUNTING_LEAVES && !tally->counts; index++) {
        st_counts *counts = &model->counts[index];
        if (counts->is_taken) continue;
        memset(counts, 0, sizeof *counts);
        counts->is_taken = true;
        for (int numeric = 0; numeric < ST_NUMERIC; numeric++) {
            float width = st_width_of(st_widths_of(model, leaf), numeric);
            counts->grids[numeric].width = width < FINEST_WIDTH ? 0 : width;
        }
        tally->counts = (uint16_t)(index + 1);
    }
    st_counts *counts = ST_COUNTS_OF(model, tally);
    return counts && counts->head.rows[group] < UINT16_MAX ? counts : NULL;
}

/* Frees a leaf's statistics, if it has any. */
void st_free_counts(st_model *model, st_tally *tally)
{
    if (tally->counts) model->counts[tally->counts - 1].is_taken = false;
    tally->counts = 0;
}

/* Readings. */

/* Returns the index of a reading among all features' categories, or -1 if it is none. */
int st_category_of(int feature, float reading)
{
    return reading >= 0 && reading < st_rooms[feature] ? st_indices[feature] + (int)reading : -1;
}

/* Returns whether all of the readings from `bottom` to `top` lie beyond a feature's fences. */
static bool is_wild(const st_predictor *predictor, int numeric, float bottom, float top)
{
    float low = predictor->wild_lows[numeric], high = predictor->wild_highs[numeric];
    return low < high && (top < low || bottom > high);
}

/* Fills in `space->readings` from a row. */
void st_take_readings(st_leaf_space *space, const float *x)
{
    const st_predictor *predictor = &space->predictor;
    for (int feature = 0; feature < ST_FEATURES; feature++) {
        if (st_rooms[feature]) continue;
        int numeric = st_indices[feature];
        float reading = x[feature], low = predictor->lows[numeric], high = predictor->highs[numeric];
        if (isnan(reading) || is_wild(predictor, numeric, reading, reading)) {
            space->readings[numeric] = NAN;
        } else {
            if (low < high) reading = ST_CLIP(reading, low, high);
            space->readings[numeric] = ST_CLIP(reading, -ST_LARGEST, ST_LARGEST);
        }
    }
}

/* Returns a linear model's score for `space->readings`. */
float st_linear_score(const st_linear *linear, const st_leaf_space *space, int group)
{
    float score = linear->intercepts[group];
    for (int value = 0; value < ST_VALUES; value++) {
        float offset = space->readings[value] - linear->centres[value];
        score += isnan(offset) ? linear->gaps[group][value] : linear->slopes[group][value] * offset;
    }
    return score;
}

/* Histograms. */

/* What a grid's bins say of its wild readings. */
typedef struct {
    int n_bins;
    float rows, all_rows;
    float tame_length; /* that the other bins span */
} wildness;

/* Returns whether all of a bin lies beyond the fences. */
static bool is_wild_bin(const st_predictor *predictor, int numeric, const st_grid *grid, int place)
{
    return is_wild(predictor, numeric, grid->edges[place] - grid->width, grid->edges[place]);
}

/* Adds up a grid's wild bins, and measures the others. */
static wildness weigh_wild(const st_predictor *predictor, int numeric, const st_grid *grid)
{
    wildness wild = {0, 0, 0, 0};
    float bottom = INFINITY;
    for (int place = 0; place < grid->used; place++) {
        float rows = 0;
        for (int group = 0; group < ST_GROUPS; group++) rows += grid->bins[place].rows[group];
        wild.all_rows += rows;
        if (is_wild_bin(predictor, numeric, grid, place)) {
            wild.n_bins++;
            wild.rows += rows;
        } else {
            bottom = ST_MIN(bottom, grid->edges[place] - grid->width);
            wild.tame_length = grid->edges[place] - bottom;
        }
    }
    return wild;
}

/* Returns the place of a reading's bin, which is the number of edges below the reading. */
static int place_in(const st_grid *grid, float reading)
{
    int low = 0, high = grid->used;
    while (low < high) {
        int middle = (low + high) / 2;
        if (grid->edges[middle] < reading) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* Moves a grid to the next width that could join two of its bins, and adds up those that fall together. */
static void coarsen(st_grid *grid)
{
    float nearest = INFINITY;
    for (int place = 1; place < grid->used; place++) {
        nearest = ST_MIN(nearest, grid->edges[place] - grid->edges[place - 1]);
    }
    grid->width = ST_MAX(2 * grid->width, FINEST_WIDTH);
    while (2 * grid->width <= nearest) grid->width *= 2;
    int used = 0;
    for (int place = 0; place < grid->used; place++) {
        float edge = st_edge_above(grid->edges[place], grid->width);
        if (!used || grid->edges[used - 1] != edge) {
            grid->edges[used] = edge;
            grid->bins[used++] = grid->bins[place];
            continue;
        }
        st_bin *joined = &grid->bins[used - 1];
        for (int group = 0; group < ST_GROUPS; group++) joined->rows[group] += grid->bins[place].rows[group];
#if !ST_CLASSES
        joined->residuals += grid->bins[place].residuals;
#endif
    }
    grid->used = (uint16_t)used;
}

/* Returns the bin of one of a row's readings, which is made if need be, or NULL if the reading is missing. */
st_bin *st_bin_for(st_counts *counts, const st_predictor *predictor, int feature, float reading)
{
    if (st_rooms[feature]) {
        int category = st_category_of(feature, reading);
        return category < 0 ? NULL : &counts->categories[category];
    }
    if (isnan(reading)) return NULL;
    int numeric = st_indices[feature];
    st_grid *grid = &counts->grids[numeric];
    reading = ST_CLIP(reading, -ST_LARGEST, ST_LARGEST);
    float edge = st_edge_above(reading, grid->width);
    int place = place_in(grid, reading);
    if (place < grid->used && grid->edges[place] == edge) return &grid->bins[place];

    int inward = reading < predictor->wild_lows[numeric] ? place : place - 1;
    if (is_wild(predictor, numeric, reading, reading) && inward >= 0 && inward < grid->used) {
        bool is_crowded = weigh_wild(predictor, numeric, grid).n_bins > MOST_WILD_BINS;
        if (is_crowded && is_wild_bin(predictor, numeric, grid, inward)) return &grid->bins[inward];
    }
    for (int later = grid->used++; later > place; later--) {
        grid->edges[later] = grid->edges[later - 1];
        grid->bins[later] = grid->bins[later - 1];
    }
    grid->edges[place] = edge;
    memset(&grid->bins[place], 0, sizeof(st_bin));
    while (grid->used > ST_BINS) coarsen(grid);
    return &grid->bins[place_in(grid, reading)];
}

/* Linear sums. */

/* Adds `space->readings` to the head's rows and the linear sums, and leaves their terms in `space`. */
void st_add_to_sums(st_counts *counts, st_leaf_space *space, int group)
{
    st_sums *sums = &counts->sums;
    float *terms = space->terms, rows = st_total_of(counts->head.rows);
    for (int value = 0; value < ST_VALUES; value++) {
        float reading = space->readings[value];
        bool is_gap = isnan(reading);
        /* A feature's first reading is its origin, so that a large offset costs no precision. */
        if (!is_gap && st_term_total(sums, ST_VALUES + value) == rows) sums->origins[value] = reading;
        terms[value] = is_gap ? 0 : reading - sums->origins[value];
        terms[ST_VALUES + value] = is_gap;
    }
    for (int term = 0; term < ST_TERMS; term++) {
        if (terms[term] == 0) continue;
        sums->totals[group][term] += terms[term];
        float *products = &sums->products[ST_PAIR(term, 0)];
        for (int other = 0; other <= term; other++) products[other] += terms[term] * terms[other];
    }
    counts->head.rows[group]++;
}

/* Makes the sums what they would have been if a feature had been missing in every row. */
static void forget_feature(st_counts *counts, int value)
{
    st_sums *sums = &counts->sums;
    int gap = ST_VALUES + value;
    sums->origins[value] = 0;
    for (int group = 0; group < ST_GROUPS; group++) {
        sums->totals[group][value] = 0;
        sums->totals[group][gap] = (float)counts->head.rows[group];
    }
    for (int term = 0; term < ST_TERMS; term++) {
        *st_product_of(sums, value, term) = 0;
        *st_product_of(sums, gap, term) = st_term_total(sums, term);
    }
#if !ST_CLASSES
    sums->with_target[value] = sums->with_target[gap] = 0;
#endif
}

/* Restarts the linear sums of each feature whose wild readings were added before it had these fences. */
void st_forget_spoiled(st_counts *counts, const st_predictor *predictor)
{
    const st_sums *sums = &counts->sums;
    for (int value = 0; value < ST_VALUES; value++) {
        float rows = st_total_of(counts->head.rows) - st_term_total(sums, ST_VALUES + value);
        if (rows <= 0) continue;
        wildness wild = weigh_wild(predictor, value, &counts->grids[value]);
        float offset = st_term_total(sums, value) / rows;
        float variance = sums->products[ST_PAIR(value, value)] / rows - offset * offset;
        /* Readings within some length have a variance of at most a quarter of its square. */
        float length = predictor->highs[value] - predictor->lows[value], tame = wild.tame_length;
        bool is_too_wide = length > 0 && variance > length * length / 4;
        is_too_wide |= wild.rows > 0 && tame > 0 && variance > tame * tame / 3;
        /* The sums have more readings than the tame bins do only if they have let wild ones in. */
        float let_in = ST_MIN(rows - (wild.all_rows - wild.rows), wild.rows);
        if (is_too_wide || let_in > ST_MAX(HARMLESS_SHARE * rows, wild.rows / 4)) {
            forget_feature(counts, value);
        }
    }
}
