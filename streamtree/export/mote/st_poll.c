/* Polls, which add up the counts of the node's subtree for the root.
 *
 * The root sends a *poll* down, which names some leaves. A node that hears it for the first time summarises
 * its own counts, and passes it to its children. It adds each child's *answer*, and when all are in, answers
 * the neighbour that asked. A silent child is asked again, and at last left out, as is one that is lost.
 *
 * A node gives its totals to one asker only. So a fault can leave rows out of a sum, but never put them in
 * twice. Between polls, a node whose rows hold news sends an *alarm* up, which brings the next one forward.
 *
 * An answer also gives the *room* of the smallest mote, within which the root keeps the tree and its polls.
 */
#include "st_internal.h"

/* What an answer says of its subtree: it is complete; the root should not decide on it; another will come. */
typedef enum { DONE, UNSETTLED, BUSY } outcome;

/* Silent children are asked again after this long, and then after twice as long, so many times in all. */
#define FIRST_PATIENCE_PERIODS 2
#define MOST_ASKS 3
/* A poll puts about this many times a node's answer on the air: headers, acknowledgements, and the update. */
#define POLL_COST_IN_ANSWERS 1.5f
/* Under a budget, a node saves up for the present poll, and for a next one that is a quarter larger. */
#define POLLS_TO_SAVE_FOR 2.25f

/* No mote has less room. The root prunes its tree to the room, so a garbled one must not be passed on. */
static const uint32_t least_room[ST_ROOM_FIELDS] = {4, 128, 1, 1, 256};

/* Starts with no poll, and with this node's own room. */
void st_poll_init(st_node *node)
{
    static const uint32_t room[ST_ROOM_FIELDS] = {ST_LEAVES, ST_TREE_BYTES, ST_COUNTING_LEAVES,
                                                  ST_POLL_LEAVES, ST_MESSAGE_BYTES};
    memcpy(node->poll.room, room, sizeof room);
    node->poll.asker = ST_NOBODY;
}

/* The way up. */

/* Sends an answer, and returns whether there was room for it. */
static bool answer(st_node *node, int to, st_stamp stamp, outcome result, size_t size, uint32_t wait_periods)
{
    st_writer message = st_compose(node, ST_TAG_ANSWER, 5);
    st_write_stamp(&message, stamp);
    st_write_natural(&message, result);
    st_write_bytes(&message, (st_bytes){node->poll.totals, size});
    st_write_natural(&message, wait_periods);
    if (size && !node->poll.n_wanted) {
        st_write_nil(&message); /* the root needs the room only with statistics, on which it may split */
    } else {
        st_write_array(&message, ST_ROOM_FIELDS);
        for (int i = 0; i < ST_ROOM_FIELDS; i++) st_write_natural(&message, node->poll.room[i]);
    }
    return st_send_to(node, &message, st_only(to));
}

/* Returns how many periods the node must save up its budget before it can afford another such poll. */
static uint32_t periods_to_save(st_node *node)
{
    st_poll *poll = &node->poll;
    float repeats = (float)st_link_cost(node, poll->asker) / ST_PERFECT_COST;
    float cost_bytes = ST_MAX(POLL_COST_IN_ANSWERS * repeats * (float)poll->size, poll->spent_bytes);
    float lacking_bytes = POLLS_TO_SAVE_FOR * cost_bytes - poll->credit_bytes;
    poll->spent_bytes = 0;
    if (node->setup.budget_bytes <= 0 || lacking_bytes <= 0) return 0;
    return (uint32_t)ceilf(ST_MIN(lacking_bytes / node->setup.budget_bytes, (float)(ST_MOST_PERIODS / 2)));
}

/* Answers the asker once no child is awaited. If the pool is full, the next event tries again. */
void st_poll_finish(st_node *node)
{
    st_poll *poll = &node->poll;
    if (poll->is_collecting) {
        ST_FOR_NEIGHBOURS(node, n) {
            if (poll->asks_left[n]) return;
        }
        uint32_t own_wait_periods = periods_to_save(node);
        poll->wait_periods = ST_MAX(poll->wait_periods, own_wait_periods);
        poll->is_collecting = false;
        poll->owes_answer = true;
    }
    if (poll->owes_answer) {
        outcome result = poll->is_unsettled ? UNSETTLED : DONE;
        poll->owes_answer = !answer(node, poll->asker, poll->stamp, result, poll->size, poll->wait_periods);
    }
}

