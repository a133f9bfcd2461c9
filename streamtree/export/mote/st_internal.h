/* What the node's files call in each other. A firmware needs none of it.
 *
 *     st_node.c      passes each event to the file that it concerns
 *     st_message.c   has the checksum, and the fields that many messages share
 *     st_courier.c   delivers messages to neighbours, and st_links.c estimates the links
 *     st_routing.c   keeps a route to the root
 *     st_catch_up.c  applies updates, and fetches the model after missing one
 *     st_poll.c      adds up the subtree's counts for the root
 *
 * Below them lie the model (st_model.h), and the guard of the sensors (st_sensors.h).
 *
 * A neighbour is known by its place in the setup. A function that *hears* a message is given a reader that
 * stands after the tag. It returns false, and has changed nothing, if the message is malformed.
 */
#ifndef ST_INTERNAL_H
#define ST_INTERNAL_H

#include "st_node.h"

#define ST_NOBODY (-1)
#define ST_CHECK_BYTES 4
#define ST_PERFECT_COST 8 /* of a link that never loses a frame */
#define ST_MOST_PERIODS 0x3FFFFFFF
#define ST_MOST_NATURAL 0x3FFFFFFFFFFFFFFFu
#define ST_FOR_NEIGHBOURS(node, n) for (int n = 0; n < (int)(node)->setup.n_neighbours; n++)

typedef enum {
    ST_TAG_PROFILES = -4,
    ST_TAG_PING = -3,
    ST_TAG_SOLICIT = -2,
    ST_TAG_SEGMENT = -1,
    ST_TAG_UPDATE = 3,
    ST_TAG_BEACON = 4,
    ST_TAG_FETCH = 5,
    ST_TAG_SNAPSHOT = 6,
    ST_TAG_ANNOUNCE = 7,
    ST_TAG_HEARTBEAT = 8,
    ST_TAG_POLL = 10,
    ST_TAG_ANSWER = 11,
    ST_TAG_ALARM = 12
} st_tag;

/* Sets of neighbours. */

static inline bool st_has(const st_set *set, int n)
{
    return set->bits[n / 8] >> n % 8 & 1;
}

static inline void st_add(st_set *set, int n)
{
    set->bits[n / 8] |= (uint8_t)(1 << n % 8);
}

static inline void st_remove(st_set *set, int n)
{
    set->bits[n / 8] &= (uint8_t)~(1 << n % 8);
}

static inline bool st_is_empty(const st_set *set)
{
    uint8_t any = 0;
    for (size_t i = 0; i < sizeof set->bits; i++) any |= set->bits[i];
    return !any;
}

/* Returns the set of one neighbour, or the empty set for ST_NOBODY. */
static inline st_set st_only(int n)
{
    st_set set = {{0}};
    if (n != ST_NOBODY) st_add(&set, n);
    return set;
}

/* Returns the set of all the other neighbours. */
static inline st_set st_all_but(const st_node *node, int but)
{
    st_set set = {{0}};
    ST_FOR_NEIGHBOURS(node, n) {
        if (n != but) st_add(&set, n);
    }
    return set;
}

/* st_node.c */
bool st_is_waiting(const st_node *node, st_timer timer);
void st_wait(st_node *node, st_timer timer, float periods);

/* st_message.c */
uint32_t st_crc32(uint32_t seed, const void *bytes, size_t size);
st_version st_read_version(st_reader *in);
void st_write_version(st_writer *out, st_version version);
st_stamp st_read_stamp(st_reader *in);
void st_write_stamp(st_writer *out, st_stamp stamp);

/* st_courier.c. Only one message can be composed at a time. */
void st_courier_tidy(st_node *node);
st_writer st_compose(st_node *node, st_tag tag, size_t n_fields);
void st_broadcast(st_node *node, st_writer *message);
bool st_send_to(st_node *node, st_writer *message, st_set to);
void st_probe(st_node *node, st_writer *message, st_set to);
void st_forward(st_node *node, const st_reader *heard, st_set to);
void st_courier_report(st_node *node, int n, unsigned transmissions, unsigned acknowledged, bool delivered);
st_reader st_open(const uint8_t *payload, size_t size);
void st_courier_begin_period(st_node *node);
bool st_hear_segment(st_node *node, int n, st_reader *in, st_reader *whole, bool *is_whole);

/* st_links.c */
uint32_t st_link_cost(const st_node *node, int n);
void st_link_record(st_node *node, int n, unsigned transmissions, unsigned acknowledged);

/* st_routing.c */
bool st_is_same_stamp(st_stamp a, st_stamp b);
st_set st_children(const st_node *node);
bool st_is_settled(const st_node *node);
void st_reply(st_node *node, int n);
bool st_hear_from_root(st_node *node, int n, st_stamp stamp);
void st_routing_init(st_node *node);
void st_routing_begin_period(st_node *node);
void st_routing_wake(st_node *node, st_timer timer);
void st_routing_lose(st_node *node, int n);
bool st_hear_heartbeat(st_node *node, int n, st_reader *in);
bool st_hear_announce(st_node *node, int n, st_reader *in);

/* st_catch_up.c */
bool st_has_version(const st_node *node, uint32_t digest);
void st_send_beacon(st_node *node, st_set to);
void st_compare_version(st_node *node, int n, st_version theirs);
void st_catch_up_begin_period(st_node *node);
bool st_hear_beacon(st_node *node, int n, st_reader *in);
bool st_hear_update(st_node *node, int n, st_reader *in);
bool st_hear_fetch(st_node *node, int n, st_reader *in);
bool st_hear_snapshot(st_node *node, int n, st_reader *in);

/* st_poll.c */
void st_poll_init(st_node *node);
void st_poll_finish(st_node *node);
void st_poll_abandon(st_node *node);
void st_poll_leave_out(st_node *node, int n);
void st_poll_follow(st_node *node, st_stamp stamp);
bool st_hear_answer(st_node *node, int n, st_reader *in);
void st_raise_alarm(st_node *node);
bool st_hear_poll(st_node *node, int n, st_reader *in);
void st_poll_begin_period(st_node *node, uint32_t sent_bytes);

/* st_sensors.c */
bool st_hear_profiles(st_node *node, st_reader *in);
void st_guard_begin_period(st_node *node);
void st_guard_wake(st_node *node, st_timer timer);
void st_guard_resume(st_node *node);

#endif
