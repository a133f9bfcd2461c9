/* The tests of the node's readings against what its witnesses find usual.
 *
 * A test's score is what it has measured over its limit. Coarse tests always apply, and fine ones only if the
 * witnesses are alike. A node whose labels differ along with its readings is probably in a different place,
 * such as a desert, and its limits are wider.
 */
#include "st_sensors.h"

#if ST_GUARD

#define FEW_ROWS (ST_BLOCK_ROWS / 2) /* with fewer readings, only their magnitude is tested */
#define ALIKE_SPREADS 0.6f           /* witnesses are alike if their centres disagree by less */
#define YOUNG_ROWS 32                /* a slow column has shown half its range by then */
/* The quota is a multiple of the witnesses' usual rows in a period, which count as at least a few. */
#define QUOTA_FACTOR 8
#define ALIKE_QUOTA_FACTOR 2
#define LEAST_USUAL_ROWS 16
/* Coarse limits: the factors by which a magnitude is wrong, an offset, and a run of equal readings. */
#define TOO_LARGE 60.0f
#define TOO_SMALL 200.0f
#define FAR_RANGES 5
#define FAR_SPREADS 3
#define FAR_MAGNITUDES 3
#define STUCK_ROWS 32
#define STUCK_RUNS 12L
/* Fine limits, in the witnesses' spreads, and for the labels as shares of the usual correlation. */
#define OFFSET_SPREADS 3.0f
#define LABEL_OFFSET_SPREADS 1.5f
#define INDEX_SPREADS 0.8f
#define NOISE_SPREADS 3
#define CALM_SPREADS 0.125f
#define LOST_CORRELATION 0.65f
#define LEAST_STRENGTH 0.2f
#define FIRST_LABEL_WEIGHT 0.7f
#define CHANCE_VARIANCE 2.0f /* one block's index can vary this many times too much by chance */
/* A fine difference must also be beyond chance, the witnesses' disagreement, and a sensor's tolerance. */
#define STANDARD_ERRORS 4.5f
#define DISAGREEMENTS 5
#define TOLERANCE 0.005f
/* Beyond these shifts, in the witnesses' ranges, a node is in a different place, or sees something rare. */
#define OTHER_LABELS 0.6f
#define LONG_OTHER_LABELS 0.35f
#define OTHER_FEATURES 1.25f
#define RARE_SHIFT 3.0f
#define CALM_LABELS 0.6f /* a share of the usual spread */
#define LENIENCE 4.0f

/* What the other columns say of the node's setting, when one column is tested. */
typedef enum { SAME, UNKNOWN, ELSEWHERE, RARE } setting;

/* Sorts a few values. */
static void sort(float *values, int count)
{
    for (int end = 1; end < count; end++) {
        float value = values[end];
        int place = end;
        for (; place && values[place - 1] > value; place--) values[place] = values[place - 1];
        values[place] = value;
    }
}

/* Sorts a few values, and returns their upper quartile. */
static float upper_quartile(float *values, int count)
{
    sort(values, count);
    return values[count == 2 ? 1 : 3 * (count - 1) / 4]; /* either of two could be the broken one */
}

/* Returns the median of a few values. `distance`, unless NULL, gets how far from it most of them are. */
static float median(const float *values, int count, float *distance)
{
    float sorted[ST_WITNESSES] = {0};
    memcpy(sorted, values, (size_t)count * sizeof *values);
    sort(sorted, count);
    float middle = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
    for (int at = 0; at < count; at++) sorted[at] = fabsf(values[at] - middle);
    /* The factor corrects a bias: a median lies nearer to its own few values than to a new one. */
    if (distance) *distance = upper_quartile(sorted, count) * (float)count / ((float)count - 1.5f);
    return middle;
}

