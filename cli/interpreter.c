#include "interpreter.h"

#include "run/program.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Where installers put the package, from the folder above the executable's. */
static const char *const package_patterns[] = {
    "/lib*/python*/site-packages/gradsan/_boot.py", /* environments and pip --user */
    "/lib*/python*/dist-packages/gradsan/_boot.py", /* Debian */
    "/lib/python/site-packages/gradsan/_boot.py",   /* pip --user on macOS */
    "/gradsan/_boot.py",                            /* pip --target */
};

static bool join(char path[PATH_MAX], const char *folder, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

/* Cuts off the last part of the path, and returns it. */
static const char *cut_last(char *path) {
    char *slash = strrchr(path, '/');
    if (!slash) {
        return "";
    }
    *slash = '\0';
    return slash + 1;
}

/* The real folder of this executable, behind any link such as pipx makes. */
static bool find_own_folder(const char *program, char folder[PATH_MAX]) {
    char path[PATH_MAX];
    if (!realpath("/proc/self/exe", folder) &&
        !(gs_find_program(program, path) && realpath(path, folder))) {
        return false;
    }
    cut_last(folder);
    return true;
}

static bool find_match(const char *prefix, const char *pattern, char path[PATH_MAX]) {
    char escaped[3 * PATH_MAX];
    size_t length = 0;
    for (; *prefix; prefix++) {
        if (strchr("*?[\\", *prefix)) {
            escaped[length++] = '\\';
        }
        escaped[length++] = *prefix;
    }
    (void)snprintf(escaped + length, sizeof escaped - length, "%s", pattern);
    glob_t matches = {0};
    bool found = glob(escaped, 0, NULL, &matches) == 0;
    if (found) {
        (void)snprintf(path, PATH_MAX, "%s", matches.gl_pathv[matches.gl_pathc - 1]);
    }
    globfree(&matches);
    return found;
}

static bool find_package(const char *own_folder, char boot[PATH_MAX]) {
    if (join(boot, own_folder, "_boot.py") && access(boot, R_OK) == 0) {
        return true;
    }
    char prefix[PATH_MAX];
    (void)snprintf(prefix, sizeof prefix, "%s", own_folder);
    cut_last(prefix);
    for (size_t i = 0; i < GS_COUNT(package_patterns); i++) {
        if (find_match(prefix, package_patterns[i], boot)) {
            return true;
        }
    }
    return false;
}

/* A package in PREFIX/lib/python3.X/site-packages belongs to PREFIX/bin/python3.X. After pip --user
 * the prefix has no interpreter, but the name still tells which one on the PATH it is. */
static bool find_owner(const char *boot, char python[PATH_MAX]) {
    char prefix[PATH_MAX], programs[PATH_MAX], path[PATH_MAX];
    (void)snprintf(prefix, sizeof prefix, "%s", boot);
    cut_last(prefix);
    cut_last(prefix);
    bool installed = strstr(cut_last(prefix), "-packages") != NULL;
    const char *names[] = {cut_last(prefix), "python3", "python"};
    cut_last(prefix);
    if (!installed || !join(programs, prefix, "bin")) {
        return false;
    }
    for (size_t i = 0; i < GS_COUNT(names); i++) {
        if (join(path, programs, names[i]) && gs_find_program(path, python)) {
            return true;
        }
    }
    return strncmp(names[0], "python3", strlen("python3")) == 0 &&
           gs_find_program(names[0], python);
}

bool gs_find_package(const char *program, char boot[PATH_MAX], gradsan_error *error) {
    char own_folder[PATH_MAX];
    return (find_own_folder(program, own_folder) && find_package(own_folder, boot)) ||
           gs_fail(error, GRADSAN_UNAVAILABLE,
                   "this needs gradsan's Python package, which is not installed beside %s. "
                   "Install gradsan with pip.",
                   program);
}

bool gs_find_interpreter(const char *program, gs_interpreter *found, gradsan_error *error) {
    if (!gs_find_package(program, found->boot, error)) {
        return false;
    }
    const char *chosen = getenv("GRADSAN_PYTHON");
    if (chosen && chosen[0]) {
        return gs_find_program(chosen, found->python) ||
               gs_fail(error, GRADSAN_UNAVAILABLE,
                       "GRADSAN_PYTHON names %s, which is not a program that can be run", chosen);
    }
    return find_owner(found->boot, found->python) || gs_find_program("python3", found->python) ||
           gs_fail(error, GRADSAN_UNAVAILABLE,
                   "this needs Python with PyTorch, and python3 is not on the PATH. "
                   "Set GRADSAN_PYTHON to the interpreter that you train with.");
}
