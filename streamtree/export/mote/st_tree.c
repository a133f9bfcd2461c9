/* The shared tree: routing a row, applying updates, and reading and writing snapshots.
 *
 * The nodes lie in preorder, and their packed bytes lie end to end in the same order. So an edit moves what
 * follows it, and memory never fragments. An update or a page of a snapshot is read twice: first to check all
 * of it, and then to make the changes, which can no longer fail.
 */
#include "st_model.h"

/* Returns a node's bytes from an offset on. */
static st_bytes bytes_of(const st_model *model, const st_tree_node *node, size_t offset)
{
    return (st_bytes){model->packed + node->start + offset, node->size - offset};
}

/* Returns a leaf's packed predictor. */
static st_bytes predictor_of(const st_model *model, const st_tree_node *leaf)
{
    return bytes_of(model, leaf, leaf->widths_size);
}

/* Returns the packed trunk, which is empty until the root sends one. */
static st_bytes trunk_of(const st_model *model)
{
    return (st_bytes){model->packed, model->trunk_size};
}

/* Returns a leaf's finest bin widths, for `st_width_of`. */
st_bytes st_widths_of(const st_model *model, const st_tree_node *leaf)
{
    return (st_bytes){model->packed + leaf->start, leaf->widths_size};
}

/* Returns how much of `packed` is in use. */
static size_t used_bytes(const st_model *model)
{
    if (!model->n_nodes) return model->trunk_size;
    return model->nodes[model->n_nodes - 1].start + model->nodes[model->n_nodes - 1].size;
}

/* Returns the index of the node with a key, or -1 if there is none. */
static int node_of(const st_model *model, uint64_t key)
{
    for (int index = 0; index < model->n_nodes; index++) {
        if (model->nodes[index].key == key) return index;
    }
    return -1;
}

/* Returns the leaf that a row reaches, and unpacks its predictor and the trunk into `space`. Where a snapshot
 * has yet to bring that leaf, it returns NULL and the predictor is blank. */
const st_tree_node *st_open_leaf(const st_model *model, st_leaf_space *space, const float *x)
{
    const st_tree_node *node = model->nodes;
    while (node && !node->is_leaf) {
        size_t child = st_goes_left(bytes_of(model, node, 0), x) ? node - model->nodes + 1 : node->right;
        node = child && child < model->n_nodes ? model->nodes + child : NULL;
    }
    st_unpack_predictor(node ? predictor_of(model, node) : ST_NO_BYTES, &space->predictor);
    st_unpack_trunk(trunk_of(model), &space->trunk);
    return node;
}

/* Edits. Each needs room that has been checked for. */

/* Replaces some of `packed`, and moves the bytes of the nodes from `next` on. */
static void splice(st_model *model, size_t start, size_t size, st_bytes with, int next)
{
    memmove(model->packed + start + with.size, model->packed + start + size,
            used_bytes(model) - start - size);
    if (with.size) memcpy(model->packed + start, with.start, with.size);
    for (; next < model->n_nodes; next++) model->nodes[next].start += (uint32_t)(with.size - size);
}

/* Replaces a node's bytes from an offset on. */
static void set_bytes(st_model *model, int index, size_t offset, st_bytes with)
{
    st_tree_node *node = &model->nodes[index];
    splice(model, node->start + offset, node->size - offset, with, index + 1);
    node->size = (uint16_t)(offset + with.size);
}

/* Replaces the trunk. */
static void set_trunk(st_model *model, st_bytes trunk)
{
    splice(model, 0, model->trunk_size, trunk, 0);
    model->trunk_size = (uint16_t)trunk.size;
}

/* Inserts a node without bytes before the one at `index`. */
static st_tree_node *insert_node(st_model *model, int index, uint64_t key)
{
    st_tree_node *node = &model->nodes[index];
    size_t start = index < model->n_nodes ? node->start : used_bytes(model);
    memmove(node + 1, node, (size_t)(model->n_nodes++ - index) * sizeof *node);
    *node = (st_tree_node){.key = key, .start = (uint32_t)start};
    for (st_tree_node *other = model->nodes; other < model->nodes + model->n_nodes; other++) {
        if (other->right && other->right >= index) other->right++;
    }
    return node;
}

