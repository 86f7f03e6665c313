/* What Linux's /proc tells of a job's processes. Elsewhere it tells nothing. */
#ifndef GS_JOB_PROCESSES_H
#define GS_JOB_PROCESSES_H

#include "json/json.h"

#include <sys/types.h>

/* Whether the process runs. One that only waits to be reaped does not. */
bool gs_process_lives(pid_t id);

/* Sends the signal to each child of the calling process. */
void gs_signal_children(int number);

/* An array of the words that it was started with. */
gs_json *gs_process_words(gs_json_doc *doc, pid_t id);

/* Maps a file of the job's folder into the calling process. That marks it as watched, and its forks
 * too, until one becomes another program. */
void gs_process_mark(const char *folder);

/* An array of the ids of the job's other processes that have loaded PyTorch, less PyTorch's and
 * Python's own helpers. With `young`, also of those that have had no time to. The caller is the top
 * one. */
gs_json *gs_lingering(gs_json_doc *doc, const char *folder, bool young);

/* Looks for processes of a job that have loaded PyTorch without that mark. Start from the first two
 * fields. A process is the job's if it descends from `top`, or has the job's variable. */
typedef struct gs_process_scan {
    const char *folder;
    pid_t top;
    struct gs_sighting *seen; /* by their ids */
    size_t count;
} gs_process_scan;

/* Leaves a file in the folder for each one that is new. */
void gs_process_scan_run(gs_process_scan *scan);
void gs_process_scan_free(gs_process_scan *scan);

#endif
