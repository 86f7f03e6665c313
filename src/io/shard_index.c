/* A sharded checkpoint: a JSON file whose `weight_map` gives each tensor's file. */
#include <stdlib.h>
#include <string.h>

#include "io/formats.h"

static const gs_json *load_weight_map(gs_json_doc *doc, const char *path, gradsan_error *error) {
    gs_stream file;
    bool opened = gs_stream_open_file(&file, path, error) &&
                  (file.region.size <= GS_HEADER_LIMIT ||
                   gs_refuse(error, "the index is too large: it is past the limit of 100 MB"));
    size_t size = (size_t)file.region.size;
    char *text = opened ? gs_stream_load(&file, 0, size, error) : NULL;
    const gs_json *index = text ? gs_json_parse(doc, text, size, error) : NULL;
    free(text);
    gs_stream_close(&file);
    const gs_json *map = gs_json_get(index, "weight_map");
    if (index && gs_json_type_of(map) != GS_JSON_OBJECT) {
        gs_fail(error, GRADSAN_BAD_FORMAT,
                "it is not a shard index: it has no object \"weight_map\"");
        return NULL;
    }
    return map;
}

/* Fills `by_shard` with an object for each shard, which says of each tensor that it is not found.
 */
static bool group_by_shard(gs_json_doc *doc, const gs_json *map, gs_json *by_shard,
                           gradsan_error *error) {
    for (size_t i = 0; i < gs_json_count(map); i++) {
        const char *name = gs_json_key_at(map, i);
        const char *shard = gs_json_as_string(gs_json_at(map, i), "");
        if (!*shard) {
            return gs_refuse(error, "the shard of \"%.200s\" is not a file's name", name);
        }
        if (gs_leaves_folder(shard)) {
            return gs_refuse(error, "the shard path \"%.200s\" leaves the index's folder", shard);
        }
        gs_json *names = gs_json_get(by_shard, shard);
        names = names ? names : gs_json_set(doc, by_shard, shard, gs_json_object(doc));
        gs_json_set_bool(doc, names, name, false);
    }
    return !gs_json_failed(doc) || gs_no_memory(error);
}

/* Keeps the tensors that the index places in this shard. */
static bool read_shard(gs_tensor_set *set, const char *path, gs_json_doc *doc, gs_json *names,
                       gradsan_error *error) {
    size_t kept = set->count;
    if (!gs_read_tensor_file(set, path, error)) {
        return false;
    }
    for (size_t i = kept; i < set->count; i++) {
        const char *name = set->tensors[i].name;
        if (gs_json_get(names, name)) {
            gs_json_set_bool(doc, names, name, true);
            set->tensors[kept++] = set->tensors[i];
        } else if (!set->tensors[i].is_tied) {
            gs_leave_out(set, gs_join(set, path, ": ", name), true);
        }
    }
    set->count = kept;
    for (size_t i = 0; i < gs_json_count(names); i++) {
        if (!gs_json_as_bool(gs_json_at(names, i), false)) {
            return gs_refuse(error, "\"%.200s\" is missing from its shard %.300s",
                             gs_json_key_at(names, i), path);
        }
    }
    return true;
}

bool gs_read_shard_index(gs_tensor_set *set, const char *path, gs_json *shards,
                         gradsan_error *error) {
    const char *folder = gs_folder_of(set, path);
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *by_shard = gs_json_object(doc);
    const gs_json *map = load_weight_map(doc, path, error);
    bool read = map && group_by_shard(doc, map, by_shard, error);
    for (size_t i = 0; read && i < gs_json_count(by_shard); i++) {
        const char *shard = gs_join(set, folder, gs_json_key_at(by_shard, i), "");
        gs_json_set_bool(set->arena, shards, shard, true);
        read = read_shard(set, shard, doc, gs_json_at(by_shard, i), error);
    }
    gs_json_doc_free(doc);
    return read || gs_blame(error, path);
}
