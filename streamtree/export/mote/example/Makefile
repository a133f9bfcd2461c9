# Builds the example firmware for a Cortex-M4, and runs it on QEMU. fleet.mk lists the motes' numbers.
#
#   make MOTE=1                  builds mote1.elf
#   make run MOTE=1 < rows.csv   runs it until Ctrl-C; mote1.flash keeps its state
#   make size                    prints the flash that the node alone takes

# A line to a gateway listens on a TCP port of this machine, from this one up.
PORT = 7500
# The least time between two rows from the console.
SAMPLE_MS = 20

# A line between two motes is a Unix socket in this folder, at which one listens and the other calls.
to_gateway = tcp:127.0.0.1:$(shell expr $(PORT) + $1),server=on,wait=off,nodelay=on
listening = unix:line$1.socket,server=on,wait=off
calling = unix:line$1.socket,reconnect=1
include fleet.mk

CC = arm-none-eabi-gcc
CHIP = -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 --specs=nano.specs
CFLAGS = $(CHIP) -std=c99 -Os -g -Wall -Wextra -Werror -pedantic -ffunction-sections -fdata-sections -I..
LDFLAGS = --specs=nosys.specs -nostartfiles -Wl,--gc-sections
NODE = $(patsubst ../%.c,%.o,$(wildcard ../*.c))
EXAMPLE = main.c link.c console.c board.c
MOTE_FLAGS = -DSETUP=ST_SETUP_$(MOTE) -DLINES=$(words $(LINES_$(MOTE))) -DSAMPLE_MS=$(SAMPLE_MS)

mote$(MOTE).elf: $(NODE) $(EXAMPLE) $(wildcard *.h) board.ld Makefile
	$(if $(LINES_$(MOTE)),,$(error MOTE must be one of $(MOTES)))
	$(if $(word 5,$(LINES_$(MOTE))),$(error the emulated board has four lines, and this mote has more links))
	$(CC) $(CFLAGS) $(MOTE_FLAGS) $(LDFLAGS) -T board.ld -u _printf_float $(EXAMPLE) $(NODE) -lm -o $@

%.o: ../%.c $(wildcard ../*.h)
	$(CC) $(CFLAGS) -c $< -o $@

run: mote$(MOTE).elf
	@exec qemu-system-arm -machine mps2-an386,memory-backend=flash -display none -monitor none -nic none \
	    -object memory-backend-file,id=flash,size=16M,share=on,mem-path=mote$(MOTE).flash \
	    -serial stdio $(foreach line,$(LINES_$(MOTE)),-serial $(line)) -kernel $<

# It links every function of st_node.h, with what they take from the C library.
node.elf: $(NODE)
	$(CC) $(CFLAGS) $(LDFLAGS) -e st_node_init $(NODE) -lm -o $@ \
	    $$(grep -o 'st_node_[a-z_]*(' ../st_node.h | sed 's/^/-u /; s/($$//')

size: node.elf
	arm-none-eabi-size $<

.PHONY: run size
