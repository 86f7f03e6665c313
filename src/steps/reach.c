#include "steps/reach.h"

#include <stdio.h>

#include "base/array.h"

/* Marks that only this file needs. */
enum { LEAF = 64, ORPHAN = 128, STRAY = 256, ALL_IDLE = 512, LOCATED = 1024, IN_CHECKPOINT = 2048 };
enum { KEY_BYTES = 64 };

static const char REENTRANT[] =
    "No input of this reentrant checkpoint requires one: pass use_reentrant=False.";
static const char DETACHED[] = "Look for a detach, or for a result that the loss does not use.";

typedef struct parameter {
    uint32_t marks;
    int64_t version, orphans_version;
    const gs_json *as_starved, *as_orphan; /* its `tensors` */
    const gs_json *site;                   /* of its optimizer's step or, if LOCATED, of its cut */
    const gs_json *checkpoint;
} parameter;

/* Places in `all`, in the order in which they came. */
typedef struct list {
    size_t *places;
    size_t count, capacity;
} list;

struct gs_reach {
    gs_json_doc *doc;
    gs_json *places;        /* by id */
    gs_json *values;        /* by their text, so that each is kept once */
    gs_json *among_trained; /* the names of such orphans */
    parameter *all;
    size_t count, capacity;
    list starved, orphans;
    bool has_leaves, has_copies, has_failed;
};

gs_reach *gs_reach_new(void) {
    gs_reach *reach = calloc(1, sizeof *reach);
    if (reach) {
        reach->doc = gs_json_doc_new();
        reach->places = gs_json_object(reach->doc);
        reach->values = gs_json_object(reach->doc);
        reach->among_trained = gs_json_object(reach->doc);
    }
    return reach;
}

void gs_reach_free(gs_reach *reach) {
    if (reach) {
        gs_json_doc_free(reach->doc);
        free(reach->all);
        free(reach->starved.places);
        free(reach->orphans.places);
        free(reach);
    }
}

/* ---- The table ---- */

static const char *key_of(int64_t id, char key[KEY_BYTES]) {
    (void)snprintf(key, KEY_BYTES, "%llx", (unsigned long long)id);
    return key;
}

static parameter *find(const gs_reach *reach, int64_t id) {
    char key[KEY_BYTES];
    double place = gs_json_get_number(reach->places, key_of(id, key), -1);
    return place < 0 ? NULL : &reach->all[(size_t)place];
}

/* It is valid until the next one is added. NULL if memory ran out. */
static parameter *find_or_add(gs_reach *reach, int64_t id) {
    parameter *known = find(reach, id);
    if (known) {
        return known;
    }
    parameter *all = gs_reserve(reach->all, &reach->capacity, reach->count + 1, sizeof *all);
    if (!all) {
        reach->has_failed = true;
        return NULL;
    }
    char key[KEY_BYTES];
    reach->all = all;
    gs_json_set_integer(reach->doc, reach->places, key_of(id, key), (int64_t)reach->count);
    all[reach->count] = (parameter){0};
    return &all[reach->count++];
}

static bool has(const parameter *one, uint32_t marks) {
    return one && (one->marks & marks);
}

static const gs_json *kept(gs_reach *reach, const char *json) {
    if (!json) {
        return NULL;
    }
    const gs_json *known = gs_json_get(reach->values, json);
    return known ? known
                 : gs_json_set(reach->doc, reach->values, json, gs_json_argument(reach->doc, json));
}

static void append(gs_reach *reach, list *to, const parameter *one) {
    size_t *places = gs_reserve(to->places, &to->capacity, to->count + 1, sizeof *places);
    if (places) {
        to->places = places;
        places[to->count++] = (size_t)(one - reach->all);
    } else {
        reach->has_failed = true;
    }
}

/* Keeps in the list those that are still starved, and have none of these marks. */
static void prune_starved(gs_reach *reach, uint32_t marks) {
    size_t count = 0;
    for (size_t i = 0; i < reach->starved.count; i++) {
        parameter *one = &reach->all[reach->starved.places[i]];
        if (has(one, GS_REACH_STARVED) && !has(one, marks)) {
            reach->starved.places[count++] = reach->starved.places[i];
        } else {
            one->marks &=
                ~(uint32_t)(GS_REACH_STARVED | GS_REACH_USED | STRAY | ALL_IDLE | LOCATED);
        }
    }
    reach->starved.count = count;
}

/* ---- What happens ---- */

void gs_reach_mark(gs_reach *reach, gs_reach_flag mark, const int64_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++) {
        parameter *one = mark == GS_REACH_USED ? find(reach, ids[i]) : find_or_add(reach, ids[i]);
        if (one && (mark != GS_REACH_USED || has(one, GS_REACH_STARVED))) {
            one->marks |= mark;
        }
        if (has(one, GS_REACH_HELD)) {
            one->marks &= ~(uint32_t)GS_REACH_NEW_ORPHAN;
        }
    }
}

bool gs_reach_any(const gs_reach *reach, gs_reach_flag mark, const int64_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (has(find(reach, ids[i]), mark)) {
            return true;
        }
    }
    return false;
}

