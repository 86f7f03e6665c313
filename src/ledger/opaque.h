/* The gradients that lie behind a kernel or an operator which no check has judged; the
 * parameters that get no gradient; and the hooks that change one. */
#ifndef GS_LEDGER_OPAQUE_H
#define GS_LEDGER_OPAQUE_H

#include "ledger/lists.h"

/* These gradients, an array of {name}, pass through what has that `name`. `reason` says why that
 * cannot be judged. It is NULL for a kernel, whose status decides. */
void gs_ledger_behind(gs_ledger *ledger, const char *name, const char *reason, bool is_trusted,
                      const gs_json *gradients);

/* These parameters, an array of {name}, are trainable. */
void gs_ledger_parameters(gs_ledger *ledger, const gs_json *parameters);

void gs_ledger_hook(gs_ledger *ledger, const char *place);

/* Gives such gradients their status in `statuses`, an object from names to statuses. */
void gs_mark_opaque(gs_json_doc *doc, gs_json *statuses, const gs_ledger *ledger);

/* Gives `coverage` its `opaque`, `trusted`, `without_gradient` and `hooks`, where there are any.
 * `statuses` has the gradients that it counts. */
void gs_cover_opaque(gs_json_doc *doc, gs_json *coverage, const gs_json *statuses,
                     const gs_ledger *ledger);

/* Writes why they rule out `pass`, if they do. */
void gs_tell_opaque(const gs_ledger *ledger, gs_text *why);

#endif
