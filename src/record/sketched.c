#include "record/sketched.h"

#include "io/file.h"
#include "job/folder.h"
#include "record/record.h"
#include "report/amend.h"
#include "report/query.h"
#include "tensor/dtype.h"

#define CALLS ".calls"
#define MOST_ELEMENTS 1e15

gradsan_dtype gs_coarser(gradsan_dtype a, gradsan_dtype b) {
    return gs_unit_roundoff(b) > gs_unit_roundoff(a) ? b : a;
}

static size_t sketches_of(const gs_json *call) {
    return 2 * (gs_json_count(gs_list(call, "new")) + gs_json_count(gs_list(call, "parameters"))) +
           gs_json_count(gs_list(call, "edited"));
}

/* ---- From a folder ---- */

static bool has_lower_rank(const gs_json *a, const gs_json *b) {
    return gs_json_get_number(a, "rank", -1) < gs_json_get_number(b, "rank", -1);
}

static bool add_process(gs_json_doc *doc, const char *folder, const gs_json *process,
                        gs_stored_run *stored, gs_text *sketches, gradsan_error *error) {
    const char *stem = gs_words(process, "stem");
    gs_json *entry = gs_json_push(doc, stored->processes, gs_json_object(doc));
    gs_copy_member(doc, entry, process, "rank");
    gs_json *calls = gs_report_list(doc, entry, "calls");
    const char *text = gs_folder_read(doc, folder, gs_json_format(doc, "%s" CALLS, stem));
    for (const char *end = NULL; (end = strchr(text, '\n')); text = end + 1) {
        gs_json *call = gs_json_parse(doc, text, (size_t)(end - text), error);
        if (!call) {
            return false;
        }
        stored->count += sketches_of(gs_json_push(doc, calls, call));
    }
    if (!gs_file_read(gs_json_format(doc, "%s/%s.sketches", folder, stem), SIZE_MAX / 4, sketches,
                      error)) {
        return false;
    }
    bool is_whole = sketches->length >= stored->count * sizeof(gs_sketch);
    sketches->length = is_whole ? stored->count * sizeof(gs_sketch) : 0;
    return is_whole || gs_fail(error, GRADSAN_IO_ERROR, "a run's sketches were cut short");
}

bool gs_stored_run_load(gs_json_doc *doc, const char *folder, gs_stored_run *stored,
                        gradsan_error *error) {
    const gs_json *names = gs_folder_names(doc, folder, CALLS);
    gs_json *found = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(names); i++) {
        const char *name = gs_json_as_string(gs_json_at(names, i), CALLS);
        const char *stem = gs_json_format(doc, "%.*s", (int)(strlen(name) - strlen(CALLS)), name);
        gs_json *who = gs_record_file(doc, folder, gs_json_format(doc, "%s.who", stem));
        who = gs_json_push(doc, found, who ? who : gs_json_object(doc));
        gs_json_set_string(doc, who, "stem", stem);
    }
    gs_json_sort(doc, found, has_lower_rank);
    *stored = (gs_stored_run){.processes = gs_json_array(doc)};
    gs_text sketches = {0};
    bool loaded = true;
    for (size_t i = 0; loaded && i < gs_json_count(found); i++) {
        loaded = add_process(doc, folder, gs_json_at(found, i), stored, &sketches, error);
    }
    stored->sketches = loaded ? gs_json_allocate(doc, stored->count + 1, sizeof(gs_sketch)) : NULL;
    if (stored->sketches && sketches.data) {
        memcpy(stored->sketches, sketches.data, sketches.length);
    }
    gs_text_free(&sketches);
    return loaded && (!gs_json_failed(doc) || gs_no_memory(error));
}

/* ---- To pieces ---- */

typedef struct reader {
    gs_json_doc *doc;
    gs_sketched_run *run;
    gs_sketch *next;
    gs_piece *pieces; /* of the process */
    int64_t rank;
    int64_t *latest_ranks; /* that each step has heard from */
} reader;

