#include "io/torch_index.h"

#include <stdlib.h>
#include <string.h>

#include "io/assemble.h"
#include "io/refusal.h"
#include "io/torch_storage.h"
#include "tensor/dtype.h"

/* A shape must not overflow in any dtype, as it is read before the dtype is known. */
#define WIDEST_ELEMENT_BITS 128

static const struct {
    const char *name;
    size_t parts;
} ENCODINGS[] = {[GS_QUANTIZED] = {"quantized", 3},   [GS_SPARSE_COO] = {"sparse_coo", 2},
                 [GS_SPARSE_CSR] = {"sparse_csr", 3}, [GS_SPARSE_CSC] = {"sparse_csc", 3},
                 [GS_SPARSE_BSR] = {"sparse_bsr", 3}, [GS_SPARSE_BSC] = {"sparse_bsc", 3}};

typedef struct index_reader {
    gs_tensor_set *set;
    gs_storages storages;
    const char *unread; /* why the tensor in hand cannot be read, or NULL */
} index_reader;

static bool read_shape(gs_tensor_set *set, const gs_json *entry, gs_stored_tensor *tensor,
                       gradsan_error *error) {
    const gs_json *sizes = gs_json_get(entry, "shape");
    int64_t shape[GRADSAN_MAX_RANK] = {0};
    int64_t bytes = 0;
    return gs_read_sizes(sizes, "shape", shape, GS_COUNT(shape), error) &&
           gs_set_shape(set, tensor, shape, gs_json_count(sizes), WIDEST_ELEMENT_BITS, &bytes,
                        error);
}

/* Starts a chunk with the entry's shape. Returns its strides, to be filled in, or NULL. */
static int64_t *start_chunk(gs_tensor_set *set, const gs_json *entry, gs_stored_chunk *chunk,
                            gradsan_error *error) {
    gs_stored_tensor sized = {0};
    if (!read_shape(set, entry, &sized, error)) {
        return NULL;
    }
    int64_t *strides = gs_json_allocate(set->arena, (size_t)sized.rank, sizeof *strides);
    *chunk = (gs_stored_chunk){
        .rank = sized.rank, .count = sized.count, .shape = sized.shape, .strides = strides};
    if (!strides) {
        gs_no_memory(error);
    }
    return strides;
}

/* Reads a list that has a number for each of the chunk's dimensions. */
static bool read_per_axis(const gs_json *entry, const char *key, const gs_stored_chunk *chunk,
                          int64_t *numbers, gradsan_error *error) {
    const gs_json *list = gs_json_get(entry, key);
    return gs_read_sizes(list, key, numbers, (size_t)chunk->rank, error) &&
           (gs_json_count(list) == (size_t)chunk->rank ||
            gs_refuse(error, "its %s and its shape differ in their dimensions", key));
}

/* `offset` counts elements. The view is not empty. */
static bool lies_in_storage(const gs_stored_chunk *chunk, int64_t offset) {
    int64_t last = offset, reach = 0;
    for (int axis = 0; axis < chunk->rank; axis++) {
        if (__builtin_mul_overflow(chunk->shape[axis] - 1, chunk->strides[axis], &reach) ||
            __builtin_add_overflow(last, reach, &last)) {
            return false;
        }
    }
    return last < chunk->region.size / gs_dtype(chunk->dtype)->size;
}

