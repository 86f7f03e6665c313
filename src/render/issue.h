/* The text of a reproducer's issue.md, a draft for PyTorch's tracker or for a kernel's author. */
#ifndef GS_RENDER_ISSUE_H
#define GS_RENDER_ISSUE_H

#include "json/json.h"

typedef struct gs_issue {
    const gs_json *report; /* of the original program */
    const gs_json *oracle; /* as repro/reproducer.h describes it; NULL for a kernel */
    const gs_json *learnt; /* the same */
    const char *system;    /* the operating system */
    const char *script;
    const char *case_text;                       /* if the script runs the original case */
    const gs_json *included, *left_out, *masked; /* the names of that case's files */
    bool has_tensors, holds_user_data;
} gs_issue;

/* Appends Markdown in which the user's text is never markup, and each secret is masked. */
void gs_add_issue(gs_text *out, const gs_issue *issue);

#endif
