/* The verdict on one match, as an entry of the report. */
#include <inttypes.h>
#include <math.h>

#include "diff/match.h"
#include "judge/verdict.h"
#include "report/amend.h"
#include "tensor/dtype.h"

/* The dtype whose rounding is largest; a discrete one only if all are. */
static gradsan_dtype coarsest_dtype(const gs_match *match, int sides) {
    gradsan_dtype coarsest = match->sides[GS_A]->dtype;
    for (int side = GS_B; side < sides; side++) {
        if (gs_unit_roundoff(match->sides[side]->dtype) > gs_unit_roundoff(coarsest)) {
            coarsest = match->sides[side]->dtype;
        }
    }
    return coarsest;
}

/* What rounding does to numbers so small that the dtype spaces them evenly. */
static double underflow_noise(gradsan_dtype dtype, int64_t count) {
    return gs_dtype(dtype)->smallest * sqrt((double)count / 12);
}

/* No peer scale is given: tensors that share a file need not have been computed together. */
static gs_evidence evidence_of(const gs_match *match) {
    gradsan_dtype dtype = coarsest_dtype(match, GS_REFERENCE);
    gs_evidence evidence = {.stats = match->b_to_a, .dtype = dtype, .precision = dtype};
    evidence.floor = underflow_noise(dtype, match->b_to_a.count);
    const gradsan_stats *own = &match->a_to_reference;
    bool discrete = gs_unit_roundoff(dtype) == 0;
    bool a_is_exact = own->distance == 0 && !own->unequal && !own->nonfinite_mismatches;
    if (!gs_uses_reference(match) || (discrete && a_is_exact)) {
        return evidence;
    }
    evidence.stats = match->b_to_reference;
    evidence.dtype = coarsest_dtype(match, GS_SIDES);
    evidence.floor = fmax(evidence.floor, own->distance);
    evidence.floor_overflows = own->nonfinite_mismatches && !match->b_to_a.nonfinite_mismatches;
    if (discrete) {
        /* Indices that A itself gets wrong show that rounding moves them. */
        evidence.floor =
            gs_unit_roundoff(evidence.dtype) == 0 ? (double)own->unequal : own->distance;
        evidence.precision = GRADSAN_FLOAT32;
    }
    return evidence;
}

static void add_phrase(gs_text *note, const char *phrase) {
    if (phrase) {
        gs_text_format(note, "%s%s", note->length ? "; " : "", phrase);
    }
}

static void add_shape(gs_text *note, const gs_stored_tensor *tensor) {
    gs_text_add(note, "[");
    for (int axis = 0; axis < tensor->rank; axis++) {
        gs_text_format(note, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    }
    gs_text_add(note, "]");
}

static gradsan_verdict explain_incomparable(const gs_match *match, gs_text *note) {
    const gs_stored_tensor *a = match->sides[GS_A];
    const gs_stored_tensor *b = match->sides[GS_B];
    if (match->is_spare) {
        gs_text_add(note,
                    a ? "tied in A, and stored once in B" : "tied in B, and stored once in A");
        return GRADSAN_PASS;
    }
    if (!a || !b) {
        gs_text_add(note, a ? "missing from B" : "missing from A");
        return GRADSAN_FAULT;
    }
    if (!gs_same_shape(a, b) && !a->unsupported && !b->unsupported) {
        gs_text_add(note, "shapes differ: ");
        add_shape(note, a);
        gs_text_add(note, " in A, ");
        add_shape(note, b);
        gs_text_add(note, " in B");
        return GRADSAN_FAULT;
    }
    gs_text_add(note, a->unsupported ? a->unsupported : b->unsupported);
    return GRADSAN_INCONCLUSIVE;
}

static void explain_comparison(const gs_match *match, bool has_reference, gs_text *note) {
    const gs_stored_tensor *a = match->sides[GS_A];
    const gs_stored_tensor *b = match->sides[GS_B];
    const gs_stored_tensor *reference = match->sides[GS_REFERENCE];
    add_phrase(note, a->count == 0 ? "empty" : NULL);
    if (a->dtype != b->dtype) {
        add_phrase(note, gs_dtype(a->dtype)->name);
        gs_text_format(note, " in A, %s in B", gs_dtype(b->dtype)->name);
    }
    if (has_reference && !gs_uses_reference(match)) {
        add_phrase(note, !reference               ? "missing from the reference"
                         : reference->unsupported ? "the reference's dtype is not supported"
                                                  : "the reference has another shape");
    }
    if (match->a_to_reference.nonfinite_mismatches) {
        add_phrase(note, "A and the reference differ in NaN or infinity");
    }
}

static void set_type(gs_json_doc *doc, gs_json *entry, const gs_stored_tensor *tensor) {
    if (!tensor->unsupported) {
        gs_json_set_string(doc, entry, "dtype", gs_dtype(tensor->dtype)->name);
    }
    gs_json *shape = gs_json_set(doc, entry, "shape", gs_json_array(doc));
    for (int axis = 0; axis < tensor->rank; axis++) {
        gs_json_push(doc, shape, gs_json_integer(doc, tensor->shape[axis]));
    }
}

gs_json *gs_judge_match(gs_json_doc *doc, const gs_match *match, bool has_reference) {
    gs_text note = {0};
    gs_evidence evidence = {0};
    gs_judgement judgement = {.error = NAN, .floor = NAN};
    if (gs_is_comparable(match)) {
        evidence = evidence_of(match);
        judgement = gs_judge(&evidence);
        /* A checkpoint may hold an infinite loss or bound, and then that is its value. */
        if (judgement.verdict == GRADSAN_INCONCLUSIVE && !evidence.stats.nan &&
            !evidence.stats.nonfinite_mismatches && evidence.stats.inf == evidence.stats.count) {
            judgement.verdict = GRADSAN_PASS;
        }
        add_phrase(&note, judgement.note);
        explain_comparison(match, has_reference, &note);
    } else {
        judgement.verdict = explain_incomparable(match, &note);
    }
    bool measured = match->b_to_a.count > 0;
    gs_json *entry = gs_json_object(doc);
    gs_json_set_string(doc, entry, "name", match->name);
    gs_json_set_string(doc, entry, "kind", "tensor");
    gs_json_set_string(doc, entry, "verdict", gradsan_verdict_name(judgement.verdict));
    gs_json_set_string(doc, entry, "check", "diff");
    gs_json_set_string(doc, entry, "against", gs_uses_reference(match) ? "the reference" : "A");
    gs_json_set_number(doc, entry, "error", judgement.error);
    gs_json_set_number(doc, entry, "floor", judgement.floor);
    gs_json_set_number(doc, entry, "cosine", measured ? match->b_to_a.cosine : NAN);
    gs_json_set_number(doc, entry, "norm_ratio", measured ? match->b_to_a.norm_ratio : NAN);
    if (measured) {
        gs_set_counts(doc, entry, &evidence.stats);
    }
    set_type(doc, entry, match->sides[GS_B] ? match->sides[GS_B] : match->sides[GS_A]);
    if (note.length) {
        gs_json_set_string(doc, entry, "note", note.data);
    }
    gs_text_free(&note);
    return entry;
}
