/* Reports in files. One replaces only an earlier report, in any format and of any release, or an
 * empty file; a pipe or a device is written to. Every error names the path. */
#ifndef GS_RENDER_SAVED_H
#define GS_RENDER_SAVED_H

#include "render/render.h"

/* Whether gs_report_save can be expected to succeed. Changes nothing. */
bool gs_report_can_save(const char *path, gradsan_error *error);

/* Renders without colour or secrets, and writes with gs_file_write. */
bool gs_report_save(const gs_json *report, gs_report_format format, const char *path,
                    gradsan_error *error);
bool gs_report_save_json(const char *json, gs_report_format format, const char *path,
                         gradsan_error *error);

/* For a command that is starting, and may never get to save its own report. If the file is a report
 * that could be taken for a success, it becomes inconclusive, and keeps its findings. Anything else
 * is left as it is, and so is a report that cannot be written. */
void gs_report_mark_stale(const char *path);

#endif
