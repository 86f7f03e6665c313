#include "memory/holes.h"

#include <stdint.h>
#include <stdlib.h>

struct gs_holes {
    gs_holes *next;
};

/* The allocator serves the best fit first. So once it gives a long run of neighbours, only large
 * free blocks are left. */
enum { MOST_BLOCKS = 1 << 17, LONG_RUN = 512, LONGEST_STRIDE = 64 };

gs_holes *gs_holes_fill(void) {
    gs_holes *last = NULL;
    int run = 0;
    for (int count = 0; count < MOST_BLOCKS && run < LONG_RUN; count++) {
        gs_holes *block = malloc(sizeof *block);
        if (!block) {
            break;
        }
        run = (uintptr_t)block - (uintptr_t)last <= LONGEST_STRIDE ? run + 1 : 1;
        block->next = last;
        last = block;
    }
    for (; run > 0; run--) {
        gs_holes *next = last->next;
        free(last);
        last = next;
    }
    return last;
}

void gs_holes_release(gs_holes *holes) {
    while (holes) {
        gs_holes *next = holes->next;
        free(holes);
        holes = next;
    }
}
