/* The guard, through which the node's own rows pass before they enter the model.
 *
 * The node broadcasts the profile of its first rows, and keeps those that it hears. Before it finds fault
 * with itself it holds a *hearing*, in which it asks for fresh profiles. If the fault stands it is a
 * *suspect*, and holds back its rows until they look usual again. Sound or not, it has a *quota* of rows.
 *
 * A Python node's rows wait for the verdict. A mote has no room for them, so it leaves them out. But a blank
 * model counts its first rows on trial, and is made blank again if the verdict goes against them.
 */
#include "st_internal.h"

#if ST_GUARD

#define MOST_PASSED_ON 3
#define PLENTY_OF_WITNESSES 6
#define SPEAK_PERIODS 0.02f
#define LISTEN_PERIODS 0.05f
#define MENDED_SCORE 0.6f
#define SAVED_PERIODS 16 /* of the quota */
#define MOST_UNLABELLED 64

enum { ASKS_NOTHING, ASKS_THEIR_OWN, ASKS_THEIR_WITNESSES_TOO };

/* Has the node broadcast its profile soon. Neighbours speak at different moments, so as not to collide. */
static void speak_soon(st_node *node)
{
    uint32_t moment = node->setup.id * 0x9E3779B9u; /* the golden ratio's fraction */
    st_wait(node, ST_TIMER_SPEAK, SPEAK_PERIODS * (float)(moment >> 16) / 65536);
}

/* Asks for testimony, and puts off the next routine question. */
static void ask_for_testimony(st_node *node, int32_t period)
{
    st_guard *guard = &node->saved.guard;
    guard->asks = guard->n_witnesses >= PLENTY_OF_WITNESSES ? ASKS_THEIR_OWN : ASKS_THEIR_WITNESSES_TOO;
    guard->gap_periods = 4 * ST_CLIP(guard->gap_periods, 1, 1 << 20);
    guard->ask_from = period + guard->gap_periods;
    guard->is_capped = false;
    speak_soon(node);
}

/* Returns whether the node has heard too few others for the fine tests. */
static bool lacks_witnesses(const st_node *node)
{
    return node->saved.guard.n_witnesses < ST_MIN(ST_ENOUGH_WITNESSES, node->setup.n_nodes - 1);
}

/* Waits for testimony, and then for the verdict. */
static void begin_hearing(st_node *node)
{
    node->saved.guard.is_hearing = true;
    st_wait(node, ST_TIMER_VERDICT, LISTEN_PERIODS);
}

/* Brings the suspects up to date with the scores of a full block. */
static void judge(st_guard *guard, int32_t period)
{
    int n_broken = 0;
    for (int place = 0; place < ST_COLUMNS; place++) {
        st_column *column = &guard->columns[place];
        if (column->is_suspect && column->score < MENDED_SCORE) {
            column->is_suspect = st_find_usual(guard, place).witnesses < ST_LEAST_WITNESSES;
        }
        n_broken += column->is_suspect || column->score > 1;
    }
    guard->is_suspect = n_broken > 0;
    guard->is_judged = true;
    if (guard->is_suspect) guard->credit_rows = 0;
    for (st_column *column = guard->columns; column < guard->columns + ST_COLUMNS; column++) {
        /* A broken feature loses its correlation with the labels too, and that is not their fault. */
        if (column->is_suspect || !(column->score > 1) ||
            (column->symptom == ST_MISLABELLED && n_broken > 1)) {
            continue;
        }
        column->is_suspect = true;
        column->suspected_of = column->symptom;
        column->since = period;
    }
}

/* Adds a row to the block, and reviews that once it is full. Returns the block's score. A row belongs to
 * the period that begins next. */
static float take_row(st_node *node, const float *x, float label)
{
    st_guard *guard = &node->saved.guard;
    st_take_in_news(guard);
    st_profile_add(guard, x, label);
    guard->new_rows++;
    if (guard->is_hearing) return 0;
    float score = st_score_block(guard);
    if (!guard->has_verdict && !guard->is_doubtful) {
        speak_soon(node);
        begin_hearing(node);
    } else if (guard->rows >= ST_BLOCK_ROWS) {
        bool is_accused = score >= 1 && !guard->is_suspect;
        if (!guard->has_told_of_block) speak_soon(node);
        if (is_accused) ask_for_testimony(node, node->period + 1);
        if (is_accused || !guard->has_verdict) begin_hearing(node);
        else judge(guard, node->saved.age + 1);
        bool has_doubt = guard->is_suspect || guard->is_capped || lacks_witnesses(node);
        if (has_doubt && !guard->is_hearing && node->period + 1 >= guard->ask_from) {
            ask_for_testimony(node, node->period + 1);
        }
    }
    return score;
}

