#include "record/record.h"

#include "job/folder.h"
#include "report/query.h"
#include "tensor/dtype.h"

#include <math.h>
#include <string.h>

#define WHO ".who"

gs_json *gs_record_file(gs_json_doc *doc, const char *folder, const char *name) {
    const char *text = gs_folder_read(doc, folder, name);
    return *text ? gs_json_parse(doc, text, strlen(text), NULL) : NULL;
}

static int64_t integer(const gs_json *entry, const char *key, int64_t fallback) {
    (void)gs_json_as_integer(gs_json_get(entry, key), &fallback);
    return fallback;
}

static const char *kept(gs_json_doc *doc, const gs_json *line, const char *key) {
    return gs_json_format(doc, "%s", gs_json_get_string(line, key, ""));
}

/* The text is parsed in `scratch`, which the events' tensors then belong to. */
static void read_events(gs_json_doc *doc, gs_json_doc *scratch, const char *text,
                        gs_process *process) {
    size_t lines = 0;
    for (const char *end = text; (end = strchr(end, '\n')); end++) {
        lines++;
    }
    process->events = gs_json_allocate(doc, lines, sizeof(gs_event));
    for (const char *end = NULL; process->events && (end = strchr(text, '\n')); text = end + 1) {
        const gs_json *line = gs_json_parse(scratch, text, (size_t)(end - text), NULL);
        if (line) {
            process->events[process->count++] =
                (gs_event){.name = kept(doc, line, "name"),
                           .source = kept(doc, line, "source"),
                           .draws = kept(doc, line, "draws"),
                           .step = integer(line, "step", 0),
                           .optimizer_step = integer(line, "optimizer_step", 0),
                           .loss = gs_figure(line, "loss"),
                           .seconds = gs_figure(line, "seconds"),
                           .peak_bytes = gs_figure(line, "peak"),
                           .has_compiled = gs_json_get_bool(line, "compiled", false),
                           .tensors = scratch == doc ? gs_json_get(line, "tensors") : NULL};
        }
    }
}

static void raise_to(int64_t *most, const gs_json *facts, const char *key) {
    int64_t number = integer(facts, key, 0);
    *most = number > *most ? number : *most;
}

static void add_facts(gs_run_facts *all, const gs_json *facts) {
    raise_to(&all->steps, facts, "steps");
    raise_to(&all->graphs, facts, "graphs");
    raise_to(&all->cache_hits, facts, "cache_hits");
    all->compile_seconds = fmax(all->compile_seconds, gs_figure(facts, "compile_seconds"));
    all->has_caches |= gs_json_get_bool(facts, "has_caches", false);
    all->may_draw |= gs_json_get_bool(facts, "may_draw", false);
    all->has_rerun |= gs_json_get_bool(facts, "has_rerun", false);
    all->asks_if_compiling |= gs_json_get_bool(facts, "asks_if_compiling", false);
    int precision = gs_dtype_named(gs_json_get_string(facts, "precision", ""));
    if (precision >= 0 && gs_figure(facts, "epsilon") > all->epsilon) {
        all->precision = (gradsan_dtype)precision;
        all->epsilon = gs_figure(facts, "epsilon");
        all->rounds_on_purpose = gs_json_get_bool(facts, "rounds_on_purpose", false);
    }
}

static void add_process(gs_json_doc *doc, gs_record *record, const char *folder, const char *name,
                        bool with_tensors) {
    int stem = (int)(strlen(name) - strlen(WHO));
    const gs_json *who = gs_record_file(doc, folder, name);
    if (!gs_words(who, "key")) {
        return;
    }
    const gs_json *facts =
        gs_record_file(doc, folder, gs_json_format(doc, "%.*s.facts", stem, name));
    add_facts(&record->facts, facts);
    gs_process *process = &record->processes[record->count++];
    *process = (gs_process){.key = gs_words(who, "key"),
                            .values = gs_json_format(doc, "%s/%.*s.values", folder, stem, name),
                            .rank = integer(who, "rank", -1),
                            .suspects = gs_json_get(facts, "suspects"),
                            .settings = gs_json_get(facts, "settings"),
                            .hooks = gs_json_get(facts, "hooks")};
    const char *events = gs_json_format(doc, "%.*s.events", stem, name);
    gs_json_doc *scratch = with_tensors ? doc : gs_json_doc_new();
    read_events(doc, scratch, gs_folder_read(scratch, folder, events), process);
    gs_json_doc_free(with_tensors ? NULL : scratch);
}

gs_record gs_record_load(gs_json_doc *doc, const char *folder, bool with_tensors) {
    const gs_json *names = gs_folder_names(doc, folder, WHO);
    gs_record record = {.facts.precision = GRADSAN_FLOAT32};
    record.processes = gs_json_allocate(doc, gs_json_count(names), sizeof(gs_process));
    for (size_t i = 0; record.processes && i < gs_json_count(names); i++) {
        add_process(doc, &record, folder, gs_json_as_string(gs_json_at(names, i), WHO),
                    with_tensors);
    }
    return record;
}

const gs_process *gs_process_named(const gs_record *record, const char *key) {
    for (size_t i = 0; i < record->count; i++) {
        if (strcmp(record->processes[i].key, key) == 0) {
            return &record->processes[i];
        }
    }
    return NULL;
}

const gs_event *gs_event_named(const gs_process *process, const char *name, size_t place) {
    for (size_t i = 0; process && i < process->count; i++) {
        const gs_event *event = &process->events[(place + i) % process->count];
        if (strcmp(event->name, name) == 0) {
            return event;
        }
    }
    return NULL;
}
