/* Streaming matched tensors through the statistics kernels. Threads take whole tasks, so reading
 * and inflating are shared out too. Tasks depend on the files alone, and are merged in order. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "diff/match.h"
#include "io/tensor_reader.h"
#include "stats/cpu/kernels.h"
#include "stats/stats.h"

#define TILES_PER_TASK 256

typedef struct task {
    gs_match *match;
    int64_t first_tile, end_tile;
    gs_match results;
} task;

typedef struct queue {
    task *tasks;
    size_t count;
    atomic_size_t next;
    pthread_mutex_t lock;
    size_t first_failed; /* `count` if none */
    gradsan_error error;
} queue;

static int side_count(const gs_match *match) {
    return gs_uses_reference(match) ? GS_SIDES : GS_REFERENCE;
}

/* Parts come in any order here, and their `max_index` already counts from the tensor's start. */
static void merge_stats(gradsan_stats *total, const gradsan_stats *part) {
    bool part_wins = total->count == 0 || part->max_error > total->max_error ||
                     (part->max_error == total->max_error && part->max_index < total->max_index);
    int64_t max_index = part_wins ? part->max_index : total->max_index;
    if (part->count) {
        gs_stats_append(total, part);
        total->max_index = max_index;
    }
}

static void merge_tile(gradsan_stats *total, gradsan_stats *part, const gs_tiling *tiling,
                       const gs_slice *tile) {
    if (part->max_index >= 0) {
        part->max_index = gs_position_in_tensor(tiling, tile, part->max_index);
    }
    merge_stats(total, part);
}

static bool compare_tile(task *job, const gs_tiling *tiling, int64_t index,
                         gs_tensor_reader *readers, gradsan_error *error) {
    gs_slice tile = gs_tile_at(tiling, index);
    gradsan_view views[GS_SIDES] = {0};
    int sides = side_count(job->match);
    for (int side = 0; side < sides; side++) {
        if (!gs_reader_read(&readers[side], &tile, &views[side], error)) {
            return false;
        }
    }
    gs_view_pair list[] = {{.value = views[GS_B], .reference = views[GS_A]},
                           {.value = views[GS_B],
                            .reference = views[GS_REFERENCE],
                            .other = views[GS_A],
                            .has_other = true}};
    if (!gs_compare_list(list, sides == GS_SIDES ? 2 : 1, error)) {
        return false;
    }
    merge_tile(&job->results.b_to_a, &list[0].stats, tiling, &tile);
    if (sides == GS_SIDES) {
        merge_tile(&job->results.b_to_reference, &list[1].stats, tiling, &tile);
        merge_tile(&job->results.a_to_reference, &list[1].other_stats, tiling, &tile);
    }
    return true;
}

static bool run_task(task *job, gradsan_error *error) {
    const gs_stored_tensor *const *tensors = job->match->sides;
    int sides = side_count(job->match);
    gs_tiling tiling = gs_tiling_of(tensors, sides);
    gs_tensor_reader readers[GS_SIDES] = {0};
    bool ok = true;
    for (int side = 0; ok && side < sides; side++) {
        ok = gs_reader_open(&readers[side], tensors[side], tiling.elements, error);
    }
    for (int64_t index = job->first_tile; ok && index < job->end_tile; index++) {
        ok = compare_tile(job, &tiling, index, readers, error);
    }
    for (int side = 0; side < sides; side++) {
        ok = ok && gs_reader_finish(&readers[side], error);
        gs_reader_close(&readers[side]);
    }
    return ok;
}

static void *work(void *argument) {
    queue *shared = argument;
    gradsan_error error;
    for (size_t index; (index = atomic_fetch_add(&shared->next, 1)) < shared->count;) {
        if (!run_task(&shared->tasks[index], &error)) {
            atomic_store(&shared->next, shared->count);
            pthread_mutex_lock(&shared->lock);
            if (index < shared->first_failed) {
                shared->first_failed = index;
                shared->error = error;
            }
            pthread_mutex_unlock(&shared->lock);
        }
    }
    return NULL;
}

/* Returns the number of tasks, and describes them in `tasks` unless that is NULL. */
static size_t plan_tasks(gs_match *matches, size_t count, task *tasks) {
    size_t planned = 0;
    for (gs_match *match = matches; match < matches + count; match++) {
        if (!gs_is_comparable(match)) {
            continue;
        }
        int64_t tiles = gs_tiling_of(match->sides, side_count(match)).count;
        int64_t step = TILES_PER_TASK;
        for (int side = 0; side < side_count(match); side++) {
            step = gs_can_read_in_parts(match->sides[side]) ? step : tiles + 1;
        }
        for (int64_t first = 0; first == 0 || first < tiles; first += step, planned++) {
            if (tasks) {
                tasks[planned] = (task){.match = match,
                                        .first_tile = first,
                                        .end_tile = tiles - first < step ? tiles : first + step};
            }
        }
    }
    return planned;
}

bool gs_measure_matches(gs_match *matches, size_t count, gradsan_error *error) {
    size_t threads = (size_t)gs_choose_threads(error);
    if (!threads) {
        return false;
    }
    queue shared = {.count = plan_tasks(matches, count, NULL), .lock = PTHREAD_MUTEX_INITIALIZER};
    shared.tasks = calloc(shared.count + 1, sizeof(task));
    if (!shared.tasks) {
        return gs_no_memory(error);
    }
    shared.first_failed = plan_tasks(matches, count, shared.tasks);
    pthread_t helpers[GS_MAX_THREADS];
    size_t started = 0;
    while (started + 1 < threads && started + 1 < shared.count &&
           pthread_create(&helpers[started], NULL, work, &shared) == 0) {
        started++;
    }
    work(&shared);
    while (started > 0) {
        pthread_join(helpers[--started], NULL);
    }
    pthread_mutex_destroy(&shared.lock);
    for (const task *job = shared.tasks; job < shared.tasks + shared.count; job++) {
        merge_stats(&job->match->b_to_a, &job->results.b_to_a);
        merge_stats(&job->match->b_to_reference, &job->results.b_to_reference);
        merge_stats(&job->match->a_to_reference, &job->results.a_to_reference);
    }
    free(shared.tasks);
    return shared.first_failed == shared.count ||
           gs_fail(error, shared.error.status, "%s", shared.error.message);
}
