#include "io/torch_storage.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "io/formats.h"
#include "io/torch_archive.h"

typedef enum container_kind { BARE_BYTES, ARCHIVE, SAFETENSORS } container_kind;

/* A part of a file that holds storages. */
typedef struct gs_container {
    gs_region region;
    gs_torch_archive archive;
    atomic_bool *verified; /* one for each member */
    gs_tensor_set tensors;
    gs_json *numbers; /* of those tensors by name, and -1 once one is taken */
} container;

void gs_storages_free(gs_storages *storages) {
    for (size_t i = 0; i < storages->count; i++) {
        gs_tensor_set_free(&storages->containers[i].tensors);
    }
    free(storages->containers);
    gs_json_doc_free(storages->doc);
    *storages = (gs_storages){0};
}

/* In the set's arena, or NULL. */
static const char *path_of(const gs_storages *storages, const char *file, gradsan_error *error) {
    gs_tensor_set *set = storages->set;
    if (!file || !*file) {
        return file ? storages->path : storages->copy;
    }
    if (gs_leaves_folder(file)) {
        gs_fail(error, GRADSAN_BAD_FORMAT, "the path \"%.200s\" leaves the checkpoint's folder",
                file);
        return NULL;
    }
    return gs_join(set, gs_folder_of(set, storages->path), file, "");
}

static bool read_archive(gs_storages *storages, container *opened, gs_stream *file,
                         gradsan_error *error) {
    if (!gs_torch_archive_read(&opened->archive, storages->doc, file, error)) {
        return false;
    }
    opened->verified =
        gs_json_allocate(storages->set->arena, opened->archive.zip.count, sizeof *opened->verified);
    return opened->verified || gs_no_memory(error);
}

/* What is in another format holds no tensors that we know of. */
static bool read_safetensors(gs_storages *storages, container *opened, gs_stream *file,
                             gradsan_error *error) {
    opened->tensors.arena = storages->set->arena;
    opened->numbers = gs_json_object(storages->doc);
    if (gs_starts_as_safetensors(file) && !gs_read_safetensors(&opened->tensors, file, error)) {
        return false;
    }
    for (size_t i = 0; i < opened->tensors.count; i++) {
        gs_json_set_integer(storages->doc, opened->numbers, opened->tensors.tensors[i].name,
                            (int64_t)i);
    }
    return true;
}

static container *open_container(gs_storages *storages, container_kind kind, const char *name,
                                 int64_t start, int64_t size, gradsan_error *error) {
    const char *path = path_of(storages, name, error);
    if (!path) {
        return NULL;
    }
    container *grown =
        gs_reserve(storages->containers, &storages->capacity, storages->count + 1, sizeof *grown);
    if (!grown) {
        gs_no_memory(error);
        return NULL;
    }
    storages->containers = grown;
    container *opened = &grown[storages->count++];
    gs_stream file;
    bool read = gs_stream_open_part(&file, path, start, size, error);
    *opened = (container){.region = file.region};
    if (read && kind != BARE_BYTES) {
        read = (kind == ARCHIVE ? read_archive : read_safetensors)(storages, opened, &file, error);
    }
    gs_stream_close(&file);
    if (!read && name && *name) {
        gs_blame(error, name);
    }
    return read ? opened : NULL;
}

/* The result lasts until the next call. */
static container *find_container(gs_storages *storages, const gs_json *storage, container_kind kind,
                                 gradsan_error *error) {
    const char *name = gs_json_get_string(storage, "file", NULL);
    int64_t start = 0, size = -1;
    if (!gs_read_size(storage, "start", &start, error) ||
        (kind != SAFETENSORS && !gs_read_size(storage, "size", &size, error))) {
        return NULL;
    }
    if (!storages->doc) {
        storages->doc = gs_json_doc_new();
        storages->numbers = gs_json_object(storages->doc);
    }
    gs_text place = {0};
    gs_text_format(&place, "%d %" PRId64 " %" PRId64 " %s", kind, start, size, name ? name : "/");
    container *found = NULL;
    int64_t number = 0;
    if (place.failed || gs_json_failed(storages->doc)) {
        gs_no_memory(error);
    } else if (gs_json_as_integer(gs_json_get(storages->numbers, place.data), &number)) {
        found = &storages->containers[number];
    } else if ((found = open_container(storages, kind, name, start, size, error))) {
        gs_json_set_integer(storages->doc, storages->numbers, place.data,
                            found - storages->containers);
    }
    gs_text_free(&place);
    return found;
}

bool gs_find_storage(gs_storages *storages, const gs_json *storage, gs_stored_chunk *chunk,
                     gradsan_error *error) {
    const char *name = gs_json_get_string(storage, "member", NULL);
    const container *found = find_container(storages, storage, name ? ARCHIVE : BARE_BYTES, error);
    if (!found) {
        return false;
    }
    if (!name) {
        chunk->region = found->region;
        chunk->is_big_endian = gs_json_get_bool(storage, "big_endian", false);
        return true;
    }
    const gs_zip_member *member = gs_torch_member(&found->archive, name, error);
    if (!member) {
        return false;
    }
    chunk->region = member->region;
    chunk->region.member = gs_join(storages->set, member->region.member, "", "");
    chunk->is_verified = &found->verified[member - found->archive.zip.members];
    chunk->is_big_endian = found->archive.is_big_endian;
    return true;
}

bool gs_find_safetensor(gs_storages *storages, const gs_json *storage, const char *name,
                        gs_stored_chunk *chunk, const char **unread, gradsan_error *error) {
    const container *found = find_container(storages, storage, SAFETENSORS, error);
    int64_t number = 0;
    if (!found) {
        return false;
    }
    if (!gs_json_as_integer(gs_json_get(found->numbers, name), &number)) {
        *unread = "a shard is not where the metadata says, or is in an unknown format";
    } else if (number < 0) {
        /* PyTorch stores them all under the tensor's name, so each replaces the one before. */
        *unread = "a rank had several shards of it, and saved only the last as safetensors";
    } else if (found->tensors.tensors[number].unsupported) {
        *unread = found->tensors.tensors[number].unsupported;
    } else {
        *chunk = *found->tensors.tensors[number].chunks;
        gs_json_set_integer(storages->doc, found->numbers, name, -1);
    }
    return true;
}