bool gs_reach_on_leaves(gs_reach *reach, const gs_leaf *leaves, size_t count) {
    bool searches = false;
    for (const gs_leaf *leaf = leaves; leaf < leaves + count; leaf++) {
        parameter *one = find_or_add(reach, leaf->id);
        if (!one) {
            continue;
        }
        one->marks &= ~(uint32_t)GS_REACH_NEW_ORPHAN;
        if (!leaf->has_gradient && has(one, GS_REACH_IN_GRAPH)) {
            continue;
        }
        bool is_new = leaf->is_parameter && !has(one, LEAF | GS_REACH_HELD);
        searches = searches || is_new || !reach->has_leaves;
        reach->has_leaves = true;
        one->marks |=
            LEAF | GS_REACH_FED | (is_new && leaf->has_gradient ? GS_REACH_NEW_ORPHAN : 0);
        one->version = leaf->version;
        if (leaf->is_parameter && has(one, ORPHAN) && one->orphans_version != leaf->version) {
            one->marks |= GS_REACH_HELD; /* The script updates it by itself. */
        }
    }
    return searches;
}

void gs_reach_on_gradients(gs_reach *reach, bool is_checked, const int64_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++) {
        parameter *one = find_or_add(reach, ids[i]);
        if (one && is_checked) {
            reach->has_copies = reach->has_copies || !has(one, LEAF);
            one->marks |= GS_REACH_FED;
        } else if (one) {
            one->marks &= ~(uint32_t)GS_REACH_STARVED;
        }
    }
    prune_starved(reach, is_checked ? GS_REACH_FED : 0);
}

void gs_reach_on_move(gs_reach *reach, int64_t id) {
    parameter *one = find_or_add(reach, id);
    if (one) {
        reach->has_copies = true;
        one->marks = (one->marks | GS_REACH_FED) & ~(uint32_t)GS_REACH_STARVED;
        prune_starved(reach, 0);
    }
}

void gs_reach_on_cut(gs_reach *reach, const char *site, bool by_checkpoint, const int64_t *ids,
                     size_t count) {
    const gs_json *where = kept(reach, site);
    for (size_t i = 0; i < count; i++) {
        parameter *one = find_or_add(reach, ids[i]);
        if (one && by_checkpoint) {
            one->marks |= IN_CHECKPOINT;
            one->checkpoint = where;
        } else if (has(one, GS_REACH_STARVED) && !has(one, LOCATED) && gs_json_count(where)) {
            one->marks |= LOCATED;
            one->site = where;
        }
    }
}

void gs_reach_add_orphan(gs_reach *reach, int64_t id, const char *tensors, bool is_among_trained) {
    const gs_json *described = kept(reach, tensors);
    parameter *one = find_or_add(reach, id);
    if (!one || has(one, ORPHAN) || gs_json_count(described) != 1) {
        return;
    }
    one->marks |= ORPHAN;
    one->as_orphan = described;
    one->orphans_version = one->version;
    append(reach, &reach->orphans, one);
    if (is_among_trained) {
        gs_json_set_bool(reach->doc, reach->among_trained, gs_json_key_at(described, 0), true);
    }
}

void gs_reach_add_starved(gs_reach *reach, int64_t id, const char *tensors, const char *site,
                          bool is_stray, bool is_all_idle) {
    const gs_json *described = kept(reach, tensors);
    parameter *one = find_or_add(reach, id);
    if (!one || has(one, GS_REACH_STARVED) || gs_json_count(described) != 1) {
        return;
    }
    one->marks |= GS_REACH_STARVED | (is_stray ? STRAY : 0) | (is_all_idle ? ALL_IDLE : 0);
    one->as_starved = described;
    one->site = kept(reach, site);
    append(reach, &reach->starved, one);
}

bool gs_reach_has_suspects(const gs_reach *reach) {
    return reach->starved.count || reach->orphans.count;
}

bool gs_reach_wants_calls(const gs_reach *reach) {
    for (size_t i = 0; i < reach->starved.count; i++) {
        if (!has(&reach->all[reach->starved.places[i]], GS_REACH_USED | STRAY)) {
            return true;
        }
    }
    return false;
}

/* ---- What that amounts to ---- */

typedef enum ruling { IDLE, CUT_OFF, STALE } ruling;

/* Starved parameters that one finding speaks of. */
typedef struct group {
    ruling ruling;
    const gs_json *site;
    const char *advice; /* NULL unless the forward pass is known to use them */
    gs_json *tensors;
} group;

static void add_tensor(gs_json_doc *doc, gs_json *tensors, const gs_json *described) {
    gs_json_set(doc, tensors, gs_json_key_at(described, 0), gs_json_at(described, 0));
}

/* The same rank, and some axis of the same size. */
static bool is_much_like(const gs_json *a, const gs_json *b) {
    const gs_json *shape = gs_json_at(a, 1), *other = gs_json_at(b, 1);
    for (size_t i = 0; gs_json_count(shape) == gs_json_count(other) && i < gs_json_count(shape);
         i++) {
        if (gs_json_as_number(gs_json_at(shape, i), -1) ==
            gs_json_as_number(gs_json_at(other, i), -2)) {
            return true;
        }
    }
    return false;
}

