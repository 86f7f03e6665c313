#include "memory/room.h"

#include "base/error.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

int64_t gs_place_trace(int64_t inputs, int64_t saved, int64_t largest, int64_t limit, int64_t host,
                       bool *parks) {
    /* An input is there in float64, with its gradient and a temporary. Eager mode saves more than
     * the compiler does. The stand-in returns each saved value in its own dtype. */
    double working = 24.0 * (double)inputs + 40.0 * (double)largest;
    double eager = 24.0 * (double)saved;
    *parks = working + eager > (double)limit && eager < (double)host / 2;
    double needed = working + (*parks ? 4.0 * (double)saved : eager);
    return needed > (double)limit ? (int64_t)needed : 0;
}

/* Copies the rest of the first line that starts with `key`. False if there is none. */
static bool read_after(const char *folder, const char *name, const char *key, char *rest,
                       size_t size) {
    char line[1024];
    (void)snprintf(line, sizeof line, "%s/%s", folder, name);
    FILE *file = fopen(line, "re");
    bool found = false;
    while (file && !found && fgets(line, sizeof line, file)) {
        found = strncmp(line, key, strlen(key)) == 0;
    }
    if (file) {
        (void)fclose(file);
    }
    const char *after = found ? line + strlen(key) : "";
    (void)snprintf(rest, size, "%.*s", (int)strcspn(after, "\n"), after);
    return found;
}

/* NaN if there is no number, as where a limit is "max". */
static double number_after(const char *folder, const char *name, const char *key) {
    char text[64];
    char *end = NULL;
    read_after(folder, name, key, text, sizeof text);
    double number = strtod(text, &end);
    return end > text ? number : NAN;
}

/* A control group's page cache counts as used, but the idle part of it is given up on demand. */
static double left_in_group(const char *folder, const char *limit, const char *used,
                            const char *idle) {
    return number_after(folder, limit, "") - number_after(folder, used, "") +
           fmax(number_after(folder, "memory.stat", idle), 0);
}

int64_t gs_host_available_below(const char *root) {
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double available = 1024 * number_after(root, "proc/meminfo", "MemAvailable:");
    available = isnan(available) ? installed / 2 : available;
    char group[512];
    char folder[1000];
    read_after(root, "proc/self/cgroup", "0::", group, sizeof group);
    /* A limit may be set on any group above this process's, as Slurm does. */
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        (void)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s", root, group);
        available = fmin(available,
                         left_in_group(folder, "memory.max", "memory.current", "inactive_file "));
    }
    (void)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/memory", root);
    available = fmin(available, left_in_group(folder, "memory.limit_in_bytes",
                                              "memory.usage_in_bytes", "total_inactive_file "));
    return (int64_t)fmax(available, 0);
}

int64_t gs_host_available(void) {
    /* The ranks on this machine, by torchrun, DeepSpeed, Open MPI, MPICH and srun. */
    static const char *const names[] = {"LOCAL_WORLD_SIZE", "LOCAL_SIZE",
                                        "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                        "SLURM_STEP_TASKS_PER_NODE"};
    const char *setting = NULL;
    for (size_t i = 0; i < GS_COUNT(names) && !setting; i++) {
        setting = getenv(names[i]);
    }
    long processes = setting ? strtol(setting, NULL, 10) : 1;
    return gs_host_available_below("") / (processes > 1 ? processes : 1);
}
