/* Which values are streamed, which are made together, and how long the others live. */
#include <string.h>

#include "memory/planner.h"

/* A value with several readers is held if it is made from this many times its bytes of held ones.
 */
#define KEPT_FOR_NOTHING 1.5

/* A constant counts as large from this share of another value's size. */
#define CONSTANT_SHARE 0.25

/* Siblings are sought among so many of the next values. */
enum { REACH = 128 };

/* What a value is to the one whose siblings are sought. */
enum {
    SHARED = 1 << 0, /* It is streamed, and is or reads a part of that one's recipe. */
    LATER = 1 << 1,  /* It cannot be made before that one. */
    SIBLING = 1 << 2,
    NEEDED = 1 << 3 /* by a sibling */
};

static const gs_node *node_at(const gs_planner *planner, int32_t position) {
    return &planner->graph->nodes[planner->order[position]];
}

static gs_slot *slot_at(const gs_planner *planner, int32_t position) {
    return &planner->slots[planner->order[position]];
}

static int32_t inputs_at(const gs_planner *planner, int32_t position) {
    bool is_computed = gs_is_computed(planner, planner->order[position]);
    return is_computed ? node_at(planner, position)->input_count : 0;
}

static gs_slot *input_at(const gs_planner *planner, int32_t position, int32_t k) {
    return &planner->slots[gs_inputs(planner->graph, node_at(planner, position))[k]];
}

bool gs_is_only_judged(const gs_planner *planner, int32_t node) {
    const gs_slot *slot = &planner->slots[node];
    if (gs_is_given(planner, node)) {
        return !(planner->demand->values[node].flags & GS_VALUE_SEVERAL);
    }
    return slot->root && !slot->needed_whole && (slot->streamed || !slot->readers);
}

static void choose_streamed(gs_planner *planner, const gs_strategy *how, double budget) {
    double threshold = how->large * budget;
    gs_slot *slots = planner->slots;
    for (int32_t i = 0; i < planner->length; i++) {
        for (int32_t k = 0; k < inputs_at(planner, i); k++) {
            input_at(planner, i, k)->needed_whole |= !gs_is_cuttable(planner, planner->order[i]);
            input_at(planner, i, k)->readers++;
        }
    }
    for (int32_t i = 0; i < planner->length; i++) {
        int32_t index = planner->order[i];
        const gs_node *node = node_at(planner, i);
        gs_slot *slot = &slots[index];
        double bytes = gs_copy_bytes(planner, index);
        bool shrinks = false; /* A sum of a larger value is cheaper to hold than to make again. */
        slot->depth = 1;
        for (int32_t k = 0; k < node->input_count; k++) {
            int32_t input = gs_inputs(planner->graph, node)[k];
            slot->depth += slots[input].streamed ? slots[input].depth : 0;
            slot->kept += slots[input].streamed ? slots[input].kept : gs_held_bytes(planner, input);
            shrinks |= slots[input].streamed && gs_copy_bytes(planner, input) > bytes &&
                       (node->kind == GS_KIND_PRODUCT || gs_is_reduction(node->kind));
        }
        double held = bytes * planner->demand->tracks;
        /* As along a residual connection, streaming it would keep more alive than it saves. */
        bool is_dear = slot->kept >= KEPT_FOR_NOTHING * held;
        is_dear |= slot->depth >= how->held_depth;
        shrinks |= slot->readers > 1 && is_dear && held <= GS_KEPT_WHOLE * budget;
        /* Zeros that many layers share are made again sooner than they are fetched. */
        slot->large = held > (node->input_count ? threshold : threshold * CONSTANT_SHARE);
        slot->needed_whole |=
            (planner->demand->values[index].flags & (GS_VALUE_SEVERAL | GS_VALUE_WHOLE)) != 0;
        slot->streamed = slot->large && gs_is_cuttable(planner, index) &&
                         !gs_is_given(planner, index) && !slot->needed_whole && !shrinks &&
                         slot->depth <= GS_DEEPEST_RECIPE;
    }
}

static bool reads_streamed(const gs_planner *planner, int32_t position) {
    for (int32_t k = 0; k < inputs_at(planner, position); k++) {
        if (input_at(planner, position, k)->streamed) {
            return true;
        }
    }
    return false;
}

/* Whether it is made at its own position, in pieces that nothing else is made from. */
static bool can_be_a_sibling(const gs_planner *planner, int32_t position) {
    const gs_slot *slot = slot_at(planner, position);
    return reads_streamed(planner, position) && !gs_is_given(planner, planner->order[position]) &&
           !(slot->streamed && slot->readers);
}

