/* What the files behind st_model.h call in each other. */
#ifndef ST_LEAVES_H
#define ST_LEAVES_H

#include "st_model.h"

#define ST_CLIP(value, low, high) ST_MIN(ST_MAX(value, low), high)
/* Readings and targets count as if they were within this of 0, so that no sum of squares overflows. */
#define ST_LARGEST 1e15f

/* st_tree.c */

/* Returns the leaf that a row reaches, and unpacks its predictor and the trunk into `space`. Where a snapshot
 * has yet to bring that leaf, it returns NULL and the predictor is blank. */
const st_tree_node *st_open_leaf(const st_model *model, st_leaf_space *space, const float *x);

/* Returns a leaf's finest bin widths, for `st_width_of`. */
st_bytes st_widths_of(const st_model *model, const st_tree_node *leaf);

/* st_tallies.c */

/* Returns the place of the tally with a key, or -1 if there is none. */
int st_place_of(const st_model *model, uint64_t key);

/* Adds an empty tally. There must be room for it. */
void st_add_tally(st_model *model, uint64_t key);

/* Removes a tally with its statistics, and returns its rows. */
uint32_t st_remove_tally(st_model *model, int place);

/* Returns the sum of a count for each class. */
float st_total_of(const uint32_t *counts);

/* Tallies a row in a leaf, which may be NULL as above, and returns the leaf's tally or NULL. */
st_tally *st_tally_row(st_model *model, const st_tree_node *leaf, int group);

/* Works out the class weights and what will be news, given the trunk and each class's weight in all leaves.
 */
void st_prepare_alarm(st_model *model, const st_trunk *trunk, const float *leaf_rows);

/* st_counts.c */

/* Returns the statistics in which a leaf should count a row, or NULL if it rests, or there is no room. */
st_counts *st_counts_for(st_model *model, const st_tree_node *leaf, st_tally *tally, int group);

/* Frees a leaf's statistics, if it has any. */
void st_free_counts(st_model *model, st_tally *tally);

/* Returns the index of a reading among all features' categories, or -1 if it is none. */
int st_category_of(int feature, float reading);

/* Fills in `space->readings` from a row. */
void st_take_readings(st_leaf_space *space, const float *x);

/* Returns a linear model's score for `space->readings`. */
float st_linear_score(const st_linear *linear, const st_leaf_space *space, int group);

/* Returns the bin of one of a row's readings, which is made if need be, or NULL if the reading is missing. */
st_bin *st_bin_for(st_counts *counts, const st_predictor *predictor, int feature, float reading);

/* Adds `space->readings` to the head's rows and the linear sums, and leaves their terms in `space`. */
void st_add_to_sums(st_counts *counts, st_leaf_space *space, int group);

/* Restarts the linear sums of each feature whose wild readings were added before it had these fences. */
void st_forget_spoiled(st_counts *counts, const st_predictor *predictor);

/* st_classes.c or st_numbers.c */

/* Fits a tally, and its statistics unless they are NULL, to the leaf's new predictor. */
void st_follow_predictor(st_tally *tally, st_counts *counts, const st_predictor *predictor);

#endif
