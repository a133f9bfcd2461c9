/* The node's events, each passed to the file that it concerns, and its timers and saved state. */
#include "st_internal.h"

#define MOST_HEARTBEAT_PERIODS 0xFFFFFFu

/* Starting and stopping. */

bool st_node_init(st_node *node, const st_setup *setup)
{
    if (setup->n_neighbours > ST_NEIGHBOURS || setup->n_nodes <= setup->n_neighbours) return false;
    if (setup->heartbeat_periods < 1 || setup->heartbeat_periods > MOST_HEARTBEAT_PERIODS) return false;
    memset(node, 0, sizeof *node);
    node->setup = *setup;
    node->period = node->saved.age = -1;
    st_model_init(&node->saved.model, &node->space);
    st_routing_init(node);
    st_poll_init(node);
    return true;
}

/* Returns the checksum of a saved state. Its seed ties it to this node, and to this export's layout. */
static uint32_t checksum_of(const st_node *node, const void *saved)
{
    const uint32_t owner[] = {ST_FINGERPRINT, ST_EXPORT_DIGEST, ST_SAVED_BYTES, node->setup.id};
    size_t skipped = sizeof node->saved.checksum;
    return st_crc32(st_crc32(0, owner, sizeof owner), (const uint8_t *)saved + skipped,
                    ST_SAVED_BYTES - skipped);
}

const void *st_node_save(st_node *node)
{
    node->saved.checksum = checksum_of(node, &node->saved);
    return &node->saved;
}

bool st_node_restore(st_node *node, const void *saved, size_t size)
{
    if (size < ST_SAVED_BYTES) return false;
    uint32_t checksum = checksum_of(node, saved);
    if (memcmp(&checksum, saved, sizeof checksum)) return false;
    memcpy(&node->saved, saved, ST_SAVED_BYTES);
    st_guard_resume(node);
    return true;
}

/* Timers. */

/* Returns whether a timer is running. */
bool st_is_waiting(const st_node *node, st_timer timer)
{
    return node->running >> timer & 1;
}

/* Asks for a timer, unless it is running. */
void st_wait(st_node *node, st_timer timer, float periods)
{
    if (st_is_waiting(node, timer)) return;
    node->waits[timer] = periods;
    node->running |= (uint8_t)(1 << timer);
    node->wanted |= (uint8_t)(1 << timer);
}

bool st_node_next_timer(st_node *node, st_timer *timer, float *after_periods)
{
    for (int next = 0; next < ST_TIMERS; next++) {
        if (node->wanted >> next & 1) {
            node->wanted &= (uint8_t)~(1 << next);
            *timer = (st_timer)next;
            *after_periods = node->waits[next];
            return true;
        }
    }
    return false;
}

/* Events. Rows go through the guard, in st_sensors.c. */

/* Returns the place of the neighbour with this id, or ST_NOBODY. */
static int find_neighbour(const st_node *node, uint32_t id)
{
    ST_FOR_NEIGHBOURS(node, n) {
        if (node->setup.neighbours[n] == id) return n;
    }
    return ST_NOBODY;
}

/* Ends an event, once no message is open any more: frees what room it can, and answers a complete poll. */
static void finish(st_node *node)
{
    st_courier_tidy(node);
    st_poll_finish(node);
}

void st_node_begin_period(st_node *node, uint32_t sent_bytes)
{
    if (node->period < ST_MOST_PERIODS) node->period++;
    st_courier_begin_period(node);
    st_catch_up_begin_period(node);
    st_routing_begin_period(node);
    st_guard_begin_period(node);
    st_poll_begin_period(node, sent_bytes);
    finish(node);
}

void st_node_wake(st_node *node, st_timer timer)
{
    if ((unsigned)timer >= ST_TIMERS || !st_is_waiting(node, timer)) return;
    node->running &= (uint8_t)~(1 << timer);
    if (timer == ST_TIMER_RETRY)
        ST_FOR_NEIGHBOURS(node, n) node->courier.links[n].is_paused = false;
    else if (timer == ST_TIMER_SPEAK || timer == ST_TIMER_VERDICT) st_guard_wake(node, timer);
    else st_routing_wake(node, timer);
    finish(node);
}

void st_node_report(st_node *node, uint32_t neighbour, unsigned transmissions, unsigned acknowledged,
                    bool delivered)
{
    int n = find_neighbour(node, neighbour);
    if (n != ST_NOBODY) st_courier_report(node, n, transmissions, acknowledged, delivered);
    finish(node);
}

/* Reads a message's tag, and has the message heard. Returns whether it was well formed. */
static bool hear(st_node *node, int n, st_reader *in)
{
    size_t n_fields = st_read_array(in, 1, SIZE_MAX) - 1;
    int32_t tag = st_read_integer(in);
    if (in->has_failed) return false;
    if (n_fields == 0 && st_read_all(in)) {
        if (tag == ST_TAG_SOLICIT) st_reply(node, n);
        if (tag == ST_TAG_ALARM) st_raise_alarm(node);
        return tag == ST_TAG_SOLICIT || tag == ST_TAG_ALARM || tag == ST_TAG_PING;
    }
    switch (tag) {
    case ST_TAG_PROFILES: return n_fields == 2 && st_hear_profiles(node, in);
    case ST_TAG_UPDATE: return n_fields == 4 && st_hear_update(node, n, in);
    case ST_TAG_BEACON: return n_fields == 1 && st_hear_beacon(node, n, in);
    case ST_TAG_FETCH: return n_fields == 3 && st_hear_fetch(node, n, in);
    case ST_TAG_SNAPSHOT: return n_fields == 5 && st_hear_snapshot(node, n, in);
    case ST_TAG_ANNOUNCE: return n_fields == 6 && st_hear_announce(node, n, in);
    case ST_TAG_HEARTBEAT: return n_fields == 2 && st_hear_heartbeat(node, n, in);
    case ST_TAG_POLL: return n_fields == 3 && st_hear_poll(node, n, in);
    case ST_TAG_ANSWER: return n_fields == 5 && st_hear_answer(node, n, in);
    default: return false;
    }
}

void st_node_receive(st_node *node, uint32_t sender, const uint8_t *payload, size_t size)
{
    int n = find_neighbour(node, sender);
    st_reader message = st_open(payload, size), segment = message;
    if (n == ST_NOBODY || message.has_failed) {
        /* A Python child's answer may be too long for a mote. No other will come, so no poll waits for it. */
        if (n != ST_NOBODY && size > ST_MESSAGE_BYTES) st_poll_leave_out(node, n);
        node->payloads_dropped++;
        finish(node);
        return;
    }
    st_link *link = &node->courier.links[n];
    bool was_lost = link->is_lost, is_whole = true, is_sound = true;
    link->is_lost = false;
    if (st_read_array(&segment, 5, 5) && st_read_integer(&segment) == ST_TAG_SEGMENT) {
        is_whole = false;
        is_sound = st_hear_segment(node, n, &segment, &message, &is_whole);
    }
    if (!is_sound || (is_whole && !hear(node, n, &message))) {
        link->is_lost = was_lost;
        node->payloads_dropped++;
    }
    finish(node);
}
