/* Predicting and learning a class.
 *
 * A leaf has several ways to predict, which are its *levels*. Each gives a class a score:
 *
 *     0       its weight in the leaf
 *     1 to 4  naive Bayes: its log prior, plus a power of the likelihood of all features
 *     5, 6    the leaf's linear model, plus a power of the likelihood of the categorical features
 *     7       the same with the *trunk*, which is the linear model of all the network's rows
 *
 * A level that predicts a row correctly gains a *hit*. The leaf answers at the level that had the most hits,
 * over the whole network, when the root made its predictor.
 */
#include "st_model.h"

#if ST_CLASSES

enum { FIRST_LINEAR_LEVEL = 5, TRUNK_LEVEL = 7 };
static const float powers[] = {0, 0.125f, 0.25f, 0.5f, 1, 1, 0.25f, 0.25f};
/* One feature can cost a class at most this much log likelihood, since real readings have heavy tails. */
#define MOST_SURPRISE 8.0f

/* Returns a class's weight in a leaf. */
static float weight_of(const st_predictor *predictor, int label)
{
    return (float)predictor->quarter_weights[label] / 4;
}

/* Returns the weight behind a class's mean and spread of a feature. */
static float seen_of(const st_predictor *predictor, int label, int numeric)
{
    return predictor->spreads[label][numeric] < 0 ? 0 : weight_of(predictor, label);
}

/* Adds a reading's log likelihood under each class's Gaussian, which one imaginary row pulls toward that of
 * all classes. A constant feature says nothing. */
static void weigh_number(st_leaf_space *space, int numeric, float reading)
{
    const st_predictor *predictor = &space->predictor;
    float total = 0, mean = 0, squares = 0;
    for (int label = 0; label < ST_CLASSES; label++) {
        float seen = seen_of(predictor, label, numeric), spread = predictor->spreads[label][numeric];
        if (seen == 0) continue;
        float distance = predictor->means[label][numeric] - mean, share = seen / (total + seen);
        squares += seen * spread * spread + total * share * distance * distance;
        mean += share * distance;
        total += seen;
    }
    float variance = total > 0 ? squares / total : 0;
    if (isnan(reading) || !isnormal(variance)) return;
    for (int label = 0; label < ST_CLASSES; label++) {
        float seen = seen_of(predictor, label, numeric), spread = predictor->spreads[label][numeric];
        float own_variance = (seen * spread * spread + variance) / (seen + 1);
        float distance = reading - mean - (predictor->means[label][numeric] - mean) * seen / (seen + 1);
        float surprise = distance / own_variance * distance / 2;
        space->likelihoods[label] -= logf(own_variance / variance) / 2 + ST_MIN(surprise, MOST_SURPRISE);
    }
}

/* Returns whether any class has had a category. */
static bool was_met(const st_predictor *predictor, int category)
{
    for (int label = 0; label < ST_CLASSES; label++) {
        if (predictor->share_roots[category][label]) return true;
    }
    return false;
}

/* Returns a class's rows of a category. */
static float rows_of(const st_predictor *predictor, int category, int label)
{
    float root = predictor->share_roots[category][label] / 255.0f;
    return root * root * weight_of(predictor, label);
}

/* Adds a category's log likelihood under each class, with Laplace smoothing. An unmet one says nothing. */
static void weigh_category(st_leaf_space *space, int feature, float reading)
{
    const st_predictor *predictor = &space->predictor;
    int category = st_category_of(feature, reading), first = st_indices[feature], n_met = 0;
    if (category < 0 || !was_met(predictor, category)) return;
    for (int other = first; other < first + st_rooms[feature]; other++) n_met += was_met(predictor, other);
    for (int label = 0; label < ST_CLASSES; label++) {
        float total = (float)n_met;
        for (int other = first; other < first + st_rooms[feature]; other++) {
            total += rows_of(predictor, other, label);
        }
        float likelihood = logf((rows_of(predictor, category, label) + 1) / total);
        space->likelihoods[label] += likelihood;
        space->category_likelihoods[label] += likelihood;
    }
}

