#include "experiment/interventions.h"

#include "report/query.h"
#include "search/search.h"

#include <string.h>

/* Some more narrow the suspects down before the search, and tell its causes apart after it. */
enum { MOST_PROBES = 40, MOST_OTHER_PROBES = 13 };
#define MOST_SECONDS 900.0
/* Pins are searched only if pinning everything divides some tensor's error by this. */
#define TELLING_GAIN 2.0

typedef struct gs_probed {
    gs_interventions chosen;
    gs_outcome outcome;
    struct gs_probed *earlier;
} gs_probed;

gs_interventions gs_interventions_for(gs_experiment *experiment, size_t room) {
    return (gs_interventions){gs_allocate(experiment, room, sizeof(gs_intervention *)), 0};
}

static gs_variant variant_with(gs_json_doc *doc, gs_interventions chosen) {
    gs_json *pins = gs_json_array(doc), *selectors = gs_json_array(doc);
    for (size_t i = 0; i < chosen.count; i++) {
        const gs_intervention *item = chosen.items[i];
        gs_json_push(doc, item->pin ? pins : selectors,
                     item->pin ? gs_json_copy(doc, item->pin)
                               : gs_json_string(doc, item->selector));
    }
    gs_variant variant = {.backend = GS_BACKEND};
    gs_variant_set(doc, &variant, GS_FIELD_OPTIONS, GS_UNCOMPILED, selectors);
    /* Splitting a graph renames its values, so then the pins are all or none. */
    gs_variant_set(doc, &variant, GS_FIELD_OPTIONS, GS_PINS,
                   gs_json_count(pins) && gs_json_count(selectors) ? gs_json_null(doc) : pins);
    return variant;
}

const gs_outcome *gs_outcome_with(gs_intervention_search *search, gs_interventions chosen) {
    const gs_prober *prober = search->prober;
    if (!chosen.count && !prober->runner->is_compiled_anew) {
        return &prober->original;
    }
    size_t bytes = chosen.count * sizeof *chosen.items;
    for (const gs_probed *one = search->probed; one; one = one->earlier) {
        if (one->chosen.count == chosen.count &&
            (!bytes || memcmp(one->chosen.items, chosen.items, bytes) == 0)) {
            return &one->outcome;
        }
    }
    gs_variant variant = variant_with(prober->doc, chosen);
    const char *doing = "searching for the cause";
    gs_expect_trials(prober->runner->experiment, MOST_PROBES + MOST_OTHER_PROBES - ++search->probes,
                     "changes to try");
    gs_probed *probed = gs_allocate(prober->runner->experiment, 1, sizeof *probed);
    *probed = (gs_probed){chosen, gs_probe_variant(prober, &variant, doing), search->probed};
    search->probed = probed;
    return &probed->outcome;
}

static void add_suspects(gs_experiment *experiment, gs_interventions *items, const gs_json *list) {
    for (size_t i = 0; i < gs_json_count(list); i++) {
        const gs_json *entry = gs_json_at(list, i), *site = gs_list(entry, "site");
        gs_intervention *item = gs_allocate(experiment, 1, sizeof *item);
        *item = (gs_intervention){.pin = gs_list(entry, "pin"),
                                  .selector = gs_words(entry, "selector"),
                                  .dumped_selector = gs_words(entry, "dumped_selector"),
                                  .file = gs_json_as_string(gs_json_at(site, 0), ""),
                                  .line = gs_json_as_number(gs_json_at(site, 1), 0),
                                  .cause = gs_json_get(entry, "cause"),
                                  .hazards = gs_list(entry, "hazards")};
        items->items[items->count++] = item;
    }
}

static bool helps(const gs_outcome *original, const gs_outcome *outcome) {
    for (size_t i = 0; outcome->finished && i < gs_json_count(original->wrong); i++) {
        const char *name = gs_json_key_at(original->wrong, i);
        if (!gs_json_get(outcome->wrong, name) ||
            TELLING_GAIN * gs_tensor_error(outcome, name) < gs_tensor_error(original, name)) {
            return true;
        }
    }
    return false;
}

/* The pins, if they help, and the operators, if the pins are not enough. */
static gs_interventions candidates(gs_intervention_search *search) {
    gs_runner *runner = search->prober->runner;
    const gs_outcome *original = &search->prober->original;
    const gs_json *suspects = runner->kind->suspects(runner);
    const gs_json *pins = gs_list(suspects, "pins"), *operators = gs_list(suspects, "operators");
    size_t room = gs_json_count(pins) + gs_json_count(operators);
    gs_interventions items = gs_interventions_for(runner->experiment, room);
    add_suspects(runner->experiment, &items, pins);
    if (items.count && !helps(original, gs_outcome_with(search, items))) {
        items = gs_interventions_for(runner->experiment, room);
    }
    if (!gs_outcome_cures(gs_outcome_with(search, items), original->wrong)) {
        add_suspects(runner->experiment, &items, operators);
    }
    return items;
}

static gs_interventions subset(gs_experiment *experiment, gs_interventions items,
                               const int64_t *places, int64_t count) {
    gs_interventions chosen = gs_interventions_for(experiment, (size_t)count);
    for (; chosen.count < (size_t)count; chosen.count++) {
        chosen.items[chosen.count] = items.items[places[chosen.count]];
    }
    return chosen;
}

static void free_search(void *search) {
    gs_search_free(search);
}

static gs_interventions minimise(gs_intervention_search *search, gs_interventions items,
                                 const gs_json *curable) {
    gs_experiment *experiment = search->prober->runner->experiment;
    gs_search *subsets =
        gs_defer(experiment, free_search,
                 gs_search_subsets((int64_t)items.count, MOST_PROBES, MOST_SECONDS, NULL));
    int64_t *places = gs_allocate(experiment, items.count, sizeof *places);
    for (int64_t count = 0; (count = gs_search_next(subsets, places)) >= 0;) {
        const gs_outcome *outcome =
            gs_outcome_with(search, subset(experiment, items, places, count));
        gs_search_answer(subsets, gs_outcome_cures(outcome, curable));
    }
    return subset(experiment, items, places, gs_search_best(subsets, places));
}

gs_interventions gs_smallest_cure(gs_intervention_search *search, const gs_json **cured) {
    const gs_json *wrong = search->prober->original.wrong;
    const gs_interventions none = {0};
    *cured = NULL;
    if (gs_outcome_cures(gs_outcome_with(search, none), wrong)) {
        return none;
    }
    gs_interventions items = candidates(search);
    /* The likeliest one often does it all, which saves compiling with the whole set. */
    const gs_outcome *best =
        gs_outcome_with(search, (gs_interventions){items.items, items.count > 0});
    best = gs_outcome_cures(best, wrong) ? best : gs_outcome_with(search, items);
    *cured =
        best->finished ? gs_tensors_among(search->prober->doc, wrong, best->wrong, false) : NULL;
    return gs_json_count(*cured) ? minimise(search, items, *cured) : none;
}
