/* A report for GitHub Actions: an annotation for each finding, and the step's summary. Reports come
 * here through render.h, without their secrets. */
#ifndef GS_RENDER_GITHUB_H
#define GS_RENDER_GITHUB_H

#include "render/page.h"

/* Both take a page of the terminal's medium. */
void gs_write_annotations(gs_page *page, const gs_json *report);
void gs_write_summary(gs_page *page, const gs_json *report);

#endif
