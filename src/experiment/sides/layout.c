#include "experiment/sides/layout.h"

#include "base/array.h"
#include "report/query.h"

enum { NAMES_TOLD = 4, FEW_KEYS = 32 };

gs_sketch gs_fingerprint_of(gs_members members) {
    gs_sketch sum = {0};
    for (size_t i = 0; i < members.count; i++) {
        gs_sketch_add(&sum, &members.at[i]->fingerprint, 0);
    }
    return sum;
}

gs_replica_sketch gs_replica_of(gs_members members, gs_quantity_kind kind, int64_t step,
                                int32_t copy) {
    gs_replica_sketch sum = {.is_whole = true};
    for (size_t i = 0; i < members.count; i++) {
        const gs_piece *piece =
            gs_add_replica(members.at[i], kind, step, copy, &sum.sketch, &sum.is_whole);
        sum.piece = sum.piece ? sum.piece : piece;
        sum.lacks_edit |= piece && piece->is_edited && piece->last == step;
        sum.is_absent |= piece && piece->steps[step].is_absent;
    }
    return sum;
}

static const gs_json *label_of(const gs_model_parameter *one) {
    return one->pieces[0].piece->label;
}

bool gs_is_cut_otherwise(const gs_match *match) {
    const gs_members *sides = match->sides;
    return sides[0].count > 1 || sides[1].count > 1 ||
           sides[0].at[0]->shards != sides[1].at[0]->shards;
}

/* Whether each of its pieces knows where in the whole it begins. */
static bool has_offsets(const gs_model_parameter *one) {
    for (size_t i = 0; i < one->piece_count; i++) {
        const gs_piece *piece = one->pieces[i].piece;
        if (piece->count != one->count && !gs_json_get_bool(piece->label, "in_rows", false)) {
            return false;
        }
    }
    return true;
}

/* A square matrix may be transposed, unless it has kept its name. */
static bool is_laid_out_alike(const gs_match *match) {
    const gs_model_parameter *a = match->sides[0].at[0], *b = match->sides[1].at[0];
    const gs_json *ours = gs_list(label_of(a), "shape"), *theirs = gs_list(label_of(b), "shape");
    bool alike = match->sides[0].count == 1 && match->sides[1].count == 1 && has_offsets(a) &&
                 has_offsets(b) && gs_json_count(ours) == gs_json_count(theirs);
    for (size_t i = 0; i < gs_json_count(ours); i++) {
        alike &= gs_figure_at(ours, i) == gs_figure_at(theirs, i);
    }
    return alike &&
           (gs_figure_at(ours, 0) != gs_figure_at(ours, 1) || strcmp(a->name, b->name) == 0);
}

static gs_sketch_part part_for(const gs_match *match) {
    gs_sketch fingerprint = gs_fingerprint_of(match->sides[0]);
    int keys = gs_buckets_in_use(&fingerprint);
    if (keys >= FEW_KEYS || 2 * keys > fingerprint.squares) {
        return GS_PART_KEYED;
    }
    return is_laid_out_alike(match) ? GS_PART_FOLDED : keys > 1 ? GS_PART_KEYED : GS_PART_TOTAL;
}

/* 0 if it was not moved off 0; 1 if to a constant; 2 if to a chessboard; 3 if to one whose place in
 * a whole is not known, as an axis has an odd length. */
static int way_off_zero(const gs_model_parameter *one) {
    const gs_json *label = label_of(one), *shape = gs_list(label, "shape");
    bool is_even = true;
    for (size_t i = 0; i < gs_json_count(shape); i++) {
        is_even &= fmod(gs_figure_at(shape, i), 2) == 0;
    }
    if (!gs_json_get_bool(label, "was_zero", false)) {
        return 0;
    }
    return gs_json_count(shape) < 2 ? 1 : is_even ? 2 : 3;
}

static bool has_moved_alike(const gs_match *match) {
    const gs_model_parameter *first = match->sides[0].at[0];
    int way = way_off_zero(first);
    bool is_whole = match->sides[0].count == 1 && match->sides[1].count == 1;
    for (int side = 0; side < GS_SIDES; side++) {
        for (size_t i = 0; i < match->sides[side].count; i++) {
            const gs_model_parameter *one = match->sides[side].at[i];
            is_whole &= one->shards == 1 || gs_has(label_of(one), "corner");
            if (way_off_zero(one) != way) {
                return false;
            }
        }
    }
    return way != 3 || is_whole;
}

