/* A folder of tensor files, with its subfolders; and opening whatever a path names. */
#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "io/formats.h"
#include "io/torch_index.h"

/* Of a checkpoint of torch.distributed, whose shards lie beside it. Ranks that save without
 * consulting each other write one each instead, as in "__3.metadata". */
#define METADATA ".metadata"

static bool by_name(const gs_json *a, const gs_json *b) {
    return strcmp(gs_json_as_string(a, ""), gs_json_as_string(b, "")) < 0;
}

/* Links to folders are not followed, so that no loop is possible. */
static bool list_one_folder(gs_tensor_set *set, const char *path, gs_json *folders, gs_json *files,
                            gradsan_error *error) {
    DIR *folder = opendir(path);
    if (!folder) {
        gs_system_failure(error);
        return gs_blame(error, path);
    }
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
        if (entry->d_name[0] == '.' && strcmp(entry->d_name, METADATA) != 0) {
            continue;
        }
        struct stat status;
        const char *child = gs_join(set, path, entry->d_name, "");
        if (lstat(child, &status) == 0 && S_ISDIR(status.st_mode)) {
            gs_json_push(set->arena, folders,
                         gs_json_string(set->arena, gs_join(set, child, "/", "")));
        } else {
            gs_json_push(set->arena, files, gs_json_string(set->arena, child));
        }
    }
    closedir(folder);
    return true;
}

static bool list_files(gs_tensor_set *set, const char *root, gs_json *files, gradsan_error *error) {
    gs_json *folders = gs_json_array(set->arena);
    gs_json_push(set->arena, folders, gs_json_string(set->arena, root));
    for (size_t i = 0; i < gs_json_count(folders); i++) {
        const char *folder = gs_json_as_string(gs_json_at(folders, i), "");
        if (!list_one_folder(set, folder, folders, files, error)) {
            return false;
        }
    }
    gs_json_sort(set->arena, files, by_name);
    return true;
}

/* `stem` is the file's path in the folder, without its ending. */
static void name_by_place(gs_tensor_set *set, size_t first, const char *stem) {
    const char *subfolder = gs_folder_of(set, stem);
    for (size_t i = first; i < set->count; i++) {
        gs_stored_tensor *tensor = &set->tensors[i];
        tensor->long_name = tensor->is_nameless ? stem : gs_join(set, stem, "/", tensor->name);
        tensor->name = gs_join(set, subfolder, tensor->name, "");
        tensor->is_nameless = false;
    }
}

/* As in PyTorch, the metadata of single ranks counts only where there is none of the whole. */
static bool is_metadata(gs_tensor_set *set, const char *path) {
    const char *name = gs_base_name(path);
    size_t digits = strncmp(name, "__", 2) == 0 ? strspn(name + 2, "0123456789") : 0;
    if (!digits) {
        return strcmp(name, METADATA) == 0;
    }
    struct stat status;
    return strcmp(name + 2 + digits, METADATA) == 0 &&
           stat(gs_join(set, gs_folder_of(set, path), METADATA, ""), &status) != 0;
}

/* A rank that has nothing to save still writes its file, which no metadata names. */
static bool is_empty_shard(gs_tensor_set *set, const char *path) {
    gs_tensor_set found = {.arena = set->arena};
    gs_stream file = {0};
    bool is_empty = gs_ends_with(path, ".distcp") && gs_stream_open_file(&file, path, NULL) &&
                    gs_read_safetensors(&found, &file, NULL) && found.count == 0;
    gs_stream_close(&file);
    gs_tensor_set_free(&found);
    return is_empty;
}

/* Other programs use these endings too, and a shard means nothing without its metadata. */
static bool can_read(const char *path) {
    bool is_shared =
        gs_ends_with(path, ".bin") || gs_ends_with(path, ".ckpt") || gs_ends_with(path, ".pkl");
    return gs_names_tensor_file(path) && !gs_ends_with(path, ".distcp") &&
           (!is_shared || gs_look_at(path) == GS_LOOKS_KNOWN);
}

/* Reads either the indexes, or the files that no index has claimed as a shard. */
static bool read_files(gs_tensor_set *set, const char *root, const gs_json *files, bool indexes,
                       gs_json *shards, gradsan_error *error) {
    for (size_t i = 0; i < gs_json_count(files); i++) {
        const char *path = gs_json_as_string(gs_json_at(files, i), root);
        bool is_distributed = is_metadata(set, path);
        bool is_index = is_distributed || gs_ends_with(path, ".json");
        if (is_index != indexes || gs_json_get(shards, path)) {
            continue;
        }
        size_t first = set->count;
        const char *name = path + strlen(root);
        const char *stem = is_distributed ? gs_join(set, gs_folder_of(set, name), METADATA, "")
                                          : gs_without_format_ending(set, name);
        if (is_distributed ? gs_look_at(path) == GS_LOOKS_LIKE_TEXT : !can_read(path)) {
            gs_leave_out(set, path,
                         !gs_names_other_file(path) && gs_look_at(path) != GS_LOOKS_LIKE_TEXT &&
                             !is_empty_shard(set, path));
        } else if (is_distributed
                       ? gs_read_pytorch(set, path, shards, error) || gs_blame(error, path)
                   : indexes ? gs_read_shard_index(set, path, shards, error)
                             : gs_read_tensor_file(set, path, error)) {
            name_by_place(set, first, stem ? stem : name);
        } else {
            return false;
        }
    }
    return true;
}

static bool read_folder(gs_tensor_set *set, const char *path, gradsan_error *error) {
    const char *root = gs_join(set, path, gs_ends_with(path, "/") ? "" : "/", "");
    gs_json *files = gs_json_array(set->arena);
    gs_json *shards = gs_json_object(set->arena);
    if (!list_files(set, root, files, error) || gs_json_failed(set->arena) ||
        !read_files(set, root, files, true, shards, error) ||
        !read_files(set, root, files, false, shards, error)) {
        return false;
    }
    if (set->count == 0) {
        gs_fail(error, GRADSAN_BAD_FORMAT,
                "the folder has no tensors in .safetensors, .npy, .npz or PyTorch files");
        return gs_blame(error, path);
    }
    return true;
}

bool gs_tensor_set_open(gs_tensor_set *set, const char *path, gradsan_error *error) {
    struct stat status;
    set->left_out = gs_json_array(set->arena);
    set->unread = gs_json_array(set->arena);
    bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    bool read = is_folder                     ? read_folder(set, path, error)
                : gs_ends_with(path, ".json") ? gs_read_shard_index(set, path, NULL, error)
                                              : gs_read_tensor_file(set, path, error);
    if (gs_json_failed(set->arena)) {
        return gs_no_memory(error);
    }
    bool any_supported = set->count == 0;
    for (size_t i = 0; i < set->count; i++) {
        gs_stored_tensor *tensor = &set->tensors[i];
        tensor->long_name = tensor->long_name ? tensor->long_name : tensor->name;
        any_supported |= !tensor->unsupported;
    }
    if (read && !any_supported) {
        gs_fail(error, GRADSAN_BAD_FORMAT, "%s", set->tensors[0].unsupported);
        return gs_blame_tensor(error, &set->tensors[0]);
    }
    return read;
}
