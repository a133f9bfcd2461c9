/* What the example needs of its hardware. board.c supplies it for QEMU's mps2-an386, a Cortex-M4. */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>
#include <stdint.h>

/* Serial port 0 is the console, which is also standard output. Ports 1 to 4 are lines to neighbours. */
#define BOARD_CONSOLE 0

/* Returns the milliseconds since the start. The count wraps around after 49 days. */
uint32_t board_now_ms(void);

/* Returns the next byte from a serial port, or -1 if there is none. A line must go on receiving while the
 * firmware computes or sends. Bytes that find its buffer full are lost, and their frame is sent again. */
int board_read(int port);

/* Sends a byte on a serial port, waiting for room if need be. */
void board_write(int port, uint8_t byte);

/* Sleeps until a byte comes or the clock ticks, unless either has happened since the last call. */
void board_sleep(void);

/* Returns the bytes that were stored most recently (`age` 0), or before those (`age` 1). They may be torn. */
const void *board_stored(int age);

/* Stores some bytes in flash, in place of the older of the two copies. */
void board_store(const void *bytes, size_t size);

#endif
