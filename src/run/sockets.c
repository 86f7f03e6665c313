#include "run/sockets.h"

#include "io/file.h"
#include "run/changes.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

/* False for any other address, which is none of the guard's business. */
static bool read_path(const gs_request *request, char path[PATH_MAX], int *code) {
    struct sockaddr_un address = {0};
    size_t length = (socklen_t)gs_request_argument(request, 'n');
    if (length > sizeof address) {
        return false;
    }
    *code = gs_read_memory(gs_request_thread(request), gs_request_argument(request, 'i'), &address,
                           length);
    (void)snprintf(path, PATH_MAX, "%.*s", (int)sizeof address.sun_path, address.sun_path);
    return !*code && address.sun_family == AF_UNIX && path[0];
}

static void let_go_of_removed(gs_table *folders) {
    struct stat status;
    for (size_t i = folders->count; i-- > 0;) {
        int folder = (int)(intptr_t)folders->rows[i].value;
        if (fstat(folder, &status) != 0 || status.st_nlink == 0) {
            (void)close(folder);
            (void)gs_table_remove(folders, folders->rows[i].key);
        }
    }
}

/* Returns a descriptor that stays open, or -1. */
static int hold_folder(gs_table *folders, const char *path) {
    char key[64];
    struct stat status;
    if (stat(path, &status) != 0) {
        return -1;
    }
    (void)snprintf(key, sizeof key, "%llx-%llx", (unsigned long long)status.st_dev,
                   (unsigned long long)status.st_ino);
    const gs_row *known = gs_table_find(folders, key);
    if (known) {
        return (int)(intptr_t)known->value;
    }
    let_go_of_removed(folders);
    int folder = open(path, O_PATH | O_CLOEXEC);
    if (folder >= 0 && !gs_table_set(folders, key, (void *)(intptr_t)folder)) {
        (void)close(folder);
        return -1;
    }
    return folder;
}

void gs_socket_folders_free(gs_table *folders) {
    for (size_t i = 0; i < folders->count; i++) {
        (void)close((int)(intptr_t)folders->rows[i].value);
    }
    gs_table_free(folders);
}

/* An address holds 107 bytes, too few for a path in the store. So it goes through /proc. */
static int64_t redirect(const gs_request *request, const gs_place *place) {
    char parent[PATH_MAX];
    gs_path_parent(parent, place->file);
    int folder = hold_folder(request->socket_folders, parent);
    if (folder < 0) {
        return -errno;
    }
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path, sizeof address.sun_path, "/proc/%ld/fd/%d/%s",
                          (long)getpid(), folder, gs_base_name(place->file));
    if (length >= (int)sizeof address.sun_path) {
        return -ENAMETOOLONG;
    }
    return gs_request_redirect(request, place, 'i', &address,
                               offsetof(struct sockaddr_un, sun_path) + (size_t)length + 1);
}

int64_t gs_on_bind(gs_request *request) {
    char path[PATH_MAX];
    gs_place place;
    int code = 0;
    if (!read_path(request, path, &code)) {
        return code ? -code : GS_LET_THROUGH;
    }
    code = gs_request_look_up(request, AT_FDCWD, path, GS_AS_ENTRY, &place);
    if (code || place.exists) {
        return code ? -code : -EADDRINUSE;
    }
    /* Libraries send datagrams to one that lies there, and the guard does not see those. */
    gs_share_if_in(request->overlay, &place, request->overlay->temporary);
    code = gs_prepare_new(request->overlay, &place);
    return code ? -code : place.differs ? redirect(request, &place) : GS_LET_THROUGH;
}

int64_t gs_on_connect(gs_request *request) {
    char path[PATH_MAX];
    gs_place place;
    int code = 0;
    if (!read_path(request, path, &code)) {
        return GS_LET_THROUGH;
    }
    code = gs_request_look_up(request, AT_FDCWD, path, GS_FOLLOW | GS_ONLY_READS, &place);
    code = code || place.exists ? code : ENOENT;
    return !place.differs ? GS_LET_THROUGH : code ? -code : redirect(request, &place);
}
