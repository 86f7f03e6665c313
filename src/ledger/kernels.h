/* What has become of each hand-written backward pass that the program used. */
#ifndef GS_LEDGER_KERNELS_H
#define GS_LEDGER_KERNELS_H

#include "ledger/lists.h"

/* Of a kernel's calls, the latest status here counts. One that was only MET is trusted too. */
typedef enum gs_kernel_status {
    GS_KERNEL_MET,
    GS_KERNEL_JUDGED,
    GS_KERNEL_TRUSTED
} gs_kernel_status;

/* `reason` is a phrase on why it is trusted, and NULL if it was judged. */
void gs_ledger_kernel(gs_ledger *ledger, const char *name, gs_kernel_status status,
                      const char *reason);

/* Gives `coverage` its `kernels`, if there are any: each one's name, and its reason or null. One
 * that is among the `unfinished` of `coverage` was not judged. */
void gs_cover_kernels(gs_json_doc *doc, gs_json *coverage, const gs_ledger *ledger);

#endif
