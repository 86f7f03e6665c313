/* NumPy's .npy, versions 1 to 3: a magic string, a version, a length, a Python dict literal of that
 * length, and the data. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "io/formats.h"
#include "tensor/dtype.h"

#define MAGIC_BYTES (sizeof GS_NPY_MAGIC - 1)

/* The header of an array without fields takes a few hundred bytes. */
#define NPY_HEADER_LIMIT 1000000

static const struct {
    const char *code;
    gradsan_dtype dtype;
} DTYPES[] = {
    {"f8", GRADSAN_FLOAT64},     {"f4", GRADSAN_FLOAT32},   {"f2", GRADSAN_FLOAT16},
    {"c16", GRADSAN_COMPLEX128}, {"c8", GRADSAN_COMPLEX64}, {"b1", GRADSAN_BOOL},
    {"i8", GRADSAN_INT64},       {"i4", GRADSAN_INT32},     {"i2", GRADSAN_INT16},
    {"i1", GRADSAN_INT8},        {"u8", GRADSAN_UINT64},    {"u4", GRADSAN_UINT32},
    {"u2", GRADSAN_UINT16},      {"u1", GRADSAN_UINT8},     {"V2", GRADSAN_BFLOAT16},
    {"f1", GRADSAN_FLOAT8_E5M2}, /* as ml_dtypes saves them */
};

enum { DESCR, FORTRAN_ORDER, SHAPE, KEY_COUNT };

typedef struct npy_header {
    const char *at; /* in NUL-terminated text */
    bool seen[KEY_COUNT];
    char descr[32];
    bool is_fortran;
    int64_t shape[GRADSAN_MAX_RANK];
    size_t rank;
} npy_header;

static bool take(npy_header *header, const char *token) {
    header->at += strspn(header->at, " \t\r\n");
    bool found = strncmp(header->at, token, strlen(token)) == 0;
    header->at += found ? strlen(token) : 0;
    return found;
}

static bool malformed(gradsan_error *error, const char *expected) {
    return gs_refuse(error, "its header is malformed: expected %s", expected);
}

static bool take_string(npy_header *header, char *string, size_t capacity) {
    const char *quote = take(header, "'") ? "'" : take(header, "\"") ? "\"" : NULL;
    size_t length = quote ? strcspn(header->at, quote) : capacity;
    if (length >= capacity) {
        return false;
    }
    memcpy(string, header->at, length);
    string[length] = '\0';
    header->at += length;
    return take(header, quote);
}

static bool take_size(npy_header *header, int64_t *size, gradsan_error *error) {
    if (take(header, "-") || *header->at < '0' || *header->at > '9') {
        return malformed(error, "a shape of whole numbers that are not negative");
    }
    for (*size = 0; *header->at >= '0' && *header->at <= '9'; header->at++) {
        if (__builtin_mul_overflow(*size, 10, size) ||
            __builtin_add_overflow(*size, *header->at - '0', size)) {
            return gs_refuse(error, "its shape overflows 64 bits");
        }
    }
    take(header, "L"); /* Python 2 wrote long integers so. */
    return true;
}

/* After an item of a tuple or a dict: takes its comma, or finds the closing bracket next. */
static bool ends_item(npy_header *header, char closer) {
    return take(header, ",") || *header->at == closer;
}

static bool take_shape(npy_header *header, gradsan_error *error) {
    bool valid = take(header, "(");
    while (valid && !take(header, ")")) {
        int64_t size = 0;
        if (!take_size(header, &size, error)) {
            return false;
        }
        if (header->rank < GRADSAN_MAX_RANK) {
            header->shape[header->rank] = size;
        }
        header->rank++;
        valid = ends_item(header, ')');
    }
    return valid || malformed(error, "a tuple as the shape");
}

static bool take_value(npy_header *header, int key, gradsan_error *error) {
    if (key == SHAPE) {
        return take_shape(header, error);
    }
    if (key == FORTRAN_ORDER) {
        header->is_fortran = take(header, "True");
        return header->is_fortran || take(header, "False") || malformed(error, "True or False");
    }
    if (take(header, "[")) {
        return gs_refuse(error, "structured dtypes are not supported. Save each field by itself");
    }
    return take_string(header, header->descr, sizeof header->descr) || malformed(error, "a dtype");
}

