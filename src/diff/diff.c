/* The steps of a comparison, and the parts of the report that speak of all its tensors. */
#include "diff/diff.h"

#include <math.h>
#include <stdlib.h>

#include "diff/match.h"
#include "io/formats.h"
#include "report/amend.h"
#include "report/query.h"

/* With a floor this high, even a tensor of zeros passes. */
#define DISTANT_REFERENCE 0.25

#define NEGLIGIBLE_SHARE 0.01
#define ALIGNED_COSINE 0.99

static const char NO_REFERENCE[] =
    "Without a reference, B is allowed only the rounding of the dtype that it was saved in. That "
    "tells little: a healthy computation can amplify rounding far beyond it, an error that A and B "
    "share stays unseen, and nothing says which of them is right. Pass a float64 run as "
    "--reference.";

/* Each cause makes one finding. */
typedef enum cause {
    WRONG_VALUES,
    OTHER_SHAPE,
    ONLY_IN_A,
    ONLY_IN_B,
    DOUBTFUL_VALUES,
    CAUSES
} cause;

static const char *const MESSAGES[CAUSES] = {
    [WRONG_VALUES] = "Values differ by more than rounding explains.",
    [OTHER_SHAPE] = "Shapes differ between A and B.",
    [ONLY_IN_A] = "Tensors of A are missing from B.",
    [ONLY_IN_B] = "Tensors of B are missing from A.",
    [DOUBTFUL_VALUES] = "Values differ by a little more than rounding explains.",
};

static cause cause_of(const gs_match *match, gradsan_verdict verdict) {
    if (verdict != GRADSAN_FAULT) {
        return verdict == GRADSAN_WARN ? DOUBTFUL_VALUES : CAUSES;
    }
    if (!match->sides[GS_A] || !match->sides[GS_B]) {
        return match->sides[GS_A] ? ONLY_IN_A : ONLY_IN_B;
    }
    return gs_is_comparable(match) ? WRONG_VALUES : OTHER_SHAPE;
}

static void add_finding(gs_json_doc *doc, gs_json *report, const gs_json *entries,
                        const char *message) {
    static const char *const UNKNOWN[] = {"stage", "mechanism",      "file", "line",
                                          "step",  "optimizer_step", "rank"};
    const gs_json *worst = gs_json_at(entries, 0);
    gs_json *finding = gs_json_push(doc, gs_list(report, "findings"), gs_json_object(doc));
    gs_json_set(doc, finding, "verdict", gs_json_get(worst, "verdict"));
    gs_json_set_string(doc, finding, "check", "diff");
    gs_json_set(doc, finding, "tensor", gs_json_get(worst, "name"));
    gs_json *names = gs_json_set(doc, finding, "tensors", gs_json_array(doc));
    for (size_t i = 0; i < gs_json_count(entries); i++) {
        gs_json_push(doc, names, gs_json_get(gs_json_at(entries, i), "name"));
    }
    gs_json_set_string(doc, finding, "message", message);
    gs_json_set_bool(doc, finding, "confirmed", false);
    for (size_t i = 0; i < GS_COUNT(UNKNOWN); i++) {
        gs_json_set_string(doc, finding, UNKNOWN[i], NULL);
    }
}

static void add_tensors(gs_json_doc *doc, gs_json *report, const gs_match *matches, size_t count,
                        bool has_reference) {
    gs_json *entries = gs_json_array(doc);
    for (size_t i = 0; i < count; i++) {
        gs_json_push(doc, entries, gs_judge_match(doc, &matches[i], has_reference));
    }
    gs_ranked *order = gs_json_allocate(doc, count, sizeof *order);
    if (!order || gs_json_failed(doc)) {
        return;
    }
    gs_rank_tensors(entries, order);
    gs_json *by_cause[CAUSES + 1] = {NULL};
    for (int kind = 0; kind < CAUSES; kind++) {
        by_cause[kind] = gs_json_array(doc);
    }
    for (size_t i = 0; i < count; i++) {
        gs_json *entry = gs_json_push(doc, gs_list(report, "tensors"), order[i].tensor);
        gs_json_push(doc, by_cause[cause_of(&matches[order[i].index], gs_report_verdict(entry))],
                     entry);
    }
    for (int kind = 0; kind < CAUSES; kind++) {
        if (gs_json_count(by_cause[kind])) {
            add_finding(doc, report, by_cause[kind], MESSAGES[kind]);
        }
    }
}

