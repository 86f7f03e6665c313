#include "run/linux.h"

#include "run/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>

#define SHARE_BLOCKS _IOW(0x94, 9, int) /* FICLONE */
#define MIB (1024.0 * 1024.0)

enum { BLOCK_BYTES = 512, LARGEST_PIECE = 1 << 30 };

/* Holes stay holes, so a sparse file takes no more room than it does now. */
static int copy_data(int from, int to, off_t size) {
    for (off_t at = 0; at < size;) {
        off_t start = lseek(from, at, SEEK_DATA);
        if (start < 0 && errno == ENXIO) {
            break;
        }
        off_t end = start < 0 ? size : lseek(from, start, SEEK_HOLE);
        at = start < 0 ? at : start;
        if (end < 0 || lseek(to, at, SEEK_SET) < 0) {
            return errno;
        }
        ssize_t count =
            sendfile(to, from, &at, end - at < LARGEST_PIECE ? end - at : LARGEST_PIECE);
        if (count < 0) {
            return errno;
        }
        at = count == 0 ? size : at;
    }
    return ftruncate(to, size) == 0 ? 0 : errno;
}

static int spend(gs_overlay *overlay, const gs_place *source) {
    int64_t bytes = (int64_t)source->status.st_blocks * BLOCK_BYTES;
    if (bytes <= overlay->copy_budget) {
        overlay->copy_budget -= bytes;
        return 0;
    }
    gs_fail(&overlay->failure, GRADSAN_IO_ERROR,
            "the script opens %s for writing, and so needs a copy of its %.0f MiB, where a run may "
            "copy only %.0f MiB more. Open it for reading alone, as with np.memmap's mode=\"r\", "
            "or let the script change it with --writable",
            source->path, (double)bytes / MIB, (double)overlay->copy_budget / MIB);
    return ENOSPC;
}

static int fill(gs_overlay *overlay, const gs_place *source, int to, bool is_kept) {
    int from = open(source->file, O_RDONLY | O_CLOEXEC), code = from < 0 ? errno : 0;
    if (!code && ioctl(to, SHARE_BLOCKS, from) != 0) {
        code = is_kept && !source->is_own ? spend(overlay, source) : 0;
        code = code ? code : copy_data(from, to, source->status.st_size);
    }
    (void)close(from);
    return code;
}

int gs_copy_file(gs_overlay *overlay, const gs_place *source, const char *target, bool data) {
    char partial[PATH_MAX];
    bool is_kept = gs_path_below(target, overlay->store);
    gs_path_parent(partial, is_kept ? overlay->store : target);
    int code = gs_path_join(partial, partial, ".gradsan-XXXXXX");
    int to = code ? -1 : mkostemp(partial, O_CLOEXEC);
    if (to < 0) {
        return code ? code : errno;
    }
    const struct stat *status = &source->status;
    code = data ? fill(overlay, source, to, is_kept) : 0;
    /* Only root may give a file away, and anyone else's copy is as good. */
    (void)!fchown(to, status->st_uid, status->st_gid);
    (void)fchmod(to, status->st_mode & ALLPERMS);
    (void)futimens(to, (struct timespec[]){status->st_atim, status->st_mtim});
    code = close(to) == 0 || code ? code : errno;
    code = code || rename(partial, target) == 0 ? code : errno;
    if (code) {
        (void)unlink(partial);
    }
    return code;
}
