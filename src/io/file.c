#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40, MAX_NAME_ATTEMPTS = 100, READ_CHUNK = 16384 };

/* Where the bytes for a path go. */
typedef struct destination {
    char path[PATH_MAX]; /* with symbolic links followed */
    int folder_length;   /* of `path`, up to and with its last slash */
    int stream;          /* standard output or error, if that is the same file; else -1 */
    bool exists, replaceable;
    mode_t mode;
} destination;

static bool fail_with(int code, const char *verb, const char *path, gradsan_error *error) {
    char cause[128] = "";
    (void)strerror_r(code, cause, sizeof cause);
    return gs_fail(error, GRADSAN_IO_ERROR, "cannot %s %s: %s", verb, path, cause);
}

/* The functions that return int below return 0 or an errno value. */

static int read_all(int descriptor, size_t limit, gs_text *out) {
    char chunk[READ_CHUNK];
    for (;;) {
        ssize_t count = read(descriptor, chunk, sizeof chunk);
        if (count < 0 && errno == EINTR) {
            continue;
        }
        if (count < 0) {
            return errno;
        }
        if ((size_t)count > limit) {
            return EFBIG;
        }
        limit -= (size_t)count;
        gs_text_append(out, chunk, (size_t)count);
        if (out->failed || count == 0) {
            return out->failed ? ENOMEM : 0;
        }
    }
}

bool gs_file_read(const char *path, size_t limit, gs_text *out, gradsan_error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        return fail_with(errno, "read", path, error);
    }
    struct stat file;
    bool too_large =
        fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode) && (uintmax_t)file.st_size > limit;
    int code = too_large ? EFBIG : read_all(descriptor, limit, out);
    (void)close(descriptor);
    if (code == EFBIG) {
        return gs_fail(error, GRADSAN_BAD_FORMAT, "cannot read %s: it is larger than %zu bytes",
                       path, limit);
    }
    return code == 0 || fail_with(code, "read", path, error);
}

bool gs_file_read_head(const char *path, char *head, size_t size, gradsan_error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        return fail_with(errno, "read", path, error);
    }
    ssize_t count = pread(descriptor, head, size - 1, 0);
    int code = errno;
    (void)close(descriptor);
    head[count < 0 ? 0 : count] = '\0';
    return count >= 0 || fail_with(code, "read", path, error);
}

static int standard_stream_of(const struct stat *file) {
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        struct stat stream;
        if (fstat(descriptor, &stream) == 0 && stream.st_dev == file->st_dev &&
            stream.st_ino == file->st_ino) {
            return descriptor;
        }
    }
    return -1;
}

static bool names_a_descriptor(const char *path) {
    return strstr(path, "/dev/fd/") == path || strstr(path, "/proc/self/fd/") == path;
}

/* Unlike realpath, this also follows a link to a file that does not exist yet. */
static int follow_links(destination *to) {
    for (int hops = 0; hops < MAX_LINKS; hops++) {
        const char *slash = strrchr(to->path, '/');
        to->folder_length = slash ? (int)(slash - to->path) + 1 : 0;
        char target[PATH_MAX];
        ssize_t length = readlink(to->path, target, sizeof target);
        if (length <= 0) {
            return 0;
        }
        size_t kept = target[0] == '/' ? 0 : (size_t)to->folder_length;
        if (kept + (size_t)length >= sizeof to->path) {
            return ENAMETOOLONG;
        }
        memcpy(to->path + kept, target, (size_t)length);
        to->path[kept + (size_t)length] = '\0';
    }
    return ELOOP;
}

static int check_folder(const destination *to) {
    char folder[PATH_MAX + 1];
    (void)snprintf(folder, sizeof folder, "%.*s.", to->folder_length, to->path);
    return access(folder, W_OK | X_OK) == 0 ? 0 : errno;
}

