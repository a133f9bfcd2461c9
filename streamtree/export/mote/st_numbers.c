/* Predicting and learning a number.
 *
 * A leaf has four *levels*, each of which makes a *guess* at a row: the leaf's mean, its own linear model,
 * the *trunk* (the linear model of all the network's rows), and the average of those two. The leaf answers
 * with the level whose *loss*, its recent mean absolute error, is least. Until its next predictor comes, it
 * adapts its mean and its losses to this node's rows.
 *
 * Bins add up *residuals*, the targets less what the leaf's own model guessed, so a split goes where that
 * model fails. A wild target must do little harm, so it is clipped to within a *reach* of the guesses. A
 * blank leaf has no guesses, and compares its first targets with each other. After that it is *settled*.
 */
#include "st_model.h"

#if !ST_CLASSES

enum { MEAN, OWN, BLEND, TRUNK };
/* A loss is a mean over about this many of the latest rows. */
#define LOSS_MEMORY 300.0f
/* A category's effect is pulled toward 0 by this many imaginary rows. */
#define CATEGORY_ROWS 20.0f
/* A prediction may lie beyond all the targets that were seen only within this many of those losses. */
#define TREND_DEVIATIONS 4.0f
/* The reach is at least this many losses. It doubles when a target lies beyond it, and otherwise shrinks. */
#define REACH_LOSSES 6.0f
#define REACH_KEPT 0.96f
/* One of the first targets is wild if it is this many median absolute deviations from their median. */
#define WILD_DEVIATIONS 50.0f

/* Returns what a leaf knows of its targets: what it has adapted, or else what its predictor says. */
static st_adapted known_of(const st_tally *tally, const st_predictor *predictor)
{
    if (tally && tally->adapted.weight > 0) return tally->adapted;
    st_adapted known = {.mean = predictor->mean, .least = predictor->least, .greatest = predictor->greatest};
    known.weight = (float)predictor->quarter_weights[0] / 4;
    memcpy(known.losses, predictor->losses, sizeof known.losses);
    return known;
}

/* Returns what a category adds to the leaf's own model. Only a leaf with statistics adapts that. */
static float effect_of(const st_predictor *predictor, const st_counts *counts, int category)
{
    if (!ST_LINEAR || category < 0) return 0;
    float effect = predictor->category_effects[category];
    if (!counts) return effect;
    float weight = predictor->category_weights[category] + CATEGORY_ROWS;
    return (effect * weight + counts->adapted[category][1]) / (weight + counts->adapted[category][0]);
}

/* Holds a guess to the targets that were seen, or to where their trend may lead, but not to a new sign. */
static float bounded(const st_adapted *known, float guess)
{
    if (known->least == 0 && known->greatest == 0) return guess;
    float margin = TREND_DEVIATIONS * known->losses[MEAN];
    float low = ST_MIN(known->least, known->mean - margin),
          high = ST_MAX(known->greatest, known->mean + margin);
    if (known->least >= 0) low = ST_MAX(low, 0);
    if (known->greatest <= 0) high = ST_MIN(high, 0);
    return ST_CLIP(guess, low, high);
}

/* Predicts a row at the leaf that has been opened for it, and leaves the guesses in `space`. The mean stands
 * in for a blank linear model, and the leaf's model for a blank trunk. */
static float predict_at(const st_model *model, const st_tree_node *leaf, st_leaf_space *space, const float *x)
{
    const st_predictor *predictor = &space->predictor;
    const st_tally *tally = leaf ? &model->tallies[st_place_of(model, leaf->key)] : NULL;
    const st_counts *counts = tally ? ST_COUNTS_OF(model, tally) : NULL;
    st_adapted known = known_of(tally, predictor);
    st_take_readings(space, x);
    if (known.weight == 0) return NAN;

    float own = predictor->model.is_fitted ? st_linear_score(&predictor->model, space, 0) : known.mean;
    for (int feature = 0; feature < ST_FEATURES; feature++) {
        own += effect_of(predictor, counts, st_category_of(feature, x[feature]));
    }
    float trunk = space->trunk.model.is_fitted ? st_linear_score(&space->trunk.model, space, 0) : own;
    float guesses[ST_LEVELS] = {known.mean, own, (own + trunk) / 2, trunk};
    float bound = ST_MOST_DEVIATIONS * known.losses[MEAN];
    int best = ST_FIRST_LEVEL;
    for (int level = 0; level < ST_LEVELS; level++) {
        float guess = ST_CLIP(guesses[level], known.mean - bound, known.mean + bound);
        space->guesses[level] = ST_CLIP(guess, -ST_LARGEST, ST_LARGEST);
        if (level > best && level <= ST_LAST_LEVEL && known.losses[level] < known.losses[best]) best = level;
    }
    space->usual_error = known.losses[best];
    return bounded(&known, space->guesses[best]);
}

