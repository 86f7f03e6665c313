#include "run/overlay.h"

#include "job/folder.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int make_folder(char path[PATH_MAX], const char *parent, const char *name) {
    int code = gs_path_resolve(path, parent);
    code = code ? code : gs_path_join(path, path, name);
    return code || mkdir(path, S_IRWXU) == 0 ? code : errno;
}

gs_overlay *gs_overlay_new(const char *folder, gradsan_error *error) {
    gs_overlay *overlay = calloc(1, sizeof *overlay + GS_LINKLESS_SLOTS * sizeof(uint64_t));
    if (!overlay) {
        gs_no_memory(error);
        return NULL;
    }
    overlay->linkless = (uint64_t *)(overlay + 1);
    const char *temporary = getenv("TMPDIR");
    (void)gs_path_resolve(overlay->temporary, temporary && *temporary ? temporary : "/tmp");
    (void)gs_path_resolve(overlay->shared_memory, "/dev/shm");
    int code = make_folder(overlay->store, folder, "files");
    code = code ? code : make_folder(overlay->copies, folder, "copies");
    code = code ? code : gs_origin_add(overlay, "/", "/");
    if (code) {
        gs_fail(error, GRADSAN_IO_ERROR, "cannot make a folder in %s: %s", folder, strerror(code));
        gs_overlay_free(overlay);
        return NULL;
    }
    return overlay;
}

static void free_origin(gs_origin *origin) {
    if (origin) {
        gs_table_free(&origin->hidden);
    }
    free(origin);
}

void gs_overlay_free(gs_overlay *overlay) {
    for (size_t i = 0; i < overlay->shared.count; i++) {
        (void)unlink(overlay->shared.rows[i].key);
    }
    for (size_t i = 0; i < overlay->origins.count; i++) {
        free_origin(overlay->origins.rows[i].value);
    }
    if (overlay->origins.count) {
        gs_folder_remove(overlay->store);
        gs_folder_remove(overlay->copies);
    }
    gs_table_free(&overlay->origins);
    gs_table_free(&overlay->writable);
    gs_table_free(&overlay->writable_stems);
    gs_table_free(&overlay->shared);
    free(overlay);
}

bool gs_overlay_passes(const gs_overlay *overlay, const char *path) {
    for (size_t i = 0; i < overlay->writable_stems.count; i++) {
        const char *stem = overlay->writable_stems.rows[i].key;
        if (strncmp(path, stem, strlen(stem)) == 0) {
            return true;
        }
    }
    return gs_table_find(&overlay->writable, path) || gs_table_find(&overlay->shared, path);
}

int gs_overlay_path_of(const gs_overlay *overlay, const char *file, char path[PATH_MAX]) {
    const char *rest = gs_path_below(file, overlay->store), *folder = "/";
    bool may_have_moved = !rest && overlay->has_moved_files;
    rest = rest ? rest : file;
    for (size_t i = 0; may_have_moved && i < overlay->origins.count; i++) {
        const gs_origin *origin = overlay->origins.rows[i].value;
        const char *below = gs_path_below(file, origin->real);
        if (below && below > rest) {
            rest = below;
            folder = overlay->origins.rows[i].key;
        }
    }
    char joined[PATH_MAX] = "";
    int code = gs_path_join(joined, folder, rest);
    gs_path_copy(path, joined);
    return code;
}

gs_origin *gs_origin_at(const gs_overlay *overlay, const char *path) {
    const gs_row *row = gs_table_find(&overlay->origins, path);
    return row ? row->value : NULL;
}

static int put_origin(gs_overlay *overlay, const char *path, gs_origin *origin) {
    gs_origin_forget(overlay, path);
    if (gs_table_set(&overlay->origins, path, origin)) {
        return 0;
    }
    free_origin(origin);
    gs_no_memory(&overlay->failure);
    return ENOMEM;
}

int gs_origin_add(gs_overlay *overlay, const char *path, const char *real) {
    gs_origin *origin = calloc(1, sizeof *origin + strlen(real) + 1);
    if (!origin) {
        gs_no_memory(&overlay->failure);
        return ENOMEM;
    }
    memcpy(origin->real, real, strlen(real) + 1);
    return put_origin(overlay, path, origin);
}

void gs_origin_forget(gs_overlay *overlay, const char *path) {
    free_origin(gs_table_remove(&overlay->origins, path));
}

/* Takes the origin at `path` out of the overlay, and enters it in `moved` under its new path. */
static void take_origin(gs_overlay *overlay, const char *path, const char *from, const char *to,
                        gs_table *moved) {
    char target[PATH_MAX];
    int code = gs_path_join(target, to, gs_path_below(path, from));
    gs_origin *origin = gs_table_remove(&overlay->origins, path);
    if (origin && (code || !gs_table_set(moved, target, origin))) {
        free_origin(origin);
        gs_fail(&overlay->failure, GRADSAN_IO_ERROR, "cannot follow %s to %s: %s", from, to,
                strerror(code ? code : ENOMEM));
    }
}

int gs_origins_exchange(gs_overlay *overlay, const char *a, const char *b, bool has_folders) {
    gs_table moved = {0};
    take_origin(overlay, a, a, b, &moved);
    take_origin(overlay, b, b, a, &moved);
    for (size_t i = has_folders ? overlay->origins.count : 0; i-- > 0;) {
        const char *path = overlay->origins.rows[i].key;
        if (gs_path_below(path, a)) {
            take_origin(overlay, path, a, b, &moved);
        } else if (gs_path_below(path, b)) {
            take_origin(overlay, path, b, a, &moved);
        }
    }
    for (size_t i = 0; i < moved.count; i++) {
        (void)put_origin(overlay, moved.rows[i].key, moved.rows[i].value);
        overlay->has_moved_files = true;
    }
    gs_table_free(&moved);
    return overlay->failure.status ? ENOMEM : 0;
}
