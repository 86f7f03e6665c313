/* A report as JUnit XML. Cases fail only if the command does, so CI and the exit status agree. */
#ifndef GS_REPORT_JUNIT_H
#define GS_REPORT_JUNIT_H

#include "report/page.h"

/* The page lends its output and its memory; its medium is not used. */
void gs_write_junit(gs_page *page, const gs_json *report);

#endif