#ifdef ST_PRESENT_FEATURE
/* The tree of such a forecast learns only the change from the present value, unless some node has none. */
static float target_of(const float *x, float y)
{
    if (!ST_LEARNS_CHANGES) return y;
    return isfinite(x[ST_PRESENT_FEATURE]) ? y - x[ST_PRESENT_FEATURE] : 0;
}

/* A young model's changes are mostly noise, so they count in proportion to the rows that it has learned. */
static float answer_of(const st_model *model, const float *x, float predicted)
{
    float present = x[ST_PRESENT_FEATURE];
    if (!isfinite(present)) present = ST_LEARNS_CHANGES ? ST_USUAL_LABEL : predicted;
    float change = ST_LEARNS_CHANGES ? predicted : predicted - present;
    uint64_t learned = ST_LEARNED_ROWS + ST_MAX(model->n_rows, model->version.rows);
    float trust = learned < ST_FULL_TRUST_ROWS ? (float)(uint32_t)learned / ST_FULL_TRUST_ROWS : 1;
    float forecast = isnan(change) ? present : present + trust * change;
    return ST_HAS_NEGATIVES || present < 0 ? forecast : ST_MAX(forecast, 0);
}
#else
#define target_of(x, y) (y)
#define answer_of(model, x, predicted) (predicted)
#endif

/* Returns a row's prediction, or NAN if there is none. */
st_label st_model_predict(const st_model *model, st_space *space, const float *x, float *probabilities)
{
    (void)probabilities;
    float predicted = predict_at(model, st_open_leaf(model, &space->leaf, x), &space->leaf, x);
    return answer_of(model, x, predicted);
}

/* Widens a range of targets to take in another. A range is unknown while both of its ends are 0. */
void st_widen(float *least, float *greatest, float low, float high)
{
    bool is_unknown = *least == 0 && *greatest == 0;
    *least = is_unknown ? low : ST_MIN(*least, low);
    *greatest = is_unknown ? high : ST_MAX(*greatest, high);
}

/* Adds a row to a leaf's statistics. Only a settled leaf has residuals. */
static void count(st_counts *counts, st_leaf_space *space, const float *x, float target, bool is_settled)
{
    st_head *head = &counts->head;
    float residual = is_settled ? target - space->guesses[OWN] : 0;
    head->residuals += residual;
    head->squares += residual * residual;
    for (int level = 0; level < ST_LEVELS && is_settled; level++) {
        head->losses[level] += fabsf(target - space->guesses[level]);
    }
    for (int feature = 0; feature < ST_FEATURES; feature++) {
        st_bin *bin = st_bin_for(counts, &space->predictor, feature, x[feature]);
        if (!bin) continue;
        /* A category's bin includes its effect, so that the effect can be recovered from the bin alone. */
        int category = is_settled ? st_category_of(feature, x[feature]) : -1;
        float left_over = residual + effect_of(&space->predictor, counts, category);
        bin->rows[0]++;
        bin->residuals += left_over;
        if (category < 0) continue;
        counts->adapted[category][0]++;
        counts->adapted[category][1] += left_over;
    }
    /* The sums with the target are taken about the mean, which moves. */
    st_sums *sums = &counts->sums;
    float excess = target - head->mean;
    st_add_to_sums(counts, space, 0);
    float shift = excess / (float)head->rows[0];
    head->mean += shift;
    for (int term = 0; term < ST_TERMS; term++) {
        sums->with_target[term] += space->terms[term] * excess - sums->totals[0][term] * shift;
    }
}

