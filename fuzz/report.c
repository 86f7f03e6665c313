#include "report/report.h"

#include "harness.h"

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
