/* The system calls that can change a file. None goes through, unless its file is writable or is
 * no regular one, such as a device. */
#ifndef GS_RUN_WRITES_H
#define GS_RUN_WRITES_H

#include "run/request.h"

gs_call_handler gs_on_open, gs_on_truncate, gs_on_remove, gs_on_rename, gs_on_link, gs_on_mkdir;
gs_call_handler gs_on_make;       /* a symbolic link, a FIFO or a device */
gs_call_handler gs_on_attributes; /* a change of mode, owner, times or extended attributes */

#endif