/* Gives up the present poll, if there is one, and tells the asker that its totals will be incomplete. */
void st_poll_abandon(st_node *node)
{
    st_poll *poll = &node->poll;
    if (!poll->is_collecting) return;
    memset(poll->asks_left, 0, sizeof poll->asks_left);
    poll->size = 0;
    poll->is_unsettled = true;
    st_poll_finish(node);
}

/* Stops waiting for a child's answer. */
void st_poll_leave_out(st_node *node, int n)
{
    node->poll.asks_left[n] = 0;
}

/* Forgets the old root's polls. The node joins none that the new root has sent already, as it may have
 * answered that before a restart. */
void st_poll_follow(st_node *node, st_stamp stamp)
{
    st_poll_abandon(node);
    node->poll.stamp = stamp;
    node->poll.asker = ST_NOBODY;
    node->poll.is_alarmed = node->poll.owes_answer = false;
}

/* Adds a child's totals to the node's, with the free end of the pool as work space. */
static bool add_totals(st_node *node, st_bytes theirs)
{
    st_poll *poll = &node->poll;
    if (!poll->size) return true; /* the node's own did not fit, which it has counted as an overflow */
    uint8_t *sum = node->courier.pool + node->courier.used_bytes;
    size_t room = ST_MIN(ST_POOL_BYTES - node->courier.used_bytes, sizeof poll->totals);
    st_source both = {st_model_count_tallies(&node->saved.model), poll->n_wanted,
                      .summaries = {{poll->totals, poll->size}, theirs}};
    size_t size = st_summary_write(&both, &node->space.summary, sum, room);
    if (!size) return false;
    memcpy(poll->totals, sum, size);
    poll->size = (uint16_t)size;
    return true;
}

/* Hears a child's answer. */
bool st_hear_answer(st_node *node, int n, st_reader *in)
{
    st_poll *poll = &node->poll;
    st_stamp stamp = st_read_stamp(in);
    uint64_t result = st_read_natural(in, BUSY);
    st_bytes totals = st_read_bytes(in);
    uint32_t wait_periods = (uint32_t)st_read_natural(in, ST_MOST_PERIODS), room[ST_ROOM_FIELDS];
    bool has_room = !st_read_nil(in) && st_read_array(in, ST_ROOM_FIELDS, ST_ROOM_FIELDS);
    for (int i = 0; i < ST_ROOM_FIELDS; i++) {
        room[i] = has_room ? (uint32_t)st_read_natural(in, UINT32_MAX) : UINT32_MAX;
        st_require(in, room[i] >= least_room[i]);
    }
    if (!st_read_all(in)) return false;

    if (poll->asks_left[n] && st_is_same_stamp(stamp, poll->stamp)) {
        if (result != BUSY && totals.size && !add_totals(node, totals)) {
            /* The child will not answer again, and waiting for it would stall the whole network. */
            st_poll_leave_out(node, n);
            return false;
        }
        poll->asks_left[n] = result == BUSY ? MOST_ASKS : 0;
        poll->is_unsettled |= result == UNSETTLED;
        poll->wait_periods = ST_MAX(poll->wait_periods, wait_periods);
    }
    for (int i = 0; i < ST_ROOM_FIELDS; i++) poll->room[i] = ST_MIN(poll->room[i], room[i]);
    return true;
}

/* Tells the parent of news, unless it knows already. */
void st_raise_alarm(st_node *node)
{
    st_poll *poll = &node->poll;
    int16_t parent = node->routing.route.parent;
    if (!poll->is_alarmed || parent != poll->alarmed_parent) {
        st_writer message = st_compose(node, ST_TAG_ALARM, 0);
        st_send_to(node, &message, st_only(parent));
    }
    poll->is_alarmed = true;
    poll->alarmed_parent = parent;
}

/* The way down. */

