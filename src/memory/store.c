#include "memory/store.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "stats/cuda/device.h"

#define ALIGNMENT 256
#define HUGE_PAGE ((int64_t)2 << 20)
#define LEAST_PINNED ((int64_t)16 << 20)

/* Of what the host has available, with what the store holds already. */
#define MOST_IN_MEMORY 2
#define MOST_IDLE 4

/* How long an idle chunk is kept. To pin it again takes less than a hundredth of that. */
#define IDLE_SECONDS 60.0
#define IDLE_SECONDS_A_BYTE 2e-8

/* A chunk is filled from its start, and starts again when its last block is given back. */
typedef struct chunk {
    struct chunk *next;
    char *memory;
    int64_t size, filled, blocks;
    double idle_since;
    int device; /* that it is pinned for, or -1 */
    bool in_file;
} chunk;

struct gs_store {
    pthread_mutex_t lock;
    pid_t owner;
    chunk *chunks;
    int64_t most_in_use;
};

static int64_t round_up(int64_t size, int64_t unit) {
    return (size + unit - 1) / unit * unit;
}

gs_store *gs_store_new(void) {
    gs_store *store = calloc(1, sizeof *store);
    if (store) {
        pthread_mutex_init(&store->lock, NULL);
        store->owner = getpid();
    }
    return store;
}

/* False in a forked child, which has none of the chunks, and may have a lock that nobody frees. */
static bool enter(gs_store *store) {
    return store->owner == getpid() && pthread_mutex_lock(&store->lock) == 0;
}

static void unmap(chunk **link) {
    chunk *gone = *link;
    *link = gone->next;
    if (gone->device >= 0) {
        gs_device_pin(gone->device, gone->memory, 0);
    }
    munmap(gone->memory, (size_t)gone->size);
    free(gone);
}

static gs_store_sizes sizes_of(const gs_store *store) {
    gs_store_sizes sizes = {0};
    for (const chunk *one = store->chunks; one; one = one->next) {
        sizes.mapped += one->size;
        sizes.in_use += one->blocks ? one->size : 0;
        sizes.in_files += one->in_file ? one->size : 0;
    }
    return sizes;
}

static void keep_idle(gs_store *store, int64_t most) {
    gs_store_sizes sizes = sizes_of(store);
    int64_t idle = sizes.mapped - sizes.in_use;
    for (chunk **link = &store->chunks; *link && idle > most;) {
        if ((*link)->blocks) {
            link = &(*link)->next;
        } else {
            idle -= (*link)->size;
            unmap(link);
        }
    }
}

/* /tmp is often memory itself. Without the space reserved, a full disk would be a SIGBUS. */
static void *map_file(int64_t size, gradsan_error *error) {
    const char *folder = getenv("TMPDIR");
    folder = folder && *folder ? folder : "/var/tmp";
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/gradsan-XXXXXX", folder);
    int file = mkstemp(path);
    int cause = file < 0 || unlink(path) != 0 ? errno : 0;
#ifdef __linux__
    cause = cause ? cause : posix_fallocate(file, 0, size);
#else
    cause = cause || ftruncate(file, size) == 0 ? cause : errno;
#endif
    void *memory =
        cause ? MAP_FAILED : mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) {
        gs_fail(error, GRADSAN_NO_MEMORY, "no room for %.1f GiB in host memory, nor in %s: %s",
                (double)size / (1 << 30), folder, strerror(cause ? cause : errno));
    }
    if (file >= 0) {
        close(file);
    }
    return memory;
}

static chunk *add_chunk(gs_store *store, int64_t size, int device, int64_t available,
                        gradsan_error *error) {
    if (device >= 0) {
        /* With some to spare, it also serves a call whose shapes are a little larger. */
        size = size < LEAST_PINNED ? LEAST_PINNED : round_up(size + size / 64, HUGE_PAGE);
    }
    gs_store_sizes sizes = sizes_of(store);
    int64_t bound = (available + sizes.mapped - sizes.in_files) / MOST_IN_MEMORY;
    int64_t needed = sizes.in_use - sizes.in_files + size;
    store->most_in_use = needed > store->most_in_use ? needed : store->most_in_use;
    int64_t ample = store->most_in_use + store->most_in_use / 4;
    keep_idle(store, (ample < bound ? ample : bound) - needed);

    chunk made = {store->chunks, MAP_FAILED, size, .device = -1, .in_file = needed > bound};
    if (!made.in_file) {
        made.memory =
            mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        made.in_file = made.memory == MAP_FAILED;
    }
    if (made.in_file && (made.memory = map_file(size, error)) == MAP_FAILED) {
        return NULL;
    }
#ifdef __linux__
    madvise(made.memory, (size_t)size, MADV_DONTFORK);
    madvise(made.memory, (size_t)size, MADV_HUGEPAGE);
#endif
    chunk *added = malloc(sizeof *added);
    if (!added) {
        munmap(made.memory, (size_t)size);
        gs_no_memory(error);
        return NULL;
    }
    if (device >= 0 && !made.in_file && gs_device_pin(device, made.memory, (size_t)size)) {
        made.device = device;
    }
    *added = made;
    return store->chunks = added;
}

void *gs_store_take(gs_store *store, int64_t size, int device, int64_t available,
                    gradsan_error *error) {
    if (size <= 0 || !enter(store)) {
        gs_fail(error, GRADSAN_BAD_ARGUMENT, "a block needs a size, and the store's own process");
        return NULL;
    }
    size = round_up(size, ALIGNMENT);
    chunk *best = NULL;
    for (chunk *one = store->chunks; one; one = one->next) {
        int64_t left = one->size - one->filled;
        if (device >= 0 && left >= size && (!best || left < best->size - best->filled)) {
            best = one;
        }
    }
    best = best ? best : add_chunk(store, size, device, available, error);
    char *block = best ? best->memory + best->filled : NULL;
    if (best) {
        best->filled += size;
        best->blocks++;
    }
    pthread_mutex_unlock(&store->lock);
    return block;
}

void gs_store_give(gs_store *store, void *block) {
    if (!enter(store)) {
        return;
    }
    chunk **link = &store->chunks;
    while (*link && (uintptr_t)block - (uintptr_t)(*link)->memory >= (uintptr_t)(*link)->size) {
        link = &(*link)->next;
    }
    if (*link && --(*link)->blocks == 0) {
        (*link)->filled = 0;
        (*link)->idle_since = gs_monotonic_seconds();
        if ((*link)->device < 0) {
            unmap(link);
        }
    }
    pthread_mutex_unlock(&store->lock);
}

static bool is_stale(const chunk *one, double now) {
    return !one->blocks &&
           now - one->idle_since > IDLE_SECONDS + IDLE_SECONDS_A_BYTE * (double)one->size;
}

void gs_store_trim(gs_store *store, int64_t available, double now) {
    if (enter(store)) {
        for (chunk **link = &store->chunks; *link;) {
            if (is_stale(*link, now)) {
                unmap(link);
            } else {
                link = &(*link)->next;
            }
        }
        gs_store_sizes sizes = sizes_of(store);
        keep_idle(store, available ? (available + sizes.mapped - sizes.in_files) / MOST_IDLE : 0);
        pthread_mutex_unlock(&store->lock);
    }
}

void gs_store_measure(gs_store *store, gs_store_sizes *sizes) {
    *sizes = (gs_store_sizes){0};
    if (enter(store)) {
        *sizes = sizes_of(store);
        pthread_mutex_unlock(&store->lock);
    }
}
