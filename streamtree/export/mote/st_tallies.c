/* Each leaf's tally of this node's rows, and the alarm that tells the root when they hold news.
 *
 * A node has news if, since it was last polled:
 *
 * - it has had many rows, for a model that is based on so few. A blank model makes even one row news;
 * - the model has predicted far more of them wrongly than it usually does;
 * - it has had rows of a *rare* class: one that the model hardly knows, or that has a great weight.
 */
#include "st_model.h"

/* New rows are news once they reach this share of the rows that the model is based on. */
#define NEW_ROWS_SHARE 0.2f
/* Errors are news if their odds are this many times the usual ones, and the excess is this share of those
 * rows. */
#define SURPRISING_ODDS 1.5f
#define EXCESS_SHARE 0.01f
/* The evidence that an alarm needs. Each of N nodes needs log N more, to keep false ones rare. */
#define ALARM_LOG_ODDS 3.0f
/* Other nodes may have the same news, so one node needs only this part of the errors or rare rows. */
#define OWN_PART 0.3f
/* A class is rare while fewer of its rows are known than this, and is news when they double. */
#define FEW_ROWS 8
/* It is also rare if it weighs this many times the lightest, and is then news when it grows by this share. */
#define RARE_FACTOR 10
#define HEAVY_NEWS_SHARE 0.25f

/* Returns a tally's rows of all classes. */
static uint32_t rows_in(const st_tally *tally)
{
    uint32_t rows = 0;
    for (int group = 0; group < ST_GROUPS; group++) rows += tally->rows[group];
    return rows;
}

/* Returns the sum of a count for each class. */
float st_total_of(const uint32_t *counts)
{
    float total = 0;
    for (int group = 0; group < ST_GROUPS; group++) total += (float)counts[group];
    return total;
}

