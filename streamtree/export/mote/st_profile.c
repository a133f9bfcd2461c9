/* The running sums over the node's own readings, and the profile that it makes of them. */
#include "st_sensors.h"

#if ST_GUARD

#define PAST_ROWS 256
#define PAST_LABELLED_ROWS 48
#define WANDER_BLOCKS 8
#define JUMP_FADING 0.8f  /* a block */
#define MOVED_ERRORS 2.5f /* standard errors between a block's mean and the past's */
/* The bounds between the kinds of column. */
#define STILL_CHANGES 0.25f
#define SMOOTH_STEP_SPREADS 0.55f
#define MOST_STEADY_WANDER 2

#define MOST_BLOCK_ROWS 30000

/* Returns the standard deviation of a column's block. */
float st_column_spread(const st_column *column)
{
    return sqrtf(column->squares / (float)ST_MAX(column->count - 1, 1));
}

/* Returns a feature's correlation with the label, in the past and the block. */
float st_column_correlation(const st_column *column, const st_column *label)
{
    float spreads = st_column_spread(column) * st_column_spread(label), pairs = column->pairs;
    if (!spreads || !pairs) return column->past_correlation;
    float latest = fminf(fmaxf(column->products / pairs / spreads, -1), 1);
    return column->past_correlation +
           pairs / (pairs + column->past_pairs) * (latest - column->past_correlation);
}

/* Returns a column whose past has taken in its block. */
static st_column joined(st_column column)
{
    float count = column.count, past_count = column.past_count, share = count / (count + past_count);
    float shift = column.mean - column.past_mean, spread = st_column_spread(&column);
    if (!count) return column;
    if (column.past_variance) {
        float square = shift * shift / (column.past_variance * (1 / count + 1 / past_count));
        column.past_wander += (fminf(square, 100) - column.past_wander) / WANDER_BLOCKS;
    }
    column.past_changes += share * (column.changes / count - column.past_changes);
    column.past_root_step += share * (column.root_steps / count - column.past_root_step);
    column.past_mean += share * shift;
    column.past_variance =
        (1 - share) * (column.past_variance + share * shift * shift) + share * spread * spread;
    column.past_count = (uint16_t)ST_MIN(column.past_count + column.count, PAST_ROWS);
    column.jump *= JUMP_FADING;
    return column;
}

/* Ends a block that has been judged. A suspect's block is kept out of the past. */
static void begin_block(st_guard *guard)
{
    for (st_column *column = guard->columns; column < guard->columns + ST_COLUMNS; column++) {
        column->past_correlation = st_column_correlation(column, &guard->columns[ST_NUMERIC]);
        column->past_pairs = (uint8_t)ST_MIN(column->past_pairs + column->pairs, PAST_LABELLED_ROWS);
        if (guard->is_suspect) column->longest_run = 0;
        else *column = joined(*column);
        column->mean = column->squares = column->products = column->root_steps = 0;
        column->count = column->pairs = column->changes = 0;
    }
    guard->past_index_score = guard->index_score;
    guard->index_squares = guard->index_score = 0;
    guard->rows = guard->index_rows = 0;
    guard->is_judged = false;
}

/* Adds a reading to a column's sums by Welford's method. */
static void add_reading(st_column *column, float reading)
{
    reading = fminf(fmaxf(reading, -ST_LARGEST), ST_LARGEST);
    float deviation = reading - column->mean, step = column->run ? fabsf(reading - column->latest) : 0;
    column->mean += deviation / ++column->count;
    column->squares += deviation * (reading - column->mean);
    if (column->run && !step) {
        if (column->run < UINT16_MAX) column->run++;
        return;
    }
    column->changes++;
    if (column->count > 1) column->root_steps += sqrtf(step);
    column->jump = fmaxf(column->jump, step);
    column->longest_run = ST_MAX(column->longest_run, column->run);
    column->latest = reading;
    column->run = 1;
}

/* Adds a row to the block. Its label is NAN if it has none. */
void st_profile_add(st_guard *guard, const float *x, float label)
{
    st_column *column = guard->columns, *labels = &guard->columns[ST_NUMERIC];
    float index_step = 0;
    if (guard->is_judged) begin_block(guard);
    if (guard->rows == MOST_BLOCK_ROWS) return;
    guard->rows++;
    if (guard->rows_seen < UINT16_MAX) guard->rows_seen++;
    if (!isnan(label)) add_reading(labels, label);
    for (int feature = 0; feature < ST_FEATURES; column += !st_rooms[feature++]) {
        if (st_rooms[feature] || !isfinite(x[feature])) continue;
        float earlier = column->latest, earlier_mean = column->mean;
        add_reading(column, x[feature]);
        if (column->count == 1) continue;
        index_step += column->weight * (column->latest - earlier);
        if (isnan(label)) continue;
        column->pairs++;
        column->products += (column->latest - earlier_mean) * (labels->latest - labels->mean);
    }
    if (index_step) guard->index_rows++;
    guard->index_squares += index_step * index_step;
}

/* Writes the lowest bytes of a number, the least significant first. */
static void write_bits(st_writer *out, uint32_t bits, size_t size)
{
    uint8_t bytes[] = {(uint8_t)bits, (uint8_t)(bits >> 8), (uint8_t)(bits >> 16), (uint8_t)(bits >> 24)};
    st_write_raw(out, (st_bytes){bytes, size});
}

/* Returns the kind of a column whose past has taken in its block. */
static unsigned kind_of(const st_column *all)
{
    if (all->past_changes < ST_LIVELY_CHANGES) {
        return all->past_changes < STILL_CHANGES ? ST_STILL : ST_REPETITIVE;
    }
    if (all->past_root_step * all->past_root_step < SMOOTH_STEP_SPREADS * sqrtf(all->past_variance)) {
        return ST_SMOOTH;
    }
    return all->past_wander > MOST_STEADY_WANDER ? ST_INDEPENDENT : ST_STEADY;
}

/* Writes the node's own testimony. */
void st_profile_write(const st_guard *guard, uint32_t id, st_writer *out)
{
    float period_rows = guard->own_rows ? guard->own_rows : (float)guard->new_rows;
    write_bits(out, id, 2);
    write_bits(out, (uint32_t)fminf(period_rows + 0.5f, UINT16_MAX), 2);
    write_bits(out, guard->rows_seen, 2);
    for (const st_column *column = guard->columns; column < guard->columns + ST_COLUMNS; column++) {
        st_column all = joined(*column);
        /* The past makes the centre more precise, unless the readings have moved on. */
        float shift = column->mean - column->past_mean;
        bool has_moved = shift * shift * column->count > MOVED_ERRORS * MOVED_ERRORS * column->past_variance;
        write_bits(out, st_bits_of(!all.past_count ? NAN : has_moved ? column->mean : all.past_mean), 4);
        write_bits(out, st_bits_of(sqrtf(all.past_variance)) >> 16, 2);
        write_bits(out, kind_of(&all), 1);
        write_bits(out, (uint32_t)(int)(127 * st_column_correlation(column, &guard->columns[ST_NUMERIC])), 1);
    }
}

/* Returns the 16-bit number at a place in a testimony. */
unsigned st_testimony_number(const uint8_t *testimony, int place)
{
    return testimony[2 * place] | (unsigned)testimony[2 * place + 1] << 8;
}

#endif
