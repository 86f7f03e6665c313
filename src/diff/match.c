#include "diff/match.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "io/tensor_reader.h"

/* What torch.compile and DistributedDataParallel add to names. */
static const char *const WRAPPERS[] = {"_orig_mod.", "module."};

/* Names are compared in passes. The first ignores only the wrappers that all of a side's names
 * start with, and each later one ignores one more kind of wrapper wherever it stands. So a model
 * that has a submodule called `module` is still told apart from the model itself. */
#define PASSES (1 + GS_COUNT(WRAPPERS))

#define NO_PARTNER SIZE_MAX

typedef struct names {
    const char **items;
    size_t count;
    size_t shared; /* bytes of wrappers that all start with */
    size_t *partners;
} names;

static size_t wrapper_length(const char *name, size_t kinds) {
    for (size_t kind = 0; kind < kinds; kind++) {
        if (strncmp(name, WRAPPERS[kind], strlen(WRAPPERS[kind])) == 0) {
            return strlen(WRAPPERS[kind]);
        }
    }
    return 0;
}

static size_t shared_wrappers(const char **items, size_t count) {
    size_t shared = 0;
    for (;;) {
        size_t length = count ? wrapper_length(items[0] + shared, GS_COUNT(WRAPPERS)) : 0;
        for (size_t i = 1; length && i < count; i++) {
            length = strncmp(items[i] + shared, items[0] + shared, length) == 0 ? length : 0;
        }
        if (!length) {
            return shared;
        }
        shared += length;
    }
}

/* The result lasts until the next call. */
static const char *unwrapped(gs_text *scratch, const names *side, size_t index, size_t pass) {
    scratch->length = 0;
    gs_text_add(scratch, "");
    for (const char *part = side->items[index] + side->shared; *part;) {
        size_t length = strcspn(part, "./");
        length += part[length] != '\0';
        if (!wrapper_length(part, pass)) {
            gs_text_append(scratch, part, length);
        }
        part += length;
    }
    return scratch->failed ? "" : scratch->data;
}

/* Maps each unpaired name to its index, or to -1 if several are the same once unwrapped. */
static gs_json *index_unpaired(gs_json_doc *doc, gs_text *scratch, const names *side, size_t pass) {
    gs_json *table = gs_json_object(doc);
    for (size_t i = 0; i < side->count; i++) {
        if (side->partners[i] == NO_PARTNER) {
            const char *key = unwrapped(scratch, side, i, pass);
            gs_json_set_integer(doc, table, key, gs_json_get(table, key) ? -1 : (int64_t)i);
        }
    }
    return table;
}

static void pair(names *left, size_t left_index, names *right, size_t right_index) {
    left->partners[left_index] = right_index;
    right->partners[right_index] = left_index;
}

static bool pair_names(names *left, names *right) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_text scratch = {0};
    for (size_t pass = 0; pass < PASSES; pass++) {
        const gs_json *lefts = index_unpaired(doc, &scratch, left, pass);
        const gs_json *rights = index_unpaired(doc, &scratch, right, pass);
        for (size_t i = 0; i < gs_json_count(lefts); i++) {
            double left_index = gs_json_as_number(gs_json_at(lefts, i), -1);
            double right_index = gs_json_get_number(rights, gs_json_key_at(lefts, i), -1);
            if (left_index >= 0 && right_index >= 0) {
                pair(left, (size_t)left_index, right, (size_t)right_index);
            }
        }
    }
    bool failed = scratch.failed || gs_json_failed(doc);
    gs_text_free(&scratch);
    gs_json_doc_free(doc);
    return !failed;
}

static bool list_names(gs_json_doc *arena, const gs_tensor_set *set, bool use_long, names *side) {
    side->count = set->count;
    side->items = gs_json_allocate(arena, set->count, sizeof *side->items);
    side->partners = gs_json_allocate(arena, set->count, sizeof *side->partners);
    if (!side->items || !side->partners) {
        return false;
    }
    for (size_t i = 0; i < set->count; i++) {
        side->items[i] = use_long ? set->tensors[i].long_name : set->tensors[i].name;
        side->partners[i] = NO_PARTNER;
    }
    side->shared = shared_wrappers(side->items, side->count);
    return true;
}

static bool is_subset(gs_json_doc *arena, const names *part, const names *whole) {
    gs_json *known = gs_json_object(arena);
    for (size_t i = 0; i < whole->count; i++) {
        gs_json_set_bool(arena, known, whole->items[i], true);
    }
    for (size_t i = 0; i < part->count; i++) {
        if (!gs_json_get(known, part->items[i])) {
            return false;
        }
    }
    return true;
}

/* Fills in the names of `left` and `right` and who pairs with whom. */
static bool pair_sets(gs_json_doc *arena, const gs_tensor_set *left_set, names *left,
                      const gs_tensor_set *right_set, names *right, bool use_long) {
    if (!list_names(arena, left_set, use_long, left) ||
        !list_names(arena, right_set, use_long, right)) {
        return false;
    }
    if (left->count == 1 && right->count == 1 &&
        (left_set->tensors->is_nameless || right_set->tensors->is_nameless)) {
        pair(left, 0, right, 0);
        return true;
    }
    /* What looks like a wrapper is a submodule if the other side has those very names. */
    if (left->shared != right->shared &&
        (is_subset(arena, left, right) || is_subset(arena, right, left))) {
        left->shared = right->shared = 0;
    }
    return pair_names(left, right);
}

