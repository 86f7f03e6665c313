/* The input is a dump's source. Each of its lines is also a selector, a name and a list of
 * versions. */
#include "repro/origins.h"
#include "experiment/installs.h"

#include <string.h>

#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *dump = gs_json_object(doc), *report = gs_json_object(doc);
    gs_json *lines = gs_json_set(doc, dump, "lines", gs_json_array(doc));
    gs_json *findings = gs_json_set(doc, report, "findings", gs_json_array(doc));
    gs_json_set_string(doc, dump, "path", "/case.py");
    gs_json_set_string(doc, gs_json_set(doc, dump, "names", gs_json_object(doc)), "x", "input");
    for (const char *at = gs_json_keep(doc, (const char *)data, size); *at; at += *at == '\n') {
        size_t length = strcspn(at, "\n");
        const char *line = gs_json_keep(doc, at, length);
        at += length;
        gs_json_push(doc, lines, gs_json_string(doc, line));
        gs_json *finding = gs_json_push(doc, findings, gs_json_object(doc));
        gs_json_set_string(doc, finding, "file", "/case.py");
        gs_json_set_integer(doc, finding, "line", (int64_t)gs_json_count(lines));
        gs_json_set_string(doc, finding, "tensor", line);
        fuzz_require(!strchr(line, '/') || !gs_parse_versions(doc, line, NULL),
                     "a version cannot lead out of the cache");
    }
    gs_origins_translate(doc, dump, report);
    fuzz_require(gs_json_count(gs_origins_selectors(doc, dump, lines)) <= gs_json_count(lines),
                 "no selector is made up");
    gs_json_doc_free(doc);
    return 0;
}
