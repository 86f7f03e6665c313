#include "record/difference.h"

#include "report/query.h"
#include "tensor/dtype.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* One run's part in an event. */
typedef struct side {
    const gs_process *process;
    const gs_event *event;
    int values;
} side;

static int64_t count_of(const gs_json *tensor) {
    double count = gs_json_get_number(tensor, "count", 0);
    return count > 0 && count <= GS_SKETCH_LENGTH ? (int64_t)count : 0;
}

static bool read_sketch(const side *from, const gs_json *tensor, double *values) {
    size_t bytes = (size_t)count_of(tensor) * sizeof *values;
    double offset = gs_json_get_number(tensor, "offset", -1);
    return !bytes || (offset >= 0 && offset < (double)INT64_MAX &&
                      pread(from->values, values, bytes, (off_t)offset) == (ssize_t)bytes);
}

static const gs_json *tensors_of(const side *from) {
    return from->event ? from->event->tensors : NULL;
}

static void measure(gs_tensor_difference *tensor, const side *value, const side *reference) {
    const gs_json *ours = gs_json_get(tensors_of(value), tensor->key);
    const gs_json *theirs = gs_json_get(tensors_of(reference), tensor->key);
    const gs_json *either = count_of(theirs) ? theirs : ours;
    if (ours && theirs && !gs_agree(ours, theirs, "elements")) {
        tensor->mismatch = "it has another shape";
        return;
    }
    double first[GS_SKETCH_LENGTH] = {0}, second[GS_SKETCH_LENGTH] = {0};
    gradsan_view a = gradsan_vector(first, GRADSAN_FLOAT64, count_of(either));
    gradsan_view b = gradsan_vector(second, GRADSAN_FLOAT64, count_of(either));
    tensor->is_measured = count_of(either) && read_sketch(value, ours, first) &&
                          read_sketch(reference, theirs, second) &&
                          gradsan_compare(&a, &b, &tensor->stats, NULL);
    (void)gs_json_as_integer(gs_json_get(either, "elements"), &tensor->stats.count);
}

/* The compiled side knows more of a tensor, so its label is preferred. */
static void add_tensors(gs_json_doc *doc, gs_event_difference *event, const side *value,
                        const side *reference) {
    const gs_json *const lists[] = {tensors_of(value), tensors_of(reference)};
    gs_tensor_difference *tensors =
        gs_json_allocate(doc, gs_json_count(lists[0]) + gs_json_count(lists[1]), sizeof *tensors);
    event->tensors = tensors;
    for (size_t list = 0; tensors && list < GS_COUNT(lists); list++) {
        for (size_t i = 0; i < gs_json_count(lists[list]); i++) {
            const char *key = gs_json_key_at(lists[list], i);
            const gs_json *label = gs_json_at(lists[list], i);
            int dtype = gs_dtype_named(gs_json_get_string(label, "dtype", ""));
            if (key && dtype >= 0 && !(list && gs_json_get(lists[0], key))) {
                gs_tensor_difference *tensor = &tensors[event->count++];
                *tensor = (gs_tensor_difference){.key = key,
                                                 .dtype = (gradsan_dtype)dtype,
                                                 .is_gradient = gs_is(label, "kind", "gradient"),
                                                 .label = label};
                measure(tensor, value, reference);
            }
        }
    }
}

static gs_event_difference about(const gs_process *process, const gs_event *event) {
    return (gs_event_difference){.process = process->key,
                                 .name = event->name,
                                 .source = event->source,
                                 .step = event->step,
                                 .optimizer_step = event->optimizer_step,
                                 .rank = process->rank,
                                 .is_aligned = true,
                                 .has_gradients =
                                     gs_is(gs_json_at(event->tensors, 0), "kind", "gradient")};
}

static side open_side(const gs_process *process) {
    return (side){process, NULL, process ? open(process->values, O_RDONLY | O_CLOEXEC) : -1};
}

/* A side that took steps, but not this one, has nothing to say. One that took none lost them. */
static void compare_processes(gs_json_doc *doc, gs_event_difference *events, const gs_process *ours,
                              const gs_process *theirs) {
    side value = open_side(ours), reference = open_side(theirs);
    for (size_t i = 0; i < theirs->count; i++) {
        reference.event = &theirs->events[i];
        value.event = gs_event_named(ours, reference.event->name, i);
        events[i] = about(theirs, reference.event);
        events[i].is_in_both = value.event || (ours && !ours->count);
        events[i].is_aligned =
            !value.event || strcmp(value.event->draws, reference.event->draws) == 0;
        if (events[i].is_in_both) {
            add_tensors(doc, &events[i], &value, &reference);
        }
    }
    (void)close(value.values);
    (void)close(reference.values);
}

static size_t count_events(const gs_record *record) {
    size_t count = 0;
    for (size_t i = 0; i < record->count; i++) {
        count += record->processes[i].count;
    }
    return count;
}

gs_difference gs_difference_of(gs_json_doc *doc, const gs_record *value,
                               const gs_record *reference) {
    gs_event_difference *events =
        gs_json_allocate(doc, count_events(value) + count_events(reference), sizeof *events);
    gs_difference difference = {.events = events, .has_failed = !events};
    for (size_t i = 0; events && i < reference->count; i++) {
        const gs_process *theirs = &reference->processes[i];
        compare_processes(doc, events + difference.count, gs_process_named(value, theirs->key),
                          theirs);
        difference.count += (int32_t)theirs->count;
    }
    for (size_t i = 0; events && i < value->count; i++) {
        const gs_process *ours = &value->processes[i];
        const gs_process *theirs = gs_process_named(reference, ours->key);
        for (size_t j = 0; j < ours->count; j++) {
            if (!gs_event_named(theirs, ours->events[j].name, j)) {
                events[difference.count++] = about(ours, &ours->events[j]);
            }
        }
    }
    return difference;
}

const gs_event_difference *gs_same_event(const gs_difference *other,
                                         const gs_event_difference *event, int32_t place) {
    for (int32_t i = 0; other && i < other->count; i++) {
        const gs_event_difference *one = &other->events[(place + i) % other->count];
        if (strcmp(one->name, event->name) == 0 && strcmp(one->process, event->process) == 0) {
            return one;
        }
    }
    return NULL;
}

const gs_tensor_difference *gs_same_tensor(const gs_event_difference *other, const char *key,
                                           int32_t place) {
    for (int32_t i = 0; other && i < other->count; i++) {
        const gs_tensor_difference *one = &other->tensors[(place + i) % other->count];
        if (strcmp(one->key, key) == 0) {
            return one;
        }
    }
    return NULL;
}
