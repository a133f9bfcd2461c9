/* The check on the node's own sensors. So far it admits every row. */
#include "st_internal.h"

void st_guard_init(st_node *node) { (void)node; }
void st_guard_resume(st_node *node) { (void)node; }
void st_guard_begin_period(st_node *node) { (void)node; }
void st_guard_wake(st_node *node, st_timer timer) { (void)node, (void)timer; }
void st_guard_inspect(st_node *node, const float *x) { (void)node, (void)x; }
bool st_guard_receive(st_node *node, st_reader *in, size_t n_fields) { return node && in && n_fields; }
st_label st_guard_learn(st_node *node, const float *x, st_label y)
{
    return st_model_learn(&node->saved.model, &node->space, x, y);
}
