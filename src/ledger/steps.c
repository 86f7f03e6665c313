#include "ledger/steps.h"

#include "report/coverage.h"
#include "report/query.h"

#define RULES "rules"
#define UNDECIDED "undecided"

enum { RECENT_STEPS = 64 };

void gs_ledger_steps_seen(gs_ledger *ledger, int64_t count) {
    if (count > ledger->steps.seen) {
        ledger->steps.seen = count;
    }
}

void gs_ledger_step_checked(gs_ledger *ledger, int64_t step) {
    gs_step_counts *steps = &ledger->steps;
    if (step < 0 || step == INT64_MAX) {
        return;
    }
    gs_ledger_steps_seen(ledger, step + 1);
    if (step > steps->last_checked) {
        int64_t ahead = step - steps->last_checked;
        steps->recent = ahead < RECENT_STEPS ? steps->recent << ahead : 0;
        steps->last_checked = step;
    }
    int64_t behind = steps->last_checked - step;
    if (behind < RECENT_STEPS && !(steps->recent >> behind & 1)) {
        steps->recent |= UINT64_C(1) << behind;
        steps->checked++;
    }
}

static void add_once(gs_ledger *ledger, const char *table, const char *name) {
    gs_json *names = gs_ledger_table(ledger, table);
    if (!gs_json_get(names, name)) {
        gs_json_set_bool(ledger->doc, names, name, true);
    }
}

void gs_ledger_step_rule(gs_ledger *ledger, const char *mechanism) {
    add_once(ledger, RULES, mechanism);
}

void gs_ledger_step_undecided(gs_ledger *ledger, const char *reason) {
    add_once(ledger, UNDECIDED, reason);
}

static void list_names(gs_json_doc *doc, gs_json *coverage, const gs_ledger *ledger,
                       const char *table) {
    const gs_json *names = gs_json_get(ledger->places, table);
    gs_json *list = gs_report_list(doc, coverage, table);
    for (size_t i = 0; i < gs_json_count(names); i++) {
        gs_json_push(doc, list, gs_json_string(doc, gs_json_key_at(names, i)));
    }
}

void gs_cover_steps(gs_json_doc *doc, gs_json *coverage, const gs_ledger *ledger, double runs) {
    const gs_step_counts *steps = &ledger->steps;
    gs_coverage_set_steps(doc, coverage, (double)steps->seen, (double)steps->checked,
                          (double)steps->last_checked);
    if (runs > 0) {
        gs_json_set_number(doc, coverage, "steps", runs);
        list_names(doc, coverage, ledger, RULES);
        list_names(doc, coverage, ledger, UNDECIDED);
    }
}

void gs_tell_silent_rules(const gs_json *coverage, gs_text *why) {
    const gs_json *rules = gs_list(coverage, RULES);
    gs_text_add(why, " Watching the training loop does not show that a gradient is right. ");
    gs_text_add(why, gs_json_count(rules) ? "It showed none of these mistakes: "
                                          : "It gave nothing to look at");
    for (size_t i = 0; i < gs_json_count(rules); i++) {
        gs_text_format(why, "%s%s", i ? ", " : "", gs_json_as_string(gs_json_at(rules, i), ""));
    }
    gs_text_add(why, ".");
}
