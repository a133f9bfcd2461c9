/* Updates and snapshots, which keep the model at the greatest version that the node hears of.
 *
 * The root's *updates* come down the tree, and each builds on one version. A node that has missed one, or has
 * joined late, learns from any message that a neighbour is ahead, and fetches a snapshot of its model:
 *
 *     behind                                   ahead
 *         <------ Beacon(version) ---------------    or any message that shows a version
 *         ------- Fetch(version, room, 0) ------>
 *         <------ Snapshot(the first records) ---
 *         ------- Fetch(version, room, next) --->    and so on, a page at a time
 *         ------- Beacon(version) -------------->    to its other neighbours, who may be behind too
 *
 * There is no room for a second tree, so the pages replace the tree in place. Until the last has come, the
 * node has the version of a blank model, and takes part in no poll.
 */
#include "st_internal.h"

/* A snapshot is large, so the same one is not asked for twice within this many periods. */
#define RETRY_PERIODS 3
/* After each that the node could not take, it waits twice as long, up to this many times. */
#define MOST_REFUSALS 12
/* The most that follows the records of a page: the age, and two counts. */
#define PAGE_END_BYTES 11

static const st_version blank_version = {0, 0, 0};

/* Returns whether one version beats another: it was decided on more rows, or else in more steps. */
static bool is_ahead(st_version a, st_version b)
{
    if (a.rows != b.rows) return a.rows > b.rows;
    return a.revision != b.revision ? a.revision > b.revision : a.digest > b.digest;
}

/* Returns whether two versions are the same. */
static bool is_same(st_version a, st_version b)
{
    return !is_ahead(a, b) && !is_ahead(b, a);
}

/* Returns whether the node has the whole model of the version with this digest. */
bool st_has_version(const st_node *node, uint32_t digest)
{
    return digest == node->saved.model.version.digest && !node->saved.is_rebuilding;
}

/* Composes a message that gives the node's version. */
static st_writer beacon(st_node *node)
{
    st_writer message = st_compose(node, ST_TAG_BEACON, 1);
    st_write_version(&message, node->saved.model.version);
    return message;
}

/* Tells some neighbours the node's version. */
void st_send_beacon(st_node *node, st_set to)
{
    st_writer message = beacon(node);
    st_send_to(node, &message, to);
}

bool st_node_ask_for_model(st_node *node)
{
    if (node->saved.model.version.revision || !node->setup.n_neighbours) return false;
    st_writer message = beacon(node);
    st_probe(node, &message, st_all_but(node, ST_NOBODY));
    return true;
}

/* Asks a neighbour for the page of a version's snapshot that starts at some record. */
static void fetch(st_node *node, int n, st_version version, uint32_t first)
{
    node->fetch.version = version;
    node->fetch.awaited_until = node->period + RETRY_PERIODS;
    node->fetch.next_record = first;
    st_writer message = st_compose(node, ST_TAG_FETCH, 3);
    st_write_version(&message, first ? version : node->saved.model.version);
    st_write_natural(&message, ST_MESSAGE_BYTES);
    st_write_natural(&message, first);
    st_send_to(node, &message, st_only(n));
}

/* Fetches a neighbour's model if that is ahead, and not on its way. Sends a beacon if it is behind. */
void st_compare_version(st_node *node, int n, st_version theirs)
{
    st_version ours = node->saved.model.version;
    bool is_worth_asking = node->period >= node->fetch.awaited_until ||
                           (is_ahead(theirs, node->fetch.version) && !node->fetch.refusals);
    if (is_ahead(theirs, ours) && is_worth_asking) fetch(node, n, theirs, 0);
    else if (is_ahead(ours, theirs)) st_send_beacon(node, st_only(n));
}

/* Counts a period. If a snapshot has broken off, asks all the neighbours for another. */
void st_catch_up_begin_period(st_node *node)
{
    if (node->saved.age < ST_MOST_PERIODS) node->saved.age++;
    if (node->saved.is_rebuilding && node->period == node->fetch.awaited_until) st_node_ask_for_model(node);
}

/* Hears a neighbour's version. */
bool st_hear_beacon(st_node *node, int n, st_reader *in)
{
    st_version version = st_read_version(in);
    if (!st_read_all(in)) return false;
    st_compare_version(node, n, version);
    return true;
}

