#include "run/paths.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int gs_path_join(char out[PATH_MAX], const char *folder, const char *rest) {
    rest += strspn(rest, "/");
    size_t head = strlen(folder), tail = strlen(rest);
    size_t slash = tail > 0 && (head == 0 || folder[head - 1] != '/');
    if (head + slash + tail >= PATH_MAX) {
        return ENAMETOOLONG;
    }
    memmove(out, folder, head + 1);
    out[head] = '/';
    memcpy(out + head + slash, rest, tail + 1);
    return 0;
}

void gs_path_copy(char out[PATH_MAX], const char *path) {
    (void)gs_path_join(out, path, "");
}

void gs_path_parent(char out[PATH_MAX], const char *path) {
    gs_path_copy(out, path);
    char *slash = strrchr(out, '/');
    if (slash) {
        slash[slash == out] = '\0';
    }
}

const char *gs_path_below(const char *path, const char *folder) {
    size_t length = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    if (strncmp(path, folder, length) != 0 || (path[length] != '/' && path[length] != '\0')) {
        return NULL;
    }
    return path + length + (path[length] == '/');
}

int gs_path_resolve(char out[PATH_MAX], const char *path) {
    char whole[PATH_MAX] = "/", head[PATH_MAX];
    int code = path[0] == '/' || getcwd(whole, sizeof whole) ? 0 : errno;
    code = code ? code : gs_path_join(whole, whole, path);
    for (size_t end = strlen(whole); end > 1 && whole[end - 1] == '/';) {
        whole[--end] = '\0';
    }
    gs_path_copy(head, whole);
    while (!code && !realpath(head, out)) {
        code = errno == ENOENT ? 0 : errno;
        gs_path_parent(head, head);
    }
    return code ? code : gs_path_join(out, out, whole + strlen(head));
}

int gs_path_read_link(char out[PATH_MAX], const char *link) {
    ssize_t length = readlink(link, out, PATH_MAX - 1);
    out[length < 0 ? 0 : length] = '\0';
    return length < 0 ? errno : 0;
}
