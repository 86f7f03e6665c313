#include "run/linux.h"

#include "run/changes.h"

#include "io/file.h"
#include "run/copy.h"
#include "run/listing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

static int outcome(long result) {
    return result == 0 ? 0 : errno;
}

static bool is_folder(const gs_place *place) {
    return place->exists && S_ISDIR(place->status.st_mode);
}

static int may(const char *file, int rights) {
    return outcome(access(file, rights));
}

/* It has the real file's type, so that the kernel can list its folder and judge a rename. */
static int make_placeholder(const gs_place *place, const char *stored) {
    mode_t mode = place->status.st_mode;
    char target[PATH_MAX];
    if (S_ISDIR(mode)) {
        /* The umask is the script's, and may leave its owner no rights. */
        return mkdir(stored, S_IRWXU) == 0 ? outcome(chmod(stored, S_IRWXU)) : errno;
    }
    if (S_ISLNK(mode)) {
        int code = gs_path_read_link(target, place->file);
        return code ? code : outcome(symlink(target, stored));
    }
    return outcome(mknod(stored, S_ISFIFO(mode) || S_ISSOCK(mode) ? mode : S_IFREG, 0));
}

/* A change of the store that the run does not see must leave the times of its folder alone. */
typedef struct folder_times {
    char path[PATH_MAX];
    struct stat status;
} folder_times;

static void note_times(folder_times *times, const char *entry) {
    gs_path_parent(times->path, entry);
    (void)stat(times->path, &times->status);
}

static void set_times(const char *path, const struct stat *status) {
    (void)utimensat(AT_FDCWD, path, (struct timespec[]){status->st_atim, status->st_mtim}, 0);
}

/* From now on, the store alone says whether a merged folder has that entry. */
static int hide(gs_overlay *overlay, const gs_place *place, bool changes_times) {
    char parent[PATH_MAX];
    gs_path_parent(parent, place->path);
    gs_origin *merged = gs_origin_at(overlay, parent);
    if (!merged) {
        return 0;
    }
    merged->has_own_times |= changes_times;
    if (!gs_table_set(&merged->hidden, gs_base_name(place->path), NULL)) {
        gs_no_memory(&overlay->failure);
        return ENOMEM;
    }
    return 0;
}

/* Gives an existing place an entry in the store, as its folder has already. */
static int add_entry(gs_overlay *overlay, gs_place *place) {
    char stored[PATH_MAX];
    int code = gs_path_join(stored, overlay->store, place->path);
    if (code || place->is_stored) {
        return code;
    }
    folder_times times;
    note_times(&times, stored);
    if (place->is_own) {
        code = outcome(link(place->file, stored));
    } else {
        code = make_placeholder(place, stored);
        code = code ? code : gs_origin_add(overlay, place->path, place->file);
        place->origin = gs_origin_at(overlay, place->path);
    }
    set_times(times.path, &times.status);
    place->is_stored = !code;
    return code || S_ISDIR(place->status.st_mode) ? code : hide(overlay, place, false);
}

/* The same, and first for each folder on its path. */
static int store(gs_overlay *overlay, gs_place *place) {
    char path[PATH_MAX];
    gs_place folder;
    int code = 0;
    const char *slash = place->path;
    while (!code && !place->is_stored && (slash = strchr(slash + 1, '/'))) {
        (void)snprintf(path, sizeof path, "%.*s", (int)(slash - place->path), place->path);
        code = gs_look_up(overlay, 0, path, 0, &folder);
        code = code ? code : is_folder(&folder) ? add_entry(overlay, &folder) : ENOENT;
    }
    return code ? code : add_entry(overlay, place);
}

static int use_stored(const gs_overlay *overlay, gs_place *place) {
    place->differs = true;
    return gs_path_join(place->file, overlay->store, place->path);
}

int gs_prepare_folder(gs_overlay *overlay, gs_place *folder) {
    if (folder->is_writable || folder->is_own) {
        return 0;
    }
    bool has_own_mode = folder->origin && folder->origin->has_own_mode;
    int code = has_own_mode ? 0 : may(folder->file, W_OK | X_OK);
    code = code ? code : store(overlay, folder);
    code = code ? code : use_stored(overlay, folder);
    return code ? code : may(folder->file, W_OK | X_OK);
}

