/* Lets a test call the C that reads and writes a tree's bytes.
 *
 * A request is a line of a command, three numbers, and two strings of bytes, each as a length and its hex
 * digits. The reply is a line of numbers or of hex digits, which is empty if the bytes were refused.
 */
#include <stdio.h>
#include <stdlib.h>

#include "st_summary.c" /* for its static functions */

static st_model model;
static st_space space;

/* Returns bytes with no room to spare, so that the sanitizer sees any read past their end. */
static st_bytes scan_bytes(void)
{
    size_t size;
    if (scanf("%zu", &size) != 1) exit(1);
    uint8_t *bytes = malloc(size);
    for (size_t i = 0; i < size; i++) {
        if (scanf("%2hhx", &bytes[i]) != 1) exit(1);
    }
    return (st_bytes){bytes, size};
}

static void print_floats(const float *numbers, int count)
{
    for (int i = 0; i < count; i++) printf("%.9g ", (double)numbers[i]);
}

static void print_counts(const uint32_t *counts, int count)
{
    for (int i = 0; i < count; i++) printf("%lu ", (unsigned long)counts[i]);
}

/* Prints a leaf's numbers in the order of the test vectors. */
static void print_leaf(st_stream *in)
{
    const st_head none = {.rows = {0}}, *head = in->head;
    st_histogram *histogram = space.summary.histograms;
    st_sums *sums = &space.summary.sums;
    memset(&space, 0, sizeof space);
    code_head(in);
    print_counts(head->rows, ST_GROUPS);
    if (!in->rows) return;
#if ST_CLASSES
    print_counts(head->hits, ST_LEVELS);
#else
    print_floats((float[]){head->least, head->greatest, head->mean, head->residuals}, 4);
    print_floats(head->losses, ST_LEVELS);
    print_floats(&head->squares, 1);
#endif
    for (int feature = 0; feature < ST_FEATURES; feature++) {
        memset(histogram, 0, sizeof *histogram);
        code_histogram(in, feature, histogram);
        print_floats(&histogram->width, !st_rooms[feature]);
        print_floats(histogram->edges, st_rooms[feature] ? 0 : histogram->used);
        for (int bin = 0; bin < histogram->used; bin++) print_counts(histogram->counts[bin], ST_GROUPS);
#if !ST_CLASSES
        print_floats(histogram->residuals, histogram->used);
#endif
    }
    st_add_sums(in, &space.summary, &none, head);
    print_floats(sums->origins, ST_VALUES);
    for (int label = 0; label < ST_GROUPS; label++) print_floats(sums->totals[label], ST_TERMS);
    print_floats(sums->products, ST_PAIR(ST_TERMS, 0));
#if !ST_CLASSES
    print_floats(sums->with_target, ST_TERMS);
#endif
}

static void print_summary(st_bytes bytes, size_t n_tallies, size_t n_leaves)
{
    st_stream in = {.tape = {.in = bytes.start, .size = bytes.size}};
    in.head = space.summary.heads;
    in.hints = space.summary.hints[0];
    uint32_t expected = EXPECTED_TALLY;
    while (n_tallies--) print_counts((uint32_t[]){code_next(&in.tape, 0, &expected)}, 1);
    while (n_leaves--) print_leaf(&in);
}

/* Predicts or learns rows of floats, each with its label last. */
static void take_rows(st_bytes rows, bool learns)
{
    float row[ST_FEATURES + 1], answer[ST_GROUPS];
    for (size_t at = 0; at < rows.size; at += sizeof row) {
        memcpy(row, rows.start + at, sizeof row);
        st_label label = st_model_predict(&model, &space, row, answer);
        if (!ST_CLASSES) answer[0] = (float)label;
        if (learns) st_model_learn(&model, &space, row, (st_label)row[ST_FEATURES]);
        else print_floats(answer, ST_GROUPS);
    }
}

static size_t write_snapshot(uint8_t *bytes, size_t room)
{
    st_writer out = {bytes, bytes, bytes + room, false};
    st_write_array(&out, model.n_nodes);
    for (size_t index = 0; index < model.n_nodes; index++) st_model_write_record(&model, index, &out);
    return (size_t)(out.at - bytes);
}

int main(void)
{
    char command[16];
    size_t room, a, b;
    uint16_t places[ST_LEAVES];
    for (uint16_t place = 0; place < ST_LEAVES; place++) places[place] = place;
    while (scanf("%15s %zu %zu %zu", command, &room, &a, &b) == 4) {
        st_bytes one = scan_bytes(), other = scan_bytes();
        uint8_t *out = malloc(room);
        size_t size = 0;
        bool has_changed = false;
        st_source own = {st_model_count_tallies(&model), model.n_leaves, .model = &model, .places = places};
        st_source both = {a, b, .summaries = {one, other}};
#define IS(name) (!strcmp(command, name))
        if (IS("init")) st_model_init(&model, &space);
        if (IS("apply")) has_changed = st_model_apply(&model, &space, one, (int32_t)a);
        if (IS("restore")) has_changed = st_model_read_records(&model, &space, one, 0, true);
        if (IS("snapshot")) size = write_snapshot(out, room);
        if (IS("predict") || IS("learn")) take_rows(one, IS("learn"));
        if (IS("write")) size = st_summary_write(&own, &space.summary, out, room);
        if (IS("add")) size = st_summary_write(&both, &space.summary, out, room);
        if (IS("read")) print_summary(one, a, b);
        for (int place = 0; has_changed && place < model.n_leaves; place++) {
            printf("%016llx ", (unsigned long long)model.tallies[place].key);
        }
        for (size_t i = 0; i < size; i++) printf("%02x", out[i]);
        printf("\n");
        fflush(stdout);
        free(out);
        free((void *)one.start);
        free((void *)other.start);
    }
    return 0;
}
