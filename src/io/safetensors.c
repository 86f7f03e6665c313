/* safetensors: an 8-byte length, a JSON header of that length, and little-endian data that the
 * header's tensors cover exactly. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/formats.h"
#include "tensor/dtype.h"

#define LENGTH_BYTES 8

static const char *const DTYPE_NAMES[GS_DTYPE_COUNT] = {
    [GRADSAN_FLOAT64] = "F64",
    [GRADSAN_FLOAT32] = "F32",
    [GRADSAN_FLOAT16] = "F16",
    [GRADSAN_BFLOAT16] = "BF16",
    [GRADSAN_FLOAT8_E4M3FN] = "F8_E4M3",
    [GRADSAN_FLOAT8_E5M2] = "F8_E5M2",
    [GRADSAN_FLOAT8_E4M3FNUZ] = "F8_E4M3FNUZ",
    [GRADSAN_FLOAT8_E5M2FNUZ] = "F8_E5M2FNUZ",
    [GRADSAN_COMPLEX128] = "C128", /* not in the format, but gradsan's own files need it */
    [GRADSAN_COMPLEX64] = "C64",
    [GRADSAN_INT64] = "I64",
    [GRADSAN_INT32] = "I32",
    [GRADSAN_INT16] = "I16",
    [GRADSAN_INT8] = "I8",
    [GRADSAN_UINT64] = "U64",
    [GRADSAN_UINT32] = "U32",
    [GRADSAN_UINT16] = "U16",
    [GRADSAN_UINT8] = "U8",
    [GRADSAN_BOOL] = "BOOL",
};

