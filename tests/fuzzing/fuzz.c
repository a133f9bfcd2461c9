/* Feed a node damaged payloads, in its own process: fuzz RECORDING COUNT SEED
 *
 * The recording has the events that motes got in a simulation. They are played again, so that the node is in
 * every state of a real run. Before each real payload, a copy of the node gets a burst of mutants of it and
 * of others, most with a valid checksum, and then goes on with rows and periods on whatever it has accepted.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "st_internal.h"

#define CHECK(condition)                                                                                     \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))
#define MOST_BYTES (ST_MESSAGE_BYTES + 64)
#define BURST 12

enum { START, ROW, PERIOD, PAYLOAD };

typedef struct {
    uint32_t kind, sender, size;
    uint8_t *bytes;
} event;

static event *events;
static size_t n_events;
static uint64_t random_state;
static unsigned long n_fed, n_sealed, n_accepted, n_model_changes;

static uint32_t below(size_t limit)
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((random_state >> 32) * limit >> 32);
}

static const event *any_event(uint32_t kind)
{
    for (;;) {
        const event *found = &events[below(n_events)];
        if (found->kind == kind) return found;
    }
}

/* Changes a few bytes of a message, and returns its new size. */
static size_t mutate(uint8_t *bytes, size_t size)
{
    static const uint8_t extremes[] = {0,    1,    0x7F, 0x80, 0x90, 0x9F, 0xC0, 0xC4,
                                       0xC6, 0xCA, 0xCB, 0xCE, 0xCF, 0xDD, 0xFF};
    for (uint32_t n_left = 1 + below(1 + below(6)); n_left && size; n_left--) {
        size_t at = below(size), span = 1 + below(ST_MIN(size - at, 9));
        const event *other = any_event(PAYLOAD);
        size_t from = below(other->size), n_copied = 1 + below(ST_MIN(other->size - from, size - at));
        switch (below(12)) {
        case 0: size = at; break;
        case 1: memmove(bytes + at, bytes + at + span, (size -= span) - at); break;
        case 2: memcpy(bytes + at, other->bytes + from, n_copied); break;
        case 3: memset(bytes + at, below(2) ? 0xFF : 0, span); break;
        case 4: bytes[at] = extremes[below(sizeof extremes)]; break;
        case 5: bytes[at] = (uint8_t)below(256); break;
        case 6: bytes[at] = (uint8_t)(bytes[at] + below(5) - 2); break;
        case 7: /* a small integer becomes a large one, and the message stays well formed */
            span = (size_t)1 << below(4);
            if (bytes[at] >= 0x80 || size + span + ST_CHECK_BYTES > MOST_BYTES) break;
            memmove(bytes + at + span, bytes + at, size - at);
            memset(bytes + at + 1, 0xFF, span);
            bytes[at] = (uint8_t)(span == 1 ? 0xCC : span == 2 ? 0xCD : span == 4 ? 0xCE : 0xCF);
            bytes[at + 1] >>= below(4);
            size += span;
            break;
        default: bytes[at] ^= (uint8_t)(1 << below(8));
        }
    }
    return size;
}

/* Carries out the node's requests, and checks what it sends. If `is_rough`, the radio fails at random. */
static void serve(st_node *node, bool is_rough)
{
    st_send send;
    for (int n_sends = 0; st_node_next_send(node, &send); n_sends++) {
        uint32_t to[ST_NEIGHBOURS];
        CHECK(n_sends < 100000 && send.n_to <= node->setup.n_neighbours);
        CHECK(!st_open(send.payload, send.size).has_failed);
        memcpy(to, send.to, send.n_to * sizeof *to);
        for (size_t i = 0; i < send.n_to; i++) {
            bool fails = is_rough && !below(4);
            st_node_report(node, to[i], 1 + fails * below(30), fails ? below(2) : 1, !fails);
        }
    }
    st_timer timer;
    float periods;
    while (st_node_next_timer(node, &timer, &periods)) CHECK(periods >= 0 && periods < 1);
    if (!is_rough || !below(4)) {
        for (int next = 0; next < ST_TIMERS; next++) st_node_wake(node, (st_timer)next);
    }
    CHECK(node->courier.used_bytes <= ST_POOL_BYTES && node->courier.n_parcels <= ST_PARCELS);
}

static void play(st_node *node, const event *next)
{
    if (next->kind == START) {
        CHECK(next->size >= sizeof(st_setup) && st_node_init(node, (const st_setup *)(void *)next->bytes));
    } else if (next->kind == ROW) {
        const float *row = (const float *)(void *)next->bytes;
        st_node_learn(node, row, (st_label)row[ST_FEATURES]);
    } else if (next->kind == PERIOD) {
        st_node_begin_period(node, 0);
    } else {
        st_node_receive(node, next->sender, next->bytes, next->size);
    }
}

