/* The ways out of a report: from a tree or from JSON text. None lets a secret out: see
 * report/redact.h. Text is for a terminal, and the other formats are for storing. */
#ifndef GS_RENDER_RENDER_H
#define GS_RENDER_RENDER_H

#include "render/page.h"

typedef enum gs_report_format {
    GS_REPORT_TEXT = 0,
    GS_REPORT_JSON = 1,
    GS_REPORT_JUNIT = 2,
    GS_REPORT_HTML = 3,
    GS_REPORT_ANNOTATIONS = 4, /* this and the next are for GitHub Actions */
    GS_REPORT_SUMMARY = 5
} gs_report_format;

/* The flag that asks for each kind of file. */
extern const struct gs_saved_format {
    const char *flag;
    gs_report_format format;
} gs_saved_formats[3];

/* Whether the descriptor is a terminal that can do more than print lines. */
bool gs_is_terminal(int descriptor);

bool gs_wants_colour(int descriptor);

/* $COLUMNS, else the terminal's width, else 100. */
int gs_terminal_width(int descriptor);

/* Appends the report to `out`, whose `failed` tells if memory ran out. `style` may be NULL. */
void gs_report_render(gs_text *out, const gs_json *report, gs_report_format format,
                      const gs_style *style);

/* The same for a file, which text then is fit for too. */
void gs_report_render_stored(gs_text *out, const gs_json *report, gs_report_format format);

/* ---- The same from JSON text, for the Python package. Free results with gs_free. ---- */

char *gs_report_render_json(const char *json, gs_report_format format, int width, bool colour,
                            gradsan_error *error);

/* Terminal text for one finding, or for one hazard (which has no `verdict`). */
char *gs_finding_render_json(const char *json, int width, bool colour, gradsan_error *error);

#endif