/* Inserts a leaf before the node at `index`. */
static st_tree_node *insert_leaf(st_model *model, int index, uint64_t key, st_bytes widths,
                                 st_bytes predictor)
{
    st_tree_node *leaf = insert_node(model, index, key);
    leaf->is_leaf = true;
    leaf->widths_size = (uint16_t)widths.size;
    set_bytes(model, index, 0, widths);
    set_bytes(model, index, widths.size, predictor);
    return leaf;
}

/* Drops what this node has counted under a key, which is in no leaf from now on. */
static void retire(st_model *model, uint64_t key)
{
    int place = st_place_of(model, key);
    if (place >= 0) model->retired_rows += st_remove_tally(model, place);
}

/* Has this node count in a leaf from zero. */
static void restart(st_model *model, uint64_t key)
{
    retire(model, key);
    st_add_tally(model, key);
}

/* Fits this node's counts in a leaf to the leaf's predictor, and to whether it rests. If it should have had
 * statistics and has none, it restarts, since the root expects them to hold the rows of its tally. */
static void follow_leaf(st_model *model, st_leaf_space *space, const st_tree_node *leaf)
{
    st_tally *tally = &model->tallies[st_place_of(model, leaf->key)];
    st_counts *counts = ST_COUNTS_OF(model, tally);
    st_unpack_predictor(predictor_of(model, leaf), &space->predictor);
    st_follow_predictor(model, tally, counts, &space->predictor);
    if (counts) st_forget_spoiled(counts, &space->predictor);
    if (leaf->is_resting) st_free_counts(model, tally);
    else if (!counts) restart(model, leaf->key);
}

/* Works out what follows from the whole of a new version. */
static void begin_version(st_model *model, st_leaf_space *space)
{
    float leaf_rows[ST_GROUPS] = {0};
    for (const st_tree_node *node = model->nodes; node < model->nodes + model->n_nodes; node++) {
        if (!node->is_leaf) continue;
        st_unpack_predictor(predictor_of(model, node), &space->predictor);
        for (int group = 0; group < ST_GROUPS; group++) {
            leaf_rows[group] += (float)space->predictor.quarter_weights[group] / 4;
        }
    }
    st_unpack_trunk(trunk_of(model), &space->trunk);
    st_prepare_alarm(model, &space->trunk, leaf_rows);
    /* Balanced class weights change with the trunk, and the tallies of errors are in their unit. */
    for (int index = 0; ST_BALANCED && index < model->n_nodes; index++) {
        if (!model->nodes[index].is_leaf) continue;
        st_tally *tally = &model->tallies[st_place_of(model, model->nodes[index].key)];
        st_unpack_predictor(predictor_of(model, &model->nodes[index]), &space->predictor);
        st_follow_predictor(model, tally, ST_COUNTS_OF(model, tally), &space->predictor);
    }
}

/* Makes the single blank leaf with which all nodes start. */
void st_model_init(st_model *model, st_space *space)
{
    memset(model, 0, sizeof *model);
    insert_leaf(model, 0, 0, ST_NO_BYTES, ST_NO_BYTES)->born = -1;
    st_add_tally(model, 0);
    begin_version(model, &space->leaf);
}

/* Updates. */

enum { WAS_MADE = 1, WAS_SPLIT = 2, WAS_REFRESHED = 4 };

/* Returns what the first changes at `in`, which have been checked, do to the node with a key. */
static int history_of(st_reader in, size_t count, uint64_t key)
{
    int history = 0;
    st_change change;
    while (count-- && st_read_change(&in, &change)) {
        bool grows = change.kind == ST_GROW;
        if (grows && (change.child_keys[0] == key || change.child_keys[1] == key)) history |= WAS_MADE;
        if (grows && change.key == key) history |= WAS_SPLIT;
        if (change.kind == ST_REFRESH && change.key == key) history |= WAS_REFRESHED;
    }
    return history;
}

