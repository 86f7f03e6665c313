#include "io/tensor_set.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/array.h"
#include "io/file.h"
#include "io/refusal.h"

bool gs_ends_with(const char *string, const char *ending) {
    size_t length = strlen(string);
    return length >= strlen(ending) && strcasecmp(string + length - strlen(ending), ending) == 0;
}

const char *gs_join(gs_tensor_set *set, const char *first, const char *second, const char *third) {
    char *joined =
        gs_json_allocate(set->arena, strlen(first) + strlen(second) + strlen(third) + 1, 1);
    if (!joined) {
        return "";
    }
    stpcpy(stpcpy(stpcpy(joined, first), second), third);
    return joined;
}

const char *gs_folder_of(gs_tensor_set *set, const char *path) {
    const char *folder = gs_json_keep(set->arena, path, (size_t)(gs_base_name(path) - path));
    return folder ? folder : "";
}

/* Symbolic links are the folder's own business: Hugging Face's cache is made of them. */
bool gs_leaves_folder(const char *shard) {
    bool leaves = shard[0] == '/';
    for (const char *part = shard; *part; part += strspn(part, "/\\")) {
        size_t length = strcspn(part, "/\\");
        leaves |= length == 2 && strncmp(part, "..", 2) == 0;
        part += length;
    }
    return leaves;
}

/* The longest that fits counts, so a longer one comes later. */
static size_t ending_length(const char *name, const char *const *endings, size_t count) {
    size_t cut = 0;
    for (size_t i = 0; i < count; i++) {
        cut = gs_ends_with(name, endings[i]) ? strlen(endings[i]) : cut;
    }
    return cut;
}

static size_t format_ending_length(const char *name) {
    static const char *const ENDINGS[] = {".safetensors",
                                          ".safetensors.index.json",
                                          ".bin.index.json",
                                          ".npy",
                                          ".npz",
                                          ".pt",
                                          ".pth",
                                          ".bin",
                                          ".ckpt",
                                          ".pkl",
                                          ".pt.tar",
                                          ".pth.tar",
                                          ".distcp"};
    return ending_length(name, ENDINGS, GS_COUNT(ENDINGS));
}

bool gs_names_tensor_file(const char *path) {
    return format_ending_length(path) > 0;
}

bool gs_names_other_file(const char *path) {
    static const char *const ENDINGS[] = {
        ".json",        ".txt",      ".md",  ".yaml", ".yml", ".log", ".py",
        ".pyc",         ".png",      ".jpg", ".jpeg", ".gif", ".pdf", "tokenizer.model",
        "spiece.model", ".bpe.model"};
    return ending_length(path, ENDINGS, GS_COUNT(ENDINGS)) ||
           strstr(gs_base_name(path), ".tfevents.");
}

const char *gs_without_format_ending(gs_tensor_set *set, const char *name) {
    size_t cut = format_ending_length(name);
    return cut ? gs_json_keep(set->arena, name, strlen(name) - cut) : NULL;
}

void gs_leave_out(gs_tensor_set *set, const char *path, bool may_hold_tensors) {
    gs_json_push(set->arena, may_hold_tensors ? set->unread : set->left_out,
                 gs_json_string(set->arena, path));
}

static bool as_size(const gs_json *value, const char *what, int64_t *size, gradsan_error *error) {
    if (gs_json_as_number(value, 0) >= (double)INT64_MAX) {
        return gs_refuse(error, "its %s overflows 64 bits", what);
    }
    return (gs_json_as_integer(value, size) && *size >= 0) ||
           gs_refuse(error, "its %s must be whole numbers that are not negative", what);
}

bool gs_read_size(const gs_json *object, const char *key, int64_t *size, gradsan_error *error) {
    return as_size(gs_json_get(object, key), key, size, error);
}

bool gs_read_sizes(const gs_json *list, const char *what, int64_t *sizes, size_t limit,
                   gradsan_error *error) {
    if (gs_json_type_of(list) != GS_JSON_ARRAY) {
        return gs_refuse(error, "it has no list \"%s\"", what);
    }
    for (size_t i = 0; i < gs_json_count(list) && i < limit; i++) {
        if (!as_size(gs_json_at(list, i), what, &sizes[i], error)) {
            return false;
        }
    }
    return true;
}

bool gs_same_shape(const gs_stored_tensor *a, const gs_stored_tensor *b) {
    return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof(int64_t)) == 0;
}

bool gs_set_shape(gs_tensor_set *set, gs_stored_tensor *tensor, const int64_t *shape, size_t rank,
                  int64_t element_bits, int64_t *bytes, gradsan_error *error) {
    if (rank > GRADSAN_MAX_RANK) {
        return gs_refuse(error, "its shape has more than %d dimensions", GRADSAN_MAX_RANK);
    }
    int64_t *kept = gs_json_allocate(set->arena, rank, sizeof *kept);
    if (!kept) {
        return gs_no_memory(error);
    }
    /* An empty dimension does not excuse the others, as their strides would still overflow. */
    int64_t bound = element_bits ? element_bits : 1;
    tensor->count = 1;
    for (size_t i = 0; i < rank; i++) {
        if (__builtin_mul_overflow(bound, shape[i] ? shape[i] : 1, &bound)) {
            return gs_refuse(error, "its shape overflows 64 bits");
        }
        tensor->count *= shape[i];
        kept[i] = shape[i];
    }
    tensor->rank = (int32_t)rank;
    tensor->shape = kept;
    *bytes = tensor->count * element_bits / 8;
    return tensor->count * element_bits % 8 == 0 ||
           gs_refuse(error, "its elements do not fill whole bytes");
}

bool gs_set_region(gs_tensor_set *set, gs_stored_tensor *tensor, const gs_region *region,
                   bool is_fortran, gradsan_error *error) {
    int64_t *strides = gs_json_allocate(set->arena, (size_t)tensor->rank, sizeof *strides);
    tensor->chunks = gs_json_allocate(set->arena, 1, sizeof *tensor->chunks);
    if (!strides || !tensor->chunks) {
        return gs_no_memory(error);
    }
    gs_row_major_strides(tensor->rank, tensor->shape, strides);
    for (int axis = 0; is_fortran && axis < tensor->rank; axis++) {
        strides[axis] = axis ? strides[axis - 1] * tensor->shape[axis - 1] : 1;
    }
    tensor->path = region->path;
    tensor->chunk_count = 1;
    *tensor->chunks = (gs_stored_chunk){.dtype = tensor->dtype,
                                        .rank = tensor->rank,
                                        .count = tensor->count,
                                        .origin = gs_zero_origin,
                                        .shape = tensor->shape,
                                        .strides = strides,
                                        .region = *region};
    return true;
}

bool gs_add_tensor(gs_tensor_set *set, const gs_stored_tensor *tensor, gradsan_error *error) {
    gs_stored_tensor *grown =
        gs_reserve(set->tensors, &set->capacity, set->count + 1, sizeof *grown);
    if (!grown) {
        return gs_no_memory(error);
    }
    set->tensors = grown;
    set->tensors[set->count++] = *tensor;
    return true;
}

void gs_tensor_set_free(gs_tensor_set *set) {
    free(set->tensors);
    *set = (gs_tensor_set){0};
}

bool gs_blame_tensor(gradsan_error *error, const gs_stored_tensor *tensor) {
    return tensor->chunk_count == 1 ? gs_blame_region(error, &tensor->chunks->region)
                                    : gs_blame(error, tensor->path);
}
