/* The gradients of compiled graphs whose backward passes could not be followed. */
#ifndef GS_LEDGER_GRAPHS_H
#define GS_LEDGER_GRAPHS_H

#include "ledger/lists.h"

/* Enters those of the passes so far. `state_json` is an object with
 *   captures  how many graphs compiled autograd had made {before} the session, when one was last
 *             {heard} to run, and {now}
 *   graphs    for each that trains, an object with
 *     number, backward_calls, backward_checks
 *     is_recorded  whether the compiler's graphs could be copied
 *     is_full      whether further layers have gone unnoticed
 *     layers       how many are known
 *     gradients    the label that stands for those of an unknown layer, in an array
 *     waiting      for each layer that the ledger does not know, {gradients, captured, lost}
 * Returns, for each graph, an array with the index of each waiting layer that it has entered. The
 * caller frees that. NULL on failure. */
char *gs_ledger_close_graphs(gs_ledger *ledger, const char *state_json, gradsan_error *error);

/* A sentence on the gradients that have only been 0, which are the keys of an object. */
char *gs_tell_only_zeros(const char *names_json, gradsan_error *error);

#endif