/* Appends a valid checksum to a message, and returns the size of the payload. */
static size_t seal(uint8_t *bytes, size_t size)
{
    uint32_t checksum = st_crc32(ST_FINGERPRINT, bytes, size);
    for (int i = 0; i < ST_CHECK_BYTES; i++) bytes[size++] = (uint8_t)(checksum >> (24 - 8 * i));
    return size;
}

/* Uses whatever model the node has accepted: for rows, some of them awkward, a poll and a snapshot. */
static void go_on(st_node *node, uint32_t asker)
{
    static const float awkward[] = {NAN, INFINITY, -3e38f, 3e38f, 1e-44f, -1, 0, 0.5f, 1e9f};
    float row[ST_FEATURES + 1];
    for (int i = 0; i < 3; i++) {
        memcpy(row, any_event(ROW)->bytes, sizeof row);
        if (!below(3))
            row[below(ST_FEATURES + !ST_CLASSES)] = awkward[below(sizeof awkward / sizeof *awkward)];
        st_node_predict(node, row, NULL);
        st_node_learn(node, row, (st_label)row[ST_FEATURES]);
    }
    uint8_t bytes[64];
    st_writer out = {bytes, bytes, bytes + sizeof bytes, false};
    st_stamp stamp = node->routing.stamp;
    stamp.number++;
    st_write_array(&out, 4);
    if (below(2)) {
        st_write_integer(&out, ST_TAG_POLL);
        st_write_stamp(&out, stamp);
        st_write_natural(&out, node->saved.model.version.digest);
        st_write_array(&out, 1);
        st_write_natural(&out, below(node->saved.model.n_leaves));
    } else {
        st_write_integer(&out, ST_TAG_FETCH);
        st_write_version(&out, node->saved.model.version);
        st_write_natural(&out, below(2 * ST_MESSAGE_BYTES));
        st_write_natural(&out, below(node->saved.model.n_nodes + 1u));
    }
    st_node_receive(node, asker, bytes, seal(bytes, (size_t)(out.at - bytes)));
    st_node_begin_period(node, below(1000));
    serve(node, true);
}

/* Gives the node one mutant. `model` is a copy of its model, which only an accepted payload may change. */
static void feed(st_node *node, const event *real, st_model *model)
{
    static uint8_t bytes[MOST_BYTES];
    size_t size = ST_MIN(real->size, MOST_BYTES) - ST_CHECK_BYTES;
    memcpy(bytes, real->bytes, size + ST_CHECK_BYTES);
    if (below(16)) {
        size = below(16) ? mutate(bytes, size) : size;
        size = seal(bytes, size);
        n_sealed++;
    } else {
        size = mutate(bytes, size + ST_CHECK_BYTES);
    }
    uint8_t *exact = malloc(size + !size); /* so that the sanitizer sees a read past the end */
    memcpy(exact, bytes, size);
    uint32_t n_dropped = node->payloads_dropped;
    uint32_t sender = below(8) ? real->sender : node->setup.neighbours[below(ST_NEIGHBOURS)];
    st_node_receive(node, sender, exact, size);
    free(exact);

    n_fed++;
    n_accepted += node->payloads_dropped == n_dropped;
    if (memcmp(model, &node->saved.model, sizeof *model)) {
        CHECK(node->payloads_dropped == n_dropped);
        n_model_changes += memcmp(&model->version, &node->saved.model.version, sizeof model->version) != 0;
        memcpy(model, &node->saved.model, sizeof *model);
    }
}

static void read_recording(const char *path)
{
    FILE *file = fopen(path, "rb");
    uint32_t head[3];
    CHECK(file != NULL && fread(head, 4, 1, file) == 1);
    events = calloc(n_events = head[0], sizeof *events);
    for (size_t i = 0; i < n_events; i++) {
        CHECK(fread(head, 4, 3, file) == 3);
        events[i] = (event){head[0], head[1], head[2], malloc(head[2] + 1)};
        CHECK(fread(events[i].bytes, 1, head[2], file) == head[2]);
    }
    fclose(file);
}

int main(int n_arguments, char **arguments)
{
    static st_node node, copy;
    static st_model model;
    CHECK(n_arguments == 4);
    read_recording(arguments[1]);
    unsigned long count = strtoul(arguments[2], NULL, 10);
    random_state = strtoul(arguments[3], NULL, 10);

    for (size_t at = 0; n_fed < count; at = (at + 1) % n_events) {
        const event *real = &events[at];
        /* Short payloads are the commonest, and have the least to go wrong. */
        if (real->kind == PAYLOAD && below(80) < real->size) {
            copy = node;
            memcpy(&model, &copy.saved.model, sizeof model);
            for (int i = 0; i < BURST && n_fed < count; i++) {
                feed(&copy, below(4) ? real : any_event(PAYLOAD), &model);
                if (below(2)) serve(&copy, true);
            }
            play(&copy, &events[(at + 1) % n_events]);
            go_on(&copy, real->sender);
        }
        play(&node, real);
        serve(&node, false);
    }
    printf("%lu %lu %lu %lu\n", n_fed, n_sealed, n_accepted, n_model_changes);
    return 0;
}