static int64_t number_below(const gs_json *value, double limit) {
    int64_t number = -1;
    return gs_json_as_integer(value, &number) && number >= 0 && (double)number < limit ? number
                                                                                       : -1;
}

static int floating_dtype(const gs_json *entry, const char *key) {
    int dtype = gs_dtype_named(gs_json_get_string(entry, key, ""));
    return dtype <= GRADSAN_BFLOAT16 ? dtype : -1;
}

static bool is_fingerprint(const gs_sketch *sketch, int64_t count) {
    for (int i = 0; i < GS_KEYED_BUCKETS; i++) {
        if (!(fabs(sketch->keyed[i]) <= (double)count)) {
            return false;
        }
    }
    return sketch->squares == (double)count;
}

static bool add_piece(reader *from, const gs_json *label, int64_t step) {
    int64_t count = number_below(gs_json_get(label, "count"), MOST_ELEMENTS);
    int dtype = floating_dtype(label, "dtype");
    gs_piece *piece = &from->run->pieces[from->run->count++];
    *piece = (gs_piece){
        .name = gs_words(label, "name"),
        .label = label,
        .count = count,
        .rank = from->rank,
        .first = step,
        .last = step,
        .dtype = (gradsan_dtype)(dtype < 0 ? 0 : dtype),
        .fingerprint = from->next,
        .weights = from->next + 1,
        .steps = gs_json_allocate(from->doc, (size_t)from->run->steps, sizeof(gs_piece_step))};
    from->next += 2;
    return piece->name && piece->steps && count > 0 && dtype >= 0 &&
           is_fingerprint(piece->fingerprint, count) &&
           (!gs_has(label, "offset") ||
            number_below(gs_json_get(label, "offset"), MOST_ELEMENTS) >= 0);
}

/* A copy that is divided by `scale`, or NULL. */
static gs_sketch *unscaled(gs_json_doc *doc, const gs_sketch *sketch, double scale) {
    gs_sketch *copy = gs_json_allocate(doc, 1, sizeof *copy);
    for (int i = 0; copy && i < GS_KEYED_BUCKETS; i++) {
        copy->keyed[i] = sketch->keyed[i] / scale;
        copy->folded[i % GS_FOLDED_BUCKETS] = sketch->folded[i % GS_FOLDED_BUCKETS] / scale;
        copy->squares = sketch->squares / scale / scale;
    }
    return copy;
}

static bool add_to_update(gs_json_doc *doc, gs_piece_step *known, const gs_sketch *more) {
    gs_sketch *both = unscaled(doc, known->sketches[GS_UPDATE], 1);
    if (both) {
        double norms = sqrt(both->squares) + sqrt(more->squares); /* as if they were parallel */
        gs_sketch_add(known->sketches[GS_UPDATE] = both, more, 0);
        both->squares = norms * norms;
    }
    return both != NULL;
}

static bool add_edit(const reader *from, gs_piece *piece, gs_sketch edit) {
    edit.squares = 0;
    piece->is_edited = true;
    return piece->steps[piece->last].call &&
           add_to_update(from->doc, &piece->steps[piece->last], &edit);
}

/* Where two optimizers have one parameter, its updates add up. */
static bool add_step(reader *from, gs_piece *piece, int64_t step, gs_piece_step taken) {
    gs_piece_step *known = &piece->steps[step];
    double scale = gs_json_get_number(taken.call, "scale", 1);
    if (known->call) {
        return add_to_update(from->doc, known, taken.sketches[GS_UPDATE]);
    }
    from->run->facts[step].overflowed |= gs_json_get_bool(taken.call, "is_scaled", false) &&
                                         !isfinite(taken.sketches[GS_GRADIENT]->squares);
    if (scale != 1) {
        taken.sketches[GS_GRADIENT] = unscaled(from->doc, taken.sketches[GS_GRADIENT], scale);
    }
    *known = taken;
    piece->last = step > piece->last ? step : piece->last;
    return taken.sketches[GS_GRADIENT] != NULL;
}

