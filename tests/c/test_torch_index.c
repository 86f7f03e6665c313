/* Reading by the index of a PyTorch file: random chunks and views, and each rule that refuses one.
 * The file holds the int32 numbers from 0 up, so a value says where it was read. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "check.h"
#include "io/tensor_reader.h"
#include "io/torch_index.h"

enum { STORED = 1 << 20, RANK = 3, MOST_CUTS = 3 };

static char path[] = "numbers-XXXXXX";

static int64_t random_below(int64_t limit) {
    static uint64_t state = 11;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(state >> 33) % limit;
}

static const gs_json *give_index(void *context, const char *file, const char **copy,
                                 gradsan_error *error) {
    (void)error;
    *copy = file;
    return context;
}

/* One tensor. In `chunks`, ' stands for a quote and $ for the dtype and the storage. */
static bool open_tensor(gs_tensor_set *set, const char *shape, const char *chunks,
                        gradsan_error *error) {
    gs_text text = {0};
    gs_text_format(&text, "{\"tensors\": [{\"name\": \"w\", \"shape\": %s, \"chunks\": [", shape);
    for (const char *at = chunks; *at; at++) {
        if (*at == '$') {
            gs_text_format(&text, "\"dtype\": \"int32\", \"storage\": {\"start\": 0, \"size\": %d}",
                           4 * STORED);
        } else {
            gs_text_append(&text, *at == '\'' ? "\"" : at, 1);
        }
    }
    gs_text_add(&text, "]}]}");
    gs_json_doc *arena = gs_json_doc_new();
    gs_indexer indexer = {give_index, gs_json_parse(arena, text.data, text.length, NULL)};
    gs_text_free(&text);
    *set = (gs_tensor_set){.arena = arena, .indexer = &indexer};
    bool opened = CHECK(indexer.context) && gs_read_pytorch(set, path, NULL, error);
    set->indexer = NULL;
    return opened;
}

static void close_tensor(gs_tensor_set *set) {
    gs_json_doc_free(set->arena);
    gs_tensor_set_free(set);
}

static void add_list(gs_text *text, const char *before, const int64_t *numbers) {
    gs_text_format(text, "%s[%" PRId64 ", %" PRId64 ", %" PRId64 "]", before, numbers[0],
                   numbers[1], numbers[2]);
}

/* Describes a view in a random order, with gaps and repeats, and notes what it holds. */
static void add_random_chunk(gs_text *text, const gs_slice *part, const int64_t *shape,
                             int32_t *expected) {
    int64_t strides[RANK], stride = 1, offset = random_below(1000), first = random_below(RANK);
    for (int speed = 0; speed < RANK; speed++) {
        int axis = (int)(first + (offset % 2 ? speed : RANK - speed)) % RANK;
        stride *= random_below(4) ? 1 : 2;
        strides[axis] = random_below(8) ? stride : 0;
        stride *= part->shape[axis];
    }
    gs_text_format(text, "%s{$, 'offset': %" PRId64, text->length ? ", " : "", offset);
    add_list(text, ", 'origin': ", part->origin);
    add_list(text, ", 'shape': ", part->shape);
    add_list(text, ", 'strides': ", strides);
    gs_text_add(text, "}");
    for (int64_t i = 0; i < part->shape[0] * part->shape[1] * part->shape[2]; i++) {
        int64_t at[] = {i / part->shape[2] / part->shape[1], i / part->shape[2] % part->shape[1],
                        i % part->shape[2]};
        int64_t place = 0, stored = offset;
        for (int axis = 0; axis < RANK; axis++) {
            place = place * shape[axis] + part->origin[axis] + at[axis];
            stored += at[axis] * strides[axis];
        }
        expected[place] = (int32_t)stored;
    }
}

static bool holds_values(const gs_stored_tensor *tensor, const int32_t *expected) {
    gs_tiling tiling = gs_tiling_of(&tensor, 1);
    gs_tensor_reader reader;
    bool holds = gs_reader_open(&reader, tensor, tiling.elements, NULL);
    for (int64_t index = 0; holds && index < tiling.count; index++) {
        gs_slice tile = gs_tile_at(&tiling, index);
        gradsan_view view;
        holds = gs_reader_read(&reader, &tile, &view, NULL);
        for (int64_t i = 0; holds && i < tile.shape[0] * tile.shape[1] * tile.shape[2]; i++) {
            int64_t at = i / tile.shape[2] / tile.shape[1] * view.strides[0] +
                         i / tile.shape[2] % tile.shape[1] * view.strides[1] +
                         i % tile.shape[2] * view.strides[2];
            holds = ((const int32_t *)view.data)[at] ==
                    expected[gs_position_in_tensor(&tiling, &tile, i)];
        }
    }
    gs_reader_close(&reader);
    return holds;
}

static void test_random_chunks(void) {
    static int32_t expected[STORED / 8];
    int64_t shape[RANK] = {1 + random_below(40), 1 + random_below(300)}, cuts[RANK];
    shape[2] = 1 + random_below((STORED / 8 - 1000) / shape[0] / shape[1]);
    for (int axis = 0; axis < RANK; axis++) {
        cuts[axis] = 1 + random_below(MOST_CUTS);
    }
    gs_text chunks = {0}, whole = {0};
    for (int64_t number = cuts[0] * cuts[1] * cuts[2]; number-- > 0;) {
        gs_slice part = {0};
        for (int64_t axis = 0, rest = number; axis < RANK; rest /= cuts[axis++]) {
            part.origin[axis] = shape[axis] * (rest % cuts[axis]) / cuts[axis];
            part.shape[axis] =
                shape[axis] * (rest % cuts[axis] + 1) / cuts[axis] - part.origin[axis];
        }
        add_random_chunk(&chunks, &part, shape, expected);
    }
    add_list(&whole, "", shape);
    gs_tensor_set set;
    CHECK(open_tensor(&set, whole.data, chunks.data ? chunks.data : "", NULL) &&
          !set.tensors->unsupported && holds_values(set.tensors, expected));
    close_tensor(&set);
    gs_text_free(&chunks);
    gs_text_free(&whole);
}

