/* Carries a node's payloads over serial lines, in the frames that `streamtree node --serial` speaks.
 *
 * Like a radio, it sends each frame on all its lines, and ignores those that are meant for another node. A
 * payload goes once, and fails if no acknowledgement comes in time; the node itself then repeats it.
 *
 * FRAMES ARE NOT ENCRYPTED OR AUTHENTICATED. That suits a wire inside a box. A radio must secure its link.
 */
#include "link.h"

#include "board.h"
#include "st_internal.h" /* only for its CRC-32 */

/* Where a frame's fields start. Numbers are big-endian, and a CRC-32 follows the payload. */
enum { SENDER = 0, RECIPIENT = 4, FINGERPRINT = 8, KIND = 12, SERIAL = 13, PIECES = 17, PAYLOAD = 25 };
enum { MESSAGE, ACKNOWLEDGEMENT, BROADCAST };
/* SLIP (RFC 1055) marks where frames end. */
enum { END = 0xC0, ESCAPE = 0xDB, ESCAPED_END = 0xDC, ESCAPED_ESCAPE = 0xDD };

#define CRC_BYTES 4
#define EVERYONE 0xFFFFFFFFu
#define LEAST_WAIT_MS 1000u
#define BYTES_A_MS 5u /* half of what 115,200 baud carries, as the neighbour may be sending too */

typedef struct {
    uint8_t bytes[PAYLOAD + ST_MESSAGE_BYTES + CRC_BYTES];
    size_t size; /* goes on counting in a frame that is too long */
    bool is_escaped;
} incoming;

typedef struct {
    uint32_t serial, sent_ms, wait_ms;
    bool is_awaited;
} outgoing;

static incoming frames[LINES];
static outgoing sends[ST_NEIGHBOURS]; /* the last to each neighbour */

static uint32_t get32(const uint8_t *at)
{
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

static void put32(uint8_t *at, uint32_t value)
{
    for (int byte = 0; byte < 4; byte++) at[byte] = (uint8_t)(value >> (24 - 8 * byte));
}

static outgoing *send_to(const st_node *node, uint32_t id)
{
    for (uint32_t n = 0; n < node->setup.n_neighbours; n++)
        if (node->setup.neighbours[n] == id) return &sends[n];
    return NULL;
}

static void write_escaped(int port, const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at < size; at++) {
        uint8_t byte = bytes[at];
        if (byte == END || byte == ESCAPE) board_write(port, ESCAPE);
        board_write(port, byte == END ? ESCAPED_END : byte == ESCAPE ? ESCAPED_ESCAPE : byte);
    }
}

/* Addresses a header whose other fields are filled in, and sends it with a payload on every line. */
static void transmit(const st_node *node, uint32_t to, uint8_t *header, const uint8_t *payload, size_t size)
{
    uint8_t crc[CRC_BYTES];
    put32(header + SENDER, node->setup.id);
    put32(header + RECIPIENT, to);
    put32(header + FINGERPRINT, ST_FINGERPRINT);
    put32(crc, st_crc32(st_crc32(0, header, PAYLOAD), payload, size));
    for (int port = 1; port <= LINES; port++) {
        board_write(port, END);
        write_escaped(port, header, PAYLOAD);
        write_escaped(port, payload, size);
        write_escaped(port, crc, CRC_BYTES);
        board_write(port, END);
    }
}

void link_send(const st_node *node, const st_send *send)
{
    uint8_t header[PAYLOAD] = {0};
    header[KIND] = send->n_to ? MESSAGE : BROADCAST;
    put32(header + PIECES, 1);
    if (!send->n_to) transmit(node, EVERYONE, header, send->payload, send->size);
    for (size_t at = 0; at < send->n_to; at++) {
        outgoing *last = send_to(node, send->to[at]);
        put32(header + SERIAL, ++last->serial);
        transmit(node, send->to[at], header, send->payload, send->size);
        last->sent_ms = board_now_ms();
        last->wait_ms = LEAST_WAIT_MS + (uint32_t)send->size / BYTES_A_MS;
        last->is_awaited = true;
    }
}

/* Acts on a frame, if it is whole and is from a neighbour to this node. */
static void hear(st_node *node, uint8_t *frame, size_t size)
{
    if (size < PAYLOAD + CRC_BYTES || size > sizeof frames[0].bytes) return;
    size -= CRC_BYTES;
    uint32_t sender = get32(frame + SENDER), recipient = get32(frame + RECIPIENT);
    outgoing *last = send_to(node, sender);
    if (st_crc32(0, frame, size) != get32(frame + size) || !last) return;
    if (recipient != node->setup.id && recipient != EVERYONE) return;

    if (frame[KIND] == ACKNOWLEDGEMENT) {
        if (!last->is_awaited || last->serial != get32(frame + SERIAL)) return;
        last->is_awaited = false;
        st_node_report(node, sender, 1, 1, true);
        return;
    }
    if (frame[KIND] == MESSAGE) {
        frame[KIND] = ACKNOWLEDGEMENT;
        transmit(node, sender, frame, NULL, 0);
    }
    /* With an empty payload the gateway only asks whether the mote is there. */
    if (size > PAYLOAD) st_node_receive(node, sender, frame + PAYLOAD, size - PAYLOAD);
}

/* Takes the bytes that have come on a line, up to the end of a frame. Returns whether one has ended. */
static bool read_frame(int port, incoming *frame)
{
    for (int byte; (byte = board_read(port)) >= 0; frame->is_escaped = byte == ESCAPE) {
        if (byte == END) return true;
        if (byte == ESCAPE) continue;
        if (frame->size < sizeof frame->bytes)
            frame->bytes[frame->size] = !frame->is_escaped    ? (uint8_t)byte
                                        : byte == ESCAPED_END ? END
                                                              : ESCAPE;
        frame->size++;
    }
    return false;
}

bool link_serve(st_node *node)
{
    for (int line = 0; line < LINES; line++) {
        incoming *frame = &frames[line];
        if (!read_frame(1 + line, frame)) continue;
        hear(node, frame->bytes, frame->size);
        frame->size = 0;
        frame->is_escaped = false;
        return true;
    }
    for (uint32_t n = 0; n < node->setup.n_neighbours; n++) {
        if (!sends[n].is_awaited || board_now_ms() - sends[n].sent_ms < sends[n].wait_ms) continue;
        sends[n].is_awaited = false;
        st_node_report(node, node->setup.neighbours[n], 1, 0, false);
        return true;
    }
    return false;
}
