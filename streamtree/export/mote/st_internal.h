/* What the node's files call in each other. A firmware needs none of it.
 *
 *     st_node.c      passes each event to the file that it concerns
 *     st_message.c   reads and writes MessagePack, and computes the checksum
 *     st_courier.c   delivers messages to neighbours, and st_links.c estimates the links
 *     st_routing.c   keeps a route to the root
 *     st_catch_up.c  applies updates, and fetches the model after missing one
 *     st_poll.c      adds up the subtree's counts for the root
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
#define ST_MIN(a, b) ((a) < (b) ? (a) : (b))
#define ST_MAX(a, b) ((a) > (b) ? (a) : (b))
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

/* st_message.c. After its first failure a reader returns zeros, and a writer writes nothing, so a whole
 * message needs only one check, at its end. */

typedef struct {
    const uint8_t *start, *at, *end;
    bool has_failed;
} st_reader;

typedef struct {
    uint8_t *start, *at, *end;
    bool has_failed;
} st_writer;

uint32_t st_crc32(uint32_t seed, const void *bytes, size_t size);
uint64_t st_read_natural(st_reader *in, uint64_t most);
int32_t st_read_integer(st_reader *in);
bool st_read_nil(st_reader *in);
size_t st_read_array(st_reader *in, size_t least, size_t most);
const uint8_t *st_read_bytes(st_reader *in, size_t *size);
st_version st_read_version(st_reader *in);
st_stamp st_read_stamp(st_reader *in);
bool st_read_all(const st_reader *in);
void st_write_natural(st_writer *out, uint64_t value);
void st_write_integer(st_writer *out, int32_t value);
void st_write_nil(st_writer *out);
void st_write_array(st_writer *out, size_t length);
void st_write_raw(st_writer *out, const uint8_t *bytes, size_t size);
void st_write_bytes(st_writer *out, const uint8_t *bytes, size_t size);
void st_write_version(st_writer *out, st_version version);
void st_write_stamp(st_writer *out, st_stamp stamp);

/* st_node.c */

void st_wait(st_node *node, st_timer timer, float periods);
bool st_is_waiting(const st_node *node, st_timer timer);
int st_find_neighbour(const st_node *node, uint32_t id);
void st_lose_neighbour(st_node *node, int n);

/* st_courier.c. Only one message can be composed at a time. */

st_writer st_compose(st_node *node, st_tag tag, size_t n_fields);
void st_broadcast(st_node *node, st_writer *message);
void st_send_to(st_node *node, st_writer *message, st_set to);

#endif