/* Works out the parts of every level's scores. The priors stand in for a blank linear model, and the leaf's
 * model for a blank trunk. */
static void weigh_row(const st_model *model, st_leaf_space *space, const float *x)
{
    const st_linear *own = &space->predictor.model, *trunk = &space->trunk.model;
    memset(space->likelihoods, 0, sizeof space->likelihoods);
    memset(space->category_likelihoods, 0, sizeof space->category_likelihoods);
    for (int feature = 0; feature < ST_FEATURES && ST_LAST_LEVEL > 0; feature++) {
        if (st_rooms[feature]) weigh_category(space, feature, x[feature]);
        else weigh_number(space, st_indices[feature], x[feature]);
    }
    st_take_readings(space, x);
    for (int label = 0; label < ST_CLASSES; label++) {
        float bonus = logf(model->factors[label]), weight = weight_of(&space->predictor, label);
        float score = space->priors[label] = weight > 0 ? logf(weight) + bonus : 0;
        if (own->is_fitted) score = st_linear_score(own, space, label) + bonus;
        space->own_scores[label] = score;
        space->trunk_scores[label] = trunk->is_fitted ? st_linear_score(trunk, space, label) + bonus : score;
    }
}

/* Returns a class's score at a level. A class that the leaf has never met is ruled out. */
static float score_of(const st_model *model, const st_leaf_space *space, int level, int label)
{
    if (!space->predictor.quarter_weights[label]) return -INFINITY;
    if (level == 0) return weight_of(&space->predictor, label) * model->factors[label];
    if (level < FIRST_LINEAR_LEVEL) return space->priors[label] + powers[level] * space->likelihoods[label];
    float base = level == TRUNK_LEVEL ? space->trunk_scores[label] : space->own_scores[label];
    return base + powers[level] * space->category_likelihoods[label];
}

/* Returns the class with the best score at a level, or -1 if there is none. */
static int best_class(const st_model *model, const st_leaf_space *space, int level)
{
    int best = -1;
    float best_score = -INFINITY;
    for (int label = 0; label < ST_CLASSES; label++) {
        float score = score_of(model, space, level, label);
        if (score > best_score) best = label;
        best_score = ST_MAX(score, best_score);
    }
    return best;
}

/* Returns the last of the allowed levels that have the most hits. */
static int trusted_level(const st_predictor *predictor)
{
    if (st_total_of(predictor->quarter_weights) / 4 < ST_NB_THRESHOLD) return 0;
    int best = ST_FIRST_LEVEL;
    for (int level = best; level <= ST_LAST_LEVEL; level++) {
        if (predictor->hits[level] >= predictor->hits[best]) best = level;
    }
    return best;
}

/* Returns the commonest class among this node's own rows in a leaf, which answers until the root does. */
static int commonest_class(const st_tally *tally, float *probabilities)
{
    int best = 0;
    float total = st_total_of(tally->rows);
    if (total == 0) return -1;
    for (int label = 0; label < ST_CLASSES; label++) {
        if (tally->rows[label] > tally->rows[best]) best = label;
        if (probabilities) probabilities[label] = (float)tally->rows[label] / total;
    }
    return best;
}

/* Predicts a row at the leaf that has been opened for it, and leaves the workings in `space`. */
static int predict_at(const st_model *model, const st_tree_node *leaf, st_leaf_space *space, const float *x,
                      float *probabilities)
{
    weigh_row(model, space, x);
    int level = trusted_level(&space->predictor), best = best_class(model, space, level);
    if (probabilities) memset(probabilities, 0, ST_CLASSES * sizeof(float));
    if (best < 0) {
        return leaf ? commonest_class(&model->tallies[st_place_of(model, leaf->key)], probabilities) : -1;
    }
    if (!probabilities) return best;
    float top = score_of(model, space, level, best), total = 0;
    for (int label = 0; label < ST_CLASSES; label++) {
        float score = score_of(model, space, level, label);
        total += probabilities[label] = level ? expf(score - top) : ST_MAX(score, 0);
    }
    for (int label = 0; label < ST_CLASSES; label++) probabilities[label] /= total;
    return best;
}

