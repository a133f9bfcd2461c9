/* What a tree's bytes mean: its summaries, changes, snapshots and predictors, as plain structs.
 *
 * The format is specified in the manual's "Wire format". Nothing here knows how a node stores its tree. Every
 * reader checks all that it reads, and stays inside its bytes whatever they hold.
 *
 * Arrays of ST_NUMERIC have an entry for each numeric feature, in the schema's order. Those of ST_CATEGORIES
 * have the room of each categorical feature, end to end.
 */
#ifndef ST_WIRE_H
#define ST_WIRE_H

#include "st_config.h"
#include "st_pack.h"

#define ST_AT_LEAST_1(count) ((count) > 0 ? (count) : 1)
/* The classes that rows are counted by. A number is counted like a single class. */
#define ST_GROUPS ST_AT_LEAST_1(ST_CLASSES)
/* A leaf's ways to predict. */
#define ST_LEVELS (ST_CLASSES ? (ST_LINEAR ? 8 : 5) : 4)
/* No guess at a number is further from its leaf's mean than this many times the mean's loss. */
#define ST_MOST_DEVIATIONS 16.0f
/* The most bins of a numeric feature, and of any feature. */
#define ST_WIRE_BINS 32
#define ST_MOST_BINS (ST_MOST_CATEGORIES > ST_WIRE_BINS ? ST_MOST_CATEGORIES : ST_WIRE_BINS)
/* A linear model has a value term for each numeric feature, and then a gap term for each. */
#define ST_VALUES (ST_LINEAR ? ST_NUMERIC : 0)
#define ST_TERMS (2 * ST_VALUES)
/* Where the lower triangle of a symmetric matrix, kept row by row, has an entry. It needs row >= column. */
#define ST_PAIR(row, column) ((row) * ((row) + 1) / 2 + (column))

/* Summaries. */

/* The start of a leaf's statistics. */
typedef struct {
    uint32_t rows[ST_GROUPS];
#if ST_CLASSES
    uint32_t hits[ST_LEVELS];
#else
    float mean;              /* of the targets */
    float least, greatest;   /* target; both 0 if unknown */
    float residuals;         /* their sum */
    float losses[ST_LEVELS]; /* each level's sum of absolute errors */
    float squares;           /* of the residuals */
#endif
} st_head;

/* One feature's histogram. A numeric bin holds (edge - width, edge], or just its edge if the width is 0.
 * It fills its spare bin just before it is coarsened. */
typedef struct {
    uint16_t used;
    float width;                   /* 0 or a power of two */
    float edges[ST_WIRE_BINS + 1]; /* ascending */
    uint32_t counts[ST_MOST_BINS + 1][ST_GROUPS];
#if !ST_CLASSES
    float residuals[ST_MOST_BINS + 1];
#endif
} st_histogram;

/* A leaf's linear sums. A value term is the reading less its origin, or 0 if it is missing or wild. A gap
 * term is 1 in that case, and otherwise 0. */
typedef struct {
    float origins[ST_AT_LEAST_1(ST_VALUES)];
    float totals[ST_GROUPS][ST_AT_LEAST_1(ST_TERMS)];
    float products[ST_AT_LEAST_1(ST_PAIR(ST_TERMS, 0))];
#if !ST_CLASSES
    float with_target[ST_AT_LEAST_1(ST_TERMS)]; /* sums of term * (target - the head's mean) */
#endif
} st_sums;

/* What a leaf's histogram has told both ends of a link, so that its linear sums need not repeat it. */
typedef struct {
    float middle; /* the edge of the middle bin */
    int16_t width_exponent;
    uint32_t missing[ST_GROUPS];
} st_hint;

/* Work space for writing and adding summaries. It holds nothing between calls. */
typedef struct {
    st_head heads[4]; /* of two inputs, of the output, and of no rows */
    st_histogram histograms[2];
    st_sums sums;
    st_hint hints[3][ST_VALUES + 1]; /* the last is for any feature that has no terms */
    float steps[ST_TERMS + 1], column[ST_TERMS + 1];
} st_summary_space;

