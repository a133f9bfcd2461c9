/* Reads rows as plain CSV, without quoting. A real firmware reads its sensors instead. */
#include "console.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"
#include "st_fleet.h"

static char line[64 * (ST_FEATURES + 1)];
static size_t length; /* goes on counting in a line that is too long */

/* Cuts the next cell off a line, and returns it. `rest` becomes NULL after the last. */
static char *next_cell(char **rest)
{
    char *cell = *rest;
    *rest = strchr(cell, ',');
    if (*rest) *(*rest)++ = '\0';
    return cell;
}

/* Reads a number, or NAN for an empty cell. Returns false if the cell holds other text. */
static bool read_number(const char *cell, float *number)
{
    char *end;
    *number = strtof(cell, &end);
    if (end == cell) *number = NAN;
    return !*end || !strcmp(cell, "NA") || !strcmp(cell, "?");
}

static bool read_row(char *rest, row *sample)
{
    for (int feature = 0; feature < ST_FEATURES; feature++) {
        if (!rest) return false;
        char *cell = next_cell(&rest);
        if (st_rooms[feature]) sample->x[feature] = st_category(feature, cell);
        else if (!read_number(cell, &sample->x[feature])) return false;
    }
    const char *label = rest ? next_cell(&rest) : "";
#if ST_CLASSES
    sample->y = -1;
    for (st_label code = 0; code < ST_CLASSES; code++)
        if (!strcmp(label, st_class_names[code])) sample->y = code;
    return !rest && (sample->y >= 0 || !*label);
#else
    return !rest && read_number(label, &sample->y);
#endif
}

bool console_read(row *sample)
{
    for (int byte; (byte = board_read(BOARD_CONSOLE)) >= 0;) {
        if (byte != '\n' && byte != '\r') {
            if (length < sizeof line) line[length] = (char)byte;
            length++;
        } else if (length) {
            bool fits = length < sizeof line;
            if (fits) line[length] = '\0';
            length = 0;
            if (fits && read_row(line, sample)) return true;
            printf("# skipped a line that is not %d features and a label (see st_config.h)\n", ST_FEATURES);
        }
    }
    return false;
}

void console_show(st_label predicted)
{
#if ST_CLASSES
    puts(predicted < 0 ? "" : st_class_names[predicted]);
#else
    printf("%g\n", (double)predicted);
#endif
}
