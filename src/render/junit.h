/* A report as JUnit XML. Cases fail only if the command does, so CI and the exit status agree. */
#ifndef GS_RENDER_JUNIT_H
#define GS_RENDER_JUNIT_H

#include "render/page.h"

/* The page lends its output and its memory; its medium is not used. */
void gs_write_junit(gs_page *page, const gs_json *report);

#endif