/* Returns a row's class, or -1 if there is none. `probabilities` may be NULL. */
st_label st_model_predict(const st_model *model, st_space *space, const float *x, float *probabilities)
{
    return predict_at(model, st_open_leaf(model, &space->leaf, x), &space->leaf, x, probabilities);
}

/* Returns what a level gains by a row: the class's weight if no other scores higher. Hits are counted only if
 * there is a choice of levels. */
static float hit_of(const st_model *model, const st_leaf_space *space, int level, int label)
{
    int best = ST_FIRST_LEVEL < ST_LAST_LEVEL ? best_class(model, space, level) : -1;
    bool is_right = best >= 0 && score_of(model, space, level, label) >= score_of(model, space, level, best);
    return is_right ? model->factors[label] : 0;
}

/* Returns the class weight of a leaf's average row. Missing that much weight counts as one error. */
static float row_weight_of(const st_model *model, const st_predictor *predictor)
{
    float weighted = 0, rows = st_total_of(predictor->quarter_weights);
    for (int label = 0; label < ST_CLASSES; label++) {
        weighted += model->factors[label] * (float)predictor->quarter_weights[label];
    }
    return rows > 0 ? weighted / rows : 1;
}

/* Counts a row, and returns what was predicted for it just before. An invalid label teaches nothing. */
st_label st_model_learn(st_model *model, st_space *whole_space, const float *x, st_label y)
{
    st_leaf_space *space = &whole_space->leaf;
    const st_predictor *predictor = &space->predictor;
    const st_tree_node *leaf = st_open_leaf(model, space, x);
    st_label predicted = predict_at(model, leaf, space, x, NULL);
    st_tally *tally = y >= 0 && y < ST_CLASSES ? st_tally_row(model, leaf, y) : NULL;
    if (!tally) return predicted;

    int column = predictor->hit_column;
    float error = (float)(y != column);
    if (column >= ST_CLASSES) {
        error = model->factors[y] - hit_of(model, space, column - ST_CLASSES, y);
        error /= row_weight_of(model, predictor);
    }
    float usual = ((float)predictor->errors + 1) / (st_total_of(predictor->quarter_weights) / 4 + 2);
    tally->errors = ST_MIN(tally->errors + error, 0x1p31f);
    model->unreported.errors += error;
    model->unreported.expected_errors += ST_MIN(usual, 1);

    st_counts *counts = st_counts_for(model, leaf, tally, y);
    if (!counts) return predicted;
    for (int level = 0; level < ST_LEVELS; level++) counts->hits[level] += hit_of(model, space, level, y);
    for (int feature = 0; feature < ST_FEATURES; feature++) {
        st_bin *bin = st_bin_for(counts, predictor, feature, x[feature]);
        if (bin) bin->rows[y]++;
    }
    st_add_to_sums(counts, space, y);
    return predicted;
}

/* Fits a tally, and its statistics unless they are NULL, to the leaf's new predictor. */
void st_follow_predictor(const st_model *model, st_tally *tally, st_counts *counts,
                         const st_predictor *predictor)
{
    int column = predictor->hit_column;
    if (column < ST_CLASSES) tally->errors = st_total_of(tally->rows) - (float)tally->rows[column];
    if (column < ST_CLASSES || !counts) return;
    float missed = -counts->hits[column - ST_CLASSES];
    for (int label = 0; label < ST_CLASSES; label++) {
        missed += model->factors[label] * (float)counts->head.rows[label];
    }
    tally->errors = missed / row_weight_of(model, predictor);
}

#endif