static const struct {
    const char *name;
    int bits;
} UNSUPPORTED[] = {{"F4", 4}, {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F8_E8M0", 8}};

/* Returns the bits in an element, or 0 if the name is unknown. */
static int set_dtype(gs_tensor_set *set, gs_stored_tensor *tensor, const char *name) {
    for (int dtype = 0; dtype < GS_DTYPE_COUNT; dtype++) {
        if (strcmp(DTYPE_NAMES[dtype], name) == 0) {
            tensor->dtype = (gradsan_dtype)dtype;
            return 8 * gs_dtype(tensor->dtype)->size;
        }
    }
    for (size_t i = 0; i < GS_COUNT(UNSUPPORTED); i++) {
        if (strcmp(UNSUPPORTED[i].name, name) == 0) {
            tensor->unsupported = gs_join(set, "the dtype ", name, " is not supported");
            return UNSUPPORTED[i].bits;
        }
    }
    return 0;
}

/* The tensor's region is left relative to the start of the data. */
static bool read_entry(gs_tensor_set *set, const gs_json *entry, const char *path,
                       gs_stored_tensor *tensor, gradsan_error *error) {
    const char *dtype = gs_json_get_string(entry, "dtype", NULL);
    const gs_json *sizes = gs_json_get(entry, "shape");
    const gs_json *range = gs_json_get(entry, "data_offsets");
    int64_t shape[GRADSAN_MAX_RANK] = {0};
    int64_t offsets[2] = {0};
    int64_t bytes = 0;
    if (!dtype) {
        return gs_refuse(error, "it has no string \"dtype\"");
    }
    int bits = set_dtype(set, tensor, dtype);
    if (!bits) {
        tensor->unsupported = gs_join(set, "unknown dtype \"", dtype, "\"");
    }
    if (!gs_read_sizes(sizes, "shape", shape, GS_COUNT(shape), error) ||
        !gs_set_shape(set, tensor, shape, gs_json_count(sizes), bits, &bytes, error) ||
        !gs_read_sizes(range, "data_offsets", offsets, GS_COUNT(offsets), error)) {
        return false;
    }
    if (gs_json_count(range) != 2 || offsets[1] < offsets[0]) {
        return gs_refuse(error, "its data_offsets must be a start and an end, in that order");
    }
    int64_t size = offsets[1] - offsets[0];
    if (bits && size != bytes) {
        return gs_refuse(
            error, "its shape and dtype need %" PRId64 " bytes, but its offsets span %" PRId64,
            bytes, size);
    }
    gs_region region = {.path = path, .offset = offsets[0], .size = size, .packed_size = size};
    return gs_set_region(set, tensor, &region, false, error);
}

static bool check_metadata(const gs_json *metadata, gradsan_error *error) {
    gs_json_type type = gs_json_type_of(metadata);
    bool valid = type == GS_JSON_OBJECT || type == GS_JSON_NULL;
    for (size_t i = 0; i < gs_json_count(metadata); i++) {
        valid &= gs_json_type_of(gs_json_at(metadata, i)) == GS_JSON_STRING;
    }
    return valid || gs_refuse(error, "__metadata__ must map strings to strings");
}

static bool read_entries(gs_tensor_set *set, const gs_json *header, const char *path,
                         gradsan_error *error) {
    for (size_t i = 0; i < gs_json_count(header); i++) {
        const char *name = gs_json_key_at(header, i);
        if (strcmp(name, "__metadata__") == 0) {
            continue;
        }
        gs_stored_tensor tensor = {.name = gs_join(set, name, "", "")};
        if (!read_entry(set, gs_json_at(header, i), path, &tensor, error)) {
            return gs_blame(error, gs_join(set, "tensor \"", name, "\""));
        }
        if (!gs_add_tensor(set, &tensor, error)) {
            return false;
        }
    }
    return check_metadata(gs_json_get(header, "__metadata__"), error);
}

static int by_place(const void *left, const void *right) {
    const gs_stored_tensor *a = left;
    const gs_stored_tensor *b = right;
    if (a->chunks->region.offset != b->chunks->region.offset) {
        return a->chunks->region.offset < b->chunks->region.offset ? -1 : 1;
    }
    if (a->chunks->region.size != b->chunks->region.size) {
        return a->chunks->region.size < b->chunks->region.size ? -1 : 1;
    }
    return strcmp(a->name, b->name);
}

/* Checks that the tensors from `first` on tile the data, and puts them in file order. */
static bool place_tensors(gs_tensor_set *set, size_t first, int64_t data_start, int64_t data_size,
                          gradsan_error *error) {
    if (set->count > first) {
        qsort(set->tensors + first, set->count - first, sizeof *set->tensors, by_place);
    }
    int64_t end = 0;
    for (size_t i = first; i < set->count; i++) {
        const gs_stored_tensor *tensor = &set->tensors[i];
        gs_region *region = &tensor->chunks->region;
        if (region->offset < end) {
            return gs_refuse(error, "the offsets of \"%.200s\" and \"%.200s\" overlap",
                             tensor[-1].name, tensor->name);
        }
        if (region->offset > end) {
            return gs_refuse(error, "the offsets leave a gap before \"%.200s\"", tensor->name);
        }
        end += region->size;
        if (end > data_size) {
            return gs_refuse(error,
                             "it is truncated: \"%.200s\" ends at byte %" PRId64
                             " of the data, which has only %" PRId64,
                             tensor->name, end, data_size);
        }
        region->offset += data_start;
    }
    return end == data_size ||
           gs_refuse(error, "%" PRId64 " trailing bytes belong to no tensor", data_size - end);
}

/* `save_model` stores tied weights once, and maps each other name to that one in the metadata. */
static bool add_aliases(gs_tensor_set *set, size_t first, const gs_json *header,
                        gradsan_error *error) {
    const gs_json *metadata = gs_json_get(header, "__metadata__");
    for (size_t i = 0, end = set->count; i < gs_json_count(metadata); i++) {
        const char *name = gs_json_key_at(metadata, i);
        const char *stored = gs_json_as_string(gs_json_at(metadata, i), "");
        for (size_t k = first; k < end && gs_json_get(header, stored) && !gs_json_get(header, name);
             k++) {
            if (strcmp(set->tensors[k].name, stored) == 0) {
                set->tensors[k].is_tied = true;
                gs_stored_tensor alias = set->tensors[k];
                alias.name = gs_join(set, name, "", "");
                if (!gs_add_tensor(set, &alias, error)) {
                    return false;
                }
            }
        }
    }
    return true;
}

static bool read_header(gs_tensor_set *set, gs_stream *file, size_t length, gradsan_error *error) {
    size_t first = set->count;
    int64_t data_start = LENGTH_BYTES + (int64_t)length;
    char *text = gs_stream_load(file, LENGTH_BYTES, length, error);
    if (!text) {
        return gs_blame(error, "header");
    }
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *header = NULL;
    if (text[strspn(text, " \t\r\n")] == '{') {
        header = gs_json_parse(doc, text, length, error);
    } else {
        gs_fail(error, GRADSAN_BAD_FORMAT, "it is not a JSON object");
    }
    free(text);
    bool read =
        header ? read_entries(set, header, file->region.path, error) : gs_blame(error, "header");
    read = read &&
           place_tensors(set, first, file->region.offset + data_start,
                         file->region.size - data_start, error) &&
           add_aliases(set, first, header, error);
    gs_json_doc_free(doc);
    return read;
}

bool gs_starts_as_safetensors(gs_stream *file) {
    char start[32] = {0};
    size_t size =
        file->region.size < (int64_t)sizeof start ? (size_t)file->region.size : sizeof start - 1;
    const char *text = start + LENGTH_BYTES;
    return gs_stream_read(file, 0, start, size, NULL) &&
           gs_little_endian((const unsigned char *)start, LENGTH_BYTES) <= GS_HEADER_LIMIT &&
           text[strspn(text, " \t\r\n")] == '{';
}

bool gs_read_safetensors(gs_tensor_set *set, gs_stream *file, gradsan_error *error) {
    unsigned char prefix[LENGTH_BYTES];
    if (!gs_stream_read(file, 0, prefix, sizeof prefix, error)) {
        return false;
    }
    uint64_t length = gs_little_endian(prefix, LENGTH_BYTES);
    if (length > GS_HEADER_LIMIT) {
        return gs_refuse(
            error, "its header is too large: %" PRIu64 " bytes, past the limit of 100 MB", length);
    }
    return read_header(set, file, (size_t)length, error);
}
