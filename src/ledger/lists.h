/* The ledger's lists, which all its parts write to. */
#ifndef GS_LEDGER_LISTS_H
#define GS_LEDGER_LISTS_H

#include "report/amend.h"

typedef struct gs_step_counts {
    int64_t seen, checked, last_checked;
    uint64_t recent; /* bit n: whether the step that lies n before `last_checked` was checked */
    bool has_failed; /* whether the `step` check has, in the step that is under way */
} gs_step_counts;

typedef struct gs_ledger {
    gs_json_doc *doc;
    gs_json *report;
    gs_json *places; /* for each list that is searched by name, the place of each name; and
 what the report gets only as a summary */
    const char *blocker;
    uint32_t attempts;
    gs_step_counts steps;
} gs_ledger;

/* An object in `places`, made if it is missing. */
gs_json *gs_ledger_table(gs_ledger *ledger, const char *name);

/* The entry that was added to a list of the report under `name`, or NULL. */
gs_json *gs_ledger_find(const gs_ledger *ledger, const char *list, const char *name);

/* Returns `entry`. */
gs_json *gs_ledger_add(gs_ledger *ledger, const char *list, const char *name, gs_json *entry);

/* Whether a series of `length` points takes one at `step`, given the last one's. Long series take
 * points ever more rarely, so they grow only as the logarithm of the steps. */
bool gs_series_takes(size_t length, double last_step, double step);

#endif
