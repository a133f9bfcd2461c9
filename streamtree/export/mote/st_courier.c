/* Reliable delivery to neighbours, on top of a radio that gives up after a few tries.
 *
 * A message is composed at the end of one pool of bytes, sealed with a checksum, and stays there as a
 * *parcel* until each recipient has acknowledged it or is lost. A neighbour gets its parcels in order, and
 * one at a time. After a failure it gets nothing for a pause that doubles.
 *
 * The radio fails a whole message when one of its frames fails. So a long message that broke off midway goes
 * again in *segments* of one frame each. Segments that come in are joined in the same pool.
 *
 * A message for which the pool has no room is dropped. The protocol recovers as it does from any loss.
 */
#include "st_internal.h"

enum { FREE, BROADCAST, ACKNOWLEDGED, INCOMING };

#define RETRY_PERIODS 0.002f
#define MOST_DOUBLINGS 5
/* A link scores 2 for each long message that breaks off, and -1 for each that arrives. From this score on,
 * long messages go in segments from the start. */
#define FRAGILE_BREAKS 6
#define SEGMENT_HEADER_BYTES (11 + ST_CHECK_BYTES)
#define SERIALS 128
/* The last piece of a payload ends with this byte, and then zeros. */
#define END_MARK 1
/* Segments are kept for this many periods after the latest has come. */
#define SEGMENT_PERIODS 3
/* Incoming segments leave this much of the pool free for short messages. */
#define RESERVED_BYTES 128

/* The pool. */

/* Adds a parcel whose bytes lie at the end of the pool. There must be room for it. */
static void add_parcel(st_courier *courier, uint8_t kind, size_t size, st_set peers)
{
    courier->parcels[courier->n_parcels++] = (st_parcel){courier->used_bytes, (uint16_t)size, kind, peers};
    courier->used_bytes += (uint32_t)size;
}

/* Returns the oldest parcel of a kind that is for a neighbour or from it, or NULL. */
static st_parcel *find_parcel(st_courier *courier, uint8_t kind, int n)
{
    for (st_parcel *parcel = courier->parcels; parcel < courier->parcels + courier->n_parcels; parcel++) {
        if (parcel->kind == kind && st_has(&parcel->peers, n)) return parcel;
    }
    return NULL;
}

/* Notes that a neighbour is done with a parcel, which is free once all are. */
static void release(st_parcel *parcel, int n)
{
    st_remove(&parcel->peers, n);
    if (st_is_empty(&parcel->peers)) parcel->kind = FREE;
}

/* Closes the gaps that free parcels leave. This moves bytes, so no message may be open or half composed. */
void st_courier_tidy(st_node *node)
{
    st_courier *courier = &node->courier;
    uint32_t n_parcels = courier->n_parcels;
    courier->n_parcels = courier->used_bytes = 0;
    for (uint32_t i = 0; i < n_parcels; i++) {
        st_parcel parcel = courier->parcels[i];
        if (parcel.kind == FREE) continue;
        if (parcel.start != courier->used_bytes) {
            memmove(courier->pool + courier->used_bytes, courier->pool + parcel.start, parcel.size);
        }
        add_parcel(courier, parcel.kind, parcel.size, parcel.peers);
    }
}

/* Sending. */

/* Begins a message in some room, of which the end is kept for the checksum. */
static st_writer begin(uint8_t *start, size_t room, st_tag tag, size_t n_fields)
{
    st_writer message = {start, start, start + (room > ST_CHECK_BYTES ? room - ST_CHECK_BYTES : 0), false};
    st_write_array(&message, 1 + n_fields);
    st_write_integer(&message, tag);
    return message;
}

/* Appends a message's checksum, and returns the size of the payload. */
static size_t seal(st_writer *message)
{
    size_t size = (size_t)(message->at - message->start);
    uint32_t checksum = st_crc32(ST_FINGERPRINT, message->start, size);
    for (int i = 0; i < ST_CHECK_BYTES; i++) message->at[i] = (uint8_t)(checksum >> (24 - 8 * i));
    return size + ST_CHECK_BYTES;
}

/* Begins a message, whose fields the caller then writes. */
st_writer st_compose(st_node *node, st_tag tag, size_t n_fields)
{
    st_courier *courier = &node->courier;
    size_t room = ST_MIN(ST_POOL_BYTES - courier->used_bytes, ST_MESSAGE_BYTES);
    return begin(courier->pool + courier->used_bytes, room, tag, n_fields);
}

/* Keeps a composed message as a parcel, or counts it as an overflow. */
static bool post(st_node *node, st_writer *message, uint8_t kind, st_set to)
{
    bool has_room = !message->has_failed && node->courier.n_parcels < ST_PARCELS;
    if (has_room) add_parcel(&node->courier, kind, seal(message), to);
    node->overflows += !has_room;
    return has_room;
}

