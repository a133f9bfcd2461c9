/* The quality of each link, estimated from the radio's reports, and the rule by which a neighbour is lost.
 *
 * The measure is ETX, as in CTP and RPL: the expected transmissions for one acknowledged frame. Real links
 * also fade for a while and recover, so a neighbour is lost only after several failed messages in a row.
 */
#include "st_internal.h"

#define WORST_COST (100 * ST_PERFECT_COST)
/* An estimate rests on about this many of the latest transmissions. */
#define WINDOW 200.0f
/* The prior for a link is the ETX of all the node's links, up to a limit, with the weight of a few frames. */
#define WORST_PRIOR_ETX 2.0f
#define PRIOR_FRAMES 3.0f
/* A neighbour is lost when so many messages have failed, with so many transmissions, since it answered. */
#define LOST_AFTER_FAILURES 5
#define LOST_AFTER_TRANSMISSIONS 20u
/* A link that has recovered from fades may fail for this many times its longest fade. */
#define FADES_OF_PATIENCE 3u
/* This many failures lose a neighbour in any case: on a busy channel, messages fail with no transmission. */
#define MOST_FAILURES 12

/* Adds a report to some counts. Older frames decay once the window is full. */
static void count_frames(st_frames *frames, unsigned transmissions, unsigned acknowledged)
{
    frames->transmissions += (float)transmissions;
    frames->acknowledged += (float)acknowledged;
    if (frames->transmissions > WINDOW) {
        frames->acknowledged *= WINDOW / frames->transmissions;
        frames->transmissions = WINDOW;
    }
}

/* Returns the cost of the link to a neighbour: its ETX times ST_PERFECT_COST. */
uint32_t st_link_cost(const st_node *node, int n)
{
    st_frames all = node->courier.all_frames, own = node->courier.links[n].frames;
    if (all.transmissions <= all.acknowledged) return ST_PERFECT_COST;
    bool is_worst = all.transmissions >= WORST_PRIOR_ETX * all.acknowledged;
    float prior = is_worst ? WORST_PRIOR_ETX : all.transmissions / all.acknowledged;
    float etx = (own.transmissions + PRIOR_FRAMES * prior) / (own.acknowledged + PRIOR_FRAMES);
    uint32_t cost = (uint32_t)(ST_PERFECT_COST * etx + 0.5f);
    return ST_CLIP(cost, ST_PERFECT_COST, WORST_COST);
}

/* Adds a send's outcome to the estimates, and marks its neighbour as lost or found. */
void st_link_record(st_node *node, int n, unsigned transmissions, unsigned acknowledged)
{
    st_link *link = &node->courier.links[n];
    transmissions = ST_MIN(transmissions, INT16_MAX);
    count_frames(&link->frames, transmissions, acknowledged);
    count_frames(&node->courier.all_frames, transmissions, acknowledged);
    if (acknowledged) {
        if (!link->was_lost) link->longest_fade = ST_MAX(link->longest_fade, link->silent_transmissions);
        link->is_lost = link->was_lost = false;
        link->failures = 0;
        link->silent_transmissions = 0;
        return;
    }
    if (link->failures < MOST_FAILURES) link->failures++;
    link->silent_transmissions = (uint16_t)ST_MIN(link->silent_transmissions + transmissions, INT16_MAX);
    unsigned patience = ST_MAX(LOST_AFTER_TRANSMISSIONS, FADES_OF_PATIENCE * link->longest_fade);
    if (link->failures >= (link->silent_transmissions >= patience ? LOST_AFTER_FAILURES : MOST_FAILURES)) {
        link->is_lost = link->was_lost = true;
    }
}