/* Whether an orphan may have taken its place: the optimizer has nothing that trains, or some orphan
 * is much like it, in a model that trains otherwise. */
static bool has_successor(const gs_reach *reach, const parameter *one, const gs_json *orphans) {
    for (size_t i = 0; i < gs_json_count(orphans); i++) {
        if (has(one, ALL_IDLE) ||
            (gs_json_get(reach->among_trained, gs_json_key_at(orphans, i)) &&
             is_much_like(gs_json_at(one->as_starved, 0), gs_json_at(orphans, i)))) {
            return true;
        }
    }
    return false;
}

static group group_of(const gs_reach *reach, const parameter *one, const gs_json *orphans) {
    group result = {IDLE, one->site, has(one, GS_REACH_USED) ? DETACHED : NULL, NULL};
    if (has(one, IN_CHECKPOINT)) {
        result.site = one->checkpoint;
        result.advice = REENTRANT;
    }
    if (has(one, STRAY) && has_successor(reach, one, orphans)) {
        result.ruling = STALE;
    } else if (result.advice) {
        result.ruling = CUT_OFF;
    }
    return result;
}

/* `groups` has room for each starved parameter. Returns how many there are. */
static size_t make_groups(gs_json_doc *doc, const gs_reach *reach, const gs_json *orphans,
                          group *groups) {
    size_t count = 0;
    for (size_t i = 0; i < reach->starved.count; i++) {
        const parameter *one = &reach->all[reach->starved.places[i]];
        if (has(one, GS_REACH_FED)) {
            continue;
        }
        group own = group_of(reach, one, orphans), *same = groups;
        while (same < groups + count && (same->ruling != own.ruling || same->site != own.site ||
                                         same->advice != own.advice)) {
            same++;
        }
        if (same == groups + count) {
            own.tensors = gs_json_object(doc);
            groups[count++] = own;
        }
        add_tensor(doc, same->tensors, one->as_starved);
    }
    return count;
}

static void add_violation(gs_json_doc *doc, gs_json *facts, gs_step_rule rule, const group *starved,
                          const gs_json *tensors, int64_t steps) {
    gs_json *words = gs_json_object(doc);
    gs_json_set_integer(doc, words, "steps", steps);
    gs_json_set_string(doc, words, "advice", starved->advice);
    gs_json *cause = gs_rule_cause(doc, rule, starved->site, NULL, words, tensors);
    gs_json_push(doc, facts, gs_violation(doc, rule, steps - 1, cause, tensors));
}

static void add_orphans_note(gs_json_doc *doc, gs_json *facts, const gs_json *orphans) {
    gs_text note = {0};
    gs_text_add(&note, "No optimizer holds ");
    gs_text_list(&note, orphans);
    gs_text_add(&note, ". If that is meant, set requires_grad to False to save the work.");
    gs_add_note(doc, facts, note.data, false);
    gs_text_free(&note);
}

static void judge(gs_json_doc *doc, gs_json *facts, const gs_reach *reach, int64_t steps,
                  bool has_ended) {
    gs_json *orphans = gs_json_object(doc);
    for (size_t i = 0; i < reach->orphans.count; i++) {
        const parameter *one = &reach->all[reach->orphans.places[i]];
        if (!has(one, GS_REACH_HELD)) {
            add_tensor(doc, orphans, one->as_orphan);
        }
    }
    if (gs_json_count(orphans) && reach->has_copies) {
        gs_add_undecided(doc, facts, "whether each gradient reaches an optimizer through a copy");
        orphans = NULL;
    }
    group *groups = gs_json_allocate(doc, reach->starved.count + 1, sizeof *groups);
    size_t count = groups ? make_groups(doc, reach, orphans, groups) : 0;
    bool has_stale = false;
    for (size_t i = 0; i < count; i++) {
        const group *one = &groups[i];
        if (one->ruling == STALE) {
            has_stale = true;
            add_violation(doc, facts, GS_RULE_STALE, one, orphans, steps);
        } else if (one->ruling == CUT_OFF && (has_ended || one->advice == REENTRANT)) {
            add_violation(doc, facts, GS_RULE_NO_GRADIENT, one, one->tensors, steps);
        } else if (one->ruling == IDLE && has_ended) {
            gs_add_undecided(doc, facts,
                             "whether the parameters that got no gradient are idle on purpose");
        }
    }
    if (has_ended && gs_json_count(orphans) && !has_stale) {
        add_orphans_note(doc, facts, orphans);
    }
}

char *gs_reach_conclude(const gs_reach *reach, int64_t steps, bool has_ended,
                        gradsan_error *error) {
    if (reach->has_failed || gs_json_failed(reach->doc)) {
        gs_no_memory(error);
        return NULL;
    }
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *facts = gs_json_array(doc);
    if (reach->has_leaves) {
        judge(doc, facts, reach, steps, has_ended);
    }
    return gs_json_result(doc, facts, error);
}