/* Whether a process resumes with this piece, from weights that an earlier one has edited. */
static bool is_rekeyed(const gs_model_parameter *one, const gs_piece *piece) {
    bool follows_edit = false, is_known = false;
    for (size_t i = 0; i < one->piece_count; i++) {
        const gs_piece *earlier = one->pieces[i].piece;
        follows_edit |= earlier->last < piece->first && earlier->is_edited;
        is_known |=
            earlier->last < piece->first && gs_same_keys(earlier->fingerprint, piece->fingerprint);
    }
    return follows_edit && !is_known;
}

/* Returns whether any is edited. */
static bool note_edits(gs_matching *matching, gs_members members) {
    bool is_edited = false;
    for (size_t i = 0; i < members.count; i++) {
        for (size_t j = 0; j < members.at[i]->piece_count; j++) {
            const gs_piece *piece = members.at[i]->pieces[j].piece;
            is_edited |= piece->is_edited;
            if (piece->first && piece->first < matching->rekeyed_at &&
                is_rekeyed(members.at[i], piece)) {
                matching->rekeyed_at = piece->first;
            }
        }
    }
    return is_edited;
}

typedef struct ranked {
    double order; /* first, for gs_ascending */
    gs_match *match;
} ranked;

static size_t count_ordered(const gs_model *model) {
    size_t count = 0;
    for (size_t i = 0; i < model->count; i++) {
        count += gs_has(label_of(&model->parameters[i]), "order");
    }
    return count;
}

/* Where no backward pass told the order, the optimizer's is reversed. */
static double order_of(const gs_model *model, gs_members members) {
    double order = INFINITY;
    for (size_t i = 0; i < members.count; i++) {
        double fallback = INT32_MAX - (double)(members.at[i] - model->parameters);
        order = fmin(order, gs_json_get_number(label_of(members.at[i]), "order", fallback));
    }
    return order;
}

void gs_lay_out_matches(gs_experiment *experiment, gs_matching *matching) {
    const gs_model *models = matching->models;
    int guide = 2 * count_ordered(&models[0]) < count_ordered(&models[1]);
    matching->rekeyed_at = INT64_MAX;
    ranked *order = gs_allocate(experiment, matching->count + 1, sizeof *order);
    for (size_t i = 0; i < matching->count; i++) {
        gs_match *match = matching->matches[i];
        match->part = part_for(match);
        for (int side = 0; side < GS_SIDES; side++) {
            match->is_edited[side] = note_edits(matching, match->sides[side]);
        }
        matching->edits_differ |= match->is_edited[0] != match->is_edited[1];
        match->is_padded = gs_fingerprint_of(match->sides[0]).keyed[GS_BUCKET_OF_0] !=
                           gs_fingerprint_of(match->sides[1]).keyed[GS_BUCKET_OF_0];
        matching->moved_zeros_differ |= !has_moved_alike(match);
        order[i] =
            (ranked){order_of(&models[guide], match->sides[guide]) + 0.5 * !!match->tied_to, match};
    }
    qsort(order, matching->count, sizeof *order, gs_ascending);
    for (size_t i = 0; i < matching->count; i++) {
        matching->matches[i] = order[i].match;
    }
}

const char *gs_members_name(gs_json_doc *doc, gs_members members) {
    const char *name = members.count ? members.at[0]->name : "";
    for (size_t i = 1; i < members.count && i < NAMES_TOLD; i++) {
        name = gs_json_format(doc, "%s + %s", name, members.at[i]->name);
    }
    return members.count > NAMES_TOLD
               ? gs_json_format(doc, "%s + %zu more", name, members.count - NAMES_TOLD)
               : name;
}

void gs_list_members(gs_json_doc *doc, gs_json *names, gs_members members) {
    for (size_t i = 0; i < members.count; i++) {
        gs_json_push(doc, names, gs_json_string(doc, members.at[i]->name));
    }
}
