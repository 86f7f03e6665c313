#include "run/linux.h"

#include "run/listing.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

enum { CHUNK_BYTES = 32768, FULL = -1 };

typedef struct record {
    uint64_t inode;
    int64_t next;
    unsigned short length;
    unsigned char type;
    char name[];
} record;

static bool is_dots(const char *name) {
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

/* A name that both folders have is listed with the real ones. */
static bool is_listed(const gs_overlay *overlay, const gs_place *folder, bool in_store,
                      record *entry) {
    char path[PATH_MAX];
    gs_place place;
    if (in_store) {
        return gs_path_join(path, folder->file, entry->name) == 0 &&
               lstat(path, &place.status) != 0 && !is_dots(entry->name);
    }
    if (!folder->origin || !gs_table_find(&folder->origin->hidden, entry->name)) {
        return true;
    }
    if (gs_path_join(path, folder->path, entry->name) || gs_look_up(overlay, 0, path, 0, &place) ||
        !place.exists) {
        return false;
    }
    entry->inode = place.status.st_ino;
    entry->type = IFTODT(place.status.st_mode);
    return true;
}

/* Adds the rest of the folder that is open, or as much as fits. */
static int add_records(const gs_overlay *overlay, const gs_place *folder, gs_listing *listing) {
    _Alignas(record) char chunk[CHUNK_BYTES];
    for (;;) {
        long count = syscall(SYS_getdents64, listing->folder, chunk, sizeof chunk);
        if (count <= 0) {
            return count ? errno : 0;
        }
        for (long at = 0; at < count;) {
            record *entry = (record *)(chunk + at);
            at += entry->length;
            if (is_listed(overlay, folder, listing->in_store, entry)) {
                if (listing->length + entry->length > listing->capacity) {
                    return FULL;
                }
                memcpy(listing->records + listing->length, entry, entry->length);
                listing->length += entry->length;
            }
            listing->position = entry->next;
        }
    }
}

static int list_part(const gs_overlay *overlay, const gs_place *folder, gs_listing *listing) {
    char stored[PATH_MAX];
    int code = gs_path_join(stored, overlay->store, folder->path);
    if (code) {
        return code;
    }
    listing->folder =
        open(listing->in_store ? stored : folder->file, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (listing->folder < 0 || lseek(listing->folder, listing->position, SEEK_SET) < 0) {
        return errno;
    }
    code = add_records(overlay, folder, listing);
    return code == FULL && lseek(listing->folder, listing->position, SEEK_SET) < 0 ? errno : code;
}

int gs_list_folder(const gs_overlay *overlay, const gs_place *folder, gs_listing *listing) {
    listing->length = 0;
    listing->folder = -1;
    listing->in_store = folder->origin && (listing->in_store || listing->position == 0);
    int code = list_part(overlay, folder, listing);
    if (!code && listing->in_store) {
        gs_listing first = *listing;
        listing->in_store = false;
        listing->position = 0;
        code = list_part(overlay, folder, listing);
        /* Position 0 would start all over, so with no room for a real entry it stays in the store.
         */
        bool stays = code == FULL && listing->position == 0;
        (void)close(stays ? listing->folder : first.folder);
        *listing = stays ? first : *listing;
    }
    return code != FULL ? code : listing->length ? 0 : EINVAL;
}

int gs_require_empty(const gs_overlay *overlay, const gs_place *folder) {
    if (folder->is_own) {
        return 0; /* The kernel will say so. */
    }
    _Alignas(record) char records[4 * (sizeof(record) + NAME_MAX)];
    gs_listing listing = {.records = records, .capacity = sizeof records};
    int code = gs_list_folder(overlay, folder, &listing);
    (void)close(listing.folder);
    for (size_t at = 0; !code && at < listing.length;) {
        const record *entry = (const record *)(records + at);
        code = is_dots(entry->name) ? 0 : ENOTEMPTY;
        at += entry->length;
    }
    return code;
}