/* Sends a message once, to whoever hears it. */
void st_broadcast(st_node *node, st_writer *message)
{
    post(node, message, BROADCAST, st_only(ST_NOBODY));
}

/* Sends a message to some neighbours, until each has acknowledged it or is lost. Returns false if the
 * pool has no room for it. */
bool st_send_to(st_node *node, st_writer *message, st_set to)
{
    return st_is_empty(&to) || post(node, message, ACKNOWLEDGED, to);
}

/* Sends a message once to neighbours that may be gone. They count as lost unless they respond. */
void st_probe(st_node *node, st_writer *message, st_set to)
{
    ST_FOR_NEIGHBOURS(node, n) node->courier.links[n].is_lost |= st_has(&to, n);
    st_send_to(node, message, to);
}

/* Sends on a message that has been read, byte for byte. */
void st_forward(st_node *node, const st_reader *heard, st_set to)
{
    st_writer message = st_compose(node, ST_TAG_PING, 0);
    message.at = message.start; /* the bytes have a tag of their own */
    st_write_raw(&message, (st_bytes){heard->start, (size_t)(heard->end - heard->start)});
    st_send_to(node, &message, to);
}

/* Returns how many segments a parcel takes. */
static size_t count_segments(const st_node *node, const st_parcel *parcel)
{
    size_t frame_bytes = ST_MIN(ST_MAX(node->setup.frame_bytes, 2 * SEGMENT_HEADER_BYTES), ST_SEGMENT_BYTES);
    return parcel->size / (frame_bytes - SEGMENT_HEADER_BYTES) + 1;
}

/* Has a link take its next parcel in segments, if that is longer than a frame. */
static void use_segments(const st_node *node, st_link *link, const st_parcel *parcel)
{
    if (link->is_in_segments || parcel->size <= node->setup.frame_bytes) return;
    link->is_in_segments = true;
    link->place_out = 0;
    link->serial_out = (link->serial_out + 1) % SERIALS;
}

/* Writes the segment that a link needs next, and returns its size. A parcel's pieces are equally long. */
static size_t write_segment(st_node *node, const st_link *link, const st_parcel *parcel)
{
    size_t count = count_segments(node, parcel), size = parcel->size / count + 1;
    st_writer segment = begin(node->courier.segment, sizeof node->courier.segment, ST_TAG_SEGMENT, 4);
    st_write_natural(&segment, link->serial_out);
    st_write_natural(&segment, link->place_out);
    st_write_natural(&segment, count);
    st_write_bytes_head(&segment, size);
    for (size_t at = link->place_out * size; at < (link->place_out + 1u) * size; at++) {
        if (at < parcel->size) *segment.at++ = node->courier.pool[parcel->start + at];
        else *segment.at++ = at == parcel->size ? END_MARK : 0;
    }
    return seal(&segment);
}

bool st_node_next_send(st_node *node, st_send *send)
{
    st_courier *courier = &node->courier;
    st_set has_earlier = st_only(ST_NOBODY);
    for (st_parcel *parcel = courier->parcels; parcel < courier->parcels + courier->n_parcels; parcel++) {
        *send = (st_send){courier->pool + parcel->start, parcel->size, courier->recipients, 0};
        if (parcel->kind == BROADCAST) {
            parcel->kind = FREE;
            return true;
        }
        if (parcel->kind != ACKNOWLEDGED) continue;
        ST_FOR_NEIGHBOURS(node, n) {
            st_link *link = &courier->links[n];
            if (!st_has(&parcel->peers, n) || st_has(&has_earlier, n)) continue;
            st_add(&has_earlier, n);
            if (link->is_sending || link->is_paused) continue;
            if (link->breaks >= FRAGILE_BREAKS) use_segments(node, link, parcel);
            if (link->is_in_segments && send->n_to) continue; /* a segment is for one neighbour alone */
            link->is_sending = true;
            courier->recipients[send->n_to++] = node->setup.neighbours[n];
            if (link->is_in_segments) {
                send->payload = courier->segment;
                send->size = write_segment(node, link, parcel);
                break;
            }
        }
        if (send->n_to) return true;
    }
    return false;
}

