#include "twins/compare.h"

#include "ledger/ledger.h"
#include "report/amend.h"
#include "report/query.h"
#include "tensor/dtype.h"
#include "twins/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* With a floor this wide, even a gradient of the wrong sign is no fault. */
#define POWERLESS_FLOOR 0.2

enum { VALUE, REFERENCE };

/* In the order of what tells most. */
typedef enum gap { UNREPEATABLE, MISALIGNED, MISSING, POWERLESS, GAP_COUNT } gap;

/* For each reason, the first step that it concerns, or infinity. */
typedef struct first_steps {
    double of[GAP_COUNT];
} first_steps;

typedef struct hearing {
    gs_json_doc *doc;
    const gs_json *request;
    const gs_json *pairs, *repeats, *floors; /* with the launches in place of their folders */
    gradsan_dtype precision;
    const char *process;
    gs_ledger *ledger;  /* of that process */
    double limits[2];   /* the steps from which it is UNREPEATABLE, and MISALIGNED */
    gs_json *sources;   /* its own: true once compared, and until then a POWERLESS step */
    first_steps gaps;   /* all that was left out */
    first_steps doubts; /* those gaps that rule out a pass */
    bool compared;      /* some gradient, with the power to find it wrong */
    gs_json *result;
} hearing;

static void mark(first_steps *steps, gap why, double step) {
    steps->of[why] = fmin(steps->of[why], step);
}

static double step_of(const gs_json *event) {
    return gs_json_get_number(event, "optimizer_step", 0);
}

static const char *source_of(const gs_json *event) {
    return gs_json_get_string(event, "source", "");
}

static bool has_gradients(const gs_json *event) {
    return gs_is(gs_json_at(gs_json_get(event, "tensors"), 0), "kind", "gradient");
}

static gs_json *load_pairs(gs_json_doc *doc, gs_json *loaded, const gs_json *folders) {
    gs_json *pairs = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(folders); i++) {
        gs_json *pair = gs_json_push(doc, pairs, gs_json_array(doc));
        for (size_t side = VALUE; side <= REFERENCE; side++) {
            const char *folder = gs_json_as_string(gs_json_at(gs_json_at(folders, i), side), "");
            gs_json *known = gs_json_get(loaded, folder);
            gs_json_push(doc, pair,
                         known ? known
                               : gs_json_set(doc, loaded, folder, gs_twin_load(doc, folder)));
        }
    }
    return pairs;
}

static const gs_json *process_of(const hearing *h, const gs_json *pair, size_t side) {
    return gs_json_get(gs_json_at(pair, side), h->process);
}

static const gs_json *events_of(const hearing *h, const gs_json *pair, size_t side) {
    return gs_json_get(process_of(h, pair, side), "events");
}

static const gs_json *tensors_of(const hearing *h, const gs_json *pair, size_t side,
                                 const char *event) {
    return gs_json_get(gs_json_get(events_of(h, pair, side), event), "tensors");
}

static gs_sketch sketch_of(const hearing *h, const gs_json *pair, size_t side, const char *event,
                           const char *key) {
    return (gs_sketch){process_of(h, pair, side),
                       gs_json_get(tensors_of(h, pair, side, event), key)};
}

/* A side that took steps, but not this one, has nothing to say. One that took none lost them. */
static bool has_say(const hearing *h, const gs_json *pair, const char *event) {
    bool lost_all = process_of(h, pair, VALUE) && !gs_json_count(events_of(h, pair, VALUE));
    return tensors_of(h, pair, REFERENCE, event) && (lost_all || tensors_of(h, pair, VALUE, event));
}

static bool measure(const hearing *h, const gs_json *pair, const char *event, const char *key,
                    gradsan_stats *stats) {
    return has_say(h, pair, event) &&
           gs_sketch_compare(sketch_of(h, pair, VALUE, event, key),
                             sketch_of(h, pair, REFERENCE, event, key), stats);
}

