/* A node's copy of the shared tree, and what it has counted of its own rows.
 *
 * Splits and predictors stay packed as they travelled, and are unpacked for each row. Every leaf has a small
 * *tally* of the node's rows. The statistics from which the root chooses a split are large, so only
 * ST_COUNTING_LEAVES leaves have them. The root keeps within that number by telling the others to *rest*.
 *
 * A model holds no pointers, so its bytes can be saved as they are. A leaf's *place* is its rank by key.
 */
#ifndef ST_MODEL_H
#define ST_MODEL_H

#include "st_wire.h"

#if ST_CLASSES
typedef int32_t st_label;
#else
typedef float st_label;
#endif

#define ST_TREE_NODES (2 * ST_LEAVES - 1)
/* A blank regression leaf compares this many first targets with each other. */
#define ST_FIRST_TARGETS 5

/* Names a state of the shared tree: the rows that it was decided on, its updates, and the last one's CRC. */
typedef struct {
    uint64_t rows;
    uint32_t revision, digest;
} st_version;

/* A branch or a leaf. Nodes are kept in preorder, so a branch's left child is the next one. */
typedef struct {
    uint64_t key;
    uint32_t start; /* in the model's `packed`: a split, or a leaf's bin widths and then its predictor */
    int32_t born;   /* the last period whose rows a leaf did not count */
    uint16_t size;  /* of those bytes */
    uint16_t widths_size; /* of a leaf */
    uint16_t right;       /* a branch's right child, or 0 until a snapshot has brought it */
    bool is_leaf;
    uint8_t is_refreshed : 1, is_resting : 1;
} st_tree_node;

#if !ST_CLASSES
/* What a regression leaf has made of its shared predictor, by following this node's targets. */
typedef struct {
    float weight, mean;      /* the weight is 0 until it has followed one */
    float losses[ST_LEVELS]; /* each level's recent mean absolute error */
    float reach;             /* how far from the leaf's guesses a target may lie before it is clipped */
    float least, greatest;
} st_adapted;
#endif

/* This node's own rows in a leaf. */
typedef struct {
    uint64_t key;
    uint32_t rows[ST_GROUPS];
#if ST_CLASSES
    float errors;
#else
    st_adapted adapted;
#endif
    uint16_t counts; /* one more than the index of its statistics, or 0 if it has none */
} st_tally;

/* The rows in one bin of a histogram. */
typedef struct {
    uint16_t rows[ST_GROUPS];
#if !ST_CLASSES
    float residuals;
#endif
} st_bin;

/* A numeric feature's histogram, as in `st_histogram`. It fills its spare bin just before it is coarsened. */
typedef struct {
    float width;
    float edges[ST_BINS + 1];
    st_bin bins[ST_BINS + 1];
    uint16_t used;
} st_grid;

/* The statistics of one leaf. They take no more rows once a bin could overflow. */
typedef struct {
    bool is_taken;
    st_head head;
#if ST_CLASSES
    float hits[ST_LEVELS]; /* in place of the head's, since class weights make them fractional */
#else
    /* The weight and the total that each category's effect has gained since the predictor came. */
    float adapted[ST_AT_LEAST_1(ST_CATEGORIES)][2];
#endif
    st_grid grids[ST_AT_LEAST_1(ST_NUMERIC)];
    st_bin categories[ST_AT_LEAST_1(ST_CATEGORIES)];
    st_sums sums;
} st_counts;

/* The rows since the tallies were last reported, from which the alarm judges whether there is news. */
typedef struct {
    uint32_t rows[ST_GROUPS];
    float errors, expected_errors;
} st_unreported;

typedef struct {
    st_version version;
    uint32_t n_rows, summarised_rows; /* all that were learned: now, and at the last summary */
    uint32_t retired_rows;            /* those of leaves that were split or restarted */
    uint32_t discarded_rows;          /* those of leaves that a snapshot has replaced */
    uint16_t n_nodes, n_leaves, trunk_size;
    float known_rows;                /* that this version is based on */
    float factors[ST_GROUPS];        /* each class's weight */
    float rare_news_rows[ST_GROUPS]; /* the new rows that make news of a rare class; -1 for any other */
    st_unreported unreported;
#if !ST_CLASSES
    float first_targets[ST_FIRST_TARGETS];
#endif
    st_tree_node nodes[ST_TREE_NODES];
    st_tally tallies[ST_LEAVES]; /* by place */
    st_counts counts[ST_COUNTING_LEAVES];
    uint8_t packed[ST_TREE_BYTES]; /* the trunk, and then each node's bytes */
} st_model;