static bool read_view(index_reader *reader, const gs_json *entry, gs_stored_chunk *chunk,
                      gradsan_error *error) {
    const char *reason = gs_json_get_string(entry, "unread", NULL);
    const char *dtype = gs_json_get_string(entry, "dtype", "");
    int number = gs_dtype_named(dtype);
    if (reason || number < 0) {
        reader->unread = reason ? gs_join(reader->set, reason, "", "")
                                : gs_join(reader->set, "the dtype ", dtype, " is not supported");
        return true;
    }
    int64_t *strides = start_chunk(reader->set, entry, chunk, error);
    int64_t offset = 0;
    if (!strides || !read_per_axis(entry, "strides", chunk, strides, error) ||
        !gs_read_size(entry, "offset", &offset, error) ||
        !gs_find_storage(&reader->storages, gs_json_get(entry, "storage"), chunk, error)) {
        return false;
    }
    chunk->dtype = (gradsan_dtype)number;
    chunk->is_conjugate = gs_json_get_bool(entry, "conj", false);
    chunk->is_negated = gs_json_get_bool(entry, "neg", false);
    if (chunk->count && !lies_in_storage(chunk, offset)) {
        return gs_refuse(error, "it reaches past the end of its storage");
    }
    chunk->start = chunk->count ? offset * gs_dtype(chunk->dtype)->size : 0;
    return true;
}

static bool read_channel_axis(const gs_json *entry, gs_stored_chunk *chunk, gradsan_error *error) {
    int64_t axis = -1;
    if (gs_json_get(entry, "axis") && !gs_read_size(entry, "axis", &axis, error)) {
        return false;
    }
    chunk->channel_axis = axis < chunk->rank ? (int32_t)axis : -1;
    return axis < chunk->rank || gs_refuse(error, "it is quantized along an axis that it lacks");
}

static bool read_encoded(index_reader *reader, const gs_json *entry, const char *name,
                         gs_stored_chunk *chunk, gradsan_error *error) {
    const gs_json *listed = gs_json_get(entry, "parts");
    size_t kind = GS_QUANTIZED, count = gs_json_count(listed);
    while (kind < GS_COUNT(ENCODINGS) && strcmp(ENCODINGS[kind].name, name) != 0) {
        kind++;
    }
    if (kind == GS_COUNT(ENCODINGS) || count != ENCODINGS[kind].parts) {
        reader->unread = gs_join(reader->set, "the layout ", name, " is not supported");
        return true;
    }
    gs_stored_chunk *parts = gs_json_allocate(reader->set->arena, count, sizeof *parts);
    if (!parts) {
        return gs_no_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        if (!read_view(reader, gs_json_at(listed, i), &parts[i], error)) {
            return false;
        }
    }
    int64_t *strides = start_chunk(reader->set, entry, chunk, error);
    if (!strides) {
        return false;
    }
    gs_row_major_strides(chunk->rank, chunk->shape, strides);
    chunk->encoding = (gs_encoding)kind;
    chunk->parts = parts;
    chunk->dtype = kind == GS_QUANTIZED ? GRADSAN_FLOAT32 : parts[count - 1].dtype;
    chunk->region.path = parts->region.path;
    chunk->is_big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    return read_channel_axis(entry, chunk, error);
}

static bool read_place(gs_tensor_set *set, const gs_json *entry, gs_saved_chunk *saved,
                       gradsan_error *error) {
    saved->chunk.origin = gs_zero_origin;
    if (gs_json_get(entry, "origin")) {
        int64_t *origin = gs_json_allocate(set->arena, (size_t)saved->chunk.rank, sizeof *origin);
        saved->chunk.origin = origin;
        if (!origin) {
            return gs_no_memory(error);
        }
        if (!read_per_axis(entry, "origin", &saved->chunk, origin, error)) {
            return false;
        }
    }
    return !gs_json_get(entry, "saved_by") || gs_read_size(entry, "saved_by", &saved->saver, error);
}

static bool read_chunk(index_reader *reader, const gs_json *entry, gs_saved_chunk *saved,
                       gradsan_error *error) {
    const char *encoding = gs_json_get_string(entry, "encoding", NULL);
    const char *safetensor = gs_json_get_string(entry, "safetensor", NULL);
    bool read = encoding     ? read_encoded(reader, entry, encoding, &saved->chunk, error)
                : safetensor ? gs_find_safetensor(&reader->storages, gs_json_get(entry, "storage"),
                                                  safetensor, &saved->chunk, &reader->unread, error)
                             : read_view(reader, entry, &saved->chunk, error);
    return read && (reader->unread || read_place(reader->set, entry, saved, error));
}