static bool differ_in_size(const hearing *h, const gs_json *pair, const char *event,
                           const char *key) {
    const gs_json *ours = sketch_of(h, pair, VALUE, event, key).tensor;
    const gs_json *theirs = sketch_of(h, pair, REFERENCE, event, key).tensor;
    return ours && theirs && !gs_agree(ours, theirs, "elements");
}

/* By all the event's tensors together, since one alone may be nothing but noise. */
static bool repeats(const hearing *h, const gs_json *pair, const char *event) {
    const gs_json *tensors = tensors_of(h, pair, REFERENCE, event);
    double distance = 0, norm = 0;
    bool same_kind = tensors_of(h, pair, VALUE, event) != NULL;
    for (size_t i = 0; i < gs_json_count(tensors); i++) {
        gradsan_stats stats;
        const char *key = gs_json_key_at(tensors, i);
        if (measure(h, pair, event, key, &stats)) {
            distance = hypot(distance, stats.distance);
            norm = hypot(norm, stats.reference_norm);
            same_kind = same_kind && !stats.nonfinite_mismatches;
        }
        same_kind = same_kind && !differ_in_size(h, pair, event, key);
    }
    return same_kind && distance <= gs_least_bar(h->precision) * norm;
}

static bool is_aligned(const hearing *h, const gs_json *pair, const char *event) {
    const gs_json *ours = gs_json_get(events_of(h, pair, VALUE), event);
    return !ours || gs_agree(ours, gs_json_get(events_of(h, pair, REFERENCE), event), "draws");
}

static double first_step_unless(const hearing *h, const gs_json *pairs,
                                bool (*holds)(const hearing *, const gs_json *, const char *)) {
    double first = INFINITY;
    for (size_t i = 0; i < gs_json_count(pairs); i++) {
        const gs_json *pair = gs_json_at(pairs, i), *events = events_of(h, pair, REFERENCE);
        for (size_t j = 0; j < gs_json_count(events); j++) {
            double step = step_of(gs_json_at(events, j));
            first = step < first && !holds(h, pair, gs_json_key_at(events, j)) ? step : first;
        }
    }
    return first;
}

static void hear_tensor(const hearing *h, gs_trial *trial, int32_t place, const char *event,
                        const char *key) {
    gradsan_stats stats;
    for (size_t i = 0; i < gs_json_count(h->pairs); i++) {
        if (measure(h, gs_json_at(h->pairs, i), event, key, &stats)) {
            gs_trial_offer(trial, place, &stats);
        }
    }
    if (!trial->tensors[place].compared && differ_in_size(h, gs_json_at(h->pairs, 0), event, key)) {
        gs_trial_declare(trial, place, GRADSAN_FAULT, "it has another shape");
    }
    const gs_json *const samples[] = {h->repeats, h->floors};
    for (size_t kind = 0; kind < GS_COUNT(samples); kind++) {
        for (size_t i = 0; i < gs_json_count(samples[kind]); i++) {
            if (measure(h, gs_json_at(samples[kind], i), event, key, &stats)) {
                gs_trial_widen(trial, place, &stats);
            }
        }
    }
}

/* Returns the labels. The compiled side knows more of a tensor, so its entry is preferred. */
static gs_json *fill_trial(const hearing *h, gs_trial *trial, const char *event) {
    const gs_json *pair = gs_json_at(h->pairs, 0), *ours = tensors_of(h, pair, VALUE, event);
    gs_json *labels = gs_json_array(h->doc);
    for (size_t side = VALUE; side <= REFERENCE; side++) {
        const gs_json *tensors = tensors_of(h, pair, side, event);
        for (size_t i = 0; i < gs_json_count(tensors); i++) {
            const char *key = gs_json_key_at(tensors, i);
            gs_json *label = gs_json_at(tensors, i);
            int dtype = gs_dtype_named(gs_json_get_string(label, "dtype", ""));
            int32_t place =
                side == REFERENCE && gs_json_get(ours, key)
                    ? -1
                    : gs_trial_add(trial, (gradsan_dtype)dtype, gs_is(label, "kind", "gradient"));
            if (place >= 0) {
                gs_json_push(h->doc, labels, label);
                hear_tensor(h, trial, place, event, key);
            }
        }
    }
    return labels;
}