/* Whether A is too far from the reference for that distance to bound anything. */
static bool is_distant(const gs_match *match) {
    return match->a_to_reference.error >= DISTANT_REFERENCE;
}

/* Whether A is the rounding noise around a true 0, and not just the reference at another scale. */
static bool is_noise_around_zero(const gs_match *match) {
    const gradsan_stats *own = &match->a_to_reference;
    bool aligned = own->count > 2 && fabs(own->cosine) >= ALIGNED_COSINE;
    return own->reference_norm <= NEGLIGIBLE_SHARE * own->norm && !aligned;
}

/* A reference that is far from A everywhere, as another run's or an unscaled one is, would excuse
 * any B. */
static bool reference_excuses_anything(const gs_match *matches, size_t count) {
    bool excused = false;
    for (const gs_match *match = matches; match < matches + count; match++) {
        if (!gs_uses_reference(match) || match->a_to_reference.norm == 0) {
            continue;
        }
        if (!is_distant(match)) {
            return false;
        }
        excused |= match->b_to_a.error >= DISTANT_REFERENCE && !is_noise_around_zero(match);
    }
    return excused;
}

static void add_check(gs_json_doc *doc, gs_json *report, size_t compared) {
    gs_json *check = gs_json_push(doc, gs_list(report, "checks"), gs_json_object(doc));
    gs_json_set_string(doc, check, "name", "diff");
    gs_json_set_string(doc, check, "graph", NULL);
    gs_json_set_bool(doc, check, "ran", compared > 0);
    gs_json_set_string(doc, check, "reason",
                       compared ? NULL : "A and B have no tensor in common that can be compared");
}

/* The report's verdict is its worst tensor's, unless something keeps it from being earned. */
static void conclude(gs_json_doc *doc, gs_json *report, const gs_match *matches, size_t count) {
    const gs_json *tensors = gs_list(report, "tensors");
    const gs_json *worst = gs_json_at(tensors, 0);
    for (size_t i = 1; i < gs_json_count(tensors); i++) {
        worst = gs_worse_outcome(worst, gs_json_at(tensors, i));
    }
    gs_text blocker = {0};
    if (!worst) {
        gs_text_add(&blocker, "A and B hold no tensors");
    } else if (gs_report_verdict(worst) == GRADSAN_INCONCLUSIVE) {
        gs_text_format(&blocker, "%s cannot be compared: %s", gs_json_get_string(worst, "name", ""),
                       gs_json_get_string(worst, "note", ""));
    } else if (!gs_is(worst, "verdict", "fault") && reference_excuses_anything(matches, count)) {
        gs_text_add(&blocker,
                    "B differs from A, and the reference is too far from A to judge it by");
    }
    bool is_blocked = blocker.length || blocker.failed;
    gs_report_set_verdict(doc, report, is_blocked ? GRADSAN_INCONCLUSIVE : gs_report_verdict(worst),
                          blocker.data);
    gs_text_free(&blocker);
}

static gs_text listing(const char *opening, const gs_json *paths) {
    enum { MOST_NAMED = 3 };
    size_t count = gs_json_count(paths);
    gs_text note = {0};
    for (size_t i = 0; i < count && i < MOST_NAMED; i++) {
        gs_text_format(&note, "%s%s", i ? ", " : opening,
                       gs_json_as_string(gs_json_at(paths, i), ""));
    }
    if (count > MOST_NAMED) {
        gs_text_format(&note, " and %zu more", count - MOST_NAMED);
    }
    if (count) {
        gs_text_add(&note, ".");
    }
    return note;
}