/* Returns whether the changes at `start` are valid, and the tree has room after each of them. */
static bool can_apply(const st_model *model, st_leaf_space *space, st_reader start, size_t count)
{
    size_t n_bytes = used_bytes(model), n_nodes = model->n_nodes, trunk_size = model->trunk_size;
    st_reader in = start;
    for (size_t done = 0; done < count; done++) {
        st_change change;
        if (!st_read_change(&in, &change)) return false;
        if (change.kind == ST_TRUNK) {
            if (!st_unpack_trunk(change.packed[0], &space->trunk)) return false;
            n_bytes += change.packed[0].size - trunk_size;
            trunk_size = change.packed[0].size;
        } else {
            int index = node_of(model, change.key), history = history_of(start, done, change.key);
            bool is_leaf = index >= 0 && model->nodes[index].is_leaf;
            if (change.kind == ST_REST) {
                if (!(is_leaf || history & WAS_MADE) || history & WAS_SPLIT) return false;
                continue;
            }
            if (!is_leaf || history) return false;
            if (!st_unpack_predictor(change.packed[0], &space->predictor)) return false;
            n_bytes += change.packed[0].size - predictor_of(model, &model->nodes[index]).size;
            if (change.kind == ST_GROW) {
                for (int side = 0; side < 2; side++) {
                    uint64_t key = change.child_keys[side];
                    if (node_of(model, key) >= 0 || history_of(start, done, key)) return false;
                }
                if (!st_unpack_predictor(change.packed[1], &space->predictor)) return false;
                n_bytes += change.split.size + 2 * change.widths.size + change.packed[1].size;
                n_bytes -= model->nodes[index].widths_size;
                n_nodes += 2;
            }
        }
        if (n_bytes > ST_TREE_BYTES || n_nodes > ST_TREE_NODES) return false;
    }
    return st_read_all(&in);
}

/* Turns a leaf into a branch with two new leaves. */
static void grow(st_model *model, int index, const st_change *change, int32_t period)
{
    retire(model, change->key);
    set_bytes(model, index, 0, change->split);
    for (int side = 0; side < 2; side++) {
        uint64_t key = change->child_keys[side];
        insert_leaf(model, index + 1 + side, key, change->widths, change->packed[side])->born = period;
        st_add_tally(model, key);
    }
    model->nodes[index].is_leaf = false;
    model->nodes[index].right = (uint16_t)(index + 2);
}

/* Applies an update's array of changes. If they are malformed or do not fit, it returns false and changes
 * nothing. The caller sets the version. */
bool st_model_apply(st_model *model, st_space *space, st_bytes changes, int32_t period)
{
    st_reader in = st_reader_of(changes);
    size_t count = st_read_array(&in, 0, changes.size);
    if (!can_apply(model, &space->leaf, in, count)) return false;
    st_change change;
    while (count-- && st_read_change(&in, &change)) {
        int index = change.kind == ST_TRUNK ? 0 : node_of(model, change.key);
        st_tree_node *leaf = &model->nodes[index];
        if (change.kind == ST_TRUNK) {
            set_trunk(model, change.packed[0]);
        } else if (change.kind == ST_GROW) {
            grow(model, index, &change, period);
        } else if (change.kind == ST_REFRESH) {
            set_bytes(model, index, leaf->widths_size, change.packed[0]);
            leaf->is_refreshed = true;
            follow_leaf(model, &space->leaf, leaf);
        } else if (change.is_resting) {
            leaf->is_resting = true;
            st_free_counts(model, &model->tallies[st_place_of(model, leaf->key)]);
        } else { /* the leaf wakes, and counts anew */
            leaf->is_resting = false;
            leaf->born = period;
            restart(model, leaf->key);
        }
    }
    begin_version(model, &space->leaf);
    return true;
}

/* Snapshots. */

/* Returns whether one of the first records at `in`, which have been checked, has a key. */
static bool has_record(st_reader in, size_t count, uint64_t key)
{
    st_record record;
    while (count-- && st_read_record(&in, &record)) {
        if (record.key == key) return true;
    }
    return false;
}

/* Returns whether the records at `start` validly go on from the tree's first nodes, and fit. */
static bool can_append(const st_model *model, st_leaf_space *space, st_reader start, size_t count,
                       size_t first, bool is_last)
{
    if (!count || (first && first != model->n_nodes) || first + count > ST_TREE_NODES) return false;
    size_t n_bytes = first ? used_bytes(model) : 0;
    int n_missing = 1; /* the subtrees that are still to come */
    for (size_t index = 0; index < first; index++) n_missing += model->nodes[index].is_leaf ? -1 : 1;
    st_reader in = start;
    for (size_t done = 0; done < count; done++) {
        st_record record;
        if (!n_missing || !st_read_record(&in, &record)) return false;
        if ((first && node_of(model, record.key) >= 0) || has_record(start, done, record.key)) return false;
        if (record.trunk.size && first + done > 0) return false; /* only the first record has one */
        if (!st_unpack_trunk(record.trunk, &space->trunk)) return false;
        if (!st_unpack_predictor(record.predictor, &space->predictor)) return false;
        n_bytes += record.split.size + record.widths.size + record.predictor.size + record.trunk.size;
        n_missing += record.is_leaf ? -1 : 1;
    }
    return st_read_all(&in) && n_bytes <= ST_TREE_BYTES && is_last == !n_missing;
}