static bool read_tensor(index_reader *reader, const gs_json *entry, const char *name,
                        gradsan_error *error) {
    gs_tensor_set *set = reader->set;
    const gs_json *listed = gs_json_get(entry, "chunks");
    size_t count = gs_json_count(listed);
    gs_stored_tensor tensor = {.name = name, .path = reader->storages.path};
    gs_saved_chunk *chunks = calloc(count + 1, sizeof *chunks);
    if (!chunks) {
        return gs_no_memory(error);
    }
    reader->unread = NULL;
    bool read = read_shape(set, entry, &tensor, error);
    for (size_t i = 0; read && !reader->unread && i < count; i++) {
        read = read_chunk(reader, gs_json_at(listed, i), &chunks[i], error);
    }
    tensor.unsupported = reader->unread;
    read = read && (reader->unread ? gs_add_tensor(set, &tensor, error)
                                   : gs_add_assembled(set, tensor, chunks, count, error));
    free(chunks);
    return read;
}

/* Tied weights are the same view of one storage, so their chunks are described alike. `firsts` maps
 * each description to the first tensor that had it. */
static void tie_latest(gs_tensor_set *set, const gs_json *entry, gs_json_doc *doc,
                       gs_json *firsts) {
    gs_stored_tensor *latest = &set->tensors[set->count - 1];
    char *text = latest->chunk_count ? gs_json_dump(doc, gs_json_get(entry, "chunks"), NULL) : NULL;
    int64_t first = 0;
    if (text && !gs_json_as_integer(gs_json_get(firsts, text), &first)) {
        gs_json_set_integer(doc, firsts, text, latest - set->tensors);
    } else if (text) {
        latest->chunks = set->tensors[first].chunks;
        latest->is_tied = set->tensors[first].is_tied = true;
    }
    free(text);
}

static bool read_tensors(index_reader *reader, const gs_json *index, gradsan_error *error) {
    gs_tensor_set *set = reader->set;
    const gs_json *listed = gs_json_get(index, "tensors");
    bool saves_ties_twice = gs_json_get_bool(index, "saves_ties_twice", false);
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *firsts = gs_json_object(doc);
    bool read = true;
    for (size_t i = 0; read && i < gs_json_count(listed); i++) {
        const gs_json *entry = gs_json_at(listed, i);
        const char *name = gs_join(set, gs_json_get_string(entry, "name", ""), "", "");
        read = read_tensor(reader, entry, name, error) &&
               (!saves_ties_twice || gs_read_head(set, &set->tensors[set->count - 1], error));
        if (!read) {
            gs_blame(error, gs_join(set, "tensor \"", name, "\""));
        } else if (gs_json_count(gs_json_get(entry, "chunks")) == 1) {
            tie_latest(set, entry, doc, firsts);
        }
    }
    read = read && (!gs_json_failed(doc) || gs_no_memory(error));
    gs_json_doc_free(doc);
    return read;
}

bool gs_read_pytorch(gs_tensor_set *set, const char *path, gs_json *shards, gradsan_error *error) {
    if (!set->indexer) {
        return gs_fail(error, GRADSAN_UNAVAILABLE,
                       "reading a PyTorch file needs Python. Save the tensors as safetensors");
    }
    const char *copy = NULL;
    const gs_json *index = set->indexer->index(set->indexer->context, path, &copy, error);
    if (!index) {
        return false;
    }
    const gs_json *files = gs_json_get(index, "files");
    for (size_t i = 0; shards && i < gs_json_count(files); i++) {
        const char *name = gs_json_as_string(gs_json_at(files, i), "");
        gs_json_set_bool(set->arena, shards, gs_join(set, gs_folder_of(set, path), name, ""), true);
    }
    index_reader reader = {.set = set,
                           .storages = {.set = set,
                                        .path = gs_join(set, path, "", ""),
                                        .copy = gs_join(set, copy, "", "")}};
    bool read = read_tensors(&reader, index, error);
    gs_storages_free(&reader.storages);
    return read;
}
