/* The check on the node's own sensors, through which its rows enter the model. */
#ifndef ST_SENSORS_H
#define ST_SENSORS_H

#include <stdint.h>

typedef struct {
    uint32_t rows_held_back;
} st_guard;

#endif
