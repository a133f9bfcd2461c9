/* The memory of a node. A firmware fills in `st_setup`, and may read the fields that are marked as public. */
#ifndef ST_STATE_H
#define ST_STATE_H

#include "st_model.h"
#include "st_sensors.h"

/* What a node is told as it starts. The export writes one for each node of the fleet. */
typedef struct {
    uint32_t id;
    uint32_t neighbours[ST_NEIGHBOURS];
    uint32_t n_neighbours;
    uint32_t n_nodes;           /* in the whole network */
    uint32_t heartbeat_periods; /* the longest that the root stays silent */
    uint32_t frame_bytes;       /* the payload of one frame; a long message that fails goes in such pieces */
    float budget_bytes;         /* the mean that the node may send in a period, or 0 for no limit */
} st_setup;

typedef enum {
    ST_TIMER_RETRY,
    ST_TIMER_BROADCAST,
    ST_TIMER_BEACON,
    ST_TIMER_CONFIRM,
    ST_TIMER_HOLD_DOWN,
    ST_TIMER_SPEAK,
    ST_TIMER_VERDICT,
    ST_TIMERS
} st_timer;

/* Names a message from a root. The root is elected in numbered terms, and numbers its messages from 1. */
typedef struct {
    uint64_t root_rank;
    int32_t term;
    uint32_t number;
} st_stamp;

/* A set of neighbours, by their places in the setup. */
typedef struct {
    uint8_t bits[(ST_NEIGHBOURS + 7) / 8];
} st_set;

/* Counts of recent frames on one link, or on all. */
typedef struct {
    float transmissions, acknowledged;
} st_frames;

/* The quality of the link to a neighbour, and what is on its way over it (st_courier.c, st_links.c). */
typedef struct {
    st_frames frames;
    uint16_t silent_transmissions, longest_fade; /* failed transmissions in a row: now, and at most */
    uint8_t failures;                            /* failed messages in a row */
    bool is_lost, was_lost;                      /* the latter, at some time during these failures */
    bool is_sending, is_paused, is_in_segments;
    uint8_t breaks; /* rises when a long message breaks off midway, and falls when one arrives */
    uint8_t serial_out, serial_in;
    uint8_t periods_left_in; /* until the segments that have come are forgotten */
    uint16_t place_out, count_in, missing_in;
} st_link;

/* What a neighbour last announced (st_routing.c). */
typedef struct {
    uint32_t serial, number, cost;
    int32_t heard_at, missing_since;
    uint16_t hops;
    bool follows_our_root, is_child, is_missing;
} st_neighbour;

/* A payload in the courier's pool: one that awaits delivery, or one whose segments are still coming. */
typedef struct {
    uint32_t start;
    uint16_t size;
    uint8_t kind;
    st_set peers; /* those that still need it, or its sender */
} st_parcel;

#define ST_PARCELS (12 + 2 * ST_NEIGHBOURS)
#define ST_POOL_BYTES (2 * ST_MESSAGE_BYTES + 24 * ST_NEIGHBOURS + 128)
#define ST_SEGMENT_BYTES 128

typedef struct {
    st_link links[ST_NEIGHBOURS];
    st_frames all_frames;
    st_parcel parcels[ST_PARCELS]; /* oldest first */
    uint32_t n_parcels, used_bytes;
    uint32_t recipients[ST_NEIGHBOURS]; /* of the send that was last taken */
    uint8_t segment[ST_SEGMENT_BYTES];
    uint8_t pool[ST_POOL_BYTES];
} st_courier;

/* A way to the root through the neighbour at the place `parent`, which is ST_NOBODY if there is none. */
typedef struct {
    uint32_t cost;
    uint16_t hops;
    int16_t parent;
} st_route;

typedef struct {
    st_stamp stamp; /* of the last message from the root */
    st_neighbour neighbours[ST_NEIGHBOURS];
    st_route route, announced;
    uint32_t lowest_cost; /* that this node has announced in this period and the last */
    uint32_t most_hops;
    int32_t elected_at, attached_at, root_heard_at, root_lost_at, changed_at, beacon_at; /* periods */
    int16_t confirmed_parent;
    uint8_t confirmations, draws;
    bool has_begun;
} st_routing;

/* The snapshot that the node last asked for (st_catch_up.c). */
typedef struct {
    st_version version;
    int32_t awaited_until;
    uint32_t next_record;
    uint8_t refusals; /* the snapshots in a row that the node could not take */
} st_fetch;

#define ST_ROOM_FIELDS 5
/* The most that an answer takes besides its totals. */
#define ST_ANSWER_BYTES 52

/* The last poll that the node took part in (st_poll.c). */
typedef struct {
    st_stamp stamp;
    uint8_t totals[ST_MESSAGE_BYTES - ST_ANSWER_BYTES]; /* as they travel */
    uint16_t size;
    uint16_t wanted[ST_POLL_LEAVES], n_wanted;
    uint32_t room[ST_ROOM_FIELDS]; /* the least in the subtree */
    uint32_t wait_periods;         /* until all of the subtree can afford another poll */
    int32_t ask_again_at, patience_periods;
    float credit_bytes, spent_bytes;
    int16_t asker, alarmed_parent;
    uint8_t asks_left[ST_NEIGHBOURS]; /* 0 for a neighbour that is not awaited */
    bool is_collecting, is_unsettled, owes_answer, answer_was_lost, is_alarmed;
} st_poll;

/* What outlasts a restart. Routes and messages do not. */
typedef struct {
    uint32_t checksum;  /* of all that follows */
    uint32_t serial;    /* of the node's next announcement */
    int32_t age;        /* the periods for which the network has run */
    bool is_rebuilding; /* whether the model is only a part of a snapshot so far */
    st_model model;
    st_guard guard;
} st_saved;

#define ST_SAVED_BYTES sizeof(st_saved)

typedef struct st_node {
    st_setup setup;            /* public */
    int32_t period;            /* public: counts from 0, and is -1 before the first */
    uint32_t payloads_dropped; /* public: those that were malformed, or from another network */
    uint32_t overflows;        /* public: the messages for which there was no room */
    st_saved saved;
    st_courier courier;
    st_routing routing;
    st_fetch fetch;
    st_poll poll;
    st_space space;
    float waits[ST_TIMERS];  /* in periods */
    uint8_t running, wanted; /* a bit for each timer; a wanted one has yet to be taken as a request */
} st_node;

#endif
