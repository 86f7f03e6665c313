#include "job/folder.h"

#include "io/file.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OPEN_FOLDERS = 16, REMOVAL_ATTEMPTS = 20, REMOVAL_PAUSE_MS = 50, LARGEST_FILE = 1 << 30 };

bool gs_folder_path(char path[PATH_MAX], const char *folder, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

bool gs_folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    return gs_folder_path(path, folder, name) && access(path, F_OK) == 0;
}

bool gs_folder_write(const char *folder, const char *name, const char *text, gradsan_error *error) {
    char path[PATH_MAX];
    return gs_folder_path(path, folder, name)
               ? gs_file_write(path, text, strlen(text), error)
               : gs_fail(error, GRADSAN_IO_ERROR, "the path of %s is too long", folder);
}

const char *gs_folder_read(gs_json_doc *doc, const char *folder, const char *name) {
    char path[PATH_MAX];
    gs_text text = {0};
    bool read = gs_folder_path(path, folder, name) && gs_file_read(path, LARGEST_FILE, &text, NULL);
    const char *kept = read ? gs_json_keep(doc, text.data, text.length) : NULL;
    gs_text_free(&text);
    return kept ? kept : "";
}

gs_json *gs_folder_names(gs_json_doc *doc, const char *folder, const char *ending) {
    gs_json *names = gs_json_array(doc);
    DIR *listing = opendir(folder);
    if (!listing) {
        return names;
    }
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        const char *dot = strrchr(entry->d_name, '.');
        if (dot && strcmp(dot, ending) == 0) {
            gs_json_push(doc, names, gs_json_string(doc, entry->d_name));
        }
    }
    (void)closedir(listing);
    gs_json_sort(doc, names, gs_json_alphabetical);
    return names;
}

void gs_settings_set_path(gs_json_doc *doc, gs_json *settings, const char *key, const char *path) {
    gs_text spelled = {0};
    for (; *path; path++) {
        gs_text_format(&spelled, "%%%02X", (unsigned char)*path);
    }
    gs_json_set_string(doc, settings, key, spelled.failed ? NULL : spelled.data);
    gs_text_free(&spelled);
}

const char *gs_settings_path(gs_json_doc *doc, const gs_json *settings, const char *key) {
    const char *path = gs_spelled_path(doc, gs_json_get(settings, key));
    return path && *path ? path : NULL;
}

const char *gs_spelled_path(gs_json_doc *doc, const gs_json *string) {
    const char *spelled = gs_json_as_string(string, "");
    size_t length = strlen(spelled) / 3;
    char *path = gs_json_allocate(doc, length + 1, 1);
    for (size_t i = 0; path && i < length; i++) {
        path[i] = (char)strtol(spelled + 3 * i + 1, NULL, 16);
    }
    return path;
}

void gs_folder_leave(void) {
    char path[PATH_MAX];
    const char *folder = getenv(GS_JOB_VARIABLE);
    if (folder &&
        snprintf(path, sizeof path, "%s/%ld.watched", folder, (long)getpid()) < PATH_MAX) {
        (void)unlink(path);
    }
    (void)unsetenv(GS_JOB_VARIABLE);
}

bool gs_make_parents(const char *path) {
    char parent[PATH_MAX];
    if (snprintf(parent, sizeof parent, "%s", path) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    for (char *slash = strchr(parent + (*parent == '/'), '/'); slash;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(parent, F_OK) != 0 && mkdir(parent, 0777) != 0 && errno != EEXIST) {
            return false;
        }
        *slash = '/';
    }
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    (void)remove(path);
    return 0;
}

/* A guarded script may have left a folder that not even its owner can empty. */
static int open_up(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)place;
    if (kind == FTW_D || kind == FTW_DNR) {
        (void)chmod(path, S_IRWXU);
    }
    return 0;
}

void gs_folder_remove(const char *folder) {
    /* A dying process may still add a file while the folder is being emptied. */
    for (int attempt = 0; attempt < REMOVAL_ATTEMPTS; attempt++) {
        (void)nftw(folder, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
        if (access(folder, F_OK) != 0) {
            break;
        }
        (void)nftw(folder, open_up, OPEN_FOLDERS, FTW_PHYS);
        (void)poll(NULL, 0, REMOVAL_PAUSE_MS);
    }
}