static void tell_left_out(gs_json_doc *doc, gs_json *report, const gs_tensor_set *set,
                          bool is_compared) {
    gs_text others = listing("Not read as tensors: ", set->left_out);
    gs_text unread = listing("Not read, though they may hold tensors: ", set->unread);
    if (unread.length && is_compared && !gs_report_blocker(report)) {
        gs_report_mark_inconclusive(doc, report, unread.data);
    }
    if (gs_is(report, "reason", unread.data ? unread.data : "")) {
        gs_text_free(&unread);
    }
    gs_report_take_note(doc, report, &unread);
    gs_report_take_note(doc, report, &others);
}

/* Says where the reference could not help. */
static void note_reference(gs_json_doc *doc, gs_json *report, const gs_match *matches, size_t count,
                           size_t compared) {
    size_t used = 0;
    size_t distant = 0;
    for (size_t i = 0; i < count; i++) {
        used += gs_uses_reference(&matches[i]);
        distant += is_distant(&matches[i]);
    }
    gs_text note = {0};
    if (used < compared) {
        gs_text_format(&note,
                       "The reference has no counterpart for %zu of %zu tensors. For those, B is "
                       "judged against A by the dtype's rounding alone, which tells little.",
                       compared - used, compared);
        gs_report_take_note(doc, report, &note);
    }
    if (distant) {
        gs_text_format(&note,
                       "A itself is %g %% or more from the reference in %zu of %zu tensors, so B "
                       "can hardly fail there. Either their true value is 0, or A or the "
                       "reference is wrong.",
                       100 * DISTANT_REFERENCE, distant, used);
        gs_report_take_note(doc, report, &note);
    }
}

static gs_json *make_report(gs_json_doc *doc, const char *const *paths, const gs_tensor_set *sets,
                            const gs_match *matches, size_t count) {
    size_t compared = 0;
    for (size_t i = 0; i < count; i++) {
        compared += gs_is_comparable(&matches[i]);
    }
    gs_text subject = {0};
    gs_text_format(&subject, "%s (A) and %s (B)", paths[GS_A], paths[GS_B]);
    gs_json *report = gs_report_new(doc, "diff", subject.data);
    gs_text_free(&subject);
    add_tensors(doc, report, matches, count, paths[GS_REFERENCE] != NULL);
    add_check(doc, report, compared);
    conclude(doc, report, matches, count);
    gs_json_set(doc, report, "notes", gs_json_array(doc));
    if (paths[GS_REFERENCE]) {
        note_reference(doc, report, matches, count, compared);
    } else {
        gs_report_add_note(doc, report, NO_REFERENCE);
    }
    for (int side = 0; side < GS_SIDES; side++) {
        tell_left_out(doc, report, &sets[side], side != GS_REFERENCE);
    }
    return report;
}

gs_json *gs_diff(gs_json_doc *doc, const char *a, const char *b, const char *reference,
                 const gs_indexer *indexer, gradsan_error *error) {
    const char *paths[GS_SIDES] = {a, b, reference};
    gs_json_doc *arena = gs_json_doc_new();
    gs_tensor_set sets[GS_SIDES];
    bool ok = (a && b) || gs_fail(error, GRADSAN_BAD_ARGUMENT, "A and B must not be NULL");
    for (int side = 0; side < GS_SIDES; side++) {
        sets[side] = (gs_tensor_set){.arena = arena, .indexer = indexer};
        ok = ok && (!paths[side] || gs_tensor_set_open(&sets[side], paths[side], error));
    }
    size_t count = 0;
    gs_match *matches = ok ? gs_match_names(arena, sets, &count, error) : NULL;
    ok = matches && gs_measure_matches(matches, count, error);
    gs_json *report = ok ? make_report(doc, paths, sets, matches, count) : NULL;
    if (ok && (gs_json_failed(doc) || gs_json_failed(arena))) {
        gs_no_memory(error);
        report = NULL;
    }
    free(matches);
    for (int side = 0; side < GS_SIDES; side++) {
        gs_tensor_set_free(&sets[side]);
    }
    gs_json_doc_free(arena);
    return report;
}