static bool parse_header(npy_header *header, const char *end, gradsan_error *error) {
    static const char *const KEYS[KEY_COUNT] = {"descr", "fortran_order", "shape"};
    static const char EXPECTED[] = "a dict with descr, fortran_order and shape, once each";
    bool valid = take(header, "{");
    int taken = 0;
    for (; valid && !take(header, "}"); taken++) {
        char name[16];
        int key = take_string(header, name, sizeof name) ? 0 : KEY_COUNT;
        while (key < KEY_COUNT && strcmp(KEYS[key], name) != 0) {
            key++;
        }
        if (key == KEY_COUNT || header->seen[key] || !take(header, ":")) {
            return malformed(error, EXPECTED);
        }
        header->seen[key] = true;
        if (!take_value(header, key, error)) {
            return false;
        }
        valid = ends_item(header, '}');
    }
    take(header, "");
    return (valid && taken == KEY_COUNT && header->at == end) || malformed(error, EXPECTED);
}

static bool set_dtype(gs_tensor_set *set, gs_stored_tensor *tensor, const char *descr,
                      gradsan_error *error) {
    const char *code = descr + (descr[0] && strchr("<>|=", descr[0]));
    if (code[0] == 'O') {
        return gs_refuse(error, "it holds pickled objects, which are never loaded");
    }
    for (size_t i = 0; i < GS_COUNT(DTYPES); i++) {
        if (strcmp(DTYPES[i].code, code) == 0) {
            tensor->dtype = DTYPES[i].dtype;
            return true;
        }
    }
    bool is_byte = strcmp(code, "V1") == 0;
    tensor->unsupported =
        gs_join(set, "the dtype ", descr,
                is_byte ? " does not say which 8-bit type it is. Save it as safetensors"
                        : " is not supported");
    return true;
}

static bool read_header(gs_stream *stream, npy_header *header, int64_t *data_start,
                        gradsan_error *error) {
    unsigned char start[MAGIC_BYTES + 2];
    unsigned char length_field[4];
    if (!gs_stream_read(stream, 0, start, sizeof start, error)) {
        return false;
    }
    if (memcmp(start, GS_NPY_MAGIC, MAGIC_BYTES) != 0) {
        return gs_refuse(error, "it does not start with the magic string of .npy");
    }
    int major = start[MAGIC_BYTES];
    int minor = start[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0) {
        return gs_refuse(error, "version %d.%d of .npy is not supported", major, minor);
    }
    int length_bytes = major == 1 ? 2 : 4;
    if (!gs_stream_read(stream, sizeof start, length_field, (size_t)length_bytes, error)) {
        return false;
    }
    size_t length = (size_t)gs_little_endian(length_field, length_bytes);
    if (length > NPY_HEADER_LIMIT) {
        return gs_refuse(error, "its header is too large: %zu bytes, past the limit of 1 MB",
                         length);
    }
    int64_t text_start = (int64_t)sizeof start + length_bytes;
    *data_start = text_start + (int64_t)length;
    char *text = gs_stream_load(stream, text_start, length, error);
    header->at = text;
    bool parsed = text && parse_header(header, text + length, error);
    free(text);
    return parsed;
}

bool gs_read_npy(gs_tensor_set *set, gs_stream *stream, gradsan_error *error) {
    npy_header header = {0};
    gs_stored_tensor tensor = {.name = ""};
    int64_t start = 0, needed = 0;
    if (!read_header(stream, &header, &start, error) ||
        !set_dtype(set, &tensor, header.descr, error) ||
        !gs_set_shape(set, &tensor, header.shape, header.rank,
                      tensor.unsupported ? 0 : 8 * gs_dtype(tensor.dtype)->size, &needed, error)) {
        return false;
    }
    int64_t present = stream->region.size - start;
    if (present < needed) {
        return gs_refuse(
            error, "it is truncated: its shape needs %" PRId64 " bytes, and %" PRId64 " follow",
            needed, present);
    }
    if (present > needed && !tensor.unsupported) {
        return gs_refuse(error, "%" PRId64 " trailing bytes follow the array", present - needed);
    }
    if (!gs_set_region(set, &tensor, &stream->region, header.is_fortran, error)) {
        return false;
    }
    tensor.chunks->start = start;
    tensor.chunks->is_big_endian = header.descr[0] == '>';
    return gs_add_tensor(set, &tensor, error);
}
