/* What the fuzzers share. They write their files into the working folder, which run.sh provides. */
#ifndef GS_FUZZ_HARNESS_H
#define GS_FUZZ_HARNESS_H

#include "gradsan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Makes a finding of a property that does not hold. */
void fuzz_require(bool holds, const char *property);

/* Compares the input, saved as `path`, with itself and with seeds.py's unchanged `partner`. */
int fuzz_tensor_file(const char *path, const char *partner, const uint8_t *data, size_t size);

void fuzz_save(const char *path, const uint8_t *data, size_t size);

/* Reads a PyTorch file by that index, and compares it with itself and with seeds.py's partner. */
int fuzz_pytorch_file(const char *path, const char *index, size_t size);

#endif