static bool is_smaller(const gs_json *a, const gs_json *b) {
    return gs_json_as_number(a, 0) < gs_json_as_number(b, 0);
}

static void add_rates(gs_json_doc *doc, gs_json *all, const gs_json *rates) {
    for (size_t i = 0; i < gs_json_count(rates); i++) {
        bool is_new = isfinite(gs_figure_at(rates, i));
        for (size_t j = 0; j < gs_json_count(all); j++) {
            is_new &= gs_figure_at(all, j) != gs_figure_at(rates, i);
        }
        gs_json_push(doc, is_new ? all : NULL, gs_json_at(rates, i));
    }
}

static void add_facts(reader *from, const gs_json *call, int64_t step) {
    gs_sketched_run *run = from->run;
    gs_step_facts *facts = &run->facts[step];
    if (!facts->ranks || from->latest_ranks[step] != from->rank) {
        from->latest_ranks[step] = from->rank;
        run->ranks = ++facts->ranks > run->ranks ? facts->ranks : run->ranks;
    }
    double passes = fmin(fmax(gs_json_get_number(call, "passes", 0), 0), INT32_MAX);
    facts->dropped += gs_figure_at(gs_list(call, "dropped"), 1);
    facts->loss += passes > 0 ? gs_figure(call, "loss") : 0;
    if (facts->ranks == 1 && (passes > 0 || !facts->draws)) {
        facts->passes = (int64_t)passes;
        facts->dropout_calls = gs_figure_at(gs_list(call, "dropped"), 0);
        facts->draws = gs_json_get_string(call, "draws", "");
    }
    int precision = floating_dtype(call, "precision");
    run->precision = precision < 0 ? run->precision : gs_coarser(run->precision, precision);
    run->shuffles |= gs_json_get_bool(call, "shuffles", false);
    run->torch = run->torch ? run->torch : gs_words(call, "torch");
    run->device = run->device ? run->device : gs_words(call, "device");
    add_rates(from->doc, run->dropout, gs_list(call, "dropout"));
    run->has_batch_norm |= gs_json_get_bool(call, "has_batch_norm", false);
}

static void add_names(gs_json_doc *doc, gs_json *all, const gs_json *names) {
    for (size_t i = 0; i < gs_json_count(names); i++) {
        gs_add_once(doc, all, gs_json_as_string(gs_json_at(names, i), ""));
    }
}

static bool add_call(reader *from, const gs_json *call) {
    int64_t step = number_below(gs_json_get(call, "step"), (double)from->run->steps);
    const gs_json *labels = gs_list(call, "new"), *places = gs_list(call, "parameters");
    bool is_sound = step >= 0;
    for (size_t i = 0; is_sound && i < gs_json_count(labels); i++) {
        is_sound = add_piece(from, gs_json_at(labels, i), step);
    }
    size_t count = gs_json_count(places);
    double known = (double)(from->run->pieces + from->run->count - from->pieces);
    const gs_json *edited = gs_list(call, "edited"), *absent = gs_list(call, "absent");
    for (size_t i = 0, edits = 0, gaps = 0; is_sound && i < count; i++) {
        int64_t place = number_below(gs_json_at(places, i), known);
        int64_t group = number_below(gs_json_at(gs_list(call, "groups"), i), INT32_MAX);
        gs_piece_step taken = {{from->next + i, from->next + count + i},
                               call,
                               gs_json_at(gs_list(call, "settings"), (size_t)group),
                               gs_figure_at(absent, gaps) == (double)i};
        gaps += taken.is_absent;
        is_sound = place >= 0 &&
                   (gs_figure_at(edited, edits) != (double)i ||
                    add_edit(from, &from->pieces[place], from->next[2 * count + edits++])) &&
                   add_step(from, &from->pieces[place], step, taken);
    }
    from->next += 2 * count + gs_json_count(edited);
    if (is_sound) {
        add_facts(from, call, step);
    }
    return is_sound;
}

