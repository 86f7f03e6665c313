#include <stdlib.h>

#include "check.h"
#include "model/story.h"
#include "report/report.h"

static double figure(const gs_json *section, size_t row, size_t column) {
    const gs_json *cell = gs_json_at(gs_json_at(gs_json_get(section, "rows"), row), column);
    return strtod(gs_json_as_string(cell, "nan"), NULL);
}

int main(void) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *report = gs_demo_model_report(doc, NULL);
    const gs_json *story = gs_json_get(report, "story");
    CHECK(gs_report_exit_status(report, true) == 0);
    CHECK(strstr(gs_json_get_string(gs_json_at(story, 0), "text", ""), "PyTorch was not run"));

    const gs_json *symptom = gs_json_at(story, 1);
    CHECK(figure(symptom, 0, 0) == 0 && figure(symptom, 0, 1) > 0.999);
    CHECK(figure(symptom, 3, 0) == 1000 && figure(symptom, 3, 1) < 0.95);

    const gs_json *cause = gs_json_at(story, 2);
    for (size_t row = 0; row < 8; row++) {
        bool consistent = row == 0 || row == 7;
        CHECK((fabs(figure(cause, row, 3)) < 0.02) == consistent);
    }
    gs_json_doc_free(doc);
    return check_result();
}
