/* The plain read loop that stats_cpu.py measures against: both buffers, once, with one addition. */
#include <stddef.h>
#include <stdint.h>

uint64_t read_both(const uint64_t *first, const uint64_t *second, size_t bytes) {
    uint64_t sum = 0;
    for (size_t index = 0; index < bytes / sizeof sum; index++) {
        sum += first[index] ^ second[index];
    }
    return sum;
}