/* Returns what is usual in a column. Witnesses that have seen few rows speak only for its magnitude. */
st_usual st_find_usual(const st_guard *guard, int place)
{
    float centres[ST_WITNESSES], spreads[ST_WITNESSES], kinds[ST_WITNESSES], correlations[ST_WITNESSES];
    float values[ST_WITNESSES], rows_seen[ST_WITNESSES], chance;
    st_usual usual = {0};
    int count = 0, n_full = 0;
    for (int turn = 0; turn < 2 * guard->n_witnesses; turn++) { /* first those that have seen a full block */
        const uint8_t *witness = guard->witnesses[turn % guard->n_witnesses];
        const uint8_t *entry = witness + 6 + ST_ENTRY_BYTES * place;
        unsigned seen = st_testimony_number(witness, ST_WITNESS_ROWS_SEEN);
        bool is_full = seen >= ST_BLOCK_ROWS;
        if (is_full != (turn < guard->n_witnesses)) continue;
        if (is_full) rows_seen[n_full++] = (float)seen;
        centres[count] =
            st_float_of(st_testimony_number(entry, 0) | (uint32_t)st_testimony_number(entry, 1) << 16);
        spreads[count] = fabsf(st_float_of((uint32_t)st_testimony_number(entry, 2) << 16));
        kinds[count] = ST_MIN(entry[6], ST_STEADY);
        correlations[count] = (float)((entry[7] ^ 0x80) - 0x80) / 127;
        values[count] = kinds[count] > ST_STILL ? fabsf(centres[count]) + spreads[count] : 0;
        if (!isfinite(centres[count] + spreads[count])) continue;
        count++;
        usual.witnesses += is_full;
    }
    if (count < ST_LEAST_WITNESSES) return usual;
    usual.magnitude = upper_quartile(values, count);
    usual.least_magnitude = values[(count - 1) / 4];

    if (usual.witnesses >= ST_LEAST_WITNESSES) count = usual.witnesses;
    usual.centre = median(centres, count, &usual.disagreement);
    usual.spread = median(spreads, count, NULL);
    usual.correlation = median(correlations, count, &chance);
    usual.strength = usual.correlation * usual.correlation - chance * chance / (float)count;
    if (count == usual.witnesses && usual.spread) usual.kind = (int)median(kinds, count, NULL);
    for (int at = 0; at < count; at++) {
        values[at] =
            sqrtf((centres[at] - usual.centre) * (centres[at] - usual.centre) + spreads[at] * spreads[at]);
    }
    usual.range = upper_quartile(values, count);
    if (usual.kind == ST_REPETITIVE || usual.kind == ST_SMOOTH) { /* a slow column shows its range late */
        sort(rows_seen, n_full);
        usual.range *= 1 + YOUNG_ROWS / rows_seen[(n_full - 1) / 2];
    }
    return usual;
}

/* Works out what each row needs, and the quota, if testimony has come since that was last done. */
void st_take_in_news(st_guard *guard)
{
    float disagreement = 0, n_lively = 0, n_smooth = 0, period_rows[ST_WITNESSES];
    if (!guard->has_news || guard->n_witnesses < ST_LEAST_WITNESSES) return;
    guard->has_news = false;
    for (int place = 0; place < ST_COLUMNS; place++) {
        st_column *column = &guard->columns[place];
        st_usual usual = st_find_usual(guard, place);
        column->wild_limit = place == ST_NUMERIC && ST_CLASSES > 0 ? 0 : 2 * TOO_LARGE * usual.magnitude;
        column->has_long_tail = usual.kind <= ST_SMOOTH && usual.spread > fabsf(usual.centre);
        column->weight = 0;
        if (usual.kind < ST_SMOOTH || usual.witnesses < ST_ENOUGH_WITNESSES || place == ST_NUMERIC) continue;
        if (usual.kind == ST_STEADY) column->weight = usual.correlation / usual.spread;
        n_smooth += usual.kind == ST_SMOOTH;
        disagreement += usual.disagreement / usual.spread;
        n_lively++;
    }
    bool are_alike = disagreement < ALIKE_SPREADS * n_lively && n_smooth <= n_lively / 2;
    /* A suspect stays under the fine tests, or a chance change of witnesses could clear it. */
    guard->are_alike = are_alike || (guard->are_alike && guard->is_suspect);

    for (int at = 0; at < guard->n_witnesses; at++) {
        period_rows[at] = (float)st_testimony_number(guard->witnesses[at], ST_WITNESS_PERIOD_ROWS);
    }
    sort(period_rows, guard->n_witnesses);
    uint32_t rows = (uint32_t)period_rows[guard->n_witnesses / 2];
    bool is_first = !guard->quota_rows;
    guard->quota_rows = (are_alike && rows >= LEAST_USUAL_ROWS ? ALIKE_QUOTA_FACTOR : QUOTA_FACTOR) *
                        ST_MAX(rows, LEAST_USUAL_ROWS);
    if (is_first) guard->credit_rows = (float)guard->quota_rows;
}

