/* NumPy's .npz: a zip archive of .npy files. */
#include "io/formats.h"

/* A faulty member up to this size is read to its end, since damage to the archive or a false size
 * is the better explanation where it applies. */
#define LARGEST_DIAGNOSED_MEMBER (32 << 20)

static void prefer_archive_error(const gs_region *region, gradsan_error *error) {
    gs_stream stream = {0};
    if (region->size <= LARGEST_DIAGNOSED_MEMBER && gs_stream_open(&stream, region, NULL)) {
        gs_stream_finish(&stream, error);
    }
    gs_stream_close(&stream);
}

static bool read_member(gs_tensor_set *set, const gs_zip_member *member, gradsan_error *error) {
    gs_stream stream;
    bool read = gs_stream_open(&stream, &member->region, error) && gs_read_npy(set, &stream, error);
    gs_stream_close(&stream);
    if (!read) {
        prefer_archive_error(&member->region, error);
        return gs_blame(error, member->name);
    }
    gs_stored_tensor *tensor = &set->tensors[set->count - 1];
    tensor->name = gs_without_format_ending(set, member->name);
    return tensor->name || gs_no_memory(error);
}

bool gs_read_npz(gs_tensor_set *set, const gs_zip *zip, gradsan_error *error) {
    gs_json *seen = gs_json_object(set->arena);
    for (size_t i = 0; i < zip->count; i++) {
        const gs_zip_member *member = &zip->members[i];
        if (gs_json_get(seen, member->name)) {
            return gs_refuse(error, "duplicate member \"%.200s\"", member->name);
        }
        gs_json_set_bool(set->arena, seen, member->name, true);
        if (gs_ends_with(member->name, ".npy")) {
            if (!read_member(set, member, error)) {
                return false;
            }
        } else if (!gs_ends_with(member->name, "/")) {
            gs_leave_out(set, gs_join(set, member->region.path, ": ", member->name),
                         !gs_names_other_file(member->name));
        }
    }
    return true;
}