/* Hears an update. If it builds on the node's version, applies it and passes it down. */
bool st_hear_update(st_node *node, int n, st_reader *in)
{
    st_model *model = &node->saved.model;
    uint32_t base = (uint32_t)st_read_natural(in, UINT32_MAX);
    int32_t period = (int32_t)st_read_natural(in, ST_MOST_PERIODS);
    uint64_t rows = st_read_natural(in, ST_MOST_NATURAL - model->version.rows);
    st_bytes changes = st_read_any(in);
    if (!st_read_all(in)) return false;
    if (!st_has_version(node, base)) {
        st_send_beacon(node, st_only(n));
        return true;
    }
    st_reader list = st_reader_of(changes);
    if (!st_read_array(&list, 0, SIZE_MAX)) return !list.has_failed; /* no changes make no new version */
    if (!st_model_apply(model, &node->space, changes, period)) return false;
    model->version.rows += rows;
    model->version.revision++;
    model->version.digest = st_crc32(0, in->start, (size_t)(in->end - in->start));
    node->saved.age = ST_MAX(node->saved.age, period);
    st_forward(node, in, st_children(node));
    st_poll_abandon(node);
    return true;
}

/* Writes an array of some of the model's records. Returns how many fit before the writer failed. */
static uint32_t write_records(st_node *node, st_writer *out, uint32_t first, uint32_t count)
{
    uint32_t n_written = 0;
    st_write_array(out, count);
    while (n_written < count) {
        st_model_write_record(&node->saved.model, first + n_written, out);
        if (out->has_failed) break;
        n_written++;
    }
    return n_written;
}

/* Hears a request for a page, and sends it. If the version has changed since the last page, starts afresh. */
bool st_hear_fetch(st_node *node, int n, st_reader *in)
{
    st_version theirs = st_read_version(in), ours = node->saved.model.version;
    uint64_t room = st_read_nil(in) ? ST_MESSAGE_BYTES : st_read_natural(in, ST_MOST_NATURAL);
    uint32_t first = (uint32_t)st_read_natural(in, UINT32_MAX), total = node->saved.model.n_nodes;
    if (!st_read_all(in)) return false;
    if (is_ahead(ours, theirs)) first = 0;
    else if (!is_same(ours, theirs) || !first || first >= total || node->saved.is_rebuilding) return true;

    st_writer page = st_compose(node, ST_TAG_SNAPSHOT, 5);
    st_write_version(&page, ours);
    room = ST_MIN(room, (uint64_t)(page.end - page.start) + ST_CHECK_BYTES);
    uint64_t taken = (uint64_t)(page.at - page.start) + PAGE_END_BYTES + ST_CHECK_BYTES;
    st_writer trial = {page.at, page.at, page.at + (room > taken ? room - taken : 0), false};
    uint32_t count = write_records(node, &trial, first, total - first);
    page.has_failed |= !count;
    write_records(node, &page, first, count);
    st_write_natural(&page, (uint64_t)ST_MAX(node->saved.age, 0));
    st_write_natural(&page, first);
    st_write_natural(&page, total - first - count);
    st_send_to(node, &page, st_only(n));
    return true;
}

/* Hears a page of a snapshot. If it is the one that the node needs, takes it, and asks for the next. */
bool st_hear_snapshot(st_node *node, int n, st_reader *in)
{
    st_saved *saved = &node->saved;
    st_version version = st_read_version(in);
    st_bytes records = st_read_any(in);
    int32_t age = (int32_t)st_read_natural(in, ST_MOST_PERIODS);
    uint64_t first = st_read_natural(in, UINT32_MAX), later = st_read_natural(in, UINT32_MAX);
    st_reader list = st_reader_of(records);
    bool fits = first + st_read_array(&list, 1, SIZE_MAX) + later <= ST_TREE_NODES;
    if (!st_read_all(in) || list.has_failed) return false;

    uint32_t needed =
        saved->is_rebuilding && is_same(version, node->fetch.version) ? node->fetch.next_record : 0;
    if (first != needed || !is_ahead(version, saved->model.version)) return true;
    if (!fits || !st_model_read_records(&saved->model, &node->space, records, needed, !later)) {
        /* The tree may have grown before this node came, and be too large for it for good. */
        if (node->fetch.refusals < MOST_REFUSALS) node->fetch.refusals++;
        node->fetch.awaited_until = node->period + (RETRY_PERIODS << node->fetch.refusals);
        return false;
    }
    saved->model.version = later ? blank_version : version;
    saved->is_rebuilding = later > 0;
    saved->age = ST_MAX(saved->age, age);
    if (!later) node->fetch.refusals = 0;
    st_poll_abandon(node);
    if (later) fetch(node, n, version, saved->model.n_nodes);
    else st_send_beacon(node, st_all_but(node, n));
    return true;
}