static int locate(const char *path, destination *to) {
    *to = (destination){.stream = -1, .replaceable = true};
    if (!*path || snprintf(to->path, sizeof to->path, "%s", path) >= (int)sizeof to->path) {
        return *path ? ENAMETOOLONG : ENOENT;
    }
    struct stat file;
    to->exists = stat(path, &file) == 0;
    if (!to->exists && errno != ENOENT) {
        return errno;
    }
    if (to->exists) {
        if (S_ISDIR(file.st_mode)) {
            return EISDIR;
        }
        to->mode = file.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO);
        to->stream = standard_stream_of(&file);
        to->replaceable = to->stream < 0 && S_ISREG(file.st_mode) && !names_a_descriptor(path);
        if (to->stream < 0 && access(path, W_OK) != 0) {
            return errno;
        }
    }
    if (!to->replaceable) {
        return 0;
    }
    int code = follow_links(to);
    return code ? code : check_folder(to);
}

int gs_write_all(int descriptor, const char *bytes, size_t length) {
    while (length) {
        ssize_t count = write(descriptor, bytes, length);
        if (count < 0 && errno != EINTR) {
            return errno;
        }
        if (count > 0) {
            bytes += count;
            length -= (size_t)count;
        }
    }
    return 0;
}

static int close_after(int descriptor, int code) {
    return close(descriptor) != 0 && code == 0 ? errno : code;
}

static int write_directly(const destination *to, const char *bytes, size_t length) {
    if (to->stream >= 0) {
        (void)fflush(to->stream == STDOUT_FILENO ? stdout : stderr);
        int code = gs_write_all(to->stream, bytes, length);
        return code == EPIPE ? 0 : code; /* its reader, such as `head`, has seen enough */
    }
    int descriptor = open(to->path, O_WRONLY | O_TRUNC | O_CLOEXEC);
    return descriptor < 0 ? errno
                          : close_after(descriptor, gs_write_all(descriptor, bytes, length));
}

/* Returns a descriptor, or -1. Unlike mkstemp, it leaves the permissions to the umask. */
static int create_beside(const destination *to, char *name, size_t size) {
    static atomic_uint counter;
    for (int attempt = 0; attempt < MAX_NAME_ATTEMPTS; attempt++) {
        (void)snprintf(name, size, "%.*s.gradsan-%ld-%u.tmp", to->folder_length, to->path,
                       (long)getpid(), atomic_fetch_add(&counter, 1));
        int descriptor =
            open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, to->exists ? to->mode : 0666);
        if (descriptor >= 0 || errno != EEXIST) {
            return descriptor;
        }
    }
    return -1;
}

static int replace(const destination *to, const char *bytes, size_t length) {
    char temporary[PATH_MAX + 64];
    int descriptor = create_beside(to, temporary, sizeof temporary);
    if (descriptor < 0) {
        return errno;
    }
    if (to->exists) {
        (void)fchmod(descriptor, to->mode);
    }
    int code = gs_write_all(descriptor, bytes, length);
    if (code == 0 && fsync(descriptor) != 0 && errno != EINVAL) {
        code = errno;
    }
    code = close_after(descriptor, code);
    if (code == 0 && rename(temporary, to->path) != 0) {
        code = errno;
    }
    if (code != 0) {
        (void)unlink(temporary);
    }
    return code;
}

/* Signals wait until the temporary file is gone, so that Ctrl-C leaves none behind. */
static int replace_uninterrupted(const destination *to, const char *bytes, size_t length) {
    sigset_t all;
    sigset_t before;
    (void)sigfillset(&all);
    (void)pthread_sigmask(SIG_BLOCK, &all, &before);
    int code = replace(to, bytes, length);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

bool gs_file_write(const char *path, const char *bytes, size_t length, gradsan_error *error) {
    destination to;
    int code = locate(path, &to);
    if (code == 0) {
        code = to.replaceable ? replace_uninterrupted(&to, bytes, length)
                              : write_directly(&to, bytes, length);
    }
    return code == 0 || fail_with(code, "write", path, error);
}

bool gs_file_is_stream(const char *path) {
    destination to;
    return locate(path, &to) == 0 && !to.replaceable;
}

bool gs_file_has_content(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && file.st_size > 0 &&
           standard_stream_of(&file) < 0;
}

bool gs_file_can_write(const char *path, gradsan_error *error) {
    destination to;
    int code = locate(path, &to);
    return code == 0 || fail_with(code, "write", path, error);
}

const char *gs_base_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