/* Returns the typical difference between readings. It is about their spread if they are independent. */
static float typical_step(const st_column *column)
{
    float root = column->root_steps / (float)ST_MAX(column->count, 1);
    return root * root;
}

/* Returns how far from zero a block reaches. A spike counts for less where the witnesses have them too. */
static float magnitude(const st_column *column)
{
    float size = fabsf(column->mean), spread = st_column_spread(column);
    return column->has_long_tail ? fmaxf(size - spread, 2 * typical_step(column)) : size + spread;
}

/* Returns how far a block's mean is above the usual centre, in the witnesses' ranges, or 0 if unknown. */
static float shift(const st_column *column, const st_usual *usual)
{
    if (column->count < FEW_ROWS || usual->witnesses < ST_LEAST_WITNESSES) return 0;
    return (column->mean - usual->centre) / fmaxf(usual->range, 1e-20f);
}

/* Returns whether the node's past labels have another mean than the witnesses', or vary much less. */
static bool have_long_differed(const st_column *labels, const st_usual *usual)
{
    if (labels->past_count < ST_BLOCK_ROWS || usual->witnesses < ST_LEAST_WITNESSES) return false;
    return sqrtf(labels->past_variance) < CALM_LABELS * usual->spread ||
           fabsf(labels->past_mean - usual->centre) >
               (LONG_OTHER_LABELS + 1 / sqrtf(labels->past_count)) * usual->range;
}

/* Returns the highest score of the tests of one column's level and spread. */
static float level_score(const st_column *column, const st_usual *usual, bool is_fine, float spreads,
                         setting where)
{
    float score = magnitude(column) / usual->magnitude / TOO_LARGE, spread = st_column_spread(column);
    if (usual->witnesses < ST_LEAST_WITNESSES) score /= 2;
    if (column->count < FEW_ROWS || usual->kind == ST_STILL) return score;
    bool is_lively = column->changes >= ST_LIVELY_CHANGES * column->count && spread > 0;
    float offset = fabsf(column->mean - usual->centre), tolerance = TOLERANCE * fabsf(usual->centre);

    if (usual->kind >= ST_SMOOTH && is_lively && column->longest_run <= ST_BLOCK_ROWS / 4) {
        score = fmaxf(score, usual->least_magnitude / (fabsf(column->mean) + spread) / TOO_SMALL);
    }
    if (where != RARE) { /* Among unlike nodes, an offset counts only if it is huge or came in a jump. */
        bool is_plain = (is_fine && where != ELSEWHERE) || offset >= FAR_MAGNITUDES * usual->magnitude;
        float jumped = 1.5f * fminf(column->jump, fabsf(column->mean - column->past_mean));
        float far = is_plain ? offset : fminf(offset, jumped);
        score = fmaxf(score, far / fmaxf(FAR_RANGES * usual->range + FAR_SPREADS * spread, tolerance));
    }
    if (!is_fine) return score;
    float noise = typical_step(column) / fmaxf(NOISE_SPREADS * usual->range, tolerance);
    score = fmaxf(score, noise * noise);
    if (usual->kind != ST_STEADY) return score;
    float chance =
        fmaxf(STANDARD_ERRORS * spread / sqrtf(column->count), DISAGREEMENTS * usual->disagreement);
    float limit = fmaxf(fmaxf(spreads * usual->spread, chance), tolerance);
    score = fmaxf(score, offset / limit / (where == SAME ? 1 : LENIENCE));
    bool may_be_calm = is_lively && usual->spread > tolerance && where == SAME;
    return may_be_calm ? fmaxf(score, CALM_SPREADS * usual->spread / spread) : score;
}

