#include "ledger/unfinished.h"

#include <string.h>

#include "report/query.h"

#define UNFINISHED "unfinished"

static void write_key(gs_text *key, const char *check, int32_t graph, const char *kernel,
                      const char *part) {
    gs_text_format(key, "%s %d %s\n%s", check, (int)graph, kernel ? kernel : "", part ? part : "");
}

void gs_ledger_unfinished(gs_ledger *ledger, const char *check, int32_t graph, const char *kernel,
                          const char *part, gs_coverage_status cause, const char *reason) {
    gs_json_doc *doc = ledger->doc;
    gs_json *all = gs_ledger_table(ledger, UNFINISHED);
    gs_text key = {0};
    write_key(&key, check, graph, kernel, part);
    const char *name = key.failed ? check : key.data;
    bool blocks = cause != GS_COVERAGE_MEMORY || !gs_check_named(check)->may_lack_memory;
    if (!gs_json_get_bool(gs_json_get(all, name), "blocks", false)) {
        gs_json *entry = gs_json_set(doc, all, name, gs_json_object(doc));
        gs_json_set_string(doc, entry, "check", check);
        gs_json_set(doc, entry, "graph",
                    graph < 0 ? gs_json_null(doc) : gs_json_integer(doc, graph));
        gs_json_set_string(doc, entry, "kernel", kernel);
        gs_json_set_string(doc, entry, "cause", gs_coverage_word(cause));
        gs_json_set_string(doc, entry, "reason", reason);
        gs_json_set_bool(doc, entry, "blocks", blocks);
    }
    ledger->steps.has_failed |= strcmp(check, "step") == 0;
    gs_text_free(&key);
}

void gs_ledger_finished(gs_ledger *ledger, const char *check, int32_t graph, const char *kernel,
                        const char *part) {
    gs_json *all = gs_json_get(ledger->places, UNFINISHED);
    const char *const parts[] = {part, NULL};
    for (size_t i = 0; all && i < GS_COUNT(parts); i++) {
        gs_text key = {0};
        write_key(&key, check, graph, kernel, parts[i]);
        if (!key.failed && gs_has(all, key.data)) {
            gs_json_set(ledger->doc, all, key.data, gs_json_null(ledger->doc));
        }
        gs_text_free(&key);
    }
}

void gs_cover_unfinished(gs_json_doc *doc, gs_json *coverage, const gs_ledger *ledger) {
    const gs_json *all = gs_json_get(ledger->places, UNFINISHED);
    gs_json *status = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(all); i++) {
        if (gs_json_type_of(gs_json_at(all, i)) == GS_JSON_OBJECT) {
            gs_json_push(doc, status, gs_json_at(all, i));
        }
    }
    gs_coverage_set_unfinished(doc, coverage, status);
    if (gs_count_true(status, "blocks")) {
        gs_json_set_integer(doc, coverage, "processes_judged", 0);
    }
}

void gs_tell_unfinished(const gs_json *coverage, gs_text *why) {
    const gs_json *all = gs_list(coverage, UNFINISHED), *first = NULL;
    for (size_t i = 0; i < gs_json_count(all) && !first; i++) {
        first = gs_json_get_bool(gs_json_at(all, i), "blocks", false) ? gs_json_at(all, i) : NULL;
    }
    if (!first) {
        return;
    }
    gs_text_format(why, "The %s check", gs_json_get_string(first, "check", ""));
    if (gs_words(first, "kernel")) {
        gs_text_format(why, " of %s", gs_words(first, "kernel"));
    } else if (gs_has(first, "graph")) {
        gs_text_format(why, " of graph %.0f", gs_figure(first, "graph"));
    }
    gs_text_format(why, " did not finish (%s), and no later one took its place.",
                   gs_json_get_string(first, "reason", "no reason is known"));
    size_t more = gs_count_true(all, "blocks") - 1;
    if (more) {
        gs_text_format(why, " The same goes for %zu more.", more);
    }
}
