#include "run/writes.h"

#include "run/changes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* For a place that has been prepared. */
static int64_t carry_out(const gs_request *request, const gs_place *place) {
    if (place->is_writable && !place->differs) {
        return GS_LET_THROUGH;
    }
    gs_adopt_umask(gs_request_thread(request));
    return gs_request_proxy(request, place, NULL);
}

static bool writes(int flags) {
    return (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC;
}

static int prepare_open(gs_overlay *overlay, gs_place *place, int flags) {
    /* That is how shared memory is made, and not how a file is saved. */
    if ((flags & (O_ACCMODE | O_CREAT | O_TRUNC)) == (O_RDWR | O_CREAT)) {
        gs_share_if_in(overlay, place, overlay->shared_memory);
    }
    if (!place->exists) {
        return flags & O_CREAT ? gs_prepare_new(overlay, place) : ENOENT;
    }
    mode_t mode = place->status.st_mode;
    if (flags & O_CREAT && flags & O_EXCL) {
        return EEXIST;
    }
    if (flags & O_DIRECTORY && !S_ISDIR(mode)) {
        return ENOTDIR;
    }
    if ((flags & O_TMPFILE) == O_TMPFILE) {
        return gs_prepare_folder(overlay, place);
    }
    return S_ISREG(mode) && writes(flags) ? gs_prepare_write(overlay, place, !(flags & O_TRUNC))
                                          : 0;
}

static int64_t open_for_caller(const gs_request *request, const gs_place *place, int flags) {
    if (!place->exists || (flags & O_TMPFILE) == O_TMPFILE) {
        gs_adopt_umask(gs_request_thread(request));
    }
    /* A real file that has just vanished must not be made. */
    flags &= place->exists && S_ISREG(place->status.st_mode) ? ~O_CREAT : ~0;
    int ours = open(place->file, flags | O_CLOEXEC, (mode_t)gs_request_argument(request, 'm'));
    if (ours < 0) {
        return -errno;
    }
    int theirs = gs_hand_over(&request->caller, ours, -1, flags);
    (void)close(ours);
    return theirs;
}

int64_t gs_on_open(gs_request *request) {
    int flags = gs_request_flags(request);
    flags &= flags & O_PATH ? O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC : ~0;
    bool only_reads = !writes(flags) && !(flags & O_CREAT);
    bool follows = !(flags & O_NOFOLLOW) && !(flags & O_CREAT && flags & O_EXCL);
    gs_place place;
    int code = gs_request_find(
        request, 'p', (follows ? GS_FOLLOW : 0) | (only_reads ? GS_ONLY_READS : 0), &place);
    if (only_reads && !place.differs) {
        return GS_LET_THROUGH;
    }
    code = flags & O_CREAT && place.has_slash ? EISDIR : code;
    code = code ? code : prepare_open(request->overlay, &place, flags);
    if (code) {
        return -code;
    }
    /* A FIFO would keep the guard waiting, and a device may belong to whoever opens it. */
    mode_t mode = place.exists ? place.status.st_mode : S_IFREG;
    bool is_special = S_ISFIFO(mode) || S_ISCHR(mode) || S_ISBLK(mode) || flags & O_PATH;
    if (!place.differs && (place.is_writable || is_special)) {
        return GS_LET_THROUGH;
    }
    if (is_special) {
        return gs_request_redirect(request, &place, 'p', place.file, strlen(place.file) + 1);
    }
    if (!only_reads && !place.is_writable) {
        gs_path_copy(request->overlay->last_written, place.path);
    }
    return open_for_caller(request, &place, flags);
}

int64_t gs_on_truncate(gs_request *request) {
    gs_place place;
    int code = gs_request_find(request, 'p', GS_FOLLOW, &place);
    if (code || !place.exists) {
        return code ? -code : -ENOENT;
    }
    if (!S_ISREG(place.status.st_mode)) {
        return S_ISDIR(place.status.st_mode) ? -EISDIR : -EINVAL;
    }
    code = gs_prepare_write(request->overlay, &place, gs_request_argument(request, '-') != 0);
    return code ? -code : carry_out(request, &place);
}

int64_t gs_on_attributes(gs_request *request) {
    gs_place place;
    int follows = gs_request_flags(request) & AT_SYMLINK_NOFOLLOW ? 0 : GS_FOLLOW;
    int code = gs_request_find(request, 'p', follows, &place);
    if (code || !place.exists) {
        /* An open file that the run has removed has no attributes that anyone will see. */
        code = code ? code : ENOENT;
        return request->is_of_descriptor && code == ENOENT ? 0 : -code;
    }
    mode_t mode = place.status.st_mode;
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !place.is_own && !place.is_writable) {
        return 0; /* Those of a real link, FIFO or socket stay as they are. */
    }
    code = gs_prepare_attributes(request->overlay, &place);
    return code ? -code : carry_out(request, &place);
}

static int64_t make(gs_request *request, bool is_folder) {
    gs_overlay *overlay = request->overlay;
    gs_place place;
    int code = gs_request_find(request, 'p', GS_AS_ENTRY, &place);
    if (code || place.exists || (place.has_slash && !is_folder)) {
        return code ? -code : place.exists ? -EEXIST : -ENOENT;
    }
    code = gs_prepare_new(overlay, &place);
    return code ? -code : carry_out(request, &place);
}

int64_t gs_on_mkdir(gs_request *request) {
    return make(request, true);
}

int64_t gs_on_make(gs_request *request) {
    return make(request, false);
}

int64_t gs_on_remove(gs_request *request) {
    gs_place place;
    int code = gs_request_find(request, 'p', GS_AS_ENTRY, &place);
    return -(code ? code
                  : gs_remove(request->overlay, &place, gs_request_flags(request) & AT_REMOVEDIR));
}

int64_t gs_on_rename(gs_request *request) {
    gs_place from, to;
    unsigned flags = (unsigned)gs_request_flags(request);
    if (flags != 0 && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE) {
        return -EINVAL;
    }
    int code = gs_request_find(request, 'p', GS_AS_ENTRY, &from);
    code = code ? code : gs_request_find(request, 'P', GS_AS_ENTRY, &to);
    return -(code ? code : gs_rename(request->overlay, &from, &to, flags));
}

int64_t gs_on_link(gs_request *request) {
    gs_place from, to;
    int follows = gs_request_flags(request) & AT_SYMLINK_FOLLOW;
    int code = gs_request_find(request, 'p', follows ? GS_FOLLOW : 0, &from);
    code = code || from.exists ? code : ENOENT;
    code = code ? code : gs_request_find(request, 'P', GS_AS_ENTRY, &to);
    follows = request->is_of_descriptor ? AT_SYMLINK_FOLLOW : follows;
    return -(code ? code : gs_link(request->overlay, &from, &to, follows));
}
