#include "ledger/opaque.h"

#include "judge/wording.h"
#include "ledger/kernels.h"
#include "report/coverage.h"
#include "report/query.h"

#define BEHIND "behind"
#define HOOKS "hooks"
#define PARAMETERS "parameters"

static void add_names(gs_json_doc *doc, gs_json *names, const gs_json *labels) {
    for (size_t i = 0; i < gs_json_count(labels); i++) {
        const char *name = gs_json_get_string(gs_json_at(labels, i), "name", "");
        if (!gs_has(names, name)) {
            gs_json_set_bool(doc, names, name, true);
        }
    }
}

void gs_ledger_behind(gs_ledger *ledger, const char *name, const char *reason, bool is_trusted,
                      const gs_json *gradients) {
    gs_json_doc *doc = ledger->doc;
    gs_json *all = gs_ledger_table(ledger, BEHIND), *entry = gs_json_get(all, name);
    if (!entry && gs_json_count(gradients)) {
        entry = gs_json_set(doc, all, name, gs_json_object(doc));
        gs_json_set_string(doc, entry, "reason", reason);
        gs_json_set_bool(doc, entry, "is_trusted", is_trusted);
        gs_json_set(doc, entry, "gradients", gs_json_object(doc));
    }
    add_names(doc, gs_json_get(entry, "gradients"), gradients);
}

void gs_ledger_parameters(gs_ledger *ledger, const gs_json *parameters) {
    add_names(ledger->doc, gs_ledger_table(ledger, PARAMETERS), parameters);
}

void gs_ledger_hook(gs_ledger *ledger, const char *place) {
    gs_json *hooks = gs_ledger_table(ledger, HOOKS);
    if (!gs_has(hooks, place)) {
        gs_json_set_bool(ledger->doc, hooks, place, true);
    }
}

static bool is_trusted(const gs_json *all, size_t index) {
    return gs_json_get_bool(gs_json_at(all, index), "is_trusted", false);
}

/* Why the entry at that place is a gap, or NULL. */
static const char *gap_at(const gs_ledger *ledger, const gs_json *all, size_t index) {
    const char *own = gs_words(gs_json_at(all, index), "reason");
    return is_trusted(all, index) ? NULL
           : own                  ? own
                                  : gs_kernel_gap(ledger, gs_json_key_at(all, index));
}

void gs_mark_opaque(gs_json_doc *doc, gs_json *statuses, const gs_ledger *ledger) {
    const gs_json *all = gs_json_get(ledger->places, BEHIND);
    for (size_t i = 0; i < gs_json_count(all); i++) {
        const gs_json *names = gs_json_get(gs_json_at(all, i), "gradients");
        bool is_gap = gap_at(ledger, all, i) != NULL;
        for (size_t k = 0; k < gs_json_count(names); k++) {
            const char *name = gs_json_key_at(names, k);
            if (is_gap) {
                gs_statuses_add(doc, statuses, name, GS_COVERAGE_OPAQUE);
            } else if (is_trusted(all, i) && gs_figure(statuses, name) == GS_COVERAGE_JUDGED) {
                gs_json_set_integer(doc, statuses, name, GS_COVERAGE_TRUSTED);
            }
        }
    }
}

void gs_cover_opaque(gs_json_doc *doc, gs_json *coverage, const gs_json *statuses,
                     const gs_ledger *ledger) {
    const gs_json *all = gs_json_get(ledger->places, BEHIND);
    for (size_t i = 0; i < gs_json_count(all); i++) {
        if (is_trusted(all, i) || gap_at(ledger, all, i)) {
            gs_json *list =
                gs_report_list(doc, coverage, is_trusted(all, i) ? "trusted" : "opaque");
            gs_json_push(doc, list, gs_json_string(doc, gs_json_key_at(all, i)));
        }
    }
    const gs_json *hooks = gs_json_get(ledger->places, HOOKS);
    for (size_t i = 0; i < gs_json_count(hooks); i++) {
        gs_json_push(doc, gs_report_list(doc, coverage, HOOKS),
                     gs_json_string(doc, gs_json_key_at(hooks, i)));
    }
    const gs_json *parameters = gs_json_get(ledger->places, PARAMETERS);
    for (size_t i = 0; i < gs_json_count(parameters); i++) {
        if (!gs_has(statuses, gs_json_key_at(parameters, i))) {
            gs_json_push(doc, gs_report_list(doc, coverage, "without_gradient"),
                         gs_json_string(doc, gs_json_key_at(parameters, i)));
        }
    }
}

void gs_tell_opaque(const gs_ledger *ledger, gs_text *why) {
    const gs_json *all = gs_json_get(ledger->places, BEHIND);
    size_t count = 0;
    for (size_t i = 0; i < gs_json_count(all); i++) {
        const char *name = gs_json_key_at(all, i), *reason = gap_at(ledger, all, i);
        if (reason && count++ == 0) {
            gs_text_add(why, "Could not check: ");
            gs_text_list(why, gs_json_get(gs_json_at(all, i), "gradients"));
            gs_text_format(why, ", behind %s (%s). If you know that it is right, add --trust %s.",
                           name, reason, name);
        }
    }
    if (count > 1) {
        gs_text_format(why, " The same goes for %zu more.", count - 1);
    }
}
