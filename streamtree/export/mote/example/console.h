/* The example's sensors and actuator: rows come from the console, and predictions go to it. */
#ifndef CONSOLE_H
#define CONSOLE_H

#include "st_node.h"

typedef struct {
    float x[ST_FEATURES];
    st_label y; /* -1 or NAN if the row has no label */
} row;

/* Returns whether a whole row has come. It is a line of CSV: the features in order, and perhaps the label. */
bool console_read(row *sample);

/* Prints a prediction. */
void console_show(st_label predicted);

#endif