/* Applies the tests that look at one column alone. An offset's limit is so many `spreads`. */
static void score_column(st_column *column, const st_usual *usual, bool are_alike, float spreads,
                         setting where, bool may_stick)
{
    bool is_fine = are_alike && usual->kind >= ST_INDEPENDENT;
    if (!column->count || !usual->magnitude) return;
    column->score = level_score(column, usual, is_fine, spreads, where);
    bool is_stuck =
        column->run >= ST_MAX(is_fine ? ST_BLOCK_ROWS : STUCK_ROWS, STUCK_RUNS * column->longest_run);
    if (is_stuck && may_stick && usual->kind >= ST_SMOOTH && column->count >= FEW_ROWS) {
        column->score = 2;
        column->symptom = ST_STUCK;
    }
}

/* Gives a column a score for another symptom, unless it has a higher one or a fault already. */
static void blame(st_column *column, float score, st_symptom symptom)
{
    if (!(column->score < fminf(score, 1))) return;
    column->score = score;
    column->symptom = (uint8_t)symptom;
}

/* Returns what a column's offset adds to the index. */
static float index_term(const st_column *column, const st_usual *usual)
{
    float offset = column->mean - usual->centre;
    bool is_telling = column->count >= FEW_ROWS && fabsf(offset) > TOLERANCE * fabsf(usual->centre);
    return is_telling ? column->weight * offset : 0;
}

/* Sums over the features, for the tests that join them. */
typedef struct {
    float total, highest, lowest, index_strength; /* of the index's terms */
    float kept, strength, evidence;               /* of the correlations with the label */
} joint_sums;

/* Scores small offsets that should have moved the labels and have not, and blames those that add most. */
static void score_index(st_guard *guard, const joint_sums *sums, float label_shift, int witnesses)
{
    float strength = sums->index_strength, direction = sums->total > 0 ? 1 : -1;
    bool is_measured = guard->index_rows >= FEW_ROWS; /* the first block came before the weights */
    float spread = sqrtf(is_measured ? guard->index_squares / guard->index_rows / 2 : strength);
    float least = is_measured ? LEAST_STRENGTH / 2 : LEAST_STRENGTH;
    if (!sums->total || strength <= 0 || strength * strength < least * spread * spread) return;
    float followed = fmaxf(direction * label_shift, 0) / fminf(strength / spread, 1);
    float chance =
        STANDARD_ERRORS * sqrtf(1.0f / guard->rows + 1.0f / (float)(ST_BLOCK_ROWS * ST_MAX(witnesses, 1)));
    float score = guard->index_score =
        (fabsf(sums->total) / spread - 1.5f * followed) / fmaxf(INDEX_SPREADS, chance);
    if (guard->past_index_score < ST_DOUBTFUL_SCORE) score = fminf(score, 1); /* it must show in two blocks */
    for (int place = 0; place < ST_NUMERIC && score > ST_DOUBTFUL_SCORE; place++) {
        st_usual usual = st_find_usual(guard, place);
        float share =
            index_term(&guard->columns[place], &usual) / (direction > 0 ? sums->highest : sums->lowest);
        if (share > 0.7f) blame(&guard->columns[place], score, ST_DRIFTED);
    }
}

