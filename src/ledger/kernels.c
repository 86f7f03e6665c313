#include "ledger/kernels.h"

#include "report/query.h"

/* It lies beside the places of the lists, and so stays out of the report. */
#define KERNELS "kernels"

void gs_ledger_kernel(gs_ledger *ledger, const char *name, gs_kernel_status status,
                      const char *reason) {
    gs_json_doc *doc = ledger->doc;
    gs_json *kernels = gs_ledger_table(ledger, KERNELS);
    if (status > gs_json_get_number(gs_json_get(kernels, name), "status", -1)) {
        gs_json *entry = gs_json_set(doc, kernels, name, gs_json_object(doc));
        gs_json_set_integer(doc, entry, "status", status);
        gs_json_set_string(doc, entry, "reason", reason);
    }
}

const char *gs_kernel_gap(const gs_ledger *ledger, const char *name) {
    const gs_json *entry = gs_json_get(gs_json_get(ledger->places, KERNELS), name);
    double status = gs_figure(entry, "status");
    return status == GS_KERNEL_JUDGED || status == GS_KERNEL_EXCUSED
               ? NULL
               : gs_json_get_string(entry, "reason", "it ran only between checks");
}

void gs_cover_kernels(gs_json_doc *doc, gs_json *coverage, const gs_ledger *ledger) {
    const gs_json *kernels = gs_json_get(ledger->places, KERNELS);
    gs_json *told = kernels ? gs_json_set(doc, coverage, KERNELS, gs_json_object(doc)) : NULL;
    for (size_t i = 0; i < gs_json_count(kernels); i++) {
        gs_json_set_string(doc, told, gs_json_key_at(kernels, i),
                           gs_words(gs_json_at(kernels, i), "reason"));
    }
    const gs_json *unfinished = gs_list(coverage, "unfinished");
    for (size_t i = 0; i < gs_json_count(unfinished); i++) {
        const char *name = gs_words(gs_json_at(unfinished, i), "kernel");
        if (name) {
            gs_json_set_string(doc, told, name, "its check did not finish");
        }
    }
}
