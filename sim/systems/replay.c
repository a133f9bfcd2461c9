/* Replays one mote's recorded calls on the emulated board, and times each. chips.py writes the recording.
 *
 * The recording is a list of 32-bit words. A call is its kind, a word for its time, the number of its further
 * words, and those words. The emulator's clock counts instructions, so a time is a number of them.
 */
#include <string.h>

#include "st_node.h"

#define RECORDING ((uint32_t *)0x21000000)
#define TIMER ((volatile uint32_t *)0x40000000) /* its control, and then its value, which counts down */
#define RESET_REQUEST (*(volatile uint32_t *)0xE000ED0C)
#define SYSTICK_CONTROL (*(volatile uint32_t *)0xE000E010)
#define PAINTED_WORDS 4096
#define PAINT 0xA5A5A5A5u

enum { END, INIT, LEARN, PREDICT, PERIOD, RECEIVE, REPORT, WAKE };

static st_node node;
static st_setup setup;
static st_send send;
static st_timer timer;
static float periods;

static void give_event(uint32_t kind, const uint32_t *words)
{
    st_label y;
    memcpy(&y, words, sizeof y);
    if (kind == INIT) {
        setup = (st_setup){words[0], {0}, words[1], words[2], words[3], words[4], 0};
        memcpy(setup.neighbours, words + 5, 4 * setup.n_neighbours);
        st_node_init(&node, &setup);
    }
    if (kind == LEARN) st_node_learn(&node, (const float *)words + 1, y);
    if (kind == PREDICT) st_node_predict(&node, (const float *)words, NULL);
    if (kind == PERIOD) st_node_begin_period(&node, words[0]);
    if (kind == RECEIVE) st_node_receive(&node, words[0], (const uint8_t *)(words + 2), words[1]);
    if (kind == REPORT) st_node_report(&node, words[0], words[1], words[2], words[3]);
    if (kind == WAKE) st_node_wake(&node, (st_timer)words[0]);
    if (kind == LEARN || kind == PREDICT) return;
    while (st_node_next_timer(&node, &timer, &periods)) continue;
    while (st_node_next_send(&node, &send)) continue;
}

int main(void)
{
    uint32_t *call = RECORDING, *top;
    SYSTICK_CONTROL = 0;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    volatile uint32_t *deepest = top - PAINTED_WORDS;
    for (volatile uint32_t *word = deepest; word < top; word++) *word = PAINT;
    TIMER[0] = 1;
    for (; call[0] != END; call += 3 + call[2]) {
        TIMER[1] = UINT32_MAX;
        give_event(call[0], call + 3);
        call[1] = UINT32_MAX - TIMER[1];
    }
    /* The end's words take the stack that was used, and the model that the mote came to. */
    while (*deepest == PAINT) deepest++;
    call[1] = 4 * (uint32_t)(top - deepest);
    call[2] = node.saved.model.version.digest;
    RESET_REQUEST = 0x05FA0004;
    for (;;) continue;
}
