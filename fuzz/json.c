#include "json/json.h"

#include <string.h>

#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_text first = {0};
    gs_text pretty = {0};
    gs_text second = {0};
    const gs_json *value = gs_json_parse(doc, (const char *)data, size, NULL);
    if (!value) {
        /* Any bytes must be writable as a string. */
        value = gs_json_string(doc, gs_json_keep(doc, (const char *)data, size));
    }
    gs_json_write(&first, value, false);
    gs_json_write(&pretty, gs_json_copy(doc, value), true);
    gs_json_write(&second, gs_json_parse(doc, pretty.data, pretty.length, NULL), false);
    fuzz_require(strcmp(first.data, second.data) == 0, "what is written reads back the same");
    gs_text_free(&first);
    gs_text_free(&pretty);
    gs_text_free(&second);
    gs_json_doc_free(doc);
    return 0;
}
