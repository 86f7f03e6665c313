#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "diff/diff.h"

void fuzz_require(bool holds, const char *property) {
    if (!holds) {
        (void)fprintf(stderr, "does not hold: %s\n", property);
        abort();
    }
}

int fuzz_tensor_file(const char *path, const char *partner, const uint8_t *data, size_t size) {
    (void)remove(path); /* Some file systems flush a file that is overwritten. */
    FILE *file = fopen(path, "wb");
    fuzz_require(file && fwrite(data, 1, size, file) == size && fclose(file) == 0,
                 "the input can be saved");
    gs_json_doc *doc = gs_json_doc_new();
    gradsan_error error = {0};
    const gs_json *report = gs_diff(doc, path, path, NULL, NULL, &error);
    if (report) {
        fuzz_require(gs_json_count(gs_json_get(report, "findings")) == 0, "a file equals itself");
        fuzz_require(gs_diff(doc, partner, path, partner, NULL, &error),
                     "a file that is valid can be compared with another");
    } else {
        fuzz_require(strstr(error.message, path), "a refusal names the file");
    }
    gs_json_doc_free(doc);
    return 0;
}
