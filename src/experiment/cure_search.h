/* Tries cures on a program, and judges each by the full check. */
#ifndef GS_EXPERIMENT_CURE_SEARCH_H
#define GS_EXPERIMENT_CURE_SEARCH_H

#include "experiment/runner.h"
#include "judge/cures.h"

/* A cure, and what is known of it beside its gs_cure. */
typedef struct gs_attempt {
    const char *name;
    gs_variant variant;
    bool needs_lines; /* Its operators have to be searched for. */
    gradsan_verdict verdict;
    double error;
    const char *reason;
    const char *code; /* NULL unless it has been checked */
    gs_json *names;   /* that `gradsan.cure` takes */
    const gs_cost *cost;
    bool is_timed, is_measurable;
} gs_attempt;

typedef struct gs_cure_search {
    gs_runner *runner;
    gs_json *report; /* of what the compiler is to blame for */
    bool is_needed;
    gs_attempt *attempts; /* those that could change anything for this program, with this PyTorch */
    gs_cure *cures;       /* in the same order */
    int32_t count;
} gs_cure_search;

gs_cure_search gs_cure_search_for(gs_runner *runner);

/* Judges the likeliest cure that is left. False if none is worth the effort. */
bool gs_try_next_cure(gs_cure_search *search, gs_effort effort);

/* NULL if none works, or none is needed. */
const gs_attempt *gs_best_attempt(const gs_cure_search *search);

/* Gives the report its table: the cures that were tried, and those that every table has. */
void gs_list_workarounds(const gs_cure_search *search, gs_json *report);

/* Sets an entry's `peak_memory_bytes` and `compile_seconds`. */
void gs_set_sizes(gs_json_doc *doc, gs_json *entry, const gs_cost *cost);

#endif
