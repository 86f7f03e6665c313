#include "io/torch_archive.h"

#include <stdlib.h>
#include <string.h>

#include "io/refusal.h"

static int by_name(const void *left, const void *right) {
    return strcmp(((const gs_zip_member *)left)->name, ((const gs_zip_member *)right)->name);
}

const gs_zip_member *gs_torch_member(const gs_torch_archive *archive, const char *name,
                                     gradsan_error *error) {
    const gs_zip_member key = {.name = name};
    const gs_zip_member *member =
        bsearch(&key, archive->zip.members, archive->zip.count, sizeof key, by_name);
    if (!member) {
        gs_fail(error, GRADSAN_BAD_FORMAT, "the archive has no member \"%.200s\"", name);
    }
    return member;
}

/* Its bytes and a NUL, in memory that the caller frees. */
static char *load_member(const gs_zip_member *member, gradsan_error *error) {
    gs_stream stream;
    char *bytes = gs_stream_open(&stream, &member->region, error)
                      ? gs_stream_load(&stream, 0, (size_t)member->region.size, error)
                      : NULL;
    if (!bytes || !gs_stream_finish(&stream, error)) {
        gs_blame(error, member->region.member);
        free(bytes);
        bytes = NULL;
    }
    gs_stream_close(&stream);
    return bytes;
}

static bool read_byte_order(gs_torch_archive *archive, gradsan_error *error) {
    const gs_zip_member *member = gs_torch_member(archive, "byteorder", NULL);
    char *order = member ? load_member(member, error) : NULL;
    if (!order) {
        return !member;
    }
    archive->is_big_endian = strcmp(order, "big") == 0;
    bool is_known = archive->is_big_endian || strcmp(order, "little") == 0;
    free(order);
    return is_known || gs_refuse(error, "its byte order is neither little nor big");
}

bool gs_torch_archive_read(gs_torch_archive *archive, gs_json_doc *arena, gs_stream *file,
                           gradsan_error *error) {
    *archive = (gs_torch_archive){0};
    gs_zip *zip = &archive->zip;
    if (!gs_zip_read(zip, arena, file, error)) {
        return false;
    }
    if (!zip->fills_file) {
        return gs_refuse(error, "it holds several archives, one after another");
    }
    for (gs_zip_member *member = zip->members; member < zip->members + zip->count; member++) {
        const char *slash = strchr(member->name, '/');
        member->name = slash ? slash + 1 : "";
        /* After `set_crc32_options(False)`, PyTorch writes 0 in place of each checksum. */
        member->region.has_crc = member->region.crc != 0;
    }
    qsort(zip->members, zip->count, sizeof *zip->members, by_name);
    if (gs_torch_member(archive, "constants.pkl", NULL)) {
        return gs_refuse(error, "it is a TorchScript program. Save its state_dict()");
    }
    return read_byte_order(archive, error);
}

bool gs_torch_pickle(const char *path, int64_t offset, int64_t size, void **pickle, size_t *length,
                     gradsan_error *error) {
    *pickle = NULL;
    gs_stream file;
    char magic[4];
    bool ok = gs_stream_open_part(&file, path, offset, size, error);
    if (ok && gs_stream_read(&file, 0, magic, sizeof magic, NULL) &&
        memcmp(magic, "PK\3\4", sizeof magic) == 0) {
        gs_json_doc *arena = gs_json_doc_new();
        gs_torch_archive archive;
        const gs_zip_member *member = gs_torch_archive_read(&archive, arena, &file, error)
                                          ? gs_torch_member(&archive, "data.pkl", error)
                                          : NULL;
        *pickle = member ? load_member(member, error) : NULL;
        *length = member ? (size_t)member->region.size : 0;
        ok = *pickle != NULL;
        gs_json_doc_free(arena);
    }
    gs_stream_close(&file);
    return ok;
}
