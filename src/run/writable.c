#include "run/linux.h"

#include "run/writable.h"

#include "io/file.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CHOICES = 5 };

#define HASH "????????????????????????????????*"

/* A cache lies at the first of its `places` whose variable is set, and the `entries` of that folder
 * are writable. In those, a `*` stands for any ending. `contents` are patterns for all that the
 * tool puts there, where that is known. After a `/`, they hold at any depth. */
static const struct cache {
    const char *places[MOST_CHOICES], *entries[3], *contents;
} caches[] = {
    {{"TORCHINDUCTOR_CACHE_DIR"},
     {""},
     "?? fxgraph* aotautograd* locks triton cache precompiled_headers " HASH},
    {{"TMPDIR", "/tmp"}, {"torchinductor_*"}, NULL},
    {{"TRITON_CACHE_DIR", "TRITON_HOME/.triton", "HOME/.triton"}, {""}, HASH},
    {{"CUDA_CACHE_PATH", "HOME/.nv/ComputeCache"}, {""}, "? index"},
    {{"TORCH_EXTENSIONS_DIR", "XDG_CACHE_HOME/torch_extensions", "HOME/.cache/torch_extensions"},
     {""},
     NULL},
    {{"PYTORCH_KERNEL_CACHE_PATH", "XDG_CACHE_HOME/torch/kernels", "HOME/.cache/torch/kernels"},
     {""},
     NULL},
    {{"CCACHE_DIR", "XDG_CACHE_HOME/ccache", "HOME/.cache/ccache"}, {""}, NULL},
    {{"PYTHONPYCACHEPREFIX"}, {""}, "/ *.pyc *.pyc.*"},
    {{"XDG_CACHE_HOME", "HOME/.cache"}, {"gradsan"}, NULL},
    {{"TORCH_HOME/hub", "XDG_CACHE_HOME/torch/hub", "HOME/.cache/torch/hub"},
     {""},
     "checkpoints trusted_list *_*_*"},
    {{"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME/hub", "XDG_CACHE_HOME/huggingface/hub",
      "HOME/.cache/huggingface/hub"},
     {"models--*", "datasets--*", ".locks"},
     NULL},
    {{"HF_XET_CACHE", "HF_HOME/xet", "XDG_CACHE_HOME/huggingface/xet",
      "HOME/.cache/huggingface/xet"},
     {""},
     "http* logs"},
    {{"HF_DATASETS_CACHE", "HF_HOME/datasets", "XDG_CACHE_HOME/huggingface/datasets",
      "HOME/.cache/huggingface/datasets"},
     {""},
     "*___* *.lock downloads json csv text parquet arrow generator *folder"},
    {{"/dev/shm"}, {"cuda.shm.*"}, NULL}, /* shared with NVIDIA's multi-process service */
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

static bool matches_any(const char *patterns, const char *name, int flags) {
    char pattern[PATH_MAX];
    for (const char *at = patterns; at && *at; at += strspn(at, " ")) {
        int length = (int)strcspn(at, " ");
        (void)snprintf(pattern, sizeof pattern, "%.*s", length, at);
        if (fnmatch(pattern, name, flags) == 0) {
            return true;
        }
        at += length;
    }
    return false;
}

static bool holds_only(const char *contents, const char *folder) {
    bool is_tree = contents && *contents == '/', is_pure = true;
    DIR *listing = opendir(folder);
    char path[PATH_MAX];
    for (const struct dirent *entry; is_pure && listing && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        is_pure = matches_any(". ..", name, 0) || matches_any(contents, name, 0) ||
                  (is_tree && entry->d_type == DT_DIR && gs_path_join(path, folder, name) == 0 &&
                   holds_only(contents, path));
    }
    if (listing) {
        (void)closedir(listing);
    }
    return is_pure;
}

/* A variable may as well name a whole scratch disk. So a folder counts as a cache only if its path
 * says so, or if it holds nothing but what the tool makes. */
static bool is_only_a_cache(const struct cache *cache, const char *folder) {
    return matches_any("*cache* *inductor* *triton* *extensions*", gs_base_name(folder),
                       FNM_CASEFOLD) ||
           matches_any("*/.cache/* */huggingface/*", folder, 0) ||
           holds_only(cache->contents, folder);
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
    is_found = is_found && (*cache->entries[0] || is_only_a_cache(cache, folder));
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
