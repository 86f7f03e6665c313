#include "run/reads.h"

#include "run/changes.h"
#include "run/listing.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

enum { LISTING_BYTES = 32768 };

static int find(gs_request *request, gs_place *place) {
    int follows = gs_request_flags(request) & AT_SYMLINK_NOFOLLOW ? 0 : GS_FOLLOW;
    int code = gs_request_find(request, 'p', GS_ONLY_READS | follows, place);
    return code || place->exists ? code : ENOENT;
}

int64_t gs_on_query(gs_request *request) {
    gs_place place;
    int code = find(request, &place);
    return !place.differs ? GS_LET_THROUGH : code ? -code : gs_request_proxy(request, &place, NULL);
}

int64_t gs_on_use(gs_request *request) {
    gs_place place;
    int code = find(request, &place);
    if (!place.differs || code) {
        return place.differs ? -code : GS_LET_THROUGH;
    }
    return gs_request_redirect(request, &place, 'p', place.file, strlen(place.file) + 1);
}

static bool is_script(const char *file) {
    char start[2] = "";
    int opened = open(file, O_RDONLY | O_CLOEXEC);
    bool found = read(opened, start, sizeof start) == sizeof start && memcmp(start, "#!", 2) == 0;
    (void)close(opened);
    return found;
}

/* An interpreter opens its script by the true path, which leads nowhere once that was renamed. */
int64_t gs_on_execute(gs_request *request) {
    gs_place place;
    if (find(request, &place) == 0 && place.differs && S_ISREG(place.status.st_mode) &&
        strcmp(place.file, place.path) != 0 && is_script(place.file)) {
        (void)gs_prepare_attributes(request->overlay, &place);
    }
    return gs_on_use(request);
}

int64_t gs_on_access(gs_request *request) {
    gs_place place;
    char path[PATH_MAX];
    if (gs_read_string(gs_request_thread(request), gs_request_argument(request, 'p'), path) == 0 &&
        strcmp(path, GS_GUARD_MARK) == 0) {
        return 0;
    }
    int code = find(request, &place);
    if (!code && place.origin && place.origin->has_own_mode) {
        place.differs = true;
        code = gs_path_join(place.file, request->overlay->store, place.path);
    }
    return !place.differs ? GS_LET_THROUGH : code ? -code : gs_request_proxy(request, &place, NULL);
}

static struct statx_timestamp stamp(struct timespec time) {
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

/* A merged folder keeps the real one's identity, which programs compare with that of a descriptor.
 * But its times move on, or Python would not import a module that the run has written. */
static void add_own_attributes(const gs_request *request, const gs_place *place, void *buffer) {
    char stored[PATH_MAX];
    struct stat own;
    if (gs_path_join(stored, request->overlay->store, place->path) || stat(stored, &own) != 0) {
        return;
    }
    mode_t mode = place->origin->has_own_mode ? own.st_mode : place->status.st_mode;
    if (request->call->number == SYS_statx) {
        struct statx *status = buffer;
        status->stx_mode = (uint16_t)mode;
        status->stx_mtime = stamp(own.st_mtim);
        status->stx_ctime = stamp(own.st_ctim);
    } else {
        struct stat *status = buffer;
        status->st_mode = mode;
        status->st_mtim = own.st_mtim;
        status->st_ctim = own.st_ctim;
    }
}

int64_t gs_on_stat(gs_request *request) {
    gs_place place;
    int code = find(request, &place);
    bool is_changed = !code && place.origin && place.origin->has_own_times;
    if (!place.differs && !is_changed) {
        return GS_LET_THROUGH;
    }
    return code ? -code : gs_request_proxy(request, &place, is_changed ? add_own_attributes : NULL);
}

/* Answers with what the run calls the file that a link in /proc leads to, if that is another path.
 * Only getcwd ends it with a NUL, and refuses to cut it. */
static int64_t tell_path(const gs_request *request, const char *link, bool is_whole) {
    char file[PATH_MAX], path[PATH_MAX];
    if (gs_path_read_link(file, link) || file[0] != '/' ||
        gs_overlay_path_of(request->overlay, file, path) || strcmp(file, path) == 0) {
        return GS_LET_THROUGH;
    }
    size_t length = strlen(path) + is_whole, room = (uint32_t)gs_request_argument(request, 'n');
    if (length > room && is_whole) {
        return -ERANGE;
    }
    length = length < room ? length : room;
    int code = gs_write_memory(gs_request_thread(request), gs_request_argument(request, 'o'), path,
                               length);
    return code ? -code : (int64_t)length;
}

int64_t gs_on_getcwd(gs_request *request) {
    char link[PATH_MAX];
    gs_descriptor_link(gs_request_thread(request), AT_FDCWD, link);
    return tell_path(request, link, true);
}

int64_t gs_on_readlink(gs_request *request) {
    gs_place place;
    int code = find(request, &place);
    if (place.differs) {
        return code ? -code : gs_request_proxy(request, &place, NULL);
    }
    return !code && gs_path_below(place.path, "/proc") ? tell_path(request, place.file, false)
                                                       : GS_LET_THROUGH;
}

/* The caller's position cannot be moved from here. So its descriptor is replaced, by one that is
 * open at the new position. */
static int64_t list(const gs_request *request, const gs_place *folder, bool in_store) {
    pid_t thread = gs_request_thread(request);
    int descriptor = (int)gs_request_argument(request, 'F'), flags = 0;
    size_t room = (uint32_t)gs_request_argument(request, 'n');
    char records[LISTING_BYTES];
    gs_listing listing = {.in_store = in_store,
                          .records = records,
                          .capacity = room < sizeof records ? room : sizeof records,
                          .folder = -1};
    int code = gs_descriptor_state(thread, descriptor, &listing.position, &flags);
    code = code ? code : gs_list_folder(request->overlay, folder, &listing);
    if (!code && listing.length) {
        code = gs_write_memory(thread, gs_request_argument(request, 'o'), records, listing.length);
        int given = code ? 0 : gs_hand_over(&request->caller, listing.folder, descriptor, flags);
        code = given < 0 ? -given : code;
    }
    (void)close(listing.folder);
    return code ? -code : (int64_t)listing.length;
}

int64_t gs_on_getdents(gs_request *request) {
    const gs_overlay *overlay = request->overlay;
    char link[PATH_MAX], file[PATH_MAX], path[PATH_MAX];
    gs_place folder;
    gs_descriptor_link(gs_request_thread(request), (int)gs_request_argument(request, 'F'), link);
    if (gs_path_read_link(file, link) || gs_overlay_path_of(overlay, file, path)) {
        return GS_LET_THROUGH;
    }
    const gs_origin *origin = gs_origin_at(overlay, path);
    bool in_store = gs_path_below(file, overlay->store);
    if (!origin || (!origin->hidden.count && !in_store) ||
        gs_look_up(overlay, 0, path, 0, &folder) || !folder.origin) {
        return GS_LET_THROUGH;
    }
    return list(request, &folder, in_store);
}
