/* A page as one HTML file that loads nothing and runs no script. */
#ifndef GS_RENDER_MEDIA_HTML_H
#define GS_RENDER_MEDIA_HTML_H

#include "render/page.h"

extern const gs_medium gs_html;

/* What goes before and after the content. The report's JSON is embedded at the end. */
void gs_html_begin(gs_page *page, const char *title);
void gs_html_end(gs_page *page, const gs_json *report);

/* ---- Shared by this medium's files ---- */

const char *gs_html_escaped(gs_page *page, const char *text);
const char *gs_html_class(gs_tone tone);

void gs_html_style_sheet(gs_text *out);
void gs_svg_chart(gs_page *page, const gs_chart *chart);
void gs_svg_diagram(gs_page *page, const gs_json *path);

#endif