/* Returns whether the model is still the blank one with which the node began. */
static bool is_blank(const st_node *node)
{
    return !node->saved.model.version.revision && !node->saved.is_rebuilding;
}

/* Gives the verdict of a hearing, or asks once more first. */
static void end_hearing(st_node *node)
{
    st_guard *guard = &node->saved.guard;
    float score = st_score_block(guard);
    bool asks_again = !guard->has_asked_again && (score > 1 || lacks_witnesses(node));
    guard->has_asked_again = true;
    if (asks_again) {
        ask_for_testimony(node, node->period);
        begin_hearing(node);
        return;
    }
    guard->is_hearing = false;
    if (guard->rows >= ST_BLOCK_ROWS) judge(guard, ST_MAX(node->saved.age, 0));
    guard->is_doubtful =
        !guard->has_verdict && !guard->is_doubtful && !guard->is_suspect && score > ST_DOUBTFUL_SCORE;
    guard->has_verdict = !guard->is_doubtful;
    bool are_too_many = guard->quota_rows && guard->trial_rows > 2 * guard->quota_rows;
    if (guard->trial_rows && (guard->is_suspect || guard->is_doubtful || are_too_many) && is_blank(node)) {
        st_model_init(&node->saved.model, &node->space);
        guard->rows_held_back += guard->trial_rows;
    }
    guard->trial_rows = 0;
}

/* Broadcasts the node's own testimony, and those of its latest witnesses if they are wanted and fit. */
static void speak(st_node *node)
{
    st_guard *guard = &node->saved.guard;
    int n_others = guard->passes_on ? ST_MIN(guard->n_witnesses, MOST_PASSED_ON) : 0;
    st_writer out = st_compose(node, ST_TAG_PROFILES, 2);
    while (n_others && (1 + n_others) * ST_TESTIMONY_BYTES + 16 > out.end - out.at) n_others--;
    st_write_natural(&out, guard->asks);
    st_write_bytes_head(&out, (size_t)(1 + n_others) * ST_TESTIMONY_BYTES);
    st_profile_write(guard, node->setup.id, &out);
    for (int at = guard->n_witnesses - n_others; at < guard->n_witnesses; at++) {
        st_write_raw(&out, (st_bytes){guard->witnesses[at], ST_TESTIMONY_BYTES});
    }
    st_broadcast(node, &out);
    guard->asks = ASKS_NOTHING;
    guard->passes_on = false;
    guard->has_told_of_block = guard->rows_seen >= ST_BLOCK_ROWS;
}

/* Keeps a testimony. Neighbours come last, in the order in which they spoke, so they are kept longest, and
 * passed on. One that has been passed on comes first, if there is room, and may be a stale copy. */
static void keep_testimony(st_guard *guard, const uint8_t *testimony, bool is_passed_on)
{
    uint8_t (*witnesses)[ST_TESTIMONY_BYTES] = guard->witnesses;
    size_t at = 0, count = guard->n_witnesses;
    while (at < count && memcmp(witnesses[at], testimony, 2)) at++;
    if (!is_passed_on) {
        if (at == ST_WITNESSES) at = 0;
        else if (at == count) count++;
        memmove(witnesses + at, witnesses + at + 1, (count - 1 - at) * ST_TESTIMONY_BYTES);
        at = count - 1;
    } else if (at < count) {
        unsigned known_rows = st_testimony_number(witnesses[at], ST_WITNESS_ROWS_SEEN);
        if (known_rows > st_testimony_number(testimony, ST_WITNESS_ROWS_SEEN)) return;
    } else {
        if (count == ST_WITNESSES) return;
        memmove(witnesses + 1, witnesses, count++ * ST_TESTIMONY_BYTES);
        at = 0;
    }
    memcpy(witnesses[at], testimony, ST_TESTIMONY_BYTES);
    guard->n_witnesses = (uint8_t)count;
    guard->has_news = true;
}

