#include "experiment/task.h"

#include "job/folder.h"

#include <string.h>

enum { LONGEST_LAST_WORDS = 300 };

gs_json *gs_task_words(gs_json_doc *doc, const gs_json *options, const char *const *names) {
    const gs_json *given = gs_json_get(options, "words");
    gs_json *words = gs_json_array(doc);
    for (size_t i = 0; i < gs_json_count(given); i++) {
        const char *word = gs_spelled_path(doc, gs_json_at(given, i));
        for (const char *const *name = names; word && *name; name++) {
            if (strncmp(word, *name, strlen(*name)) == 0 && word[strlen(*name)] == ':') {
                gs_json_push(doc, words, gs_json_string(doc, word));
            }
        }
    }
    return words;
}

/* Both return why they could not, or NULL. */
static const char *start_fork(gs_experiment *experiment, gs_task *task, const char *command) {
    gs_json_doc *doc = gs_doc(experiment);
    gs_json *request = gs_json_object(doc);
    gs_json_set_string(doc, request, "command", command);
    gs_settings_set_path(doc, request, "folder", task->worker->folder);
    gs_json_set(doc, request, "words", gs_json_copy(doc, task->words));
    const gs_json *answer = gs_ask(experiment, "fork", request);
    int64_t id = 0;
    if (!gs_json_as_integer(answer, &id) || id <= 0) {
        return gs_json_as_string(answer, "no cause was given");
    }
    gs_worker_begin(task->worker, (pid_t)id);
    return NULL;
}

static const char *start_python(gs_json_doc *doc, const gs_json *options, gs_task *task,
                                const char *command) {
    const char *folder = task->worker->folder;
    const char *const first[] = {task->python, "-u", gs_settings_path(doc, options, "boot"),
                                 command, folder};
    gs_json *words = gs_json_array(doc);
    for (size_t i = 0; i < GS_COUNT(first); i++) {
        gs_json_push(doc, words, gs_json_string(doc, first[i]));
    }
    for (size_t i = 0; i < gs_json_count(task->words); i++) {
        gs_json_push(doc, words, gs_json_at(task->words, i));
    }
    gs_child child;
    int code =
        gs_child_start(&child, words, task->variables, gs_json_format(doc, "%s/output", folder));
    if (code) {
        return strerror(code);
    }
    gs_worker_begin(task->worker, child.id);
    return NULL;
}

static void free_worker(void *worker) {
    gs_worker_free(worker);
}

void gs_task_start(gs_experiment *experiment, const gs_json *options, gs_task *task) {
    gs_json_doc *doc = gs_doc(experiment);
    const char *command = gs_json_format(doc, "tasks.%s", task->module);
    task->worker = gs_defer(experiment, free_worker, gs_allocate(experiment, 1, sizeof(gs_worker)));
    gradsan_error error;
    const char *obstacle = error.message;
    if (gs_worker_prepare(task->worker, gs_settings_path(doc, options, "scratch"), task->seconds,
                          &error)) {
        obstacle = task->python ? start_python(doc, options, task, command)
                                : start_fork(experiment, task, command);
    }
    if (obstacle) {
        task->has_ended = true;
        task->failure = gs_json_format(doc, "cannot be started: %s", obstacle);
    }
}

/* A Python that exits by itself with no outcome has usually said why. */
static const char *with_last_words(gs_json_doc *doc, const gs_worker *worker, const char *failure) {
    const char *output = gs_read_output(doc, worker->folder), *end = output + strlen(output);
    while (end > output && strchr(" \t\r\n", end[-1])) {
        end--;
    }
    const char *line = end;
    while (line > output && line[-1] != '\n') {
        line--;
    }
    int length = end - line < LONGEST_LAST_WORDS ? (int)(end - line) : LONGEST_LAST_WORDS;
    return length ? gs_json_format(doc, "%s: %.*s", failure, length, line) : failure;
}

bool gs_task_has_ended(gs_experiment *experiment, gs_task *task) {
    if (task->has_ended || !gs_worker_has_ended(task->worker)) {
        return task->has_ended;
    }
    gs_json_doc *doc = gs_doc(experiment);
    const gs_worker *worker = task->worker;
    gs_worker_outcome outcome = gs_worker_outcome_of(worker);
    task->has_ended = true;
    task->result = gs_worker_report(doc, worker, NULL);
    task->is_refused = outcome == GS_WORKER_USAGE;
    task->failure = gs_worker_failure(doc, worker, gs_json_format(doc, "%.0f s", task->seconds));
    if (outcome == GS_WORKER_DIED && worker->stop == GS_STOP_OVER && worker->process.status >= 0) {
        task->failure = with_last_words(doc, worker, task->failure);
    }
    return true;
}
