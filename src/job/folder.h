/* The temporary folder in which the processes of one `gradsan run` meet. GRADSAN_JOB names it.
 *
 *     settings        JSON: what the command line asked for. Once it is gone, the job is over
 *     top             the report so far of the script that gradsan became
 *     TIME-PID.record the report so far of another process, which began at that nanosecond
 *     PID.watched     that process has imported PyTorch, and is watched
 *     PID.unwatched   it has imported PyTorch, and is not, unless there is a PID.watched. Says why
 *     leader          the script, or the command's own process, is watched
 *     RANK.dump       a process has taken that rank's folder for its dump
 *     NAME.note       a sentence for the report
 *     startup         the folder of the sitecustomize.py that makes a Python join
 *
 * python/gradsan/startup and python/gradsan/worker/watched_process.py are the other side. */
#ifndef GS_JOB_FOLDER_H
#define GS_JOB_FOLDER_H

#include "json/json.h"

#include <limits.h>

#define GS_JOB_VARIABLE "GRADSAN_JOB"
/* Makes a `run` one launch of a `--script` command. It names the folder of record/record.h. */
#define GS_RECORD_VARIABLE "GRADSAN_RECORD"

/* False if the path would be too long. */
bool gs_folder_path(char path[PATH_MAX], const char *folder, const char *name);
bool gs_folder_has(const char *folder, const char *name);
bool gs_folder_write(const char *folder, const char *name, const char *text, gradsan_error *error);

/* The file's text, which belongs to `doc`; "" if it cannot be read. */
const char *gs_folder_read(gs_json_doc *doc, const char *folder, const char *name);

/* A sorted array of the names with that ending. */
gs_json *gs_folder_names(gs_json_doc *doc, const char *folder, const char *ending);

/* A path need not be UTF-8, so the settings spell its bytes as a URL does. NULL if there is none.
 */
void gs_settings_set_path(gs_json_doc *doc, gs_json *settings, const char *key, const char *path);
const char *gs_settings_path(gs_json_doc *doc, const gs_json *settings, const char *key);
/* The same of one such string, which may be empty. */
const char *gs_spelled_path(gs_json_doc *doc, const gs_json *string);

/* Takes this process, and those that it starts, out of the job that it may be in. */
void gs_folder_leave(void);

/* Makes the folders that lead to the path's last part. False, with the cause in errno. */
bool gs_make_parents(const char *path);

/* Removes the folder with all that is in it. */
void gs_folder_remove(const char *folder);

#endif
