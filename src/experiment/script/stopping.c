#include "experiment/script/stopping.h"

#include "base/clock.h"
#include "job/folder.h"
#include "job/processes.h"
#include "record/record.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>

#define EXIT_SECONDS 10.0

/* How far the script's processes have come. */
typedef struct progress {
    int64_t steps;       /* of all together */
    bool any_is_done;    /* with its steps */
    bool any_is_late;    /* that the others should wait for */
    bool script_is_done; /* so it stops by itself */
} progress;

static pid_t id_at(const gs_json *names, size_t index) {
    return (pid_t)strtol(gs_json_as_string(gs_json_at(names, index), ""), NULL, 10);
}

static const char *key_of(gs_json_doc *doc, double id) {
    return gs_json_format(doc, "%.0f", id);
}

static progress look_at(const char *folder) {
    gs_json_doc *doc = gs_json_doc_new();
    progress seen = {0};
    const gs_json *tallies = gs_folder_names(doc, folder, ".steps");
    for (size_t i = 0; i < gs_json_count(tallies); i++) {
        struct stat file;
        const char *path = gs_json_format(doc, "%s/%d.steps", folder, (int)id_at(tallies, i));
        seen.steps += stat(path, &file) == 0 ? file.st_size : 0;
    }
    const gs_json *done = gs_folder_names(doc, folder, ".done");
    size_t known = gs_json_count(gs_folder_names(doc, folder, ".who"));
    gs_json *not_awaited = gs_json_object(doc); /* those that are done, and their parents */
    for (size_t i = 0; i < gs_json_count(done); i++) {
        const gs_json *who =
            gs_record_file(doc, folder, gs_json_format(doc, "%d.who", (int)id_at(done, i)));
        gs_json_set_bool(doc, not_awaited, key_of(doc, id_at(done, i)), true);
        gs_json_set_bool(doc, not_awaited, key_of(doc, gs_json_get_number(who, "parent", 0)), true);
        seen.any_is_done = true;
        seen.any_is_late |= (double)known < gs_json_get_number(who, "ranks", 0);
        seen.script_is_done |= gs_json_get_bool(who, "is_script", false);
    }
    const gs_json *busy = seen.any_is_done ? gs_folder_names(doc, folder, ".busy") : NULL;
    for (size_t i = 0; i < gs_json_count(busy); i++) {
        seen.any_is_late |= !gs_json_get(not_awaited, key_of(doc, id_at(busy, i))) &&
                            gs_process_lives(id_at(busy, i));
    }
    gs_json_doc_free(doc);
    return seen;
}

static void stop(gs_experiment *experiment, gs_child *child, const char *folder, bool interrupts) {
    static const int ENDINGS[] = {SIGTERM, SIGKILL};
    (void)gs_folder_write(folder, "stopped", "", NULL);
    if (interrupts) {
        gs_child_signal(child, SIGINT);
    }
    for (size_t i = 0; i < GS_COUNT(ENDINGS); i++) {
        double deadline = gs_monotonic_seconds() + EXIT_SECONDS;
        while (!gs_child_has_ended(child) && gs_monotonic_seconds() < deadline) {
            gs_pause(experiment);
        }
        /* What is left could hold the GPU, or a port, that the next launch needs. */
        const gs_json *busy = gs_folder_names(gs_doc(experiment), folder, ".busy");
        for (size_t j = 0; j < gs_json_count(busy); j++) {
            if (gs_process_lives(id_at(busy, j))) {
                (void)kill(id_at(busy, j), SIGKILL);
            }
        }
        gs_child_signal(child, ENDINGS[i]);
    }
    while (!gs_child_has_ended(child)) {
        gs_pause(experiment);
    }
}

const char *gs_stop_after_steps(gs_experiment *experiment, gs_child *child, const char *folder,
                                double step_timeout) {
    int64_t steps = 0;
    for (double last_step = gs_monotonic_seconds(); !gs_child_has_ended(child);) {
        gs_pause(experiment);
        progress seen = look_at(folder);
        last_step = seen.steps == steps ? last_step : gs_monotonic_seconds();
        steps = seen.steps;
        double idle = gs_monotonic_seconds() - last_step;
        if (seen.any_is_done && (!seen.any_is_late || idle > GS_PATIENCE_SECONDS)) {
            stop(experiment, child, folder, !seen.script_is_done);
            return seen.any_is_late ? "did not take its steps in every process" : NULL;
        }
        if (!seen.any_is_done && (idle > step_timeout || gs_folder_has(folder, "refusal"))) {
            stop(experiment, child, folder, true);
            return gs_json_format(gs_doc(experiment),
                                  "showed no training step for %.0f s, and was stopped "
                                  "(" GS_STEP_TIMEOUT_VARIABLE " sets that time)",
                                  step_timeout);
        }
    }
    return NULL;
}