/* Whether files of one folder use the same name, as the dumps of several steps do. */
static bool names_repeat(gs_json_doc *arena, const gs_tensor_set *set) {
    gs_json *seen = gs_json_object(arena);
    for (size_t i = 0; i < set->count; i++) {
        gs_json_set_bool(arena, seen, set->tensors[i].name, true);
    }
    return gs_json_count(seen) < set->count;
}

/* Two files of one stem can leave even the long names equal. */
static bool check_unambiguous(gs_json_doc *arena, const gs_tensor_set *set, gradsan_error *error) {
    gs_json *paths = gs_json_object(arena);
    for (size_t i = 0; i < set->count; i++) {
        const gs_stored_tensor *tensor = &set->tensors[i];
        const char *other = gs_json_get_string(paths, tensor->long_name, NULL);
        if (other) {
            gs_fail(error, GRADSAN_BAD_FORMAT, "\"%.200s\" is also in %.300s. Name one file",
                    tensor->long_name, other);
            return gs_blame_tensor(error, tensor);
        }
        gs_json_set_string(arena, paths, tensor->long_name, tensor->path);
    }
    return true;
}

static const gs_stored_tensor *partner_in(const gs_tensor_set *set, size_t partner) {
    return partner == NO_PARTNER ? NULL : &set->tensors[partner];
}

/* Tensors that cannot be read are not known to be tied. */
static bool are_tied(const gs_stored_tensor *a, const gs_stored_tensor *b) {
    if (a->is_tied && a->chunks == b->chunks) {
        return true;
    }
    bool same = false;
    return a->head && b->head && a->path == b->path &&
           memcmp(a->head, b->head, GS_HEAD_BYTES) == 0 && gs_same_bits(a, b, &same, NULL) && same;
}

/* Whether it has no partner, but is a second name of a tensor that has one. */
static bool is_spare(const gs_tensor_set *set, const names *side, size_t index) {
    if (side->partners[index] != NO_PARTNER) {
        return false;
    }
    const gs_stored_tensor *tensor = &set->tensors[index];
    for (size_t i = 0; tensor && (tensor->is_tied || tensor->head) && i < set->count; i++) {
        if (side->partners[i] != NO_PARTNER && are_tied(tensor, &set->tensors[i])) {
            return true;
        }
    }
    return false;
}

gs_match *gs_match_names(gs_json_doc *arena, const gs_tensor_set sets[GS_SIDES], size_t *count,
                         gradsan_error *error) {
    bool repeats[GS_SIDES];
    for (int side = 0; side < GS_SIDES; side++) {
        repeats[side] = names_repeat(arena, &sets[side]);
        if (repeats[side] && !check_unambiguous(arena, &sets[side], error)) {
            return NULL;
        }
    }
    bool use_long = repeats[GS_A] || repeats[GS_B];
    names a;
    names b;
    names a_again;
    names reference;
    gs_match *matches = calloc(sets[GS_A].count + sets[GS_B].count + 1, sizeof *matches);
    if (!matches || !pair_sets(arena, &sets[GS_A], &a, &sets[GS_B], &b, use_long) ||
        !pair_sets(arena, &sets[GS_A], &a_again, &sets[GS_REFERENCE], &reference,
                   use_long || repeats[GS_REFERENCE])) {
        free(matches);
        gs_no_memory(error);
        return NULL;
    }
    *count = 0;
    for (size_t i = 0; i < a.count; i++) {
        gs_match *match = &matches[(*count)++];
        match->sides[GS_A] = &sets[GS_A].tensors[i];
        match->sides[GS_B] = partner_in(&sets[GS_B], a.partners[i]);
        match->sides[GS_REFERENCE] = partner_in(&sets[GS_REFERENCE], a_again.partners[i]);
        bool b_is_plainer = match->sides[GS_B] && !match->sides[GS_B]->is_nameless &&
                            strlen(b.items[a.partners[i]]) < strlen(a.items[i]);
        match->is_spare = is_spare(&sets[GS_A], &a, i);
        match->name = b_is_plainer ? b.items[a.partners[i]] : a.items[i];
    }
    for (size_t i = 0; i < b.count; i++) {
        if (b.partners[i] == NO_PARTNER) {
            matches[*count].name = b.items[i];
            matches[*count].is_spare = is_spare(&sets[GS_B], &b, i);
            matches[(*count)++].sides[GS_B] = &sets[GS_B].tensors[i];
        }
    }
    return matches;
}

static bool can_compare(const gs_stored_tensor *a, const gs_stored_tensor *b) {
    return a && b && !a->unsupported && !b->unsupported && gs_same_shape(a, b);
}

bool gs_is_comparable(const gs_match *match) {
    return can_compare(match->sides[GS_A], match->sides[GS_B]);
}

bool gs_uses_reference(const gs_match *match) {
    return gs_is_comparable(match) && can_compare(match->sides[GS_A], match->sides[GS_REFERENCE]);
}
