#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    return fuzz_pytorch_file("files/archive.pt", (const char *)data, size);
}
