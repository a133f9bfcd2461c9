/* The example's link layer, over serial lines. A port to a radio replaces link.c. */
#ifndef LINK_H
#define LINK_H

#include "st_node.h"

/* Transmits one of the node's sends. `link_serve` later reports on it. */
void link_send(const st_node *node, const st_send *send);

/* Gives the node at most one event, a payload or a report. Returns whether there may be more to do at once.
 */
bool link_serve(st_node *node);

#endif