/* Takes the radio's report on the parcel or the segment that a neighbour was last sent. */
void st_courier_report(st_node *node, int n, unsigned transmissions, unsigned acknowledged, bool delivered)
{
    st_link *link = &node->courier.links[n];
    st_parcel *parcel = find_parcel(&node->courier, ACKNOWLEDGED, n);
    if (!link->is_sending || !parcel) return;
    link->is_sending = false;
    st_link_record(node, n, transmissions, acknowledged);
    if (delivered) {
        if (acknowledged > 1 && link->breaks) link->breaks--;
        if (link->is_in_segments && ++link->place_out < count_segments(node, parcel)) return;
        link->is_in_segments = false;
        release(parcel, n);
    } else if (link->is_lost) {
        link->is_in_segments = false;
        for (; parcel; parcel = find_parcel(&node->courier, ACKNOWLEDGED, n)) release(parcel, n);
        st_courier_tidy(node);
        st_routing_lose(node, n);
        st_poll_leave_out(node, n);
        node->poll.answer_was_lost |= n == node->poll.asker;
    } else {
        if (acknowledged && link->breaks < UINT8_MAX - 1) link->breaks += 2;
        if (link->breaks) use_segments(node, link, parcel);
        link->is_paused = true;
        st_wait(node, ST_TIMER_RETRY, RETRY_PERIODS * (float)(1 << ST_MIN(link->failures, MOST_DOUBLINGS)));
    }
}

/* Receiving. */

/* Checks a payload's checksum, and returns a reader of its message, which has failed if the check did. */
st_reader st_open(const uint8_t *payload, size_t size)
{
    st_reader message = {payload, payload, payload, true};
    if (size < ST_CHECK_BYTES || size > ST_MESSAGE_BYTES) return message;
    message.end += size - ST_CHECK_BYTES;
    uint32_t checksum = 0;
    for (int i = 0; i < ST_CHECK_BYTES; i++) checksum = checksum << 8 | message.end[i];
    message.has_failed = checksum != st_crc32(ST_FINGERPRINT, payload, size - ST_CHECK_BYTES);
    return message;
}

/* Forgets the segments that have come from a neighbour. They may be its answer, so no poll waits for it. */
static void drop_segments(st_node *node, int n)
{
    st_parcel *parcel = find_parcel(&node->courier, INCOMING, n);
    if (!parcel) return;
    parcel->kind = FREE;
    st_poll_leave_out(node, n);
}

/* Forgets the segments of neighbours that have stopped sending them. */
void st_courier_begin_period(st_node *node)
{
    ST_FOR_NEIGHBOURS(node, n) {
        st_link *link = &node->courier.links[n];
        if (link->periods_left_in && --link->periods_left_in) continue;
        link->count_in = 0;
        drop_segments(node, n);
    }
}

/* Hears a segment. If it completes a payload, opens that as `whole`. A parcel of segments holds the pieces in
 * their order, and then a bit for each that has come. */
bool st_hear_segment(st_node *node, int n, st_reader *in, st_reader *whole, bool *is_whole)
{
    st_courier *courier = &node->courier;
    st_link *link = &courier->links[n];
    uint8_t serial = (uint8_t)st_read_natural(in, SERIALS - 1);
    size_t place = (size_t)st_read_natural(in, ST_MESSAGE_BYTES);
    size_t count = (size_t)st_read_natural(in, ST_MESSAGE_BYTES);
    st_bytes piece = st_read_bytes(in);
    uint32_t padded = (uint32_t)count * (uint32_t)piece.size, needed = padded + (uint32_t)(count + 7) / 8;
    if (!st_read_all(in) || place >= count || !piece.size) return false;
    if (padded > ST_MESSAGE_BYTES + count) { /* it may be an answer, as in `st_node_receive` */
        st_poll_leave_out(node, n);
        return false;
    }

    if (serial != link->serial_in || count != link->count_in) {
        /* A serial just before the present one belongs to an older message, and has come late. */
        if (link->count_in && (unsigned)(link->serial_in - serial - 1) % SERIALS < 4) return true;
        drop_segments(node, n);
        st_courier_tidy(node);
        link->serial_in = serial;
        link->count_in = link->missing_in = (uint16_t)count;
        if (courier->n_parcels < ST_PARCELS && needed <= UINT16_MAX &&
            courier->used_bytes + needed + RESERVED_BYTES <= ST_POOL_BYTES) {
            memset(courier->pool + courier->used_bytes, 0, needed);
            add_parcel(courier, INCOMING, needed, st_only(n));
        } else {
            node->overflows++;
            st_poll_leave_out(node, n);
        }
    }
    st_parcel *parcel = find_parcel(courier, INCOMING, n);
    if (parcel && parcel->size != needed) return false;
    link->periods_left_in = SEGMENT_PERIODS;
    if (!parcel) return true; /* the message is complete already, or had no room */

    uint8_t *pieces = courier->pool + parcel->start, *has_come = pieces + padded + place / 8;
    if (*has_come >> place % 8 & 1) return true;
    *has_come |= (uint8_t)(1 << place % 8);
    memcpy(pieces + place * piece.size, piece.start, piece.size);
    if (--link->missing_in) return true;

    parcel->kind = FREE; /* its bytes stay until the pool is next tidied */
    while (padded > 1 && !pieces[padded - 1]) padded--;
    *whole = st_open(pieces, padded - 1);
    *is_whole = true;
    return true;
}
