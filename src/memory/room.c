#include "memory/room.h"

#include "memory/host.h"

#include <math.h>

#define MIB (1024.0 * 1024.0)

/* A replay may pass the job's peak by this share. Below the least budget, pieces are all overhead.
 */
#define OVER_THE_PEAK 0.08
#define LEAST_BUDGET (64 * MIB)
#define HOST_BUDGET (1024 * MIB)

/* Left to the driver, which loads kernels on first use, and to libraries such as NCCL. */
#define DRIVER_MARGIN (256 * MIB)

/* Free bytes lie in blocks of the job's sizes, so not all of them can be used. */
#define USABLE_SHARE 0.8
#define USABLE_FRAGMENTS 0.5

#define HARMLESS_GROWTH 0.02

static double room_to_grow(const gs_usage *usage) {
    double allowed = (double)(usage->cap - usage->reserved);
    return fmax(fmin(allowed, (double)usage->unreserved - DRIVER_MARGIN), 0);
}

/* Rounds down to four bits, so that a plan serves again when the room changes a little. */
static int64_t rounded(double bytes) {
    int exponent = 0;
    double fraction = frexp(fmax(bytes, MIB), &exponent);
    return (int64_t)ldexp(floor(fraction * 16) / 16, exponent);
}

void gs_device_room(const gs_usage *usage, gs_room *room) {
    double cached = (double)(usage->reserved - usage->allocated - usage->out_of_reach) -
                    (1 - USABLE_FRAGMENTS) * (double)usage->fragments;
    double limit = USABLE_SHARE * (room_to_grow(usage) + fmax(cached, 0));
    double modest = (1 + OVER_THE_PEAK) * (double)usage->peak - (double)usage->allocated;
    *room = (gs_room){rounded(fmin(limit, fmax(modest, LEAST_BUDGET))), rounded(limit)};
}

void gs_host_room(gs_room *room) {
    double limit = USABLE_SHARE * (double)gs_host_available();
    *room = (gs_room){rounded(fmin(limit / 2, HOST_BUDGET)), rounded(limit)};
}

bool gs_should_release(const gs_usage *usage, int64_t grown) {
    return (double)grown > HARMLESS_GROWTH * room_to_grow(usage);
}

void gs_host_share(int64_t ranks, gs_share *share) {
    int64_t told = gs_host_ranks(), parts = 2 * (told ? told : ranks > 1 ? ranks : 1);
    int64_t threads = gs_host_processors_below("") / parts;
    *share = (gs_share){gs_host_available_below("") / parts, threads > 1 ? threads : 1};
}

/* What it is likely to take. An upper bound would turn graphs away that fit, and that process is
 * held to its share anyway. A CPU has fused attention in float64, though not with dropout. */
static double bytes_beside(const gs_graph_size *size) {
    return 28.0 * (double)size->inputs + 20.0 * (double)(size->saved + size->dropped_scores) +
           16.0 * (double)size->largest;
}

gs_trace_place gs_place_trace(const gs_graph_size *size, int64_t here, int64_t parking,
                              int64_t beside, int64_t *needed) {
    /* An input is there in float64, with its gradient and a temporary. Eager mode saves more than
     * the compiler does. The stand-in returns each saved value in its own dtype. */
    double largest = fmax((double)size->largest, (double)size->largest_scores);
    double working = 24.0 * (double)size->inputs + 40.0 * largest;
    double saved = (double)(size->saved + size->scores), eager = 24.0 * saved;
    bool parks = working + eager > (double)here && eager < (double)parking;
    *needed = (int64_t)(working + (parks ? 4.0 * saved : eager));
    if (*needed <= here) {
        return parks ? GS_TRACE_PARKED : GS_TRACE_IN_PLACE;
    }
    *needed = beside ? (int64_t)bytes_beside(size) : *needed;
    return *needed <= beside ? GS_TRACE_BESIDE : GS_TRACE_NOWHERE;
}
