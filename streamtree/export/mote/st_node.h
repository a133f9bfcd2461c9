/* A sensor node that learns one Hoeffding tree together with its network. This is the only header to include.
 *
 * The node has no clock and no I/O. The firmware tells it of *events*: a row, a new period, a payload, the
 * radio's report on a send, the end of a wait. After each, the firmware takes the node's *requests*:
 *
 *     static st_node node;
 *
 *     st_node_init(&node, &setup);
 *     st_node_restore(&node, flash, flash_bytes);
 *     for (;;) {
 *         ... one event, such as st_node_learn or st_node_receive ...
 *         while (st_node_next_timer(&node, &timer, &periods)) start_timer(timer, periods);
 *         while (st_node_next_send(&node, &send)) transmit(&send);
 *     }
 *
 * All of its memory is the `st_node`, which the caller owns. No call blocks, and none may interrupt another
 * on the same node. The node never decides how the tree grows: a Python node on a gateway does. Without the
 * gateway it goes on predicting and counting, and falls silent.
 */
#ifndef ST_NODE_H
#define ST_NODE_H

#include "st_state.h"

/* A request to transmit a payload. Its pointers are valid until the next call on the node. The link layer
 * cuts the payload into frames, and delivers it whole or not at all. */
typedef struct {
    const uint8_t *payload;
    size_t size;        /* at most ST_MESSAGE_BYTES */
    const uint32_t *to; /* the neighbours that must acknowledge it; each is owed one `st_node_report` */
    size_t n_to;        /* 0 for a broadcast, which nobody acknowledges */
} st_send;

/* Starting and stopping. */

/* Makes a blank node. Returns false if the setup is invalid, as with more than ST_NEIGHBOURS neighbours. */
bool st_node_init(st_node *node, const st_setup *setup);

/* Returns what the node has learned, as ST_SAVED_BYTES bytes to write to flash before its next event. Write
 * to two places in turn, so that a loss of power cannot tear the only copy. */
const void *st_node_save(st_node *node);

/* Gives a node that has just been made what `st_node_save` returned. Returns false, and leaves the node
 * blank, if the bytes are torn, or were saved by another node or another export. `saved` needs no alignment.
 */
bool st_node_restore(st_node *node, const void *saved, size_t size);

/* Asks the neighbours for the model if the node has none, and returns whether it asked. Call this on joining
 * a running network, and if it asked, hold the first rows back for a fifth of a period. */
bool st_node_ask_for_model(st_node *node);

/* Rows. `x` holds ST_FEATURES readings, of which a missing one is NAN and a category is its code. */

/* Returns the prediction for a row, and learns nothing. For classes, `probabilities` is NULL or has room for
 * ST_CLASSES numbers. A blank node predicts -1 or NAN. */
st_label st_node_predict(st_node *node, const float *x, float *probabilities);

/* Learns a row, and returns what was predicted for it just before. If labels come late, keep the row and call
 * this when its label comes. A label that is no class, or no finite number, teaches nothing. */
st_label st_node_learn(st_node *node, const float *x, st_label y);

/* Return whether a column looks broken beside other nodes' readings, and if so say why. The columns are the
 * ST_NUMERIC numeric features, in their order, and then the label. While any does, the node shares no rows.
 */
bool st_node_suspect(const st_node *node, unsigned column, st_suspect *suspect);

/* Other events. */

/* Begins a period: call this at a steady rate, such as once a minute, and just after that period's rows if
 * they come together. `sent_bytes` is what the radio has sent since the last call; only a budget needs it. */
void st_node_begin_period(st_node *node, uint32_t sent_bytes);

/* Handles a whole payload from a neighbour. It may come twice, and out of order. One that is damaged, or from
 * another network, is counted in `payloads_dropped` and changes nothing. One longer than
 * ST_MESSAGE_BYTES is counted too, and the present poll goes on without its sender. */
void st_node_receive(st_node *node, uint32_t sender, const uint8_t *payload, size_t size);

/* Takes the radio's report on the last send to one neighbour, which gets nothing more until then. It gives
 * the frames transmitted, repeats included, those acknowledged, and whether that was all the payload's
 * frames. */
void st_node_report(st_node *node, uint32_t neighbour, unsigned transmissions, unsigned acknowledged,
                    bool delivered);

/* Handles the end of a wait that `st_node_next_timer` asked for. */
void st_node_wake(st_node *node, st_timer timer);

/* Requests. Each function returns false when there are no more. */

/* Takes a request to call `st_node_wake` after some periods, usually a small fraction of one. The timer is
 * one of ST_TIMERS, and is not running. */
bool st_node_next_timer(st_node *node, st_timer *timer, float *after_periods);

/* Takes a request to transmit. Sends wait inside the node until taken, so take one when the radio is free. */
bool st_node_next_send(st_node *node, st_send *send);

#endif