/* Gives each column of a full block its score and its symptom. */
static void score_columns(st_guard *guard)
{
    st_column *labels = &guard->columns[ST_NUMERIC];
    st_usual usual_labels = st_find_usual(guard, ST_NUMERIC);
    float label_shift = shift(labels, &usual_labels), feature_shift = 0;
    bool has_phases = false, is_zero = false, moves = false;
    for (int place = 0; place < ST_NUMERIC; place++) {
        const st_column *column = &guard->columns[place];
        st_usual usual = st_find_usual(guard, place);
        feature_shift = fmaxf(feature_shift, fabsf(shift(column, &usual)));
        has_phases |= usual_labels.kind == ST_STILL && usual.kind > ST_STILL && usual.kind <= ST_SMOOTH;
        is_zero |= usual.kind >= ST_SMOOTH && column->run >= ST_BLOCK_ROWS && !column->latest;
        moves |= usual.kind >= ST_SMOOTH && column->run < ST_BLOCK_ROWS;
    }
    /* What the node measures may have stopped, like a river that is dry. */
    bool may_stick =
        guard->are_alike || !(is_zero && moves && (labels->run >= ST_BLOCK_ROWS || !labels->count));
    /* One odd block must not excuse a suspect, so only its past can show that it is in another place. */
    float difference = guard->is_suspect ? 0 : fabsf(label_shift);
    bool are_calm = !guard->is_suspect && labels->count >= FEW_ROWS &&
                    st_column_spread(labels) < CALM_LABELS * usual_labels.spread;
    bool features_differ = !guard->is_suspect && feature_shift > OTHER_FEATURES;
    setting where = labels->count >= FEW_ROWS ? SAME : UNKNOWN;
    if (are_calm || difference > OTHER_LABELS || have_long_differed(labels, &usual_labels)) where = ELSEWHERE;
    if (difference > (has_phases ? OTHER_LABELS : RARE_SHIFT)) where = RARE;

    joint_sums sums = {0};
    for (int place = 0; place < ST_NUMERIC; place++) {
        st_column *column = &guard->columns[place];
        st_usual usual = st_find_usual(guard, place);
        float term = index_term(column, &usual);
        score_column(column, &usual, guard->are_alike, OFFSET_SPREADS, where, may_stick);
        sums.total += term;
        sums.highest = fmaxf(sums.highest, term);
        sums.lowest = fminf(sums.lowest, term);
        if (column->weight) sums.index_strength += usual.strength;
        if (usual.kind < ST_INDEPENDENT || usual.witnesses < ST_ENOUGH_WITNESSES || !column->squares) {
            continue;
        }
        sums.kept += st_column_correlation(column, labels) * usual.correlation;
        sums.strength += usual.strength;
        /* A long past proves no more than the witnesses' rows do, and each may have had only one block. */
        float own_rows = (float)(column->pairs + column->past_pairs);
        sums.evidence += usual.strength * fminf(own_rows, (float)(ST_BLOCK_ROWS * usual.witnesses));
    }
    setting label_where = feature_shift > RARE_SHIFT ? RARE : features_differ ? ELSEWHERE : SAME;
    if (!ST_CLASSES) {
        score_column(labels, &usual_labels, guard->are_alike, LABEL_OFFSET_SPREADS, label_where, may_stick);
    }
    if (!guard->are_alike) return;
    if (where == SAME) score_index(guard, &sums, label_shift, usual_labels.witnesses);
    bool is_first = guard->rows == guard->rows_seen;
    if (!labels->count || sums.strength <= (is_first ? LEAST_STRENGTH : 0) || sums.evidence <= 0) return;
    if (guard->index_rows >= FEW_ROWS) {
        /* Features that move together repeat one piece of evidence. They also make the index vary more. */
        float variance = guard->index_squares / guard->index_rows / 2;
        sums.evidence /= fmaxf(variance / (CHANCE_VARIANCE * sums.strength), 1);
    }
    /* Labels are wrong if they have lost most of their usual correlation with the features. */
    float score =
        (1 - sums.kept / sums.strength) / fmaxf(LOST_CORRELATION, STANDARD_ERRORS / sqrtf(sums.evidence));
    if (is_first) score = fminf(FIRST_LABEL_WEIGHT * score, 1);
    if (features_differ || are_calm) score /= LENIENCE;
    blame(labels, score, ST_MISLABELLED);
}

/* Returns the highest score of a full block. Before it is full, that is 2 if it is far too large, or 0. */
float st_score_block(st_guard *guard)
{
    float highest = 0;
    st_take_in_news(guard);
    for (st_column *column = guard->columns; column < guard->columns + ST_COLUMNS; column++) {
        column->score = 0;
        column->symptom = ST_UNUSUAL;
        if (column->wild_limit && magnitude(column) > column->wild_limit) highest = 2;
    }
    if (guard->rows < ST_BLOCK_ROWS) return highest;
    score_columns(guard);
    highest = 0;
    for (int place = 0; place < ST_COLUMNS; place++) highest = fmaxf(highest, guard->columns[place].score);
    return highest;
}

#endif
