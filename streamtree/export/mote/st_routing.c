/* A route to the root, over the best links, that repairs itself.
 *
 * Each node *announces* the root that it follows, the cost of its route, and its parent. Its children are
 * the neighbours that name it as parent. The parent is the neighbour through which the root is the fewest
 * expected transmissions away. A node that loses it takes another that cannot be its own descendant, or else
 * *detaches*: it tells its children, waits for that to spread, and takes the best route that is offered.
 *
 * The root is elected in numbered terms. A later term wins, and within a term the lowest rank. A mote never
 * stands. When the root has gone silent, it begins the next term with a *vacant* root, whose rank any Python
 * node beats. Until one does, there are no routes, and only beacons and probes at growing gaps are sent.
 *
 * This is the algorithm of streamtree/protocol/routing/spanning.py, with the same constants.
 */
#include "st_internal.h"

#define VACANT ((uint64_t)1 << 40)
/* The term of a node that has lost every neighbour. It is the lowest, so its return causes no election. */
#define ALONE (-1)
#define NO_COST UINT32_MAX
#define MOST_COST 0x7FFFFFFu
#define MOST_HOPS 0x7FFFu
#define NEVER INT32_MAX
/* How late a heartbeat may be, and also the longest that a node waits for an election to end. */
#define GRACE_PERIODS 3
/* A node collects changes for about this long before it broadcasts them, and longer before it confirms. */
#define GATHER_PERIODS 0.002f
#define CONFIRM_PERIODS 0.04f
#define MOST_CONFIRMATIONS 3
#define HOLD_DOWN_PERIODS 0.04f
#define BEACON_PERIODS 0.1f
/* A route whose hops rise by more than this within a period must contain a loop. */
#define MOST_NEW_HOPS 8u
/* An announcement with a lower serial is out of order, unless the last is this old: the sender restarted. */
#define OVERTAKING_PERIODS 2
#define POOR_COST (6 * ST_PERFECT_COST)

static const st_route no_route = {NO_COST, 0, ST_NOBODY};

/* What the node knows of its neighbours. */

/* Returns whether two stamps are of the same root in the same term. */
static bool is_same_root(st_stamp a, st_stamp b)
{
    return a.term == b.term && a.root_rank == b.root_rank;
}

/* Returns whether two stamps name the same message. */
bool st_is_same_stamp(st_stamp a, st_stamp b)
{
    return is_same_root(a, b) && a.number == b.number;
}

/* Returns whether the node has a parent. */
static bool has_route(const st_node *node)
{
    return node->routing.route.parent != ST_NOBODY;
}

/* Returns whether the courier has given up on a neighbour. */
static bool is_lost(const st_node *node, int n)
{
    return node->courier.links[n].is_lost;
}

/* Returns the neighbours that name this node as their parent, and are not lost. */
st_set st_children(const st_node *node)
{
    st_set children = st_only(ST_NOBODY);
    ST_FOR_NEIGHBOURS(node, n) {
        if (node->routing.neighbours[n].is_child && !is_lost(node, n)) st_add(&children, n);
    }
    return children;
}

/* Returns the neighbours that are not lost, but have not announced that they follow this root. */
static st_set unheard(const st_node *node)
{
    st_set silent = st_only(ST_NOBODY);
    ST_FOR_NEIGHBOURS(node, n) {
        if (!node->routing.neighbours[n].follows_our_root && !is_lost(node, n)) st_add(&silent, n);
    }
    return silent;
}

/* Returns whether the election is over, as far as this node can see. */
bool st_is_settled(const st_node *node)
{
    st_set silent = unheard(node);
    if (node->period - node->routing.elected_at >= GRACE_PERIODS) return true;
    return !st_is_waiting(node, ST_TIMER_CONFIRM) && st_is_empty(&silent);
}

/* Returns whether this node and a neighbour both follow the root, and neither through the other. */
static bool has_own_route(const st_node *node, int n)
{
    const st_neighbour *neighbour = &node->routing.neighbours[n];
    return has_route(node) && neighbour->follows_our_root && !neighbour->is_child &&
           n != node->routing.route.parent;
}

/* Telling the neighbours. */

/* Sets a timer for 0.5 to 1.5 times `periods`, so that nodes do not collide. The factors are the fractions of
 * the golden ratio and of the square root of 2, whose multiples spread evenly and need no random state. */
