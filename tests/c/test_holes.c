#include "check.h"
#include "memory/holes.h"

#include <stdint.h>
#include <stdlib.h>

enum { BLOCKS = 4000, BYTES = 200 };

static void test_nothing_more_is_placed_in_a_hole(void) {
    static void *blocks[BLOCKS];
    static uintptr_t addresses[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        blocks[i] = malloc(BYTES);
        addresses[i] = (uintptr_t)blocks[i];
    }
    for (int i = 0; i < BLOCKS; i += 2) {
        free(blocks[i]);
    }
    gs_holes *holes = gs_holes_fill();
    int reused = 0;
    for (int i = 0; i < BLOCKS; i += 2) {
        blocks[i] = malloc(BYTES);
        for (int k = 0; k < BLOCKS; k += 2) {
            reused += (uintptr_t)blocks[i] == addresses[k];
        }
    }
    CHECK(reused < BLOCKS / 100); /* The allocator caches a few for each size. */
    gs_holes_release(holes);
    for (int i = 0; i < BLOCKS; i++) {
        free(blocks[i]);
    }
}

int main(void) {
    test_nothing_more_is_placed_in_a_hole();
    gs_holes_release(NULL);
    return check_result();
}
