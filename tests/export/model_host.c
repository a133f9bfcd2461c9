/* One model and its work space, behind calls that ctypes can make. */
#include "st_model.h"

static st_model model;
static st_space space;

void start(void)
{
    st_model_init(&model, &space);
}

void learn(const float *X, const st_label *y, size_t n_rows, st_label *predicted)
{
    for (size_t row = 0; row < n_rows; row++)
        predicted[row] = st_model_learn(&model, &space, X + row * ST_FEATURES, y[row]);
}

void predict(const float *X, size_t n_rows, st_label *predicted, float *probabilities)
{
    for (size_t row = 0; row < n_rows; row++)
        predicted[row] = st_model_predict(&model, &space, X + row * ST_FEATURES, probabilities + row * ST_CLASSES);
}

int apply(const uint8_t *changes, size_t size, int period)
{
    return st_model_apply(&model, &space, (st_bytes){changes, size}, period);
}

int read_records(const uint8_t *records, size_t size, int first, int is_last)
{
    return st_model_read_records(&model, &space, (st_bytes){records, size}, (uint32_t)first, is_last);
}

int write_snapshot(uint8_t *bytes, size_t room)
{
    st_writer out = {bytes, bytes, bytes + room, false};
    st_write_array(&out, model.n_nodes);
    for (size_t index = 0; index < model.n_nodes; index++) st_model_write_record(&model, index, &out);
    return (int)(out.at - bytes);
}

int summarise(const uint16_t *places, size_t n_leaves, uint8_t *bytes, size_t room)
{
    st_source own = {st_model_count_tallies(&model), n_leaves, .model = &model, .places = places};
    size_t size = st_summary_write(&own, &space.summary, bytes, room);
    st_model_mark_reported(&model);
    return (int)size;
}

int take_news(int n_nodes)
{
    return st_model_take_news(&model, (uint32_t)n_nodes);
}

int retired_rows(void)
{
    return (int)model.retired_rows;
}

const void *memory(size_t *size)
{
    *size = sizeof model;
    return &model;
}