static void wait_about(st_node *node, st_timer timer, float periods)
{
    if (st_is_waiting(node, timer)) return;
    uint32_t draw = node->setup.id * UINT32_C(0x9E3779B9) + ++node->routing.draws * UINT32_C(0x6A09E667);
    st_wait(node, timer, periods * (0.5f + (float)(draw >> 16) / 65536.0f));
}

/* Composes a new announcement, and remembers it as the last one sent. */
static st_writer announcement(st_node *node)
{
    st_routing *routing = &node->routing;
    st_writer message = st_compose(node, ST_TAG_ANNOUNCE, 6);
    st_write_natural(&message, node->saved.serial++);
    st_write_version(&message, node->saved.model.version);
    st_write_stamp(&message, routing->stamp);
    if (has_route(node)) st_write_natural(&message, routing->route.cost);
    else st_write_nil(&message);
    st_write_natural(&message, routing->route.hops);
    if (has_route(node)) st_write_natural(&message, node->setup.neighbours[routing->route.parent]);
    else st_write_nil(&message);
    routing->announced = routing->route;
    routing->lowest_cost = ST_MIN(routing->lowest_cost, routing->route.cost);
    return message;
}

/* Announces this node to some neighbours, with acknowledgements. */
static void announce(st_node *node, st_set to)
{
    if (st_is_empty(&to)) return;
    st_writer message = announcement(node);
    st_send_to(node, &message, to);
}

/* Announces this node to one neighbour. Over a poor link, it tries only once. */
void st_reply(st_node *node, int n)
{
    st_writer message = announcement(node);
    if (st_link_cost(node, n) > POOR_COST) st_probe(node, &message, st_only(n));
    else st_send_to(node, &message, st_only(n));
}

/* Asks some neighbours, which may be gone, to announce themselves. */
static void solicit(st_node *node, st_set to)
{
    st_writer message = st_compose(node, ST_TAG_SOLICIT, 0);
    st_probe(node, &message, to);
}

/* Schedules the broadcast and the confirmation of a change, and restarts the beacons. */
static void note_change(st_node *node)
{
    node->routing.changed_at = node->routing.beacon_at = node->period;
    node->routing.confirmations = 0;
    wait_about(node, ST_TIMER_BROADCAST, GATHER_PERIODS);
    wait_about(node, ST_TIMER_CONFIRM, CONFIRM_PERIODS);
}

/* As a broadcast may be missed, tells the old and the new parent again, and solicits those not yet heard. */
static void confirm(st_node *node)
{
    st_routing *routing = &node->routing;
    if (routing->route.parent != routing->confirmed_parent) {
        st_set parents = st_only(ST_NOBODY);
        ST_FOR_NEIGHBOURS(node, n) {
            bool is_parent = n == routing->route.parent || n == routing->confirmed_parent;
            if (is_parent && !is_lost(node, n)) st_add(&parents, n);
        }
        announce(node, parents);
        routing->confirmed_parent = routing->route.parent;
    }
    st_set silent = unheard(node);
    if (!st_is_empty(&silent) && routing->confirmations < MOST_CONFIRMATIONS) {
        routing->confirmations++;
        solicit(node, silent);
        wait_about(node, ST_TIMER_CONFIRM, CONFIRM_PERIODS);
    }
}

/* Probes the neighbours that may be cut off at gaps that double, and sends a beacon if one is due. As in
 * Trickle, the gap between beacons is the time since the last change, or an eighth while any is missing. */
static void look_for_neighbours(st_node *node)
{
    st_routing *routing = &node->routing;
    st_set due = st_only(ST_NOBODY);
    bool any_missing = false;
    ST_FOR_NEIGHBOURS(node, n) {
        st_neighbour *neighbour = &routing->neighbours[n];
        if (!neighbour->is_missing) neighbour->missing_since = node->period - 1;
        neighbour->is_missing = !neighbour->follows_our_root || (is_lost(node, n) && !has_own_route(node, n));
        any_missing |= neighbour->is_missing;
        /* A probe is due after 2, 4, 8... periods. A link that has never carried a frame probably does not
         * exist, and is probed after 4, 16, 64... */
        uint32_t waited = (uint32_t)(node->period - neighbour->missing_since);
        uint32_t gaps = node->courier.links[n].frames.acknowledged > 0 ? 0xFFFFFFFEu : 0x55555554u;
        if (neighbour->is_missing && !(waited & (waited - 1)) && (waited & gaps)) st_add(&due, n);
    }
    solicit(node, due);

    int32_t quiet = routing->beacon_at - routing->changed_at;
    int32_t heartbeat = (int32_t)node->setup.heartbeat_periods;
    int32_t gap = any_missing ? ST_MAX((quiet + 7) / 8, 2) : ST_MAX(quiet, heartbeat);
    if (node->period - routing->beacon_at >= gap) {
        routing->beacon_at = node->period;
        wait_about(node, ST_TIMER_BEACON, BEACON_PERIODS);
    }
}

