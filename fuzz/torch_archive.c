#include "io/torch_archive.h"

#include "harness.h"

#define INDEX                                                                                      \
    "{\"tensors\": [{\"name\": \"w\", \"shape\": [2, 3, 4], \"chunks\": [{\"shape\": [2, 3, 4], "  \
    "\"strides\": [1, 2, 6], \"offset\": 0, \"dtype\": \"float32\", \"storage\": {\"file\": "      \
    "\"\", \"start\": 0, \"size\": %zu, \"member\": \"data/0\"}}]}]}"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz_save("input.pt", data, size);
    void *pickle = NULL;
    size_t length = 0;
    gs_torch_pickle("input.pt", 0, (int64_t)size, &pickle, &length, NULL);
    gs_free(pickle);
    gs_text index = {0};
    gs_text_format(&index, INDEX, size);
    fuzz_pytorch_file("input.pt", index.data, index.length);
    gs_text_free(&index);
    return 0;
}