static gs_json *cause_of(const hearing *h, const gs_trial *trial, const gs_json *labels) {
    gs_json *cause = gs_json_copy(h->doc, gs_json_get(h->request, "cause"));
    const gs_json *site = NULL;
    double worst = 0;
    for (int32_t i = 0; i < trial->count && !gs_has(cause, "line"); i++) {
        const gs_judgement *judgement = &trial->tensors[i].judgement;
        const gs_json *label = gs_json_at(labels, (size_t)i);
        if (gs_has(label, "site") && judgement->error > worst &&
            (!site || judgement->verdict != GRADSAN_PASS)) {
            site = gs_json_get(label, "site");
            worst = judgement->verdict != GRADSAN_PASS ? judgement->error : 0;
        }
    }
    for (size_t i = 0; i < gs_json_count(site); i++) {
        gs_copy_member(h->doc, cause, site, gs_json_key_at(site, i));
    }
    return cause;
}

static void leave_out(hearing *h, const gs_json *event, gap why) {
    bool is_known = gs_json_get_bool(h->sources, source_of(event), false);
    mark(&h->gaps, why, step_of(event));
    if (why == POWERLESS) {
        /* Ties among fresh weights can widen the floor of the first steps alone. */
        if (!gs_has(h->sources, source_of(event))) {
            gs_json_set_number(h->doc, h->sources, source_of(event), step_of(event));
        }
    } else if (has_gradients(event) && (!is_known || why == MISSING)) {
        mark(&h->doubts, why, step_of(event));
    }
}

/* The ledger gets the event's place as its step, which `collect` turns into the event's numbers. */
static void enter(hearing *h, const gs_trial *trial, gs_json *labels, const gs_json *event,
                  size_t place) {
    gs_json *context = gs_json_object(h->doc);
    gs_json_set_string(h->doc, context, "check", "eager");
    gs_copy_member(h->doc, context, h->request, "against");
    gs_json_set_number(h->doc, context, "step", (double)place);
    gs_json_set_bool(h->doc, context, "lenient", true);
    gs_copy_member(h->doc, context, h->request, "warn_only");
    gs_json_set(h->doc, context, "cause", cause_of(h, trial, labels));
    gs_json_set(h->doc, context, "tensors", labels);
    char *text = gs_json_dump(h->doc, context, NULL);
    char *news = text ? gs_ledger_enter(h->ledger, trial, text, NULL) : NULL;
    int32_t powerless = 0, gradients = 0;
    for (int32_t i = 0; news && i < trial->count; i++) {
        const gs_defendant *one = &trial->tensors[i];
        gradients += one->compared && one->is_gradient;
        powerless += one->compared && one->is_gradient && one->judgement.floor >= POWERLESS_FLOOR;
    }
    if (!news) {
        leave_out(h, event, MISSING);
    } else if (2 * powerless > gradients) {
        leave_out(h, event, POWERLESS);
    } else if (gradients) {
        h->compared = true;
        gs_json_set_bool(h->doc, h->sources, source_of(event), true);
    }
    free(text);
    free(news);
}

static bool all_agree(const hearing *h, const gs_trial *trial) {
    bool agree = true;
    for (int32_t i = 0; i < trial->count; i++) {
        const gs_defendant *one = &trial->tensors[i];
        agree = agree && (!one->compared || one->judgement.error < gs_least_bar(h->precision));
    }
    return agree;
}