/* The route. */

/* Returns the route through a neighbour, or none if that has none, is a child, or is lost. */
static st_route route_via(const st_node *node, int n)
{
    if (n == ST_NOBODY) return no_route;
    const st_neighbour *via = &node->routing.neighbours[n];
    if (!via->follows_our_root || via->cost == NO_COST || via->is_child || is_lost(node, n)) return no_route;
    return (st_route){via->cost + st_link_cost(node, n), (uint16_t)(via->hops + 1), (int16_t)n};
}

/* Returns the best route through a neighbour that cannot be a descendant. Children are known by name, and any
 * deeper descendant costs at least two links more than this node has lately announced. */
static st_route best_route(const st_node *node)
{
    st_route best = no_route;
    uint64_t most_cost = (uint64_t)node->routing.lowest_cost + 2 * ST_PERFECT_COST;
    ST_FOR_NEIGHBOURS(node, n) {
        st_route route = route_via(node, n);
        bool is_better = route.cost < best.cost || (route.cost == best.cost && route.hops < best.hops);
        if (is_better && node->routing.neighbours[n].cost < most_cost) best = route;
    }
    return best;
}

/* Returns whether another route is better by most of a hop, and by a quarter of what loss adds to the present
 * one, since that part of a cost is a noisy estimate. */
static bool is_worth_changing(st_route present, st_route other)
{
    int32_t added_by_loss = (int32_t)present.cost - present.hops * ST_PERFECT_COST;
    return other.cost < present.cost &&
           4 * (int32_t)(present.cost - other.cost) > 3 * ST_PERFECT_COST + added_by_loss;
}

/* Uses a route, and announces it if it differs enough from the last one announced. */
static void take_route(st_node *node, st_route route)
{
    st_routing *routing = &node->routing;
    st_route told = routing->announced;
    if (!has_route(node)) {
        routing->attached_at = ST_MAX(node->period, 0);
        routing->most_hops = route.hops + MOST_NEW_HOPS;
    }
    routing->route = route;
    uint32_t difference = ST_MAX(route.cost, told.cost) - ST_MIN(route.cost, told.cost);
    if (told.parent != route.parent || told.hops != route.hops) {
        note_change(node);
    } else if (difference > ST_MAX(told.cost / 4, 3 * ST_PERFECT_COST / 2)) {
        wait_about(node, ST_TIMER_BROADCAST, GATHER_PERIODS);
    }
}

/* Drops the route, and all that the neighbours have offered, which may lead through this node. */
static void drop_routes(st_node *node)
{
    st_routing *routing = &node->routing;
    routing->route = no_route;
    routing->lowest_cost = NO_COST;
    routing->most_hops = MOST_HOPS;
    routing->confirmed_parent = ST_NOBODY;
    ST_FOR_NEIGHBOURS(node, n) routing->neighbours[n].cost = NO_COST;
    note_change(node);
}

/* Drops the route, tells the children, and takes no other until they have had time to do the same. */
static void detach(st_node *node)
{
    drop_routes(node);
    wait_about(node, ST_TIMER_HOLD_DOWN, HOLD_DOWN_PERIODS);
    announce(node, st_children(node));
}

/* Updates the route's cost, or replaces a parent that no longer leads to the root. A working parent is
 * replaced only if `may_improve`, or while routes are new, so that the tree does not change under a poll. */
static void review_route(st_node *node, bool may_improve)
{
    st_routing *routing = &node->routing;
    if (st_is_waiting(node, ST_TIMER_HOLD_DOWN)) return;
    st_route route = route_via(node, routing->route.parent);
    if (route.parent == ST_NOBODY || may_improve || node->period == routing->attached_at) {
        st_route best = best_route(node);
        if (route.parent == ST_NOBODY || is_worth_changing(route, best)) route = best;
    }
    if (route.parent != ST_NOBODY && route.hops <= routing->most_hops) take_route(node, route);
    else if (has_route(node)) detach(node);
}