#define VIEW(offset, shape, strides)                                                               \
    "$, 'offset': " offset ", 'shape': " shape ", 'strides': " strides
#define ROW(origin) "{'origin': " origin ", " VIEW("0", "[1, 2]", "[2, 1]") "}"
#define COLUMN(origin) "{'origin': " origin ", " VIEW("0", "[2, 1]", "[1, 1]") "}"
#define VECTOR(offset, size) "{" VIEW(offset, "[" size "]", "[1]") "}"
#define MATRIX(offset) "{" VIEW(offset, "[2, 2]", "[2, 1]") "}"
#define ENCODED(name, parts) "{'shape': [2, 2], 'encoding': '" name "', 'parts': [" parts "]}"
#define STORED_IN(place)                                                                           \
    "{'dtype': 'int32', 'offset': 0, 'shape': [], 'strides': [], 'storage': {" place "}}"

/* Each is a tensor of [2, 2], with why its values cannot be had. */
static const char *const BAD[][2] = {
    {MATRIX("1048573"), "past the end of its storage"},
    {"{" VIEW("0", "[2, 2]", "[4611686018427387904, 4611686018427387904]") "}", "past the end"},
    {"{" VIEW("9", "[2, 2]", "[2, -1]") "}", "not negative"},
    {"{" VIEW("0", "[2, 2]", "[1]") "}", "differ in their dimensions"},
    {"{" VIEW("0", "[4294967296, 4294967296]", "[0, 0]") "}", "overflows"},
    {STORED_IN("'start': 4194304, 'size': 4"), "truncated"},
    {STORED_IN("'start': 0, 'size': 4, 'file': '../w'"), "leaves the checkpoint's folder"},
    {STORED_IN("'start': 0, 'size': 4, 'file': 'absent'"), "absent: No such file"},
    {STORED_IN("'start': 0, 'size': 400, 'member': 'data/0'"), "zip directory"},
    {"{'storage': {'start': 0}, 'safetensor': 'w'}", "unknown format"},
    {"", "do not make up"},
    {ROW("[0, 0]"), "do not make up"},
    {ROW("[0, 0]") ", " ROW("[0, 0]"), "do not make up"},
    {ROW("[0, 0]") ", " ROW("[2, 0]"), "do not make up"},
    {ROW("[1, 0]") ", " COLUMN("[0, 1]"), "do not make up"},
    {VECTOR("0", "4"), "do not make up"},
    {ROW("[0, 0]") ", {'unread': 'a reason'}", "a reason"},
    {ENCODED("jagged", ""), "layout jagged"},
    {ENCODED("quantized", MATRIX("0") ", " VECTOR("0", "2") ", " VECTOR("0", "1")), "do not fit"},
    {ENCODED("sparse_coo", MATRIX("0") ", " VECTOR("0", "2")), "out of range"},
    {ENCODED("sparse_coo", MATRIX("0") ", " VECTOR("0", "3")), "do not fit"},
    {ENCODED("sparse_csr", VECTOR("0", "3") ", " VECTOR("1", "2") ", " VECTOR("0", "2")), "range"},
    {ENCODED("sparse_csr", VECTOR("1", "3") ", " VECTOR("0", "2") ", " VECTOR("0", "2")), "range"},
    {ENCODED("sparse_csc", VECTOR("0", "3") ", " VECTOR("0", "3") ", " VECTOR("0", "3")),
     "not fit"},
    {ENCODED("sparse_bsr", VECTOR("0", "3") ", " VECTOR("0", "2") ", " VECTOR("0", "2")),
     "not fit"},
};

static void test_bad_chunks(const char *chunks, const char *cause) {
    gs_tensor_set set;
    gradsan_error error = {0};
    const char *found = error.message;
    bool same = false;
    if (open_tensor(&set, "[2, 2]", chunks, &error)) {
        const gs_stored_tensor *tensor = set.tensors;
        found = tensor->unsupported ? tensor->unsupported : found;
        CHECK(tensor->unsupported || !gs_same_bits(tensor, tensor, &same, &error));
    }
    check_that(strstr(found, cause), chunks, __FILE__, __LINE__);
    close_tensor(&set);
}

int main(void) {
    FILE *file = fdopen(mkstemp(path), "wb");
    for (uint32_t number = 0; file && number < STORED; number++) {
        const unsigned char bytes[4] = {number & 255, number >> 8 & 255, number >> 16};
        (void)fwrite(bytes, sizeof bytes, 1, file);
    }
    CHECK(file && fclose(file) == 0);
    for (int trial = 0; trial < 100; trial++) {
        test_random_chunks();
    }
    for (size_t i = 0; i < GS_COUNT(BAD); i++) {
        test_bad_chunks(BAD[i][0], BAD[i][1]);
    }
    unlink(path);
    return check_result();
}
