#include "ledger/lists.h"

#define DENSE_POINTS 256
#define SPARSE_SPACING 1.02

gs_json *gs_ledger_table(gs_ledger *ledger, const char *name) {
    gs_json *table = gs_json_get(ledger->places, name);
    return table ? table
                 : gs_json_set(ledger->doc, ledger->places, name, gs_json_object(ledger->doc));
}

gs_json *gs_ledger_find(const gs_ledger *ledger, const char *list, const char *name) {
    double place = gs_json_get_number(gs_json_get(ledger->places, list), name, -1);
    return place < 0 ? NULL : gs_json_at(gs_json_get(ledger->report, list), (size_t)place);
}

gs_json *gs_ledger_add(gs_ledger *ledger, const char *list, const char *name, gs_json *entry) {
    gs_json_doc *doc = ledger->doc;
    gs_json *entries = gs_report_list(doc, ledger->report, list);
    gs_json_set_integer(doc, gs_ledger_table(ledger, list), name, (int64_t)gs_json_count(entries));
    return gs_json_push(doc, entries, entry);
}

bool gs_series_takes(size_t length, double last_step, double step) {
    return length < DENSE_POINTS || (step > last_step && step >= SPARSE_SPACING * last_step);
}
