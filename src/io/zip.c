#include "io/zip.h"

#include <stdlib.h>
#include <string.h>

#include "io/refusal.h"

/* The fixed part of each record, in bytes. */
enum { END_BYTES = 22, LOCATOR_BYTES = 20, END64_BYTES = 56, ENTRY_BYTES = 46, LOCAL_BYTES = 30 };
enum { LONGEST_COMMENT = 0xFFFF, ZIP64_EXTRA = 1, ENCRYPTED = 1, STORED = 0, DEFLATED = 8 };

/* A 32-bit field with this value has its real one in the Zip64 extra field. */
#define SEE_ZIP64 0xFFFFFFFFU

/* Deflate spends at least two bits on a match of 258 bytes. */
#define LARGEST_RATIO 1032

typedef struct directory {
    uint64_t count, size, offset;
    int64_t end; /* where the records that end the file begin */
} directory;

static bool corrupt(gradsan_error *error) {
    return gs_refuse(error, "the zip directory is corrupt");
}

static bool has_signature(const unsigned char *record, const char *signature) {
    return memcmp(record, signature, 4) == 0;
}

static bool read_zip64_end(gs_stream *file, const unsigned char *locator, directory *found,
                           gradsan_error *error) {
    unsigned char end[END64_BYTES];
    uint64_t offset = gs_little_endian(locator + 8, 8);
    if (offset > INT64_MAX || !gs_stream_read(file, (int64_t)offset, end, sizeof end, NULL) ||
        !has_signature(end, "PK\6\6")) {
        return corrupt(error);
    }
    found->count = gs_little_endian(end + 32, 8);
    found->size = gs_little_endian(end + 40, 8);
    found->offset = gs_little_endian(end + 48, 8);
    found->end -= LOCATOR_BYTES + END64_BYTES;
    return true;
}

static bool search_tail(gs_stream *file, const unsigned char *tail, size_t size, directory *found,
                        gradsan_error *error) {
    for (size_t after = END_BYTES; after <= size; after++) {
        const unsigned char *end = tail + size - after;
        if (!has_signature(end, "PK\5\6") || END_BYTES + gs_little_endian(end + 20, 2) > after) {
            continue;
        }
        found->end = file->region.size - (int64_t)after;
        if (size - after >= LOCATOR_BYTES && has_signature(end - LOCATOR_BYTES, "PK\6\7")) {
            return read_zip64_end(file, end - LOCATOR_BYTES, found, error);
        }
        found->count = gs_little_endian(end + 10, 2);
        found->size = gs_little_endian(end + 12, 4);
        found->offset = gs_little_endian(end + 16, 4);
        return true;
    }
    return gs_refuse(error, "it is truncated: the zip directory at its end is missing");
}

static bool find_directory(gs_stream *file, directory *found, gradsan_error *error) {
    const uint64_t longest_tail = LOCATOR_BYTES + END_BYTES + LONGEST_COMMENT;
    uint64_t file_size = (uint64_t)file->region.size;
    size_t size = (size_t)(file_size < longest_tail ? file_size : longest_tail);
    unsigned char *tail = gs_stream_load(file, (int64_t)(file_size - size), size, error);
    bool searched = tail && search_tail(file, tail, size, found, error);
    free(tail);
    if (!searched) {
        return false;
    }
    if (found->size > GS_HEADER_LIMIT) {
        return gs_refuse(error, "the zip directory is past the limit of 100 MB");
    }
    return (found->offset <= file_size && found->size <= file_size - found->offset &&
            found->count <= found->size / ENTRY_BYTES) ||
           corrupt(error);
}

/* `fields` are the size, the packed size and the offset, in the order of the extra field. */
static bool widen_fields(const unsigned char *extra, size_t size, uint64_t fields[3]) {
    for (size_t at = 0; at + 4 <= size;) {
        size_t end = at + 4 + (size_t)gs_little_endian(extra + at + 2, 2);
        bool is_zip64 = gs_little_endian(extra + at, 2) == ZIP64_EXTRA;
        at += 4;
        for (int i = 0; is_zip64 && i < 3; i++) {
            if (fields[i] == SEE_ZIP64) {
                if (at + 8 > end || end > size) {
                    return false;
                }
                fields[i] = gs_little_endian(extra + at, 8);
                at += 8;
            }
        }
        at = end;
    }
    return fields[0] <= INT64_MAX && fields[1] <= INT64_MAX && fields[2] <= INT64_MAX;
}