static void hear_event(hearing *h, const gs_json *events, size_t place) {
    const char *name = gs_json_key_at(events, place);
    const gs_json *event = gs_json_at(events, place);
    gs_trial *trial = gs_trial_new(h->precision, GS_FLOOR_MEASURED);
    if (!trial || !has_say(h, gs_json_at(h->pairs, 0), name)) {
        leave_out(h, event, MISSING);
        gs_trial_free(trial);
        return;
    }
    gs_json *labels = fill_trial(h, trial, name);
    (void)gs_trial_judge(trial, NULL);
    gap why = step_of(event) >= h->limits[UNREPEATABLE] ? UNREPEATABLE : MISALIGNED;
    if (step_of(event) >= h->limits[why] && !all_agree(h, trial)) {
        leave_out(h, event, why);
    } else {
        enter(h, trial, labels, event, place);
    }
    gs_trial_free(trial);
}

/* A sketch does not tell which elements differ. */
static void blur(gs_json_doc *doc, gs_json *tensor) {
    static const char *const keys[] = {"max_error", "max_index",     "nan",
                                       "inf",       "reference_nan", "reference_inf"};
    for (size_t i = 0; i < GS_COUNT(keys) && gs_json_get(tensor, "name"); i++) {
        gs_json_set(doc, tensor, keys[i], gs_json_null(doc));
    }
}

static void collect(hearing *h, const gs_json *process) {
    static const char *const lists[] = {"tensors", "findings"};
    char *text = gs_ledger_report(h->ledger, NULL);
    const gs_json *report = text ? gs_json_parse(h->doc, text, strlen(text), NULL) : NULL;
    if (!report) {
        mark(&h->doubts, MISSING, 0);
    }
    free(text);
    for (size_t i = 0; i < GS_COUNT(lists); i++) {
        const gs_json *entries = gs_list(report, lists[i]);
        for (size_t j = 0; j < gs_json_count(entries); j++) {
            gs_json *entry = gs_json_at(entries, j);
            if (gs_report_verdict(entry) != GRADSAN_PASS) {
                size_t place = (size_t)gs_json_get_number(entry, "step", 0);
                const gs_json *event = gs_json_at(gs_json_get(process, "events"), place);
                gs_copy_member(h->doc, entry, event, "step");
                gs_copy_member(h->doc, entry, event, "optimizer_step");
                blur(h->doc, entry);
                gs_copy_member(h->doc, entry, process, "rank");
                gs_json_push(h->doc, gs_list(h->result, lists[i]), entry);
            }
        }
    }
}

static void hear_process(hearing *h, const gs_json *process) {
    h->ledger = gs_ledger_new("check", "", NULL);
    if (!h->ledger) {
        mark(&h->doubts, MISSING, 0);
        return;
    }
    h->sources = gs_json_object(h->doc);
    h->limits[UNREPEATABLE] = first_step_unless(h, h->repeats, repeats);
    h->limits[MISALIGNED] = first_step_unless(h, h->pairs, is_aligned);
    const gs_json *events = gs_json_get(process, "events");
    for (size_t i = 0; i < gs_json_count(events); i++) {
        hear_event(h, events, i);
    }
    for (size_t i = 0; i < gs_json_count(h->sources); i++) {
        const char *source = gs_json_key_at(h->sources, i);
        mark(&h->doubts, POWERLESS, gs_json_get_number(h->sources, source, INFINITY));
    }
    collect(h, process);
    gs_ledger_free(h->ledger);
}

/* Those that the judged launch took, and its reference did not. */
static void find_extra_steps(hearing *h) {
    const gs_json *pair = gs_json_at(h->pairs, 0), *processes = gs_json_at(pair, VALUE);
    h->sources = NULL;
    for (size_t i = 0; i < gs_json_count(processes); i++) {
        h->process = gs_json_key_at(processes, i);
        const gs_json *events = events_of(h, pair, VALUE);
        for (size_t j = 0; j < gs_json_count(events); j++) {
            if (!tensors_of(h, pair, REFERENCE, gs_json_key_at(events, j))) {
                leave_out(h, gs_json_at(events, j), MISSING);
            }
        }
    }
}

