#include "run/linux.h"

#include "run/lookup.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

enum { MOST_LINKS = 40, RESTART = -1 };

typedef struct walk {
    const gs_overlay *overlay;
    pid_t thread;
    int how, links;
    gs_place *place;
    char pending[PATH_MAX]; /* the whole path, from the root */
} walk;

void gs_linked_copy_path(const gs_overlay *overlay, const struct stat *real, char path[PATH_MAX]) {
    char name[64];
    (void)snprintf(name, sizeof name, "%llx-%llx", (unsigned long long)real->st_dev,
                   (unsigned long long)real->st_ino);
    (void)gs_path_join(path, overlay->copies, name);
}

static void prefer_linked_copy(const gs_overlay *overlay, gs_place *place) {
    char copy[PATH_MAX];
    struct stat status;
    if (!overlay->has_linked_copies || !S_ISREG(place->status.st_mode)) {
        return;
    }
    gs_linked_copy_path(overlay, &place->status, copy);
    if (lstat(copy, &status) == 0) {
        gs_path_copy(place->file, copy);
        place->status = status;
        place->is_own = true;
    }
}

/* Python's bytecode for installed packages is a compiler's cache. Without it, each run of an
 * environment that has none would take ten seconds to import PyTorch. */
static bool is_bytecode_cache(const gs_place *place, const char *name) {
    return strcmp(name, "__pycache__") == 0 && !place->differs && !place->is_stored &&
           (strstr(place->path, "-packages/") || strstr(place->path, "/lib/python"));
}

/* Moves the place from a folder to its entry of that name. */
static int step(const gs_overlay *overlay, gs_place *place, const char *name) {
    bool shows_real =
        !place->is_own && !(place->origin && gs_table_find(&place->origin->hidden, name));
    char stored[PATH_MAX];
    struct stat own = {0};
    if (gs_path_join(place->path, place->path, name) ||
        gs_path_join(place->file, place->file, name) ||
        gs_path_join(stored, overlay->store, place->path)) {
        return ENAMETOOLONG;
    }
    /* What the store has in a merged folder either has an origin, or hides a real name. */
    place->is_stored &= !shows_real || !place->origin || gs_origin_at(overlay, place->path);
    if (place->is_stored && lstat(stored, &own) != 0) {
        if (errno != ENOENT) {
            place->differs |= !shows_real;
            return errno;
        }
        place->is_stored = false;
    }
    place->is_writable = (place->is_writable && strcmp(place->path, overlay->shared_memory) != 0) ||
                         gs_overlay_passes(overlay, place->path) || is_bytecode_cache(place, name);
    bool is_overlaid = place->is_stored && !place->is_writable;
    place->origin = is_overlaid ? gs_origin_at(overlay, place->path) : NULL;
    if (place->is_writable || place->origin) {
        gs_path_copy(place->file, place->origin ? place->origin->real : place->path);
    }
    shows_real = place->is_writable || (is_overlaid ? place->origin != NULL : shows_real);
    int code = !shows_real ? ENOENT : lstat(place->file, &place->status) == 0 ? 0 : errno;
    /* Someone else may have removed the real folder, and what the run has put there stays. */
    place->is_own = is_overlaid && (!place->origin || (code && S_ISDIR(own.st_mode)));
    if (place->is_own) {
        gs_path_copy(place->file, stored);
        place->status = own;
        place->origin = NULL;
        code = 0;
    } else if (!code && !place->is_writable) {
        prefer_linked_copy(overlay, place);
    }
    place->exists = !code;
    place->differs |= !shows_real || strcmp(place->file, place->path) != 0;
    return code == ENOENT ? 0 : code;
}

/* The walk starts again from the root, at `target` in the folder of the current place. */
static int restart(walk *walker, const char *target, const char *rest) {
    char path[PATH_MAX] = "/";
    if (target[0] != '/') {
        gs_path_parent(path, walker->place->path);
    }
    int code = gs_path_join(path, path, target);
    size_t length = strlen(path), more = strlen(rest) + 1;
    if (code || length + more > sizeof path) {
        return ENAMETOOLONG;
    }
    memcpy(path + length, rest, more);
    gs_path_copy(walker->pending, path);
    return RESTART;
}

/* A link such as /proc/1/fd/2 leads to an open file, whatever that is called now. */
static int follow_open_file(walk *walker, char target[PATH_MAX], const char *rest) {
    gs_place *place = walker->place;
    if (stat(place->file, &place->status) != 0) {
        return errno;
    }
    mode_t mode = place->status.st_mode;
    bool has_path = target[0] == '/' && place->status.st_nlink && (S_ISREG(mode) || S_ISDIR(mode));
    bool is_own = S_ISREG(mode) && (gs_path_below(target, walker->overlay->store) ||
                                    gs_path_below(target, walker->overlay->copies));
    if (!has_path || is_own || (!*rest && walker->how & GS_ONLY_READS)) {
        return 0;
    }
    char path[PATH_MAX];
    int code = gs_overlay_path_of(walker->overlay, target, path);
    place->differs |= strcmp(path, target) != 0;
    return code ? code : restart(walker, path, rest);
}

