#!/bin/sh
# Runs the tests of the statistics on the NEON kernels, under emulation.
set -eu
cd "$(dirname "$0")/.."

for tool in aarch64-linux-gnu-gcc qemu-aarch64; do
    if ! command -v "$tool" >/dev/null; then
        echo "neon: skipped, as $tool is missing (Debian: gcc-aarch64-linux-gnu, qemu-user)"
        exit 0
    fi
done

mkdir -p build/neon
aarch64-linux-gnu-gcc -std=c11 -D_DEFAULT_SOURCE -O2 -ffp-contract=off -Wall -Wextra -Werror \
    -static -pthread -Iinclude -Isrc tests/c/test_stats.c src/stats/*.c src/stats/cpu/*.c \
    src/tensor/*.c src/base/error.c -lm -o build/neon/test_stats
qemu-aarch64 build/neon/test_stats
echo "neon: passed"