static const struct {
    const char *reason, *advice;
} GAPS[] = {
    {"the script does not repeat: two runs from the same seeds got other gradients",
     "Seed it from neither the clock nor os.urandom, import torch before you draw a random "
     "number, and try torch.use_deterministic_algorithms(True)."},
    {"the two runs drew other random numbers",
     "Check it with dropout and other random operators turned off."},
    {"the two runs did not take the same steps",
     "Let neither the clock nor chance decide its steps, or stop before that one with --steps."},
    {"rounding alone changes most gradients too much",
     "Check it in a wider dtype, or from trained weights."}};

static gap earliest(const first_steps *steps) {
    gap first = UNREPEATABLE;
    for (gap why = UNREPEATABLE; why < GAP_COUNT; why++) {
        first = steps->of[why] < steps->of[first] ? why : first;
    }
    return first;
}

static void tell_gaps(const hearing *h) {
    const char *against = gs_json_get_string(h->request, "against", "another run");
    bool has_doubt = isfinite(h->doubts.of[earliest(&h->doubts)]);
    const first_steps *steps = has_doubt ? &h->doubts : &h->gaps;
    gap why = earliest(steps);
    double step = steps->of[why];
    gs_text text = {0};
    if (has_doubt) {
        gs_text_format(&text, "At step %.0f, gradients could not be compared with %s, as %s. %s",
                       step, against, GAPS[why].reason, GAPS[why].advice);
    } else if (!h->compared) {
        gs_text_format(&text,
                       "Nothing could be compared with %s, as no optimizer or leaf tensor got a "
                       "gradient. Raise --steps, or put the step in a case file and check that.",
                       against);
    } else if (isfinite(step)) {
        gs_text_format(&text, "Gradients were compared with %s", against);
        if (step > 0) {
            gs_text_format(&text, " up to step %.0f", step - 1);
        }
        gs_text_format(&text, ". From step %.0f on, not all could be, as %s.", step,
                       GAPS[why].reason);
    }
    bool blocks = has_doubt || !h->compared;
    const char *sentence = text.failed ? "Memory ran out." : text.data;
    gs_json_set_string(h->doc, h->result, "doubt", blocks ? sentence : NULL);
    gs_json_set_string(h->doc, h->result, "left_out", !blocks && text.length ? sentence : NULL);
    gs_json_set_bool(h->doc, h->result, "misaligned", isfinite(step) && why == MISALIGNED);
    gs_text_free(&text);
}

gs_json *gs_twins_compare(gs_json_doc *doc, const gs_json *request) {
    gs_json *loaded = gs_json_object(doc);
    int precision = gs_dtype_named(gs_json_get_string(request, "precision", ""));
    hearing h = {.doc = doc,
                 .request = request,
                 .pairs = load_pairs(doc, loaded, gs_list(request, "pairs")),
                 .repeats = load_pairs(doc, loaded, gs_list(request, "repeats")),
                 .floors = load_pairs(doc, loaded, gs_list(request, "floors")),
                 .precision = precision < 0 ? GRADSAN_FLOAT32 : (gradsan_dtype)precision,
                 .gaps = {{INFINITY, INFINITY, INFINITY, INFINITY}},
                 .doubts = {{INFINITY, INFINITY, INFINITY, INFINITY}},
                 .result = gs_json_object(doc)};
    gs_report_list(doc, h.result, "tensors");
    gs_report_list(doc, h.result, "findings");
    const gs_json *processes = gs_json_at(gs_json_at(h.pairs, 0), REFERENCE);
    for (size_t i = 0; i < gs_json_count(processes); i++) {
        h.process = gs_json_key_at(processes, i);
        hear_process(&h, gs_json_at(processes, i));
    }
    gs_json_sort(doc, gs_list(h.result, "findings"), gs_is_more_severe);
    find_extra_steps(&h);
    tell_gaps(&h);
    return h.result;
}

char *gs_twins_compare_json(const char *request, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *parsed = gs_json_parse(doc, request, strlen(request), error);
    char *text = parsed ? gs_json_dump(doc, gs_twins_compare(doc, parsed), error) : NULL;
    gs_json_doc_free(doc);
    return text;
}
