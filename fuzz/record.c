/* The input is a record less its checksum. What is accepted is compared with its own floor. */
#include "experiment/sides/report.h"
#include "render/render.h"

#include <stdlib.h>
#include <string.h>

#include "harness.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

static gs_sketched_run runs[GS_SIDES];

/* Most bytes are sketches, so half of the changes go to the header. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    const uint8_t *first = memchr(data, '\n', size);
    uint8_t *end = first ? memchr(first + 1, '\n', size - (size_t)(first + 1 - data)) : NULL;
    if (!end || seed % 2) {
        return LLVMFuzzerMutate(data, size, capacity);
    }
    size_t head = (size_t)(end - data), tail = size - head;
    memmove(data + capacity - tail, end, tail);
    head = LLVMFuzzerMutate(data, head, capacity - tail);
    memmove(data + head, data + capacity - tail, tail);
    return head + tail;
}

static const gs_sketched_run *floor_run(void *context, gradsan_dtype precision, bool wide,
                                        int *side) {
    (void)context;
    (void)precision;
    *side = wide;
    return &runs[0];
}

static gs_json *compare(gs_experiment *experiment, const gs_json *options) {
    (void)options;
    gs_side sides[GS_SIDES] = {0};
    gs_judged_sides judged = gs_judge_sides(experiment, &runs[0], &runs[1], floor_run, NULL);
    gs_comparison_story story = {
        .sides = sides, .as_given = {&runs[0], &runs[1]}, .judged = &judged};
    gs_text page = {0};
    gs_report_render(&page, gs_comparison_report(gs_doc(experiment), &story), GS_REPORT_HTML, NULL);
    fuzz_require(!page.failed, "the report of two sound runs can be rendered");
    gs_text_free(&page);
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    gs_json_doc *doc = gs_json_doc_new();
    uint64_t checksum = gs_record_checksum((const char *)data, size);
    char *file = malloc(size + sizeof checksum);
    memcpy(file, data, size);
    memcpy(file + size, &checksum, sizeof checksum);
    gs_record_content content;
    (void)gs_record_parse(doc, (const char *)data, size, &content, NULL);
    if (gs_record_parse(doc, file, size + sizeof checksum, &content, NULL) &&
        gs_sketched_run_of(doc, &content.run, &runs[0], NULL) &&
        gs_sketched_run_of(doc, &content.floor, &runs[1], NULL)) {
        gs_experiment *experiment = gs_experiment_start(compare, "{}", NULL);
        free(gs_experiment_next(experiment, NULL));
        gs_experiment_free(experiment);
    }
    free(file);
    gs_json_doc_free(doc);
    return 0;
}
