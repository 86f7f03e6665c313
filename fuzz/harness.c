#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "diff/diff.h"

/* A view or a sparse tensor can have any size, however small its file is. */
#define MOST_ELEMENTS 100000

void fuzz_require(bool holds, const char *property) {
    if (!holds) {
        (void)fprintf(stderr, "does not hold: %s\n", property);
        abort();
    }
}

void fuzz_save(const char *path, const uint8_t *data, size_t size) {
    (void)remove(path); /* Some file systems flush a file that is overwritten. */
    FILE *file = fopen(path, "wb");
    fuzz_require(file && fwrite(data, 1, size, file) == size && fclose(file) == 0,
                 "the input can be saved");
}

static const gs_json *give_index(void *context, const char *path, const char **copy,
                                 gradsan_error *error) {
    (void)path, (void)error;
    *copy = "files/fortran.npy";
    return context;
}

static bool has_large_shape(const gs_json *value) {
    const gs_json *shape = gs_json_get(value, "shape");
    double count = 1;
    for (size_t i = 0; i < gs_json_count(shape); i++) {
        count *= gs_json_as_number(gs_json_at(shape, i), 1);
    }
    /* Shapes that overflow are welcome. */
    bool is_large = count > MOST_ELEMENTS && count < 1e19;
    for (size_t i = 0; !is_large && i < gs_json_count(value); i++) {
        is_large = has_large_shape(gs_json_at(value, i));
    }
    return is_large;
}

int fuzz_pytorch_file(const char *path, const char *index, size_t size) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_indexer indexer = {.index = give_index, .context = gs_json_parse(doc, index, size, NULL)};
    if (indexer.context && !has_large_shape(indexer.context)) {
        gradsan_error error = {0};
        const gs_json *report = gs_diff(doc, path, path, NULL, &indexer, &error);
        fuzz_require(report ? gs_json_count(gs_json_get(report, "findings")) == 0 : *error.message,
                     "a file equals itself, or is refused with a cause");
        gs_diff(doc, "files/mixed.npz", path, "files/mixed.safetensors", &indexer, &error);
    }
    gs_json_doc_free(doc);
    return 0;
}

int fuzz_tensor_file(const char *path, const char *partner, const uint8_t *data, size_t size) {
    fuzz_save(path, data, size);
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
