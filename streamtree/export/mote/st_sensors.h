/* The memory of the node's *guard*, which finds a broken sensor and keeps its rows out of the model.
 *
 *     st_profile.c   sums up the node's own readings, and writes the *profile* that it tells its neighbours
 *     st_checks.c    tests those readings against the profiles of other nodes, its *witnesses*
 *     st_sensors.c   swaps profiles, gives verdicts, and admits rows
 *
 * No row is kept. Each numeric feature, and last the label, is a *column* with running sums over the present
 * *block* of rows. A block is judged once it is full, and then joins the column's *past*, which slowly fades.
 * The package's streamtree/protocol/sensors/ does the same in Python, and explains the limits.
 */
#ifndef ST_SENSORS_H
#define ST_SENSORS_H

#include "st_config.h"
#include "st_pack.h"

typedef enum { ST_UNUSUAL, ST_STUCK, ST_DRIFTED, ST_MISLABELLED } st_symptom;

/* A column that looks broken. */
typedef struct {
    st_symptom symptom;
    int32_t since;                    /* the period, counted from the network's first */
    float latest, centre, spread;     /* of the node's own latest readings */
    float usual_centre, usual_spread; /* of other nodes' */
} st_suspect;

#if ST_GUARD

#define ST_COLUMNS (ST_NUMERIC + 1)
#define ST_BLOCK_ROWS 16
#define ST_WITNESSES 8
#define ST_LEAST_WITNESSES 2  /* for the coarse tests */
#define ST_ENOUGH_WITNESSES 3 /* for the fine ones */
#define ST_LIVELY_CHANGES 0.75f
#define ST_DOUBTFUL_SCORE 0.45f
/* A testimony is three 16-bit numbers, and then a profile with an entry for each column. */
#define ST_ENTRY_BYTES 8
#define ST_TESTIMONY_BYTES (6 + ST_ENTRY_BYTES * ST_COLUMNS)
enum { ST_WITNESS_ID, ST_WITNESS_PERIOD_ROWS, ST_WITNESS_ROWS_SEEN };

/* The kinds of column, each of which can be tested more closely than the one before. */
enum { ST_STILL, ST_REPETITIVE, ST_SMOOTH, ST_INDEPENDENT, ST_STEADY };

typedef struct {
    float mean, squares, products, root_steps; /* the block's; products are with the label's deviations */
    float latest, jump;                        /* the last reading, and the largest recent step */
    float past_mean, past_variance, past_changes, past_root_step, past_wander, past_correlation;
    float weight;     /* in the *index*, a sum of the features that should follow the label */
    float wild_limit; /* a magnitude that is wrong even before the block is full, or 0 */
    float score;      /* of the latest tests; above 1 is a fault */
    int32_t since;
    uint16_t count, pairs, changes, run, longest_run, past_count;
    uint8_t past_pairs, symptom, suspected_of;
    bool is_suspect, has_long_tail;
} st_column;

/* What the witnesses find usual in a column. "Most" of them are all but the highest quarter. */
typedef struct {
    int witnesses, kind;
    float centre, spread, correlation; /* medians */
    float strength;                    /* the correlation's square, less what chance adds to that */
    float disagreement, range;         /* how far from the centre most centres, and most readings, are */
    float magnitude, least_magnitude;  /* how far from zero most, and the lowest quarter, reach */
} st_usual;

typedef struct {
    uint32_t rows_held_back; /* public */
    st_column columns[ST_COLUMNS];
    float index_squares, index_score, past_index_score;
    float own_rows, credit_rows; /* the mean in a period, and what is left of the quota */
    uint32_t quota_rows;         /* for a period, or 0 for no limit */
    uint32_t new_rows;           /* in this period */
    uint32_t trial_rows;         /* counted before the first verdict */
    int32_t ask_from, gap_periods;
    uint16_t rows, index_rows, rows_seen;
    int8_t unlabelled; /* above 0 if most rows get no label */
    uint8_t asks, n_witnesses;
    bool is_judged, is_suspect, are_alike, has_news, is_capped;
    bool has_verdict, is_doubtful, is_hearing, has_asked_again, has_told_of_block, passes_on;
    uint8_t witnesses[ST_WITNESSES][ST_TESTIMONY_BYTES]; /* the latest heard come last */
} st_guard;

/* st_profile.c */
void st_profile_add(st_guard *guard, const float *x, float label);
void st_profile_write(const st_guard *guard, uint32_t id, st_writer *out);
unsigned st_testimony_number(const uint8_t *testimony, int place);
float st_column_spread(const st_column *column);
float st_column_correlation(const st_column *column, const st_column *label);

/* st_checks.c */
st_usual st_find_usual(const st_guard *guard, int place);
void st_take_in_news(st_guard *guard);
float st_score_block(st_guard *guard);

#else

typedef struct {
    uint32_t rows_held_back;
} st_guard;

#endif
#endif