static bool describe_member(gs_zip_member *member, const unsigned char *entry, size_t name_size,
                            size_t extra_size, gradsan_error *error) {
    uint64_t fields[3] = {gs_little_endian(entry + 24, 4), gs_little_endian(entry + 20, 4),
                          gs_little_endian(entry + 42, 4)};
    int method = (int)gs_little_endian(entry + 10, 2);
    if (!widen_fields(entry + ENTRY_BYTES + name_size, extra_size, fields)) {
        return corrupt(error);
    }
    if (entry[8] & ENCRYPTED) {
        return gs_refuse(error, "it is encrypted");
    }
    if (method != STORED && method != DEFLATED) {
        return gs_refuse(error, "compression method %d is not supported, only deflate", method);
    }
    gs_region *region = &member->region;
    region->size = (int64_t)fields[0];
    region->packed_size = (int64_t)fields[1];
    member->header_offset = (int64_t)fields[2];
    region->member = member->name;
    region->is_deflated = method == DEFLATED;
    region->has_crc = true;
    region->crc = (uint32_t)gs_little_endian(entry + 16, 4);
    bool possible = method == STORED ? region->size == region->packed_size
                                     : region->size / LARGEST_RATIO <= region->packed_size;
    return possible ||
           gs_refuse(error, "its stated size cannot come from the bytes that are stored");
}

static bool read_entries(gs_zip *zip, gs_json_doc *arena, const unsigned char *entry, size_t left,
                         gradsan_error *error) {
    for (size_t i = 0; i < zip->count; i++) {
        if (left < ENTRY_BYTES || !has_signature(entry, "PK\1\2")) {
            return corrupt(error);
        }
        size_t name_size = (size_t)gs_little_endian(entry + 28, 2);
        size_t extra_size = (size_t)gs_little_endian(entry + 30, 2);
        size_t size =
            ENTRY_BYTES + name_size + extra_size + (size_t)gs_little_endian(entry + 32, 2);
        if (size > left) {
            return corrupt(error);
        }
        gs_zip_member *member = &zip->members[i];
        member->name = gs_json_keep(arena, (const char *)entry + ENTRY_BYTES, name_size);
        if (!member->name) {
            return gs_no_memory(error);
        }
        if (!describe_member(member, entry, name_size, extra_size, error)) {
            return gs_blame(error, member->name);
        }
        entry += size;
        left -= size;
    }
    return left == 0 || corrupt(error);
}

static int by_offset(const void *left, const void *right) {
    int64_t a = ((const gs_zip_member *)left)->header_offset;
    int64_t b = ((const gs_zip_member *)right)->header_offset;
    return (a > b) - (a < b);
}

/* Finds where the member's data starts. It must end by `limit`: members that share their data are
 * how a small archive claims to be a huge one. */
static bool locate_data(gs_zip_member *member, gs_stream *file, int64_t limit,
                        gradsan_error *error) {
    unsigned char header[LOCAL_BYTES];
    if (!gs_stream_read(file, member->header_offset, header, sizeof header, NULL) ||
        !has_signature(header, "PK\3\4")) {
        return gs_refuse(error, "its zip header is not where the directory says");
    }
    int64_t start = member->header_offset + LOCAL_BYTES +
                    (int64_t)(gs_little_endian(header + 26, 2) + gs_little_endian(header + 28, 2));
    member->region.path = file->region.path;
    member->region.offset = file->region.offset + start;
    return member->region.packed_size <= limit - start ||
           gs_refuse(error, "it overlaps what follows it in the archive");
}

bool gs_zip_read(gs_zip *zip, gs_json_doc *arena, gs_stream *file, gradsan_error *error) {
    directory found = {0};
    if (!find_directory(file, &found, error)) {
        return false;
    }
    zip->count = (size_t)found.count;
    zip->fills_file = (int64_t)(found.offset + found.size) == found.end;
    zip->members = gs_json_allocate(arena, zip->count, sizeof *zip->members);
    if (!zip->members) {
        return gs_no_memory(error);
    }
    unsigned char *entries = gs_stream_load(file, (int64_t)found.offset, (size_t)found.size, error);
    bool read = entries && read_entries(zip, arena, entries, (size_t)found.size, error);
    free(entries);
    if (!read) {
        return false;
    }
    qsort(zip->members, zip->count, sizeof *zip->members, by_offset);
    int64_t limit = (int64_t)found.offset;
    for (size_t i = zip->count; i-- > 0;) {
        if (!locate_data(&zip->members[i], file, limit, error)) {
            return gs_blame(error, zip->members[i].name);
        }
        limit = zip->members[i].header_offset;
    }
    return true;
}