/* Returns the median of as many numbers as there are first targets. */
static float median_of(const float *numbers)
{
    float median = INFINITY;
    for (int one = 0; one < ST_FIRST_TARGETS; one++) {
        int n_at_most = 0;
        for (int other = 0; other < ST_FIRST_TARGETS; other++) n_at_most += numbers[other] <= numbers[one];
        if (2 * n_at_most >= ST_FIRST_TARGETS) median = ST_MIN(median, numbers[one]);
    }
    return median;
}

/* Gives a blank leaf a loss from its first targets. If any is wild, they all count as their median. */
static void settle(st_adapted *known, st_counts *counts, const float *targets)
{
    float median = median_of(targets), distances[ST_FIRST_TARGETS], farthest = 0, mean_distance = 0;
    for (int place = 0; place < ST_FIRST_TARGETS; place++) {
        distances[place] = fabsf(targets[place] - median);
        farthest = ST_MAX(farthest, distances[place]);
        mean_distance += distances[place] / ST_FIRST_TARGETS;
    }
    float middle_distance = median_of(distances);
    bool has_wild = middle_distance > 0 && farthest > WILD_DEVIATIONS * middle_distance;
    for (int level = 0; level < ST_LEVELS; level++) {
        known->losses[level] = has_wild ? middle_distance : mean_distance;
    }
    if (has_wild) known->mean = median;
    if (has_wild && counts) {
        counts->head.mean = median;
        memset(counts->sums.with_target, 0, sizeof counts->sums.with_target);
    }
}

/* Counts a row, and returns what was predicted for it just before. An invalid label teaches nothing. */
st_label st_model_learn(st_model *model, st_space *whole_space, const float *x, st_label y)
{
    st_leaf_space *space = &whole_space->leaf;
    const st_tree_node *leaf = st_open_leaf(model, space, x);
    float predicted = predict_at(model, leaf, space, x);
    predicted = answer_of(model, x, predicted);
    st_tally *tally = isfinite(y) ? st_tally_row(model, leaf, 0) : NULL;
    if (!tally) return predicted;

    st_adapted *known = &tally->adapted;
    *known = known_of(tally, &space->predictor);
    bool is_settled = space->predictor.quarter_weights[0] || known->weight >= ST_FIRST_TARGETS;
    float raw_target = ST_CLIP(target_of(x, y), -ST_LARGEST, ST_LARGEST), target = raw_target;
    float reach = is_settled ? ST_MAX(known->reach, REACH_LOSSES * space->usual_error) : 0;
    if (reach > 0) {
        float mean = space->guesses[MEAN], own = space->guesses[OWN];
        target = ST_CLIP(target, ST_MIN(mean, own) - reach, ST_MAX(mean, own) + reach);
    }
    st_counts *counts = st_counts_for(model, leaf, tally, 0);
    if (counts) {
        count(counts, space, x, target, is_settled);
        st_widen(&counts->head.least, &counts->head.greatest, raw_target, raw_target);
    }

    st_widen(&known->least, &known->greatest, raw_target, raw_target);
    known->mean += (target - known->mean) / ++known->weight;
    if (is_settled) {
        float step = 1 / ST_MIN(known->weight, LOSS_MEMORY + 1);
        for (int level = 0; level < ST_LEVELS; level++) {
            known->losses[level] += step * (fabsf(target - space->guesses[level]) - known->losses[level]);
        }
        known->reach = reach * (target != raw_target ? 2 : REACH_KEPT);
    } else {
        model->first_targets[(int)known->weight - 1] = target;
        if (known->weight == ST_FIRST_TARGETS) settle(known, counts, model->first_targets);
    }
    return predicted;
}

/* Fits a tally, and its statistics unless they are NULL, to the leaf's new predictor. */
void st_follow_predictor(const st_model *model, st_tally *tally, st_counts *counts,
                         const st_predictor *predictor)
{
    (void)model;
    (void)predictor;
    memset(&tally->adapted, 0, sizeof tally->adapted);
    if (counts) memset(counts->adapted, 0, sizeof counts->adapted);
}

#endif
