/* The table of checks. All that the ledger, the report and the Python package know of a check
 * beforehand is in its row. */
#ifndef GS_REPORT_CHECKS_H
#define GS_REPORT_CHECKS_H

#include "json/json.h"

/* What one comparison of a check covers. */
typedef enum gs_scope {
    GS_SCOPE_GRAPH,        /* the values of a graph */
    GS_SCOPE_GRADIENTS,    /* the gradients of a graph, whose coverage it settles */
    GS_SCOPE_PROGRAM,      /* a whole step, and so whatever another check has found in it */
    GS_SCOPE_TWO_PROGRAMS, /* a whole step of each */
    GS_SCOPE_OPERATORS,    /* the parameters that calls of eager code reach */
    GS_SCOPE_KERNEL,       /* one call, which a reproducer can make again */
    GS_SCOPE_UPDATE        /* the weights and gradients of an optimizer; a rule has no figures */
} gs_scope;

/* Where having run the check is enough for a verdict. */
typedef enum gs_vouches { GS_VOUCHES_NOWHERE, GS_VOUCHES_FOR_CASES, GS_VOUCHES_ALWAYS } gs_vouches;

/* Whose code a finding of the check is about. */
typedef enum gs_blames { GS_BLAMES_COMPILER, GS_BLAMES_PROGRAM } gs_blames;

typedef struct gs_check {
    const char *name;
    /* Its function or class, as `module:name` within gradsan.pytorch, and when that runs.
     * checks/table.py lists the moments. Both are NULL if a command runs the check by itself. */
    const char *python, *moment;
    const char *against; /* its reference, unless a comparison names another */
    gs_scope scope;
    gs_vouches vouches;
    gs_blames blames;
    const char *message, *stage; /* of a finding whose cause is not known; either may be NULL */
    int preference;              /* between equal verdicts on a tensor, the highest is shown */
    bool may_lack_memory;        /* without ruling out a pass */
} gs_check;

/* Never NULL: a name that this release does not know gets a row of zeros. */
const gs_check *gs_check_named(const char *name);

/* The row of a finding, a tensor or a comparison, by its `check`. */
const gs_check *gs_check_of(const gs_json *entry);

/* Whether the entry's check blames the program; and for how many of a list that is so. */
bool gs_is_own(const gs_json *entry);
size_t gs_count_own(const gs_json *list);

/* How many entries of a list are of a check with this scope. */
size_t gs_count_in_scope(const gs_json *list, gs_scope scope);

/* An object from each name to {python, moment, message, stage}. Free it with gs_free. */
char *gs_checks_json(gradsan_error *error);

#endif