/* Drops the tallies of an earlier tree that this one lacks, until at most `most` tallies are left. */
static void discard_tallies(st_model *model, int most)
{
    for (int place = model->n_leaves - 1; place >= 0 && model->n_leaves > most; place--) {
        if (node_of(model, model->tallies[place].key) < 0) {
            model->discarded_rows += st_remove_tally(model, place);
        }
    }
}

/* Adds the next node in preorder. After a leaf, that is the right child of the last branch that has none. */
static void append(st_model *model, st_leaf_space *space, const st_record *record)
{
    int index = model->n_nodes;
    if (record->is_leaf) {
        st_tree_node *leaf = insert_leaf(model, index, record->key, record->widths, record->predictor);
        leaf->born = record->born;
        leaf->is_refreshed = record->is_refreshed;
        leaf->is_resting = record->is_resting;
        if (st_place_of(model, leaf->key) < 0) {
            discard_tallies(model, ST_LEAVES - 1);
            st_add_tally(model, leaf->key);
        }
        follow_leaf(model, space, leaf);
    } else {
        insert_node(model, index, record->key);
        set_bytes(model, index, 0, record->split);
        retire(model, record->key);
    }
    if (!index) set_trunk(model, record->trunk);
    if (index && model->nodes[index - 1].is_leaf) {
        st_tree_node *parent = &model->nodes[index - 1];
        while (parent->is_leaf || parent->right) parent--;
        parent->right = (uint16_t)index;
    }
}

/* Takes an array of a snapshot's nodes, from the one at `first` on, or returns false as `st_model_apply`
 * does. Node 0 begins a new tree, which predicts nothing where it is unfinished. Counts stay with the leaves
 * that both trees have. */
bool st_model_read_records(st_model *model, st_space *space, st_bytes records, uint32_t first, bool is_last)
{
    st_reader in = st_reader_of(records);
    size_t count = st_read_array(&in, 0, ST_TREE_NODES);
    if (!can_append(model, &space->leaf, in, count, first, is_last)) return false;
    if (!first) model->n_nodes = model->trunk_size = 0;
    st_record record;
    while (count-- && st_read_record(&in, &record)) append(model, &space->leaf, &record);
    if (is_last) {
        discard_tallies(model, 0);
        begin_version(model, &space->leaf);
        st_model_mark_reported(model);
    }
    return true;
}

/* Writes the record of one of the model's `n_nodes`. */
void st_model_write_record(const st_model *model, size_t index, st_writer *out)
{
    static const uint8_t blank_bytes[] = {0x96, 0x90, 0x90, 0xC4, 0, 0xC4, 0, 0xC4, 0, 0};
    const st_bytes blank = {blank_bytes, sizeof blank_bytes};
    const st_tree_node *node = &model->nodes[index];
    st_write_array(out, 5);
    st_write_natural(out, node->key);
    st_write_flag(out, false);
    if (node->is_leaf) {
        st_bytes latest = node->size > node->widths_size ? predictor_of(model, node) : blank;
        st_write_nil(out);
        st_write_array(out, 5);
        st_write_integer(out, node->born);
        st_write_bytes(out, st_widths_of(model, node));
        /* A refresh has replaced the leaf's first predictor, so a blank one is sent in its place. */
        if (node->is_refreshed) st_write_raw(out, blank);
        st_write_raw(out, latest);
        if (!node->is_refreshed) st_write_nil(out);
        st_write_flag(out, node->is_resting);
    } else {
        st_write_raw(out, bytes_of(model, node, 0));
        st_write_nil(out);
    }
    if (index == 0 && model->trunk_size) st_write_raw(out, trunk_of(model));
    else st_write_nil(out);
}
