#include "run/worker.h"

#include "base/clock.h"
#include "io/file.h"
#include "job/folder.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_FILE ((size_t)1 << 30)

/* How long a worker may take to exit after it has finished, and after it was asked to stop. */
#define FINISHED_GRACE_SECONDS 10.0
#define STOPPED_GRACE_SECONDS 2.0

static bool read_file(const gs_worker *worker, const char *name, gs_text *out) {
    char path[PATH_MAX];
    return gs_folder_path(path, worker->folder, name) &&
           gs_file_read(path, LARGEST_FILE, out, NULL);
}

static void clear_note(gs_note *note) {
    gs_text_free(&note->content);
    note->kind = note->message = "";
}

static void read_note(const gs_worker *worker, const char *name, gs_note *note) {
    clear_note(note);
    char *newline =
        read_file(worker, name, &note->content) ? strchr(note->content.data, '\n') : NULL;
    if (newline) {
        *newline = '\0';
        note->kind = note->content.data;
        note->message = newline + 1;
    }
}

static void read_notes(gs_worker *worker) {
    read_note(worker, "progress", &worker->progress);
    read_note(worker, "run", &worker->run);
    read_note(worker, "outcome", &worker->outcome);
}

bool gs_note_is(const gs_note *note, const char *kind) {
    return strcmp(note->kind, kind) == 0;
}

bool gs_worker_prepare(gs_worker *worker, const char *parent, double seconds,
                       gradsan_error *error) {
    *worker = (gs_worker){.seconds = seconds};
    gs_worker_free(worker);
    errno = ENAMETOOLONG;
    return (gs_folder_path(worker->folder, parent, "job-XXXXXX") && mkdtemp(worker->folder)) ||
           gs_fail(error, GRADSAN_IO_ERROR, "cannot make a folder in %s: %s", parent,
                   strerror(errno));
}

void gs_worker_begin(gs_worker *worker, pid_t id) {
    worker->process = (gs_child){.id = id};
    worker->began = worker->last_busy = gs_monotonic_seconds();
}

void gs_worker_free(gs_worker *worker) {
    clear_note(&worker->progress);
    clear_note(&worker->run);
    clear_note(&worker->outcome);
}

/* SIGINT comes first, so that Python and the compilers remove their own temporary files. */
static void stop(gs_worker *worker, gs_stop why) {
    worker->stop = why;
    worker->stopped = gs_monotonic_seconds();
    if (worker->leads_group) {
        (void)kill(-worker->process.id, SIGINT);
    } else {
        gs_child_signal(&worker->process, SIGINT);
    }
}

static void stop_if_due(gs_worker *worker, bool has_exited) {
    read_notes(worker);
    double now = gs_monotonic_seconds();
    bool is_busy = gs_note_is(&worker->outcome, "");
    worker->last_busy = is_busy ? now : worker->last_busy;
    if (has_exited || now - worker->last_busy > FINISHED_GRACE_SECONDS) {
        stop(worker, GS_STOP_OVER);
    } else if (is_busy && worker->seconds > 0 && now - worker->began > worker->seconds) {
        stop(worker, GS_STOP_TIMEOUT);
    }
}

bool gs_worker_has_ended(gs_worker *worker) {
    bool has_exited = gs_child_has_ended(&worker->process);
    if (worker->stop == GS_STOP_NONE) {
        stop_if_due(worker, has_exited);
    }
    if (worker->stop == GS_STOP_NONE) {
        return false;
    }
    if (gs_monotonic_seconds() - worker->stopped <= STOPPED_GRACE_SECONDS) {
        return has_exited && !(worker->leads_group && kill(-worker->process.id, 0) == 0);
    }
    if (worker->leads_group) {
        (void)kill(-worker->process.id, SIGKILL);
    }
    gs_child_signal(&worker->process, SIGKILL);
    return has_exited;
}

void gs_worker_interrupt(gs_worker *worker) {
    if (worker->stop == GS_STOP_NONE) {
        read_notes(worker);
        stop(worker, GS_STOP_INTERRUPTION);
    }
}

const char *gs_worker_activity(const gs_worker *worker) {
    return worker->progress.message[0] ? worker->progress.message : "starting up";
}

gs_json *gs_worker_report(gs_json_doc *doc, const gs_worker *worker, gradsan_error *error) {
    gs_text json = {0};
    gs_json *report = NULL;
    if (read_file(worker, "report", &json)) {
        report = gs_json_parse(doc, json.data, json.length, error);
    } else {
        gs_fail(error, GRADSAN_IO_ERROR, "the worker's result has vanished from %s",
                worker->folder);
    }
    gs_text_free(&json);
    return report;
}

gs_worker_outcome gs_worker_outcome_of(const gs_worker *worker) {
    static const char *const names[] = {[GS_WORKER_DONE] = "done",
                                        [GS_WORKER_USAGE] = "usage",
                                        [GS_WORKER_MISSING] = "missing",
                                        [GS_WORKER_BUG] = "bug"};
    size_t place = 0;
    while (place < GS_COUNT(names) && !gs_note_is(&worker->outcome, names[place])) {
        place++;
    }
    return (gs_worker_outcome)place;
}

static const char *cause_of_death(gs_json_doc *doc, const gs_worker *worker, const char *limit) {
    int status = worker->process.status;
    if (worker->stop == GS_STOP_INTERRUPTION) {
        return "interrupted";
    }
    if (worker->stop == GS_STOP_TIMEOUT) {
        return gs_json_format(doc, "timed out after %s", limit);
    }
    if (status == -SIGKILL) {
        return "Python was killed, perhaps for want of memory,";
    }
    return status < 0 ? gs_json_format(doc, "Python crashed (%s)", strsignal(-status))
                      : gs_json_format(doc, "Python exited with status %d", status);
}

const char *gs_worker_failure(gs_json_doc *doc, const gs_worker *worker, const char *limit) {
    const char *message = worker->outcome.message;
    switch (gs_worker_outcome_of(worker)) {
    case GS_WORKER_DONE:
        return NULL;
    case GS_WORKER_BUG:
        return gs_json_format(doc, "gradsan itself failed, which is a bug: %s", message);
    case GS_WORKER_DIED:
        return gs_json_format(doc, "%s while %s", cause_of_death(doc, worker, limit),
                              gs_worker_activity(worker));
    default:
        return gs_json_format(doc, "%s", message[0] ? message : "no cause was given");
    }
}