/* Marks the streamed values that the node reads as SHARED, or else takes that back. Constants and
 * views of held values are not worth sharing. */
static void mark_recipe(const gs_planner *planner, const gs_node *node, int32_t mark) {
    const gs_node *stack[4 * GS_DEEPEST_RECIPE] = {node};
    for (size_t depth = 1; depth > 0;) {
        const gs_node *user = stack[--depth];
        for (int32_t k = 0; k < user->input_count && depth < GS_COUNT(stack); k++) {
            int32_t index = gs_inputs(planner->graph, user)[k];
            const gs_node *input = &planner->graph->nodes[index];
            gs_slot *slot = &planner->slots[index];
            bool is_free = slot->depth == 1 && (gs_is_alias(input) || !input->input_count);
            if (slot->streamed && !is_free && (slot->kinship & SHARED) != mark) {
                slot->kinship = mark;
                stack[depth++] = input;
            }
        }
    }
}

/* Returns the position of the last one. */
static int32_t mark_siblings(const gs_planner *planner, int32_t first) {
    int32_t count = 1, last = first;
    for (int32_t i = first + 1; i < planner->length && i <= first + REACH; i++) {
        gs_slot *slot = slot_at(planner, i);
        for (int32_t k = 0; k < inputs_at(planner, i); k++) {
            slot->kinship |= input_at(planner, i, k)->kinship & (SHARED | LATER);
        }
        bool is_cheap = !reads_streamed(planner, i) && (!slot->large || !inputs_at(planner, i) ||
                                                        gs_is_alias(node_at(planner, i)));
        if (slot->kinship == SHARED && can_be_a_sibling(planner, i) && count < GS_MOST_TARGETS) {
            slot->kinship = SIBLING | LATER;
            last = i;
            count++;
        } else if (!slot->streamed && !is_cheap) {
            slot->kinship = LATER;
        }
    }
    return last;
}

/* Puts what the siblings need first, and then them. Returns the position of the last one. */
static int32_t bring_together(gs_planner *planner, int32_t first, int32_t last) {
    int32_t before[REACH + 1], next = first, siblings = 0;
    for (int32_t i = last; i > first; i--) {
        bool is_wanted = slot_at(planner, i)->kinship & (SIBLING | NEEDED);
        for (int32_t k = 0; is_wanted && k < inputs_at(planner, i); k++) {
            input_at(planner, i, k)->kinship |= NEEDED;
        }
        siblings += (slot_at(planner, i)->kinship & SIBLING) != 0;
    }
    memcpy(before, &planner->order[first], (size_t)(last - first + 1) * sizeof *before);
    static const int32_t TURNS[] = {NEEDED, SIBLING, 0};
    for (size_t turn = 0; turn < GS_COUNT(TURNS); turn++) {
        for (int32_t i = 0; i <= last - first; i++) {
            gs_slot *slot = &planner->slots[before[i]];
            if ((slot->kinship & (NEEDED | SIBLING)) == TURNS[turn]) {
                slot->siblings = TURNS[turn] == SIBLING ? siblings-- : 0;
                planner->order[next++] = before[i];
            }
        }
    }
    while (!(slot_at(planner, last)->kinship & SIBLING)) {
        last--;
    }
    return last;
}

static int32_t gather_siblings(gs_planner *planner, int32_t first) {
    const gs_node *node = node_at(planner, first);
    mark_recipe(planner, node, SHARED);
    slot_at(planner, first)->kinship = SIBLING | LATER;
    int32_t last = bring_together(planner, first, mark_siblings(planner, first));
    mark_recipe(planner, node, 0);
    for (int32_t i = first; i < planner->length && i <= first + REACH; i++) {
        slot_at(planner, i)->kinship = 0;
    }
    return last;
}

static void find_last_uses(const gs_planner *planner) {
    for (int32_t i = planner->length - 1; i >= 0; i--) {
        gs_slot *slot = slot_at(planner, i);
        slot->last = slot->last > i ? slot->last : i;
        int32_t reads_until = slot->streamed ? slot->last : i;
        for (int32_t k = 0; k < inputs_at(planner, i); k++) {
            gs_slot *input = input_at(planner, i, k);
            input->last = input->last > reads_until ? input->last : reads_until;
        }
    }
}

void gs_choose_streams(gs_planner *planner, const gs_strategy *how, double budget) {
    choose_streamed(planner, how, budget);
    for (int32_t i = 0; i < planner->length; i++) {
        if (how->shares && can_be_a_sibling(planner, i)) {
            i = gather_siblings(planner, i);
        }
    }
    find_last_uses(planner);
}
