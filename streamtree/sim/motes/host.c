/* What the simulator calls besides st_node.h: many rows at once, and a view of a node from outside. */
#include <string.h>

#include "st_internal.h"

/* As `Facts` in node.py. */
typedef struct {
    uint64_t rows, revision, digest, is_rebuilding, n_leaves;
    uint64_t retired_rows, discarded_rows, rows_held_back, payloads_dropped, overflows;
} host_facts;

size_t host_node_bytes(void)
{
    return sizeof(st_node);
}

size_t host_saved_bytes(void)
{
    return ST_SAVED_BYTES;
}

bool host_init(st_node *node, uint32_t id, const uint32_t *neighbours, uint32_t n_neighbours,
               uint32_t n_nodes, uint32_t heartbeat_periods, uint32_t frame_bytes, float budget_bytes)
{
    st_setup setup = {id, {0}, n_neighbours, n_nodes, heartbeat_periods, frame_bytes, budget_bytes};
    memcpy(setup.neighbours, neighbours, ST_MIN(n_neighbours, ST_NEIGHBOURS) * sizeof *neighbours);
    return st_node_init(node, &setup);
}

void host_learn(st_node *node, const float *x, const st_label *y, size_t n_rows, st_label *predicted)
{
    for (size_t i = 0; i < n_rows; i++) predicted[i] = st_node_learn(node, x + i * ST_FEATURES, y[i]);
}

void host_predict(st_node *node, const float *x, size_t n_rows, st_label *predicted)
{
    for (size_t i = 0; i < n_rows; i++) predicted[i] = st_node_predict(node, x + i * ST_FEATURES, NULL);
}

/* Predicts rows that are not the node's own, so its guard must not see them. */
void host_score(st_node *node, const float *x, size_t n_rows, st_label *predicted)
{
    for (size_t i = 0; i < n_rows; i++) {
        predicted[i] = st_model_predict(&node->saved.model, &node->space, x + i * ST_FEATURES, NULL);
    }
}

void host_read_facts(const st_node *node, host_facts *facts)
{
    const st_model *model = &node->saved.model;
    *facts = (host_facts){model->version.rows,    model->version.revision,
                          model->version.digest,  node->saved.is_rebuilding,
                          model->n_leaves,        model->retired_rows,
                          model->discarded_rows,  node->saved.guard.rows_held_back,
                          node->payloads_dropped, node->overflows};
}

/* Gives each leaf's key, and the rows that the node has counted there. */
void host_read_leaves(const st_node *node, uint64_t (*leaves)[2])
{
    for (size_t place = 0; place < node->saved.model.n_leaves; place++) {
        leaves[place][0] = node->saved.model.tallies[place].key;
        leaves[place][1] = st_model_tally(&node->saved.model, place);
    }
}

/* Writes the records of the whole model's snapshot, and returns their size. */
size_t host_write_snapshot(const st_node *node, uint8_t *bytes, size_t room)
{
    st_writer out = {bytes, bytes, bytes + room, false};
    st_write_array(&out, node->saved.model.n_nodes);
    for (size_t i = 0; i < node->saved.model.n_nodes; i++) st_model_write_record(&node->saved.model, i, &out);
    return (size_t)(out.at - out.start);
}
