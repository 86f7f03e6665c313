#include "run/writable.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_CHOICES = 5 };

/* A cache lies at the first of its `places` whose variable is set. Of a model hub's folder, which
 * users also keep their own models in, only the `entries` that the hub makes are writable. A `*`
 * stands for any ending. */
static const struct cache {
    const char *places[MOST_CHOICES], *entries[3];
} caches[] = {
    {{"TORCHINDUCTOR_CACHE_DIR"}, {""}},
    {{"TMPDIR", "/tmp"}, {"torchinductor_*"}},
    {{"TRITON_CACHE_DIR", "TRITON_HOME/.triton", "HOME/.triton"}, {""}},
    {{"CUDA_CACHE_PATH", "HOME/.nv/ComputeCache"}, {""}},
    {{"TORCH_EXTENSIONS_DIR", "XDG_CACHE_HOME/torch_extensions", "HOME/.cache/torch_extensions"},
     {""}},
    {{"PYTORCH_KERNEL_CACHE_PATH", "XDG_CACHE_HOME/torch/kernels", "HOME/.cache/torch/kernels"},
     {""}},
    {{"CCACHE_DIR", "XDG_CACHE_HOME/ccache", "HOME/.cache/ccache"}, {""}},
    {{"PYTHONPYCACHEPREFIX"}, {""}},
    {{"XDG_CACHE_HOME", "HOME/.cache"}, {"gradsan"}},
    {{"TORCH_HOME", "XDG_CACHE_HOME/torch", "HOME/.cache/torch"}, {"hub"}},
    {{"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME/hub", "XDG_CACHE_HOME/huggingface/hub",
      "HOME/.cache/huggingface/hub"},
     {"models--*", "datasets--*", ".locks"}},
    {{"HF_XET_CACHE", "HF_HOME/xet", "XDG_CACHE_HOME/huggingface/xet",
      "HOME/.cache/huggingface/xet"},
     {""}},
    {{"HF_DATASETS_CACHE", "HF_HOME/datasets", "XDG_CACHE_HOME/huggingface/datasets",
      "HOME/.cache/huggingface/datasets"},
     {""}},
};

static bool locate(const char *place, char folder[PATH_MAX]) {
    char name[PATH_MAX], path[PATH_MAX];
    size_t length = strcspn(place, "/");
    gs_path_copy(name, place);
    name[length] = '\0';
    const char *value = length ? getenv(name) : "/";
    return value && *value && gs_path_join(path, value, place + length) == 0 &&
           gs_path_resolve(folder, path) == 0;
}

/* A cache that was pointed at a project, or at a home, must not open all of that. */
static bool holds_users_files(const gs_overlay *overlay, const char *folder) {
    char path[PATH_MAX];
    return (gs_path_resolve(path, ".") == 0 && gs_path_below(path, folder)) ||
           (locate("HOME", path) && gs_path_below(path, folder)) ||
           gs_path_below(overlay->temporary, folder);
}

static bool add_entry(gs_overlay *overlay, const char *folder, const char *entry) {
    char joined[PATH_MAX], path[PATH_MAX];
    if (gs_path_join(joined, folder, entry) || gs_path_resolve(path, joined) ||
        holds_users_files(overlay, path)) {
        return true;
    }
    bool is_stem = strchr(entry, '*');
    path[strlen(path) - is_stem] = '\0';
    return gs_table_set(is_stem ? &overlay->writable_stems : &overlay->writable, path, NULL);
}

static bool add_cache(gs_overlay *overlay, const struct cache *cache) {
    char folder[PATH_MAX];
    bool is_found = false, added = true;
    for (size_t i = 0; i < MOST_CHOICES && cache->places[i] && !is_found; i++) {
        is_found = locate(cache->places[i], folder);
    }
    for (size_t i = 0; is_found && i < GS_COUNT(cache->entries) && cache->entries[i]; i++) {
        added = added && add_entry(overlay, folder, cache->entries[i]);
    }
    return added;
}

bool gs_add_writable(gs_overlay *overlay, char *const *folders, gradsan_error *error) {
    static const char *const kernels[] = {"/dev", "/proc", "/sys"};
    bool added = true;
    for (size_t i = 0; i < GS_COUNT(kernels); i++) {
        added = added && gs_table_set(&overlay->writable, kernels[i], NULL);
    }
    for (size_t i = 0; i < GS_COUNT(caches); i++) {
        added = added && add_cache(overlay, &caches[i]);
    }
    for (; *folders; folders++) {
        char path[PATH_MAX];
        int code = gs_path_resolve(path, *folders);
        if (code) {
            return gs_fail(error, GRADSAN_BAD_ARGUMENT, "--writable %s: %s", *folders,
                           strerror(code));
        }
        added = added && gs_table_set(&overlay->writable, path, NULL);
    }
    return added || gs_no_memory(error);
}