/* Returns the number of tallies whose keys are less than this one. */
static int rank_of(const st_model *model, uint64_t key)
{
    int low = 0, high = model->n_leaves;
    while (low < high) {
        int middle = (low + high) / 2;
        if (model->tallies[middle].key < key) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* Returns the place of the tally with a key, or -1 if there is none. */
int st_place_of(const st_model *model, uint64_t key)
{
    int place = rank_of(model, key);
    return place < model->n_leaves && model->tallies[place].key == key ? place : -1;
}

/* Adds an empty tally. There must be room for it. */
void st_add_tally(st_model *model, uint64_t key)
{
    int place = rank_of(model, key);
    st_tally *tally = &model->tallies[place];
    memmove(tally + 1, tally, (size_t)(model->n_leaves++ - place) * sizeof *tally);
    *tally = (st_tally){.key = key};
}

/* Removes a tally with its statistics, and returns its rows. */
uint32_t st_remove_tally(st_model *model, int place)
{
    st_tally *tally = &model->tallies[place];
    uint32_t rows = rows_in(tally);
    st_free_counts(model, tally);
    memmove(tally, tally + 1, (size_t)(--model->n_leaves - place) * sizeof *tally);
    return rows;
}

/* Tallies a row in a leaf, which is NULL if a snapshot has yet to bring it, and returns the leaf's tally or
 * NULL. */
st_tally *st_tally_row(st_model *model, const st_tree_node *leaf, int group)
{
    model->n_rows++;
    if (!leaf) {
        model->discarded_rows++;
        return NULL;
    }
    st_tally *tally = &model->tallies[st_place_of(model, leaf->key)];
    tally->rows[group]++;
    model->unreported.rows[group]++;
    return tally;
}

/* The tallies in a summary. */

/* Returns the number of rare classes, whose rows a summary tallies apart. */
static size_t count_rare_classes(const st_model *model)
{
    size_t count = 0;
    for (int label = 0; label < ST_CLASSES; label++) count += model->rare_news_rows[label] >= 0;
    return count;
}

/* Returns the number of tallies in a summary. */
size_t st_model_count_tallies(const st_model *model)
{
    return model->n_leaves * (ST_CLASSES ? 2 + count_rare_classes(model) : 1) + 1;
}

/* Returns one of them. They are each leaf's rows, its errors, its rows of rare classes, and the new rows. */
uint32_t st_model_tally(const st_model *model, size_t index)
{
    if (index < model->n_leaves) return rows_in(&model->tallies[index]);
#if ST_CLASSES
    index -= model->n_leaves;
    if (index < model->n_leaves) return (uint32_t)fmaxf(model->tallies[index].errors, 0);
    index -= model->n_leaves;
    size_t n_rare = count_rare_classes(model), passed = 0;
    for (int label = 0; label < ST_CLASSES && index < model->n_leaves * n_rare; label++) {
        if (model->rare_news_rows[label] < 0) continue;
        if (passed++ == index % n_rare) return model->tallies[index / n_rare].rows[label];
    }
#endif
    return model->n_rows - model->summarised_rows;
}

/* Notes that a summary has been written, so that the rows in it are no longer new. */
void st_model_mark_reported(st_model *model)
{
    model->summarised_rows = model->n_rows;
    memset(&model->unreported, 0, sizeof model->unreported);
}

/* The alarm. */

/* Works out the class weights and what will be news. `leaf_rows` has each class's rows in all leaves. */
void st_prepare_alarm(st_model *model, const st_trunk *trunk, const float *leaf_rows)
{
    uint32_t commonest = 1;
    for (int group = 0; group < ST_GROUPS; group++) commonest = ST_MAX(commonest, trunk->class_rows[group]);
    float in_leaves = 0;
    for (int group = 0; group < ST_GROUPS; group++) {
        uint32_t rows = trunk->class_rows[group];
        /* All nodes must agree on which classes are rare, so that does not rest on any rounding. */
        bool is_heavy = ST_BALANCED ? ST_MAX(rows, 1) <= commonest / RARE_FACTOR : st_is_heavy[group];
        bool is_rare = ST_CLASSES && (is_heavy || (rows < FEW_ROWS && leaf_rows[group] < FEW_ROWS));
        model->rare_news_rows[group] = is_rare ? (is_heavy ? HEAVY_NEWS_SHARE : 1) * leaf_rows[group] : -1;
        model->factors[group] =
            ST_BALANCED ? (float)commonest / (float)ST_MAX(rows, 1) : st_class_weights[group];
        in_leaves += leaf_rows[group];
    }
    model->known_rows = ST_MAX(in_leaves, st_total_of(trunk->class_rows));
    memset(&model->unreported, 0, sizeof model->unreported);
}

/* Returns whether the errors on some rows are far more than expected, by a likelihood-ratio test. */
static bool are_surprising(float errors, float expected, float rows, uint32_t n_nodes)
{
    float right = rows - errors;
    if (!(0 < expected && expected < errors && errors <= rows)) return false;
    if (errors * (rows - expected) < SURPRISING_ODDS * expected * right) return false;
    float evidence =
        errors * logf(errors / expected) + (right > 0 ? right * logf(right / (rows - expected)) : 0);
    return evidence > ALARM_LOG_ODDS + logf((float)n_nodes);
}

/* Returns whether the rows since then are news to a network of this size, and if so clears the news. */
bool st_model_take_news(st_model *model, uint32_t n_nodes)
{
    const st_unreported *lately = &model->unreported;
    float rows = st_total_of(lately->rows);
    bool has_news = rows >= ST_MAX(NEW_ROWS_SHARE * model->known_rows, 1);
    for (int label = 0; label < ST_CLASSES; label++) {
        float needed = model->rare_news_rows[label];
        has_news |= needed >= 0 && (float)lately->rows[label] > OWN_PART * needed;
    }
    float errors = ST_MIN(lately->errors, rows); /* with class weights, one may count as many */
    if (errors - lately->expected_errors >= OWN_PART * EXCESS_SHARE * model->known_rows) {
        has_news |= are_surprising(errors, lately->expected_errors, rows, n_nodes);
    }
    if (has_news) memset(&model->unreported, 0, sizeof model->unreported);
    return has_news;
}