/* Keeps a neighbour's testimonies, and prepares a reply if it asks for one. */
bool st_hear_profiles(st_node *node, st_reader *in)
{
    st_guard *guard = &node->saved.guard;
    uint64_t asks = st_read_natural(in, ASKS_THEIR_WITNESSES_TOO);
    st_bytes body = st_read_bytes(in);
    size_t count = body.size / ST_TESTIMONY_BYTES;
    st_require(in, body.size % ST_TESTIMONY_BYTES == 0 && count >= 1 && count <= 1 + MOST_PASSED_ON);
    if (!st_read_all(in)) return false;
    while (count--) {
        const uint8_t *testimony = body.start + count * ST_TESTIMONY_BYTES;
        if (st_testimony_number(testimony, ST_WITNESS_ID) != (node->setup.id & 0xFFFF)) {
            keep_testimony(guard, testimony, count > 0);
        }
    }
    if (asks && guard->rows) {
        guard->passes_on |= asks == ASKS_THEIR_WITNESSES_TOO;
        speak_soon(node);
    }
    return true;
}

st_label st_node_predict(st_node *node, const float *x, float *probabilities)
{
    /* If most rows get a label, each comes a second time with it, and the guard takes it only then. */
    st_guard *guard = &node->saved.guard;
    if (guard->unlabelled < MOST_UNLABELLED) guard->unlabelled++;
    if (guard->unlabelled > 0) take_row(node, x, NAN);
    return st_model_predict(&node->saved.model, &node->space, x, probabilities);
}

st_label st_node_learn(st_node *node, const float *x, st_label y)
{
    st_guard *guard = &node->saved.guard;
    float label = (float)y;
    if (ST_CLASSES ? label >= 0 && label < ST_CLASSES : isfinite(label)) {
        guard->unlabelled = (int8_t)ST_MAX(guard->unlabelled - 2, -MOST_UNLABELLED);
        bool is_sound =
            !(take_row(node, x, label) > 1) && guard->has_verdict && !guard->is_hearing && !guard->is_suspect;
        bool is_on_trial = !guard->has_verdict && !guard->is_doubtful && is_blank(node);
        bool is_capped = guard->quota_rows && guard->credit_rows < 1;
        guard->is_capped |= is_sound && is_capped;
        if (is_on_trial) guard->trial_rows++;
        else if (is_sound && !is_capped) guard->credit_rows--;
        if (is_on_trial || (is_sound && !is_capped)) {
            return st_model_learn(&node->saved.model, &node->space, x, y);
        }
        guard->rows_held_back++;
    }
    return st_model_predict(&node->saved.model, &node->space, x, NULL);
}

/* Notes how many rows the last period had, and adds to the quota's credit. */
void st_guard_begin_period(st_node *node)
{
    st_guard *guard = &node->saved.guard;
    float quota = (float)guard->quota_rows;
    if (guard->new_rows) {
        guard->own_rows += ((float)guard->new_rows - guard->own_rows) / (guard->own_rows ? 4 : 1);
    }
    guard->new_rows = 0;
    guard->credit_rows = fminf(fmaxf(guard->credit_rows, 0) + quota, SAVED_PERIODS * quota);
}

/* Handles one of the guard's timers. */
void st_guard_wake(st_node *node, st_timer timer)
{
    if (timer == ST_TIMER_SPEAK) speak(node);
    else end_hearing(node);
}

/* Takes up a hearing that a restart broke off. Periods count from 0 again. */
void st_guard_resume(st_node *node)
{
    node->saved.guard.ask_from = node->saved.guard.gap_periods = 0;
    if (!node->saved.guard.is_hearing) return;
    ask_for_testimony(node, node->period);
    begin_hearing(node);
}

bool st_node_suspect(const st_node *node, unsigned place, st_suspect *suspect)
{
    if (place >= ST_COLUMNS || !node->saved.guard.columns[place].is_suspect) return false;
    const st_column *column = &node->saved.guard.columns[place];
    st_usual usual = st_find_usual(&node->saved.guard, (int)place);
    *suspect = (st_suspect){(st_symptom)column->suspected_of, column->since, column->latest, column->mean,
                            st_column_spread(column),         usual.centre,  usual.spread};
    return true;
}

#else /* Without a guard, every row enters. */

st_label st_node_predict(st_node *node, const float *x, float *probabilities)
{
    return st_model_predict(&node->saved.model, &node->space, x, probabilities);
}

st_label st_node_learn(st_node *node, const float *x, st_label y)
{
    return st_model_learn(&node->saved.model, &node->space, x, y);
}

/* clang-format off */
void st_guard_resume(st_node *node) { (void)node; }
void st_guard_begin_period(st_node *node) { (void)node; }
void st_guard_wake(st_node *node, st_timer timer) { (void)node; (void)timer; }
bool st_hear_profiles(st_node *node, st_reader *in) { (void)node; (void)in; return true; }
/* clang-format on */

bool st_node_suspect(const st_node *node, unsigned place, st_suspect *suspect)
{
    (void)node, (void)place, (void)suspect;
    return false;
}

#endif
