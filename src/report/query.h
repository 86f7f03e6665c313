/* Questions about a report's entries that several parts ask. All accept NULL and wrong types. */
#ifndef GS_REPORT_QUERY_H
#define GS_REPORT_QUERY_H

#include "report/checks.h"
#include "report/report.h"

/* The member if it is an array, else NULL. */
gs_json *gs_list(const gs_json *entry, const char *key);
/* The member if it is a string that is not empty, else NULL. */
const char *gs_words(const gs_json *entry, const char *key);
/* The member if it is a number, else NaN. */
double gs_figure(const gs_json *entry, const char *key);
double gs_figure_at(const gs_json *list, size_t index);

bool gs_has(const gs_json *entry, const char *key); /* present and not null */
bool gs_is(const gs_json *entry, const char *key, const char *value);

/* How many entries have that string, or `true`, under `key`. */
size_t gs_count_equal(const gs_json *list, const char *key, const char *value);
size_t gs_count_true(const gs_json *list, const char *key);

/* Whether two entries have the same string, number or boolean under `key`, or both have none. */
bool gs_agree(const gs_json *a, const gs_json *b, const char *key);

/* Whether an entry before the one at `index` agrees with it on each of the NULL-ended `keys`. */
bool gs_repeats(const gs_json *list, size_t index, const char *const *keys);

/* An object, in `doc`, with an array for each kind of the list's entries, in the order of their
 * first ones. Those that agree on each of the NULL-ended `keys` are of one kind. It takes linear
 * time. */
gs_json *gs_group(gs_json_doc *doc, const gs_json *list, const char *const *keys);

/* Why a report is inconclusive, or would be if it had no fault; else NULL. */
const char *gs_report_blocker(const gs_json *report);

/* Whether a finding is of the program's own code, with no stage of the compiler to blame; and how
 * many of a list are so. */
bool gs_is_incurable(const gs_json *finding);
size_t gs_count_incurable(const gs_json *findings);

/* Whether it is one report of `compare` or `record`, and no merger of several. */
bool gs_is_comparison(const gs_json *report);

int gs_severity_of(const gs_json *entry);

/* For sorting entries worst first. */
bool gs_is_more_severe(const gs_json *a, const gs_json *b);

/* Of two reports or entries, the one whose verdict a whole that holds both gets; `a` if they tie.
 */
const gs_json *gs_worse_outcome(const gs_json *a, const gs_json *b);

/* A tensor's entry, and its place in the list that it came from. */
typedef struct gs_ranked {
    gs_json *tensor;
    size_t index;
    int severity;
    double error; /* if there is no figure: infinite, or -1 for a tensor that passes */
} gs_ranked;

/* Fills `order`, which has room for all the tensors, with the worst first. */
void gs_rank_tensors(const gs_json *tensors, gs_ranked *order);

#endif