static int follow(walk *walker, const char *rest) {
    const gs_place *place = walker->place;
    char target[PATH_MAX];
    int code = ++walker->links > MOST_LINKS ? ELOOP : gs_path_read_link(target, place->file);
    const char *in_proc = gs_path_below(place->path, "/proc");
    if (code) {
        return code;
    }
    if (in_proc && (strcmp(in_proc, "self") == 0 || strcmp(in_proc, "thread-self") == 0)) {
        (void)snprintf(target, sizeof target, "%ld", (long)walker->thread);
    } else if (in_proc && (target[0] == '/' || strchr(target, ':'))) {
        return follow_open_file(walker, target, rest);
    }
    return restart(walker, target, rest);
}

/* Below a folder in which the run has changed nothing, only a link can lead back to its changes.
 * One call tells whether there is any, and this is the case for almost every path. */
static bool meets_no_link(const gs_overlay *overlay, const gs_place *place, const char *rest) {
    char path[PATH_MAX];
    if (gs_path_join(path, place->path, rest)) {
        return false;
    }
    uint64_t hash = 0xcbf29ce484222325U; /* FNV-1a */
    for (const char *byte = path; *byte; byte++) {
        hash = (hash ^ (unsigned char)*byte) * 0x100000001b3U;
    }
    uint64_t *slot = &overlay->linkless[hash % GS_LINKLESS_SLOTS];
    if (*slot == hash) {
        return true;
    }
    gs_open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = GS_RESOLVE_NO_SYMLINKS};
    int found = (int)syscall(GS_SYS_OPENAT2, AT_FDCWD, path, &how, sizeof how);
    *slot = found >= 0 ? hash : *slot;
    return found >= 0 ? close(found) == 0 : errno == ENOENT;
}

static void go_to_root(const gs_overlay *overlay, gs_place *place) {
    gs_path_copy(place->path, "/");
    gs_path_copy(place->file, "/");
    place->status = (struct stat){.st_mode = S_IFDIR};
    place->origin = gs_origin_at(overlay, "/");
    place->exists = place->is_stored = true;
    place->is_own = place->is_writable = false;
}

static int walk_from_root(walk *walker) {
    const gs_overlay *overlay = walker->overlay;
    gs_place *place = walker->place;
    go_to_root(overlay, place);
    /* A program that was started from the store knows itself by that path. */
    const char *rest = gs_path_below(walker->pending, overlay->store);
    place->differs |= rest != NULL;
    rest = rest ? rest : walker->pending;
    bool may_skip = walker->how & GS_ONLY_READS && !overlay->has_linked_copies;
    while (*(rest += strspn(rest, "/"))) {
        if (!place->exists || !S_ISDIR(place->status.st_mode)) {
            return place->exists ? ENOTDIR : ENOENT;
        }
        if (may_skip && !place->is_stored && !place->differs && !strstr(rest, "..")) {
            if (meets_no_link(overlay, place, rest)) {
                return 0;
            }
            may_skip = false;
        }
        char name[NAME_MAX + 1];
        size_t length = strcspn(rest, "/");
        if (length > NAME_MAX) {
            return ENAMETOOLONG;
        }
        memcpy(name, rest, length);
        name[length] = '\0';
        rest += length;
        bool is_last = !rest[strspn(rest, "/")];
        place->has_slash |= is_last && *rest;
        int code = strcmp(name, "..") == 0  ? restart(walker, "", rest)
                   : strcmp(name, ".") == 0 ? 0
                                            : step(overlay, place, name);
        bool follows = !is_last || walker->how & GS_FOLLOW ||
                       (place->has_slash && !(walker->how & GS_AS_ENTRY));
        if (!code && place->exists && S_ISLNK(place->status.st_mode) && follows) {
            code = follow(walker, rest);
        }
        if (code) {
            return code;
        }
    }
    return strcmp(place->path, "/") != 0 || lstat("/", &place->status) == 0 ? 0 : errno;
}

/* 1 or 2 if the path's last name is "." or "..". */
static int final_dots(const char *path) {
    size_t end = strlen(path);
    while (end > 0 && path[end - 1] == '/') {
        end--;
    }
    size_t start = end;
    while (start > 0 && path[start - 1] != '/') {
        start--;
    }
    return end - start <= 2 && strspn(path + start, ".") == end - start ? (int)(end - start) : 0;
}

int gs_look_up(const gs_overlay *overlay, pid_t thread, const char *path, int how,
               gs_place *place) {
    walk walker = {.overlay = overlay, .thread = thread, .how = how, .place = place};
    place->differs = place->has_slash = false;
    place->dots = final_dots(path);
    gs_path_copy(walker.pending, path);
    int code = RESTART;
    while (code == RESTART) {
        code = walk_from_root(&walker);
    }
    bool is_misnamed = !code && place->has_slash && place->exists && !(how & GS_AS_ENTRY);
    return is_misnamed && !S_ISDIR(place->status.st_mode) ? ENOTDIR : code;
}

int gs_look_up_parent(const gs_overlay *overlay, const gs_place *place, gs_place *parent) {
    char path[PATH_MAX];
    gs_path_parent(path, place->path);
    int code = gs_look_up(overlay, 0, path, 0, parent);
    return code || parent->exists ? code : ENOENT;
}