/* The root. */

/* Notes that the root has been heard of, up to the message with this number. */
static void note_root(st_node *node, uint32_t number)
{
    node->routing.stamp.number = number;
    node->routing.root_heard_at = ST_MAX(node->period, 0);
    node->routing.root_lost_at = NEVER;
}

/* Switches to another root or term, and forgets all routes to the old one. */
static void follow(st_node *node, st_stamp stamp)
{
    st_routing *routing = &node->routing;
    routing->stamp = stamp;
    note_root(node, stamp.number);
    routing->elected_at = routing->attached_at = routing->root_heard_at;
    routing->has_begun = true;
    ST_FOR_NEIGHBOURS(node, n)
        routing->neighbours[n].follows_our_root = routing->neighbours[n].is_child = false;
    drop_routes(node);
    st_poll_follow(node, stamp);
}

/* Detaches if a neighbour has heard the silent root more recently, or else begins a vacant term. */
static void give_up_on_route(st_node *node)
{
    st_routing *routing = &node->routing;
    uint32_t latest = routing->stamp.number;
    bool is_alone = true;
    ST_FOR_NEIGHBOURS(node, n) {
        if (routing->neighbours[n].follows_our_root) latest = ST_MAX(latest, routing->neighbours[n].number);
        is_alone &= is_lost(node, n);
    }
    if (latest > routing->stamp.number) {
        note_root(node, latest);
        detach(node);
    } else {
        int32_t term = is_alone ? ALONE : ST_MIN(routing->stamp.term + 1, INT32_MAX - 1);
        follow(node, (st_stamp){VACANT, term, 0});
    }
}

/* Looks for a better route, and checks whether the root has gone silent. */
static void maintain_route(st_node *node)
{
    st_routing *routing = &node->routing;
    if (has_route(node)) {
        routing->lowest_cost = routing->announced.cost;
        routing->most_hops = ST_MIN(routing->route.hops + MOST_NEW_HOPS, MOST_HOPS);
    }
    review_route(node, true);

    int32_t overdue = node->period - routing->root_heard_at - (int32_t)node->setup.heartbeat_periods;
    if (overdue > GRACE_PERIODS ||
        (!has_route(node) && node->period - GRACE_PERIODS > routing->root_lost_at)) {
        give_up_on_route(node);
    } else if (!has_route(node)) {
        st_set lost = st_only(ST_NOBODY);
        ST_FOR_NEIGHBOURS(node, n) {
            if (routing->neighbours[n].follows_our_root && is_lost(node, n)) st_add(&lost, n);
        }
        wait_about(node, ST_TIMER_BROADCAST, GATHER_PERIODS);
        solicit(node, lost);
    } else if (overdue > 1) { /* the parent may have dropped this node, or be cut off itself */
        announce(node, st_only(routing->route.parent));
        st_writer message = st_compose(node, ST_TAG_SOLICIT, 0);
        st_broadcast(node, &message);
    }
}

/* Notes a message from a root. Returns whether it is new, and from the root that this node follows. */
bool st_hear_from_root(st_node *node, int n, st_stamp stamp)
{
    st_stamp ours = node->routing.stamp;
    if (n != node->routing.route.parent) announce(node, st_only(n));
    if (!is_same_root(stamp, ours) || stamp.number <= ours.number) return false;
    note_root(node, stamp.number);
    return true;
}

/* Sends a heartbeat to the children. */
static void pass_heartbeat(st_node *node, st_stamp stamp, uint32_t digest)
{
    st_writer message = st_compose(node, ST_TAG_HEARTBEAT, 2);
    st_write_stamp(&message, stamp);
    st_write_natural(&message, digest);
    st_send_to(node, &message, st_children(node));
}

/* Events. */

/* Starts with no root and no route. */
void st_routing_init(st_node *node)
{
    st_routing *routing = &node->routing;
    routing->stamp.root_rank = VACANT;
    routing->route = routing->announced = no_route;
    routing->lowest_cost = NO_COST;
    routing->most_hops = MOST_HOPS;
    routing->confirmed_parent = ST_NOBODY;
    routing->root_lost_at = NEVER;
}