/* The statistics of a tally, or NULL if it has none. */
#define ST_COUNTS_OF(model, tally) ((tally)->counts ? &(model)->counts[(tally)->counts - 1] : NULL)

/* Work space for one leaf. */
typedef struct {
    st_predictor predictor;
    st_trunk trunk;
    float readings[ST_AT_LEAST_1(ST_NUMERIC)]; /* as a linear model takes them: clipped, and NAN if wild */
    float terms[ST_TERMS + 1];
#if ST_CLASSES
    float priors[ST_CLASSES], own_scores[ST_CLASSES], trunk_scores[ST_CLASSES];
    float likelihoods[ST_CLASSES], category_likelihoods[ST_CLASSES];
#else
    float guesses[ST_LEVELS], usual_error;
#endif
} st_leaf_space;

/* All of a node's work space. It holds nothing between calls, and need not be saved. */
typedef union {
    st_leaf_space leaf;
    st_summary_space summary;
} st_space;

/* What goes into a summary: a model's leaves or, if `model` is NULL, two other summaries. */
typedef struct {
    size_t n_tallies, n_leaves;
    const st_model *model;
    const uint16_t *places; /* of those leaves */
    st_bytes summaries[2];
} st_source;

/* st_tree.c */
st_bytes st_widths_of(const st_model *model, const st_tree_node *leaf);
const st_tree_node *st_open_leaf(const st_model *model, st_leaf_space *space, const float *x);
void st_model_init(st_model *model, st_space *space);
bool st_model_apply(st_model *model, st_space *space, st_bytes changes, int32_t period);
bool st_model_read_records(st_model *model, st_space *space, st_bytes records, uint32_t first, bool is_last);
void st_model_write_record(const st_model *model, size_t index, st_writer *out);

/* st_tallies.c */
float st_total_of(const uint32_t *counts);
int st_place_of(const st_model *model, uint64_t key);
void st_add_tally(st_model *model, uint64_t key);
uint32_t st_remove_tally(st_model *model, int place);
st_tally *st_tally_row(st_model *model, const st_tree_node *leaf, int group);
size_t st_model_count_tallies(const st_model *model);
uint32_t st_model_tally(const st_model *model, size_t index);
void st_model_mark_reported(st_model *model);
void st_prepare_alarm(st_model *model, const st_trunk *trunk, const float *leaf_rows);
bool st_model_take_news(st_model *model, uint32_t n_nodes);

/* st_counts.c */
st_counts *st_counts_for(st_model *model, const st_tree_node *leaf, st_tally *tally, int group);
void st_free_counts(st_model *model, st_tally *tally);
int st_category_of(int feature, float reading);
void st_take_readings(st_leaf_space *space, const float *x);
float st_linear_score(const st_linear *linear, const st_leaf_space *space, int group);
st_bin *st_bin_for(st_counts *counts, const st_predictor *predictor, int feature, float reading);
void st_add_to_sums(st_counts *counts, st_leaf_space *space, int group);
void st_forget_spoiled(st_counts *counts, const st_predictor *predictor);

/* st_classes.c or st_numbers.c */
st_label st_model_predict(const st_model *model, st_space *space, const float *x, float *probabilities);
st_label st_model_learn(st_model *model, st_space *whole_space, const float *x, st_label y);
void st_follow_predictor(const st_model *model, st_tally *tally, st_counts *counts,
                         const st_predictor *predictor);
void st_widen(float *least, float *greatest, float low, float high); /* only for a number */

/* st_summary.c and st_sums.c */
float st_edge_above(float value, float width);
size_t st_summary_write(const st_source *from, st_summary_space *space, uint8_t *bytes, size_t room);
float *st_product_of(st_sums *sums, int one, int other);
float st_term_total(const st_sums *sums, int term);

#endif
