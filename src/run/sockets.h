/* Sockets that have a path, as those through which a DataLoader's workers send their tensors. */
#ifndef GS_RUN_SOCKETS_H
#define GS_RUN_SOCKETS_H

#include "run/request.h"

gs_call_handler gs_on_bind, gs_on_connect;

void gs_socket_folders_free(gs_table *folders);

#endif
