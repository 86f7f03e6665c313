/* What has become of each hand-written backward pass that the program used. */
#ifndef GS_LEDGER_KERNELS_H
#define GS_LEDGER_KERNELS_H

#include "ledger/lists.h"

/* Of a kernel's calls, the latest status here counts. */
typedef enum gs_kernel_status {
    GS_KERNEL_MET, /* and no more, which is a gap */
    GS_KERNEL_JUDGED,
    GS_KERNEL_EXCUSED, /* It is no gap, as with a collective or a deliberate surrogate. */
    GS_KERNEL_LEFT_OUT
} gs_kernel_status;

/* `reason` is a phrase on why it was not judged, or else NULL. */
void gs_ledger_kernel(gs_ledger *ledger, const char *name, gs_kernel_status status,
                      const char *reason);

/* Why the gradients behind the kernel are a gap, or NULL if they are none. */
const char *gs_kernel_gap(const gs_ledger *ledger, const char *name);

/* Gives `coverage` its `kernels`, if there are any: each one's name, and its reason or null. One
 * that is among the `unfinished` of `coverage` was not judged. */
void gs_cover_kernels(gs_json_doc *doc, gs_json *coverage, const gs_ledger *ledger);

#endif