/* Readies the folder of a place for a change of that entry. */
static int prepare_entry(gs_overlay *overlay, const gs_place *place) {
    gs_place parent;
    int code = gs_look_up_parent(overlay, place, &parent);
    return code ? code : parent.is_writable ? EBUSY : gs_prepare_folder(overlay, &parent);
}

/* The run may have made the folders above a writable place, and so they are its own. */
static void make_real_parents(const gs_place *place) {
    char path[PATH_MAX];
    for (const char *slash = place->file; (slash = strchr(slash + 1, '/'));) {
        (void)snprintf(path, sizeof path, "%.*s", (int)(slash - place->file), place->file);
        (void)mkdir(path, ACCESSPERMS);
    }
}

int gs_prepare_new(gs_overlay *overlay, gs_place *place) {
    if (place->is_writable) {
        if (place->differs) {
            make_real_parents(place);
        }
        return 0;
    }
    gs_origin_forget(overlay, place->path);
    int code = prepare_entry(overlay, place);
    code = code ? code : hide(overlay, place, true);
    code = code ? code : use_stored(overlay, place);
    /* A placeholder outlives a real file that someone else removes. */
    return code || !place->is_stored ? code : outcome(unlink(place->file));
}

static int copy_up(gs_overlay *overlay, gs_place *place, bool data) {
    char stored[PATH_MAX], linked[PATH_MAX];
    if (place->is_writable || place->is_own) {
        return 0;
    }
    int code = gs_path_join(stored, overlay->store, place->path);
    code = code ? code : store(overlay, place);
    folder_times times;
    note_times(&times, stored);
    code = code ? code : gs_copy_file(overlay, place, stored, data);
    if (code) {
        return code;
    }
    set_times(times.path, &times.status);
    gs_origin_forget(overlay, place->path);
    place->origin = NULL;
    place->is_own = true;
    if (place->status.st_nlink > 1) {
        gs_linked_copy_path(overlay, &place->status, linked);
        overlay->has_linked_copies |= link(stored, linked) == 0;
    }
    return use_stored(overlay, place);
}

int gs_prepare_write(gs_overlay *overlay, gs_place *place, bool data) {
    int code = may(place->file, W_OK);
    return code ? code : copy_up(overlay, place, data);
}

int gs_prepare_attributes(gs_overlay *overlay, gs_place *place) {
    if (place->is_writable || place->is_own) {
        return 0;
    }
    if (place->status.st_uid != geteuid() && may(place->file, W_OK)) {
        return EPERM;
    }
    if (!is_folder(place)) {
        return copy_up(overlay, place, true);
    }
    int code = store(overlay, place);
    code = code ? code : use_stored(overlay, place);
    if (code) {
        return code;
    }
    if (!place->origin->has_own_times) {
        set_times(place->file, &place->status);
    }
    if (!place->origin->has_own_mode) {
        (void)chmod(place->file, place->status.st_mode & ALLPERMS);
    }
    place->origin->has_own_times = place->origin->has_own_mode = true;
    return 0;
}

void gs_share_if_in(gs_overlay *overlay, gs_place *place, const char *folder) {
    const char *name = gs_path_below(place->path, folder);
    struct stat real;
    if (!place->exists && !place->is_writable && name && !strchr(name, '/') &&
        lstat(place->path, &real) != 0 && gs_table_set(&overlay->shared, place->path, NULL)) {
        gs_path_copy(place->file, place->path);
        place->is_writable = true;
    }
}

int gs_remove(gs_overlay *overlay, const gs_place *place, bool as_folder) {
    if (place->dots) {
        return !as_folder ? EISDIR : place->dots == 1 ? EINVAL : ENOTEMPTY;
    }
    if (!place->exists) {
        return ENOENT;
    }
    if (is_folder(place) ? !as_folder : as_folder || place->has_slash) {
        return is_folder(place) ? EISDIR : ENOTDIR;
    }
    if (place->is_writable) {
        (void)gs_table_remove(&overlay->shared, place->path);
        return outcome(remove(place->file));
    }
    char stored[PATH_MAX];
    int code = gs_path_join(stored, overlay->store, place->path);
    code = code ? code : prepare_entry(overlay, place);
    code = code || !as_folder ? code : gs_require_empty(overlay, place);
    code = code || !place->is_stored ? code : outcome(remove(stored));
    if (code) {
        return code;
    }
    gs_path_parent(stored, stored);
    (void)utimensat(AT_FDCWD, stored, NULL, 0);
    gs_origin_forget(overlay, place->path);
    return hide(overlay, place, true);
}

