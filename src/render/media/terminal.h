/* A page as terminal text. Lines are wrapped at spaces only, and code not at all, so that names
 * and commands can be searched for and pasted. */
#ifndef GS_RENDER_MEDIA_TERMINAL_H
#define GS_RENDER_MEDIA_TERMINAL_H

#include "render/page.h"

extern const gs_medium gs_terminal;

/* ---- Shared by this medium's files ---- */

enum { GS_INDENT = 2, GS_GUTTER = 3 };

/* The span with its URL after its text, and both safe to print. The functions below take such. */
gs_span gs_terminal_visible(gs_page *page, gs_span span);
size_t gs_text_columns(const char *text);

void gs_terminal_pad(gs_page *page, size_t columns);
void gs_terminal_put(gs_page *page, gs_span span);
/* Continues a line whose cursor is at `column`, indents later lines by `indent`, and ends the last.
 */
void gs_terminal_wrap(gs_page *page, gs_span span, size_t column, size_t indent);
/* Ends the line, without trailing spaces. */
void gs_terminal_end_line(gs_page *page);
/* One empty line, except at the top of the page. */
void gs_terminal_gap(gs_page *page);

void gs_terminal_table(gs_page *page, const gs_table *table);
/* Draws only lines, each as one row of bars. */
void gs_terminal_chart(gs_page *page, const gs_chart *chart);

#endif