/* Sets `steps`, and gives the number of pieces; -1 if the calls do not fit the sketches. */
static int64_t survey(const gs_stored_run *stored, int64_t *steps) {
    size_t pieces = 0, sketches = 0, all_calls = 0;
    double last = -1;
    for (size_t i = 0; i < gs_json_count(stored->processes); i++) {
        const gs_json *calls = gs_list(gs_json_at(stored->processes, i), "calls");
        for (size_t j = 0; j < gs_json_count(calls); j++, all_calls++) {
            pieces += gs_json_count(gs_list(gs_json_at(calls, j), "new"));
            sketches += sketches_of(gs_json_at(calls, j));
            last = fmax(last, gs_figure(gs_json_at(calls, j), "step"));
        }
    }
    *steps = last < (double)all_calls ? (int64_t)last + 1 : 0;
    return sketches == stored->count ? (int64_t)pieces : -1;
}

bool gs_sketched_run_of(gs_json_doc *doc, const gs_stored_run *stored, gs_sketched_run *run,
                        gradsan_error *error) {
    *run = (gs_sketched_run){.precision = GRADSAN_FLOAT64,
                             .dropout = gs_json_array(doc),
                             .left_out = gs_json_array(doc),
                             .waiting = gs_json_array(doc),
                             .untrained = gs_json_array(doc)};
    int64_t pieces = survey(stored, &run->steps);
    run->pieces = gs_json_allocate(doc, (size_t)(pieces + 2), sizeof(gs_piece));
    run->facts = gs_json_allocate(doc, (size_t)run->steps + 1, sizeof(gs_step_facts));
    reader from = {.doc = doc,
                   .run = run,
                   .next = stored->sketches,
                   .latest_ranks = gs_json_allocate(doc, (size_t)run->steps + 1, sizeof(int64_t))};
    bool is_sound = pieces >= 0 && !gs_json_failed(doc);
    for (size_t i = 0; is_sound && i < gs_json_count(stored->processes); i++) {
        const gs_json *process = gs_json_at(stored->processes, i);
        const gs_json *calls = gs_list(process, "calls");
        from.pieces = run->pieces + run->count;
        from.rank = number_below(gs_json_get(process, "rank"), INT32_MAX);
        for (size_t j = 0; is_sound && j < gs_json_count(calls); j++) {
            is_sound = add_call(&from, gs_json_at(calls, j));
        }
        const gs_json *last = gs_json_at(calls, gs_json_count(calls) - 1);
        add_names(doc, run->left_out, gs_list(last, "left_out"));
        add_names(doc, run->waiting, gs_list(last, "waiting"));
        add_names(doc, run->untrained, gs_list(last, "untrained"));
    }
    for (int64_t step = 0; is_sound && step < run->steps; step++) {
        gs_step_facts *facts = &run->facts[step];
        facts->loss = facts->passes ? facts->loss / (double)facts->ranks : NAN;
        facts->draws = facts->draws ? facts->draws : "";
    }
    const gs_json *waited = run->waiting; /* A later process may have taken their step. */
    run->waiting = gs_json_array(doc);
    for (size_t i = 0; is_sound && i < gs_json_count(waited); i++) {
        bool waits = true;
        for (size_t j = 0; j < run->count; j++) {
            waits &= strcmp(run->pieces[j].name, gs_json_as_string(gs_json_at(waited, i), "")) != 0;
        }
        gs_json_push(doc, waits ? run->waiting : NULL, gs_json_at(waited, i));
    }
    gs_json_sort(doc, run->dropout, is_smaller);
    if (gs_json_failed(doc)) {
        return gs_no_memory(error);
    }
    return is_sound || gs_fail(error, GRADSAN_BAD_FORMAT, "its steps do not fit its sketches");
}