/* Sends the present poll to the children that are awaited, and sets the time to ask them again. */
static void ask_children(st_node *node, int32_t patience_periods)
{
    st_poll *poll = &node->poll;
    st_set awaited = st_only(ST_NOBODY);
    ST_FOR_NEIGHBOURS(node, n) {
        if (poll->asks_left[n]) st_add(&awaited, n);
    }
    st_writer message = st_compose(node, ST_TAG_POLL, 3);
    st_write_stamp(&message, poll->stamp);
    st_write_natural(&message, node->saved.model.version.digest);
    st_write_array(&message, poll->n_wanted);
    for (size_t i = 0; i < poll->n_wanted; i++) st_write_natural(&message, poll->wanted[i]);
    st_send_to(node, &message, awaited);
    poll->patience_periods = patience_periods;
    poll->ask_again_at = node->period + patience_periods;
}

/* Starts the node's part in a poll, whose list of leaves is next in `wanted` and has been checked. */
static void collect(st_node *node, int asker, st_stamp stamp, st_reader wanted)
{
    st_poll *poll = &node->poll;
    st_model *model = &node->saved.model;
    st_poll_abandon(node);
    poll->n_wanted = (uint16_t)st_read_array(&wanted, 0, ST_POLL_LEAVES);
    for (size_t i = 0; i < poll->n_wanted; i++) {
        poll->wanted[i] = (uint16_t)st_read_natural(&wanted, UINT16_MAX);
    }
    st_source own = {st_model_count_tallies(model), poll->n_wanted, .model = model, .places = poll->wanted};
    poll->size = (uint16_t)st_summary_write(&own, &node->space.summary, poll->totals, sizeof poll->totals);
    st_model_mark_reported(model);
    node->overflows += !poll->size;

    poll->stamp = stamp;
    poll->asker = (int16_t)asker;
    poll->wait_periods = 0;
    poll->is_collecting = true;
    poll->is_unsettled = !st_is_settled(node);
    poll->is_alarmed = poll->owes_answer = poll->answer_was_lost = false;
    st_set children = st_children(node);
    ST_FOR_NEIGHBOURS(node, n) poll->asks_left[n] = n != asker && st_has(&children, n) ? MOST_ASKS : 0;
    ask_children(node, FIRST_PATIENCE_PERIODS);
}

/* Hears a poll. If the node cannot take part, or has for another asker, it says so at once. */
bool st_hear_poll(st_node *node, int n, st_reader *in)
{
    st_poll *poll = &node->poll;
    st_stamp stamp = st_read_stamp(in);
    bool has_version = st_has_version(node, (uint32_t)st_read_natural(in, UINT32_MAX));
    st_reader wanted = *in;
    size_t n_wanted = st_read_array(in, 0, SIZE_MAX);
    uint64_t last_place = has_version ? node->saved.model.n_leaves - 1u : ST_MOST_NATURAL;
    for (size_t i = 0; i < n_wanted; i++) st_read_natural(in, last_place);
    if (!st_read_all(in)) return false;

    if (n == poll->asker && st_is_same_stamp(stamp, poll->stamp)) {
        if (poll->is_collecting) answer(node, n, stamp, BUSY, 0, 0);
        else poll->owes_answer |= poll->answer_was_lost;
        poll->answer_was_lost &= poll->is_collecting;
        return true;
    }
    st_hear_from_root(node, n, stamp);
    bool is_current = st_is_same_stamp(stamp, node->routing.stamp);
    if (!has_version) st_send_beacon(node, st_only(n));
    if (has_version && is_current && stamp.number > poll->stamp.number && n_wanted <= ST_POLL_LEAVES) {
        collect(node, n, stamp, wanted);
    } else {
        answer(node, n, stamp, st_is_settled(node) ? DONE : UNSETTLED, 0, 0);
    }
    return true;
}

/* Settles the budget, asks silent children again, and raises an alarm if there is news. */
void st_poll_begin_period(st_node *node, uint32_t sent_bytes)
{
    st_poll *poll = &node->poll;
    poll->credit_bytes += node->setup.budget_bytes - (float)sent_bytes;
    poll->spent_bytes += (float)sent_bytes;
    if (poll->is_collecting && node->period >= poll->ask_again_at) {
        ST_FOR_NEIGHBOURS(node, n) poll->asks_left[n] -= poll->asks_left[n] > 0;
        ask_children(node, ST_MIN(2 * poll->patience_periods, (int32_t)node->setup.heartbeat_periods));
    }
    if (poll->is_alarmed || st_model_take_news(&node->saved.model, node->setup.n_nodes)) st_raise_alarm(node);
}
