/* Telling a file's format, and handing it to that format's reader. */
#include <string.h>

#include "io/formats.h"
#include "io/torch_index.h"

typedef enum format { UNKNOWN, SAFETENSORS, NPY, ZIP, PICKLE, LFS_POINTER } format;

#define PROBE_BYTES 32
#define TEXT_PROBE_BYTES 1024

static bool starts_with(const unsigned char *start, const char *magic) {
    return memcmp(start, magic, strlen(magic)) == 0;
}

/* A safetensors file starts with a length, which can look like any short magic number. */
static format format_of(gs_stream *file, const unsigned char *start) {
    const char *path = file->region.path;
    if (gs_starts_as_safetensors(file)) {
        return SAFETENSORS;
    }
    if (starts_with(start, GS_NPY_MAGIC)) {
        return NPY;
    }
    if (starts_with(start, "PK\3\4") || starts_with(start, "PK\5\6")) {
        return ZIP;
    }
    if (starts_with(start, "version https://git-lfs")) {
        return LFS_POINTER;
    }
    if (gs_ends_with(path, ".safetensors")) {
        return SAFETENSORS;
    }
    return start[0] == 0x80 ? PICKLE : gs_ends_with(path, ".npy") ? NPY : UNKNOWN;
}

static bool read_zip(gs_tensor_set *set, gs_stream *file, gradsan_error *error) {
    gs_zip zip;
    if (!gs_zip_read(&zip, set->arena, file, error)) {
        return false;
    }
    for (size_t i = 0; i < zip.count; i++) {
        if (gs_ends_with(zip.members[i].name, "/data.pkl")) {
            return gs_read_pytorch(set, file->region.path, NULL, error);
        }
    }
    return gs_read_npz(set, &zip, error);
}

static bool read_by_format(gs_tensor_set *set, gs_stream *file, gradsan_error *error) {
    const char *path = file->region.path;
    unsigned char start[PROBE_BYTES] = {0};
    size_t size = file->region.size < PROBE_BYTES ? (size_t)file->region.size : PROBE_BYTES;
    if (size == 0) {
        return gs_refuse(error, "it is empty");
    }
    if (!gs_stream_read(file, 0, start, size, error)) {
        return false;
    }
    switch (format_of(file, start)) {
    case SAFETENSORS:
        return gs_read_safetensors(set, file, error);
    case NPY:
        return gs_read_npy(set, file, error);
    case ZIP:
        /* That is one archive after another. */
        return gs_ends_with(path, ".distcp") ? gs_read_pytorch(set, path, NULL, error)
                                             : read_zip(set, file, error);
    case PICKLE:
        if (gs_ends_with(path, ".npy") || gs_ends_with(path, ".npz")) {
            return gs_refuse(error, "it holds pickled objects, which are never loaded");
        }
        return gs_read_pytorch(set, path, NULL, error);
    case LFS_POINTER:
        return gs_refuse(error, "it is a Git LFS pointer, not the data. Run `git lfs pull`");
    default:
        return gs_refuse(error, "it is not a safetensors, .npy, .npz or PyTorch file");
    }
}

gs_file_look gs_look_at(const char *path) {
    unsigned char start[TEXT_PROBE_BYTES] = {0};
    gs_stream file;
    bool opened = gs_stream_open_file(&file, path, NULL);
    size_t size = file.region.size < TEXT_PROBE_BYTES ? (size_t)file.region.size : TEXT_PROBE_BYTES;
    opened = opened && gs_stream_read(&file, 0, start, size, NULL);
    bool is_known = opened && format_of(&file, start) != UNKNOWN;
    gs_stream_close(&file);
    if (is_known) {
        return GS_LOOKS_KNOWN;
    }
    bool is_text = opened;
    for (size_t i = 0; is_text && i < size; i++) {
        is_text = start[i] >= ' ' || (start[i] >= '\a' && start[i] <= '\r') || start[i] == '\033';
    }
    return is_text ? GS_LOOKS_LIKE_TEXT : GS_LOOKS_UNKNOWN;
}

bool gs_read_tensor_file(gs_tensor_set *set, const char *path, gradsan_error *error) {
    size_t first = set->count;
    gs_stream file;
    bool read = gs_stream_open_file(&file, gs_join(set, path, "", ""), error) &&
                read_by_format(set, &file, error);
    gs_stream_close(&file);
    if (read && set->count == first + 1 && !*set->tensors[first].name) {
        const char *stem = gs_without_format_ending(set, gs_base_name(path));
        set->tensors[first].name = stem ? stem : gs_join(set, gs_base_name(path), "", "");
        set->tensors[first].is_nameless = true;
    }
    return read || gs_blame(error, path);
}
