#include "render/render.h"

#include <string.h>

#include "harness.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

static const char ODD_VALUES[] =
    "[null, true, 0, -1, 0.5, 1e-320, 1e308, -1e999, 9223372036854775807, 1e19, \"\", \"fault\","
    " \"\\u001b<&\\n\", [], {}, [[]], [{}], [0], [1e308, -1e308]]";

static size_t pick(uint64_t *state, size_t count) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return count ? (size_t)(*state >> 33) % count : 0;
}

/* Replaces a member of a random object, or adds to a random array. */
static void mutate_tree(gs_json_doc *doc, gs_json *container, uint64_t state) {
    gs_json *odd = gs_json_parse(doc, ODD_VALUES, strlen(ODD_VALUES), NULL);
    size_t index = pick(&state, gs_json_count(container));
    while (gs_json_count(gs_json_at(container, index)) && pick(&state, 8)) {
        container = gs_json_at(container, index);
        index = pick(&state, gs_json_count(container));
    }
    const gs_json *donor = pick(&state, 3) ? odd : container;
    gs_json *value = gs_json_copy(doc, gs_json_at(donor, pick(&state, gs_json_count(donor))));
    gs_json_set(doc, container, gs_json_key_at(container, index), value);
    gs_json_push(doc, container, value);
}

/* Most changes to bytes are no longer JSON, and would never reach the renderers. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *tree = seed % 2 ? gs_json_parse(doc, (const char *)data, size, NULL) : NULL;
    gs_text out = {0};
    if (tree) {
        mutate_tree(doc, tree, seed);
        gs_json_write(&out, tree, false);
    }
    if (out.length && out.length <= capacity) {
        size = out.length;
        memcpy(data, out.data, size);
    } else {
        size = LLVMFuzzerMutate(data, size, capacity);
    }
    gs_text_free(&out);
    gs_json_doc_free(doc);
    return size;
}

static void render_all(gs_json_doc *doc, const gs_json *report, const gs_style *style) {
    for (int format = GS_REPORT_TEXT; format <= GS_REPORT_HTML; format++) {
        gs_text out = {0};
        gs_report_render(&out, report, (gs_report_format)format, style);
        fuzz_require(!out.failed && out.length, "a report that was accepted can be rendered");
        if (format == GS_REPORT_JSON) {
            fuzz_require(gs_report_parse(doc, out.data, out.length, NULL), "it can be read again");
        }
        gs_text_free(&out);
    }
    (void)gs_report_exit_status(report, style->colour);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *report = gs_report_parse(doc, (const char *)data, size, NULL);
    if (report) {
        gs_style style = {.colour = size % 2, .width = (int)(size % 131)};
        gs_json *ranks[] = {report, gs_json_copy(doc, report)};
        gs_json_set_integer(doc, ranks[1], "rank", 1);
        render_all(doc, report, &style);
        render_all(doc, gs_report_merge(doc, ranks, GS_COUNT(ranks)), &style);
    }
    gs_json_doc_free(doc);
    return 0;
}
