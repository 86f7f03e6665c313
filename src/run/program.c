#include "run/program.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_program(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

bool gs_find_program(const char *name, char path[PATH_MAX]) {
    if (strchr(name, '/')) {
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && is_program(path);
    }
    const char *folders = getenv("PATH");
    for (folders = folders ? folders : "/usr/local/bin:/usr/bin:/bin"; *folders;) {
        int length = (int)strcspn(folders, ":");
        if (length > 0 && snprintf(path, PATH_MAX, "%.*s/%s", length, folders, name) < PATH_MAX &&
            is_program(path)) {
            return true;
        }
        folders += length + (folders[length] == ':');
    }
    return false;
}
