/* Start-up code and drivers for QEMU's mps2-an386. A port to another board replaces this file and board.ld.
 *
 * That board has no flash to write to. Its external RAM stands in, which the Makefile backs with a file.
 */
#include "board.h"

#include <stdbool.h>
#include <string.h>

#define CLOCK_HZ 25000000u
#define BAUD 115200u
#define TICK_MS 10u
#define PORTS 5
#define INTERRUPTS 32
#define RING_BYTES 4096u /* a power of two */

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define INTERRUPT_ENABLE REGISTER(0xE000E100)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

/* The registers of Arm's CMSDK serial port. */
typedef volatile struct {
    uint32_t data, state, control, interrupts, baud_divider;
} uart;

enum { TRANSMIT_FULL = 1, RECEIVE_FULL = 2 };
enum { TRANSMIT_ON = 1, RECEIVE_ON = 2, RECEIVE_INTERRUPT_ON = 8 };

typedef struct {
    uint32_t generation; /* is written last, and is greater in the newer copy */
    uint8_t bytes[(8 << 20) - 4];
} flash_slot;

/* What has come on a line while the firmware was computing or sending. The counts wrap around. */
typedef volatile struct {
    uint8_t bytes[RING_BYTES];
    uint32_t n_put, n_taken;
} ring;

static uart *const uarts[PORTS] = {
    (uart *)0x40004000, (uart *)0x40005000, (uart *)0x40006000, (uart *)0x40007000, (uart *)0x40009000,
};
static const uint8_t receive_interrupts[PORTS] = {0, 2, 4, 18, 20};
static flash_slot *const flash = (flash_slot *)0x21000000;

static ring rings[PORTS - 1];
static volatile uint32_t now_ms;
static volatile bool was_interrupted;

uint32_t board_now_ms(void)
{
    return now_ms;
}

int board_read(int port)
{
    /* QEMU holds the console's bytes back until they are read, so a whole file of rows can wait there. */
    if (port == BOARD_CONSOLE) return uarts[port]->state & RECEIVE_FULL ? (int)uarts[port]->data : -1;
    ring *line = &rings[port - 1];
    if (line->n_taken == line->n_put) return -1;
    int byte = line->bytes[line->n_taken % RING_BYTES];
    line->n_taken++;
    return byte;
}

void board_write(int port, uint8_t byte)
{
    while (uarts[port]->state & TRANSMIT_FULL) continue;
    uarts[port]->data = byte;
}

void board_sleep(void)
{
    /* Interrupts are masked, so that none can come between the test and the sleep. One still ends it. */
    __asm__ volatile("cpsid i" ::: "memory");
    if (!was_interrupted) __asm__ volatile("wfi");
    was_interrupted = false;
    __asm__ volatile("cpsie i" ::: "memory");
}

static flash_slot *slot_of_age(int age)
{
    return &flash[(flash[1].generation > flash[0].generation) ^ age];
}

const void *board_stored(int age)
{
    return slot_of_age(age)->bytes;
}

void board_store(const void *bytes, size_t size)
{
    flash_slot *older = slot_of_age(1);
    memcpy(older->bytes, bytes, size);
    older->generation = slot_of_age(0)->generation + 1;
}

/* The C library calls this to write to standard output. */
int _write(int file, const char *text, int size)
{
    (void)file;
    for (int at = 0; at < size; at++) board_write(BOARD_CONSOLE, (uint8_t)text[at]);
    return size;
}

static void on_tick(void)
{
    now_ms += TICK_MS;
    was_interrupted = true;
}

static void on_byte(void)
{
    for (int port = 0; port < PORTS; port++) {
        if (!(uarts[port]->interrupts & RECEIVE_FULL)) continue;
        uarts[port]->interrupts = RECEIVE_FULL;
        if (port == BOARD_CONSOLE) continue;
        ring *line = &rings[port - 1];
        uint8_t byte = (uint8_t)uarts[port]->data;
        if (line->n_put - line->n_taken < RING_BYTES) line->bytes[line->n_put++ % RING_BYTES] = byte;
    }
    was_interrupted = true;
}

static void on_fault(void)
{
    _write(1, "fault\n", 6);
    for (;;) __asm__ volatile("wfi");
}

/* board.ld defines these. */
extern uint8_t data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];

int main(void);

void on_reset(void)
{
    COPROCESSOR_ACCESS |= 0xFu << 20; /* switches the floating-point unit on */
    __asm__ volatile("dsb; isb" ::: "memory");
    memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    for (int port = 0; port < PORTS; port++) {
        uarts[port]->baud_divider = CLOCK_HZ / BAUD;
        uarts[port]->control = TRANSMIT_ON | RECEIVE_ON | RECEIVE_INTERRUPT_ON;
        INTERRUPT_ENABLE = 1u << receive_interrupts[port];
    }
    SYSTICK_RELOAD = CLOCK_HZ / 1000 * TICK_MS - 1;
    SYSTICK_CONTROL = 7; /* count the processor's clock, and interrupt */
    main();
}

__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*exceptions[15])(void);
    void (*interrupts[INTERRUPTS])(void);
} vectors = {
    stack_top,
    {on_reset, on_fault, on_fault, [14] = on_tick},
    {[0] = on_byte, [2] = on_byte, [4] = on_byte, [18] = on_byte, [20] = on_byte},
};
