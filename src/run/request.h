/* One system call that the guard has caught, and the three ways to carry it out: by letting it
 * through, by making it on the caller's behalf, or by redirecting it. */
#ifndef GS_RUN_REQUEST_H
#define GS_RUN_REQUEST_H

#include "run/redirect.h"

#include "run/lookup.h"

typedef struct gs_request gs_request;

/* Returns the call's result, a negated errno value, or one of these. */
typedef int64_t gs_call_handler(gs_request *request);
#define GS_LET_THROUGH INT64_MIN
#define GS_ANSWERED (INT64_MIN + 1)

/* `arguments` has a letter for each one:
 *
 *     d p   a folder's descriptor, and a path from there      D P   the same, of a second file
 *     F     the descriptor of the file itself                 f     flags
 *     i o   a buffer that is read, or written                 n     its size, if that is not fixed
 *     s     a string          m     a mode                    -     any other number */
typedef struct gs_call {
    long number;
    const char *arguments;
    gs_call_handler *handler;
    int flags;   /* that the call implies */
    size_t size; /* of its buffer */
} gs_call;

struct gs_request {
    gs_overlay *overlay;
    gs_redirects *redirects;
    gs_table *socket_folders; /* each is kept open, since a socket's address names it so */
    gs_caller caller;
    const gs_call *call;
    bool is_of_descriptor; /* once it has been looked up: the call names its file by one */
};

pid_t gs_request_thread(const gs_request *request);

/* The number of the argument with that letter, or -1. */
int gs_request_position(const gs_request *request, char letter);

/* 0 if the call has none. */
uint64_t gs_request_argument(const gs_request *request, char letter);
int gs_request_flags(const gs_request *request);

/* Looks up the file that the argument `p` or `P` names, or else the call's descriptor. */
int gs_request_find(gs_request *request, char letter, int how, gs_place *place);

/* Looks up a path from one of the caller's folders. */
int gs_request_look_up(const gs_request *request, int folder, const char *path, int how,
                       gs_place *place);

/* Makes the call on `file`. A `patch` may change what the call has written. */
typedef void gs_patch(const gs_request *request, const gs_place *place, void *buffer);
int64_t gs_request_proxy(const gs_request *request, const gs_place *place, gs_patch *patch);

/* Has the caller make it with these bytes for the argument with that letter. If that cannot be
 * done, the run stops. */
int64_t gs_request_redirect(const gs_request *request, const gs_place *place, char letter,
                            const void *bytes, size_t length);

#endif
