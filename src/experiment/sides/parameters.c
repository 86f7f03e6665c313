#include "experiment/sides/parameters.h"

#include "report/query.h"

bool gs_same_keys(const gs_sketch *a, const gs_sketch *b) {
    for (int i = 0; i < GS_KEYED_BUCKETS; i++) {
        if (a->keyed[i] != b->keyed[i]) {
            return false;
        }
    }
    return true;
}

int gs_buckets_in_use(const gs_sketch *fingerprint) {
    int count = 0;
    for (int i = 0; i < GS_KEYED_BUCKETS; i++) {
        count += fingerprint->keyed[i] != 0;
    }
    return count;
}

static bool overlap(const gs_piece *a, const gs_piece *b) {
    return a->first <= b->last && b->first <= a->last;
}

static bool are_replicas(const gs_piece *a, const gs_piece *b) {
    const gs_json *ours = gs_list(a->label, "corner"), *theirs = gs_list(b->label, "corner");
    bool same =
        overlap(a, b) && a->count == b->count && gs_same_keys(a->fingerprint, b->fingerprint);
    for (size_t i = 0; same && i < gs_json_count(ours); i++) {
        same = gs_figure_at(ours, i) == gs_figure_at(theirs, i);
    }
    return same;
}

static int64_t offset_of(const gs_piece *piece) {
    return (int64_t)gs_json_get_number(piece->label, "offset", 0);
}

static void sum_up(gs_model_parameter *self) {
    const gs_piece *first = self->pieces[0].piece;
    for (size_t i = 0; i < self->piece_count; i++) {
        first = self->pieces[i].piece->first < first->first ? self->pieces[i].piece : first;
    }
    *self = (gs_model_parameter){.name = self->name,
                                 .pieces = self->pieces,
                                 .piece_count = self->piece_count,
                                 .dtype = first->dtype};
    for (const gs_placed_piece *one = self->pieces; one < self->pieces + self->piece_count; one++) {
        if (one->copy == 0 && overlap(one->piece, first) && self->count < INT64_MAX / 2) {
            gs_sketch_add(&self->fingerprint, one->piece->fingerprint, offset_of(one->piece));
            gs_sketch_add(&self->weights, one->piece->weights, offset_of(one->piece));
            self->count += one->piece->count;
            self->shards++;
            self->copies = one->copies > self->copies ? one->copies : self->copies;
        }
    }
    for (int i = 0; i < GS_KEYED_BUCKETS; i++) {
        self->is_constant |= fabs(self->fingerprint.keyed[i]) == (double)self->count;
    }
}

static void find_replicas(gs_model_parameter *self) {
    for (size_t i = 0; i < self->piece_count; i++) {
        gs_placed_piece *one = &self->pieces[i];
        one->copies = 1;
        for (size_t j = 0; j < self->piece_count; j++) {
            bool is_replica = j != i && are_replicas(one->piece, self->pieces[j].piece);
            one->copy += is_replica && j < i;
            one->copies += is_replica;
        }
    }
    sum_up(self);
}

/* Neighbouring ranks hold the shards of one replica. */
bool gs_take_for_shards(gs_model_parameter *parameter, int64_t count) {
    for (size_t i = 0; i < parameter->piece_count; i++) {
        const gs_placed_piece *one = &parameter->pieces[i];
        if (gs_has(one->piece->label, "corner") || count % one->piece->count ||
            one->copies % (count / one->piece->count) || parameter->shards > 1) {
            return false;
        }
    }
    for (size_t i = 0; i < parameter->piece_count; i++) {
        gs_placed_piece *one = &parameter->pieces[i];
        one->copy /= (int32_t)(count / one->piece->count);
        one->copies /= (int32_t)(count / one->piece->count);
    }
    sum_up(parameter);
    return true;
}

/* A model that is made again in one process, to resume, has names such as "weight (model 2)". */
static const char *name_of(gs_json_doc *doc, const gs_sketched_run *run, const gs_piece *piece) {
    const char *suffix = strstr(piece->name, " (model ");
    const char *plain =
        suffix ? gs_json_format(doc, "%.*s", (int)(suffix - piece->name), piece->name) : NULL;
    for (const gs_piece *other = run->pieces; plain && other < piece; other++) {
        if (other->last < piece->first && strcmp(other->name, plain) == 0 &&
            gs_same_keys(other->fingerprint, piece->fingerprint)) {
            return plain;
        }
    }
    return piece->name;
}

gs_model gs_model_of(gs_experiment *experiment, const gs_sketched_run *run) {
    gs_json_doc *doc = gs_doc(experiment);
    gs_json *by_name = gs_json_object(doc);
    for (size_t i = 0; i < run->count; i++) {
        const char *name = name_of(doc, run, &run->pieces[i]);
        gs_json *places = gs_json_get(by_name, name);
        places = places ? places : gs_json_set(doc, by_name, name, gs_json_array(doc));
        gs_json_push(doc, places, gs_json_integer(doc, (int64_t)i));
    }
    gs_require_memory(experiment, !gs_json_failed(doc));
    size_t count = gs_json_count(by_name);
    gs_model model = {run, gs_allocate(experiment, count + 1, sizeof(gs_model_parameter)), count};
    for (size_t i = 0; i < count; i++) {
        const gs_json *places = gs_json_at(by_name, i);
        gs_model_parameter *one = &model.parameters[i];
        one->name = gs_json_key_at(by_name, i);
        one->piece_count = gs_json_count(places);
        one->pieces = gs_allocate(experiment, one->piece_count, sizeof(gs_placed_piece));
        for (size_t j = 0; j < one->piece_count; j++) {
            one->pieces[j].piece = &run->pieces[(size_t)gs_figure_at(places, j)];
        }
        find_replicas(one);
    }
    return model;
}

gs_model_parameter *gs_parameter_of_model(const gs_model *model, const char *name) {
    for (size_t i = 0; i < model->count; i++) {
        if (strcmp(model->parameters[i].name, name) == 0) {
            return &model->parameters[i];
        }
    }
    return NULL;
}

int32_t gs_copies_at(const gs_model_parameter *parameter, int64_t step) {
    int32_t copies = 1;
    for (size_t i = 0; i < parameter->piece_count; i++) {
        const gs_placed_piece *one = &parameter->pieces[i];
        copies = one->piece->steps[step].call && one->copies > copies ? one->copies : copies;
    }
    return copies;
}

const gs_piece *gs_add_replica(const gs_model_parameter *parameter, gs_quantity_kind kind,
                               int64_t step, int32_t copy, gs_sketch *sum, bool *is_whole) {
    const gs_piece *found = NULL;
    double count = 0;
    bool any_has_it = false;
    for (size_t i = 0; i < parameter->piece_count; i++) {
        const gs_placed_piece *one = &parameter->pieces[i];
        const gs_sketch *sketch = one->piece->steps[step].sketches[kind];
        any_has_it |= sketch != NULL;
        if (sketch && one->copy == copy % one->copies) {
            gs_sketch_add(sum, sketch, offset_of(one->piece));
            count += (double)one->piece->count;
            found = found ? found : one->piece;
        }
    }
    *is_whole &= !any_has_it || count == (double)parameter->count;
    return found;
}
