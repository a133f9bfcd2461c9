/* An example firmware: the loop that gives a node its events, and carries out its requests.
 *
 * The Makefile defines SETUP, which says which of the fleet's motes this is, and its number of LINES.
 */
#include <stdio.h>

#include "board.h"
#include "console.h"
#include "link.h"
#include "st_fleet.h"

/* Real flash wears out after some thousands of writes, so there a few saves a day are enough. A restart loses
 * only the rows since the last save, as the neighbours have the model. */
#define SAVE_PERIODS 10

typedef struct {
    uint32_t began_ms, length_ms;
    bool is_running;
} timer;

static st_node node;
static timer period, sampling, waits[ST_TIMERS];
static uint32_t sent_bytes; /* in this period */

static void start(timer *wait, uint32_t length_ms)
{
    *wait = (timer){board_now_ms(), length_ms, true};
}

static bool has_ended(const timer *wait)
{
    return wait->is_running && board_now_ms() - wait->began_ms >= wait->length_ms;
}

static void show_suspects_if_new(void)
{
    static bool shown[ST_NUMERIC + 1];
    st_suspect suspect;
    for (unsigned column = 0; column <= ST_NUMERIC; column++) {
        bool is_suspect = st_node_suspect(&node, column, &suspect);
        if (is_suspect != shown[column])
            printf("# column %u looks %s\n", column, is_suspect ? "broken" : "sound");
        shown[column] = is_suspect;
    }
}

static void begin_period(void)
{
    start(&period, ST_PERIOD_MS);
    st_node_begin_period(&node, sent_bytes);
    sent_bytes = 0;
    show_suspects_if_new();
    if (node.period % SAVE_PERIODS == 0) board_store(st_node_save(&node), ST_SAVED_BYTES);
}

/* Gives the node the next event that is due, and returns whether there was one. */
static bool give_event(void)
{
    row sample;
    if (link_serve(&node)) return true;
    for (st_timer name = 0; name < ST_TIMERS; name++) {
        if (!has_ended(&waits[name])) continue;
        waits[name].is_running = false;
        st_node_wake(&node, name);
        return true;
    }
    if (has_ended(&period)) {
        begin_period();
        return true;
    }
    if (!has_ended(&sampling) || !console_read(&sample)) return false;
    start(&sampling, SAMPLE_MS);
    console_show(st_node_learn(&node, sample.x, sample.y));
    return true;
}

static void carry_out_requests(void)
{
    st_timer name;
    float periods;
    st_send send;
    while (st_node_next_timer(&node, &name, &periods))
        start(&waits[name], (uint32_t)(periods * ST_PERIOD_MS));
    while (st_node_next_send(&node, &send)) {
        link_send(&node, &send);
        sent_bytes += (uint32_t)send.size;
    }
}

static void show_model_if_new(void)
{
    static uint32_t shown;
    const st_model *model = &node.saved.model;
    if (model->version.digest == shown || !model->version.revision) return;
    shown = model->version.digest;
    printf("# model version %lu, leaves: %u\n", (unsigned long)model->version.revision, model->n_leaves);
}

int main(void)
{
    static const st_setup setup = SETUP;
    setvbuf(stdout, NULL, _IONBF, 0);
    if (!st_node_init(&node, &setup)) return 1;
    bool has_state = st_node_restore(&node, board_stored(0), ST_SAVED_BYTES) ||
                     st_node_restore(&node, board_stored(1), ST_SAVED_BYTES);
    puts(has_state ? "# going on from the saved state" : "# starting blank");
    start(&sampling, st_node_ask_for_model(&node) ? ST_PERIOD_MS / 5 : 0);
    start(&period, ST_PERIOD_MS / 5);
    for (;;) {
        carry_out_requests();
        show_model_if_new();
        if (!give_event()) board_sleep();
    }
}