/* Changes and snapshots. */

typedef enum { ST_GROW = 0, ST_REFRESH = 1, ST_TRUNK = 3, ST_REST = 4 } st_change_kind;

/* One change in an update. Its bytes lie in the payload. */
typedef struct {
    st_change_kind kind;
    uint64_t key;           /* of the leaf that it changes */
    st_bytes split;         /* if it grows */
    uint64_t child_keys[2]; /* if it grows */
    st_bytes widths;        /* if it grows: see st_width_of */
    st_bytes packed[2];     /* the two children's predictors, or the leaf's new one, or the trunk */
    bool is_resting;        /* if it rests; false if it counts again */
} st_change;

/* One node of the tree in a snapshot. A mote keeps only the latest of a leaf's predictors. */
typedef struct {
    uint64_t key;
    bool is_leaf;
    st_bytes split; /* of a branch */
    int32_t born;   /* of a leaf, as are the next four: the last period that it did not count */
    st_bytes widths;
    st_bytes predictor; /* empty if it is blank */
    bool is_refreshed, is_resting;
    st_bytes trunk; /* empty unless this is the root, and there is one */
} st_record;

/* Predictors. */

/* A linear model. A score is the intercept plus, for each numeric feature, slope * (reading - centre), or the
 * gap if the reading is missing. */
typedef struct {
    bool is_fitted;
    float centres[ST_AT_LEAST_1(ST_VALUES)];
    float intercepts[ST_GROUPS];
    float slopes[ST_GROUPS][ST_AT_LEAST_1(ST_VALUES)];
    float gaps[ST_GROUPS][ST_AT_LEAST_1(ST_VALUES)];
} st_linear;

/* All that a leaf predicts with. It is all zeros if the leaf is blank. */
typedef struct {
    uint32_t quarter_weights[ST_GROUPS]; /* four times each class's weight */
#if ST_CLASSES
    uint32_t hits[ST_LEVELS];
    uint32_t errors;
    uint16_t hit_column; /* errors are tallied against this class, or against level `it - ST_CLASSES` */
    float means[ST_CLASSES][ST_AT_LEAST_1(ST_NUMERIC)];
    float spreads[ST_CLASSES][ST_AT_LEAST_1(ST_NUMERIC)];          /* negative if the class has no readings */
    uint8_t share_roots[ST_AT_LEAST_1(ST_CATEGORIES)][ST_CLASSES]; /* a share of a class is (root / 255)^2 */
#else
    float mean;
    float losses[ST_LEVELS];
    float least, greatest;
    float category_weights[ST_AT_LEAST_1(ST_CATEGORIES)];
    float category_effects[ST_AT_LEAST_1(ST_CATEGORIES)];
#endif
    /* Each usual range, and each pair of fences. One of no length sets no bounds. */
    float lows[ST_AT_LEAST_1(ST_NUMERIC)], highs[ST_AT_LEAST_1(ST_NUMERIC)];
    float wild_lows[ST_AT_LEAST_1(ST_NUMERIC)], wild_highs[ST_AT_LEAST_1(ST_NUMERIC)];
    st_linear model;
} st_predictor;

/* The rows of each class in the whole network, and the linear model that is fitted to them. */
typedef struct {
    uint32_t class_rows[ST_GROUPS];
    st_linear model;
} st_trunk;

/* st_changes.c */
bool st_goes_left(st_bytes split, const float *x);
float st_width_of(st_bytes widths, int numeric);
bool st_read_change(st_reader *in, st_change *change);
bool st_read_record(st_reader *in, st_record *record);

/* st_predictors.c */
bool st_unpack_predictor(st_bytes packed, st_predictor *predictor);
bool st_unpack_trunk(st_bytes packed, st_trunk *trunk);

#endif