/* Between the store and a writable folder, which may lie on different disks. A folder fails as it
 * would between disks, and programs that move one know how to copy it. */
static int move_across(gs_overlay *overlay, const gs_place *from, gs_place *to) {
    if (!S_ISREG(from->status.st_mode) || is_folder(to)) {
        return S_ISREG(from->status.st_mode) ? EISDIR : EXDEV;
    }
    int code = to->exists && !to->is_writable ? gs_remove(overlay, to, false) : 0;
    to->is_stored &= !to->exists;
    code = code ? code : gs_prepare_new(overlay, to);
    code = code ? code : gs_copy_file(overlay, from, to->file, true);
    return code ? code : gs_remove(overlay, from, false);
}

static int rename_in_store(gs_overlay *overlay, gs_place *from, gs_place *to, unsigned flags) {
    bool exchanges = flags & RENAME_EXCHANGE;
    int code = prepare_entry(overlay, from);
    code = code ? code : prepare_entry(overlay, to);
    if (!code && !exchanges && is_folder(from) && is_folder(to)) {
        code = gs_require_empty(overlay, to);
    }
    gs_place *both[] = {from, to};
    for (size_t i = 0; i < GS_COUNT(both) && !code; i++) {
        code = both[i]->exists ? add_entry(overlay, both[i]) : 0;
        code = code ? code : use_stored(overlay, both[i]);
    }
    code = code ? code : outcome(renameat2(AT_FDCWD, from->file, AT_FDCWD, to->file, flags));
    if (code) {
        return code;
    }
    if (!exchanges) {
        gs_origin_forget(overlay, to->path);
    }
    code = gs_origins_exchange(overlay, from->path, to->path, is_folder(from) || is_folder(to));
    code = code ? code : hide(overlay, from, true);
    return code ? code : hide(overlay, to, true);
}

/* A new name for shared memory is shared too. That is how a semaphore is made. */
static void share_alike(gs_overlay *overlay, const gs_place *from, gs_place *to) {
    if (gs_table_find(&overlay->shared, from->path)) {
        gs_share_if_in(overlay, to, overlay->shared_memory);
    }
}

int gs_rename(gs_overlay *overlay, gs_place *from, gs_place *to, unsigned flags) {
    bool exchanges = flags & RENAME_EXCHANGE;
    if (from->dots || to->dots) {
        return !from->dots && flags & RENAME_NOREPLACE ? EEXIST : EBUSY;
    }
    if (!from->exists || (exchanges && !to->exists)) {
        return ENOENT;
    }
    if (to->exists && flags & RENAME_NOREPLACE) {
        return EEXIST;
    }
    if (strcmp(from->path, to->path) != 0 && gs_path_below(to->path, from->path)) {
        return EINVAL;
    }
    if (strcmp(from->path, to->path) != 0 && gs_path_below(from->path, to->path)) {
        return exchanges ? EINVAL : ENOTEMPTY;
    }
    if ((from->has_slash && !is_folder(from)) ||
        (to->has_slash && !is_folder(exchanges ? to : from))) {
        return ENOTDIR;
    }
    if (to->exists && from->status.st_dev == to->status.st_dev &&
        from->status.st_ino == to->status.st_ino) {
        return 0;
    }
    share_alike(overlay, from, to);
    if (from->is_writable != to->is_writable) {
        return exchanges ? EXDEV : move_across(overlay, from, to);
    }
    return from->is_writable ? outcome(renameat2(AT_FDCWD, from->file, AT_FDCWD, to->file, flags))
                             : rename_in_store(overlay, from, to, flags);
}

int gs_link(gs_overlay *overlay, gs_place *from, gs_place *to, int flags) {
    if (!from->exists || to->exists || to->has_slash) {
        return from->exists && to->exists ? EEXIST : ENOENT;
    }
    if (is_folder(from)) {
        return EPERM;
    }
    share_alike(overlay, from, to);
    int code = gs_prepare_new(overlay, to);
    if (!code && S_ISREG(from->status.st_mode)) {
        code = copy_up(overlay, from, true);
    } else if (!code && !from->is_writable && !from->is_own) {
        code = store(overlay, from);
        code = code ? code : use_stored(overlay, from);
        gs_origin_forget(overlay, from->path); /* Its placeholder is as good as a copy. */
    }
    return code ? code : outcome(linkat(AT_FDCWD, from->file, AT_FDCWD, to->file, flags));
}
