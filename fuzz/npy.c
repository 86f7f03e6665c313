#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    return fuzz_tensor_file("input.npy", "files/fortran.npy", data, size);
}