/* Joins the network in the first period, and looks after the route and the neighbours in the others. */
void st_routing_begin_period(st_node *node)
{
    if (!node->routing.has_begun) follow(node, (st_stamp){VACANT, 0, 0});
    if (node->period == 0) return;
    if (node->routing.stamp.root_rank != VACANT) maintain_route(node);
    look_for_neighbours(node);
}

/* Handles the end of one of the routing's waits. */
void st_routing_wake(st_node *node, st_timer timer)
{
    if (timer == ST_TIMER_CONFIRM) {
        confirm(node);
    } else if (timer == ST_TIMER_HOLD_DOWN) {
        review_route(node, false);
    } else {
        st_writer message = announcement(node);
        st_broadcast(node, &message);
    }
}

/* Looks for another route if the lost neighbour was the parent. */
void st_routing_lose(st_node *node, int n)
{
    if (n != node->routing.route.parent) return;
    if (node->routing.route.hops == 1) node->routing.root_lost_at = node->period;
    review_route(node, false);
}

/* Hears that the root is alive, and passes that down. */
bool st_hear_heartbeat(st_node *node, int n, st_reader *in)
{
    st_stamp stamp = st_read_stamp(in);
    uint32_t digest = (uint32_t)st_read_natural(in, UINT32_MAX);
    if (!st_read_all(in)) return false;
    if (st_hear_from_root(node, n, stamp)) pass_heartbeat(node, stamp, digest);
    if (!st_has_version(node, digest)) st_send_beacon(node, st_only(n));
    return true;
}

/* Records the announcement of a neighbour that follows the same root, and reviews the route. */
static void hear_same_root(st_node *node, int n, bool names_us, st_stamp stamp, uint32_t digest)
{
    st_routing *routing = &node->routing;
    st_neighbour *sender = &routing->neighbours[n];
    bool is_new_child = names_us && !sender->is_child;
    sender->is_child = names_us;
    if (!has_route(node) || n == routing->route.parent || node->period == routing->attached_at) {
        review_route(node, false);
    }
    /* If this node has missed a message from the root, so have its descendants. */
    if (n == routing->route.parent && st_hear_from_root(node, n, stamp)) pass_heartbeat(node, stamp, digest);

    if (has_route(node) && sender->cost == NO_COST) wait_about(node, ST_TIMER_BROADCAST, GATHER_PERIODS);
    else if (is_new_child && !has_route(node)) announce(node, st_only(n));
}

/* Hears where a neighbour stands. Follows its root if that is the better one, or else tells it of ours. */
bool st_hear_announce(st_node *node, int n, st_reader *in)
{
    st_routing *routing = &node->routing;
    st_neighbour *sender = &routing->neighbours[n];
    uint32_t serial = (uint32_t)st_read_natural(in, UINT32_MAX);
    st_version version = st_read_version(in);
    st_stamp stamp = st_read_stamp(in), ours = routing->stamp;
    uint32_t cost = st_read_nil(in) ? NO_COST : (uint32_t)st_read_natural(in, MOST_COST);
    uint16_t hops = (uint16_t)st_read_natural(in, MOST_HOPS);
    bool names_us = !st_read_nil(in) && st_read_natural(in, UINT32_MAX) == node->setup.id;
    if (!st_read_all(in)) return false;

    if (serial >= sender->serial || node->period >= sender->heard_at + OVERTAKING_PERIODS) {
        if (stamp.term > ours.term || (stamp.term == ours.term && stamp.root_rank < ours.root_rank)) {
            follow(node, stamp);
        }
        sender->serial = serial;
        sender->heard_at = node->period;
        sender->number = stamp.number;
        sender->cost = cost;
        sender->hops = hops;
        sender->follows_our_root = is_same_root(stamp, routing->stamp);
        if (sender->follows_our_root) {
            hear_same_root(node, n, names_us, stamp, version.digest);
        } else {
            sender->is_child = false;
            if (n == routing->route.parent) review_route(node, false);
            /* During an election, the broadcast that is due will correct the sender. */
            if (!st_is_waiting(node, ST_TIMER_CONFIRM)) st_reply(node, n);
        }
    }
    /* A neighbour beyond a poor link is better reached through the tree. */
    if (st_link_cost(node, n) <= POOR_COST || !has_own_route(node, n)) st_compare_version(node, n, version);
    return true;
}
