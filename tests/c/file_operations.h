/* Random file operations in the working folder, and a log of all that a program could observe. */
#ifndef GS_TESTS_FILE_OPERATIONS_H
#define GS_TESTS_FILE_OPERATIONS_H

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { LOG_BYTES = 1 << 20, SHORT = 256, SET_TIME = 1000 };

typedef struct event_log {
    size_t length;
    char text[LOG_BYTES];
} event_log;

typedef struct actor {
    uint64_t random;
    event_log *log;
    const char *root;
} actor;

static inline unsigned draw(actor *self, unsigned count) {
    self->random = self->random * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(self->random >> 33) % count;
}

__attribute__((format(printf, 2, 3))) static inline void say(event_log *log, const char *format,
                                                             ...) {
    va_list values;
    va_start(values, format);
    int length = vsnprintf(log->text + log->length, LOG_BYTES - log->length, format, values);
    va_end(values);
    log->length += log->length + (size_t)length < LOG_BYTES ? (size_t)length : 0;
}

static inline bool told(actor *self, const char *what, long result) {
    say(self->log, " %s: %s", what, result < 0 ? strerror(errno) : "done");
    return result >= 0;
}

/* Few names, so that operations meet. It never leads out of the root. */
static inline void draw_path(actor *self, char path[SHORT]) {
    static const char *const endings[] = {"/", "/."};
    int length = 0;
    for (unsigned i = 0, depth = 1 + draw(self, 5) / 2; i < depth; i++) {
        length += snprintf(path + length, SHORT / 2, "%s%c", i ? "/" : "", 'a' + draw(self, 4));
    }
    unsigned ending = draw(self, 40);
    (void)snprintf(path + length, SHORT / 2, "%s", ending < 2 ? endings[ending] : "");
}

static inline void say_content(event_log *log, int file) {
    char content[SHORT];
    ssize_t length = pread(file, content, sizeof content, 0);
    for (ssize_t i = 0; i < length; i++) {
        say(log, "%c", content[i] ? content[i] : '0');
    }
}

/* With `exactly`, also what tells a file that was changed and put back. */
static inline void say_tree(event_log *log, const char *path, bool exactly) {
    struct stat status;
    char inner[PATH_MAX] = "";
    if (lstat(path, &status) != 0) {
        say(log, "(%s)", strerror(errno));
        return;
    }
    say(log, "(%o%s ", status.st_mode, status.st_mtime == SET_TIME ? " old" : "");
    if (exactly) {
        say(log, "%lu %ld.%ld ", (unsigned long)status.st_ino, (long)status.st_ctime,
            status.st_ctim.tv_nsec);
    }
    int file = S_ISREG(status.st_mode) ? open(path, O_RDONLY) : -1;
    if (file >= 0) {
        say(log, "%ld ", (long)status.st_size);
        say_content(log, file);
        (void)close(file);
    }
    if (readlink(path, inner, sizeof inner - 1) > 0) {
        say(log, "-> %s", gs_base_name(inner));
    }
    struct dirent **entries = NULL;
    int count = S_ISDIR(status.st_mode) ? scandir(path, &entries, NULL, alphasort) : 0;
    for (int i = 0; i < count; i++) {
        say(log, "%s:%d", entries[i]->d_name, entries[i]->d_type);
        if (entries[i]->d_name[0] != '.') {
            (void)snprintf(inner, sizeof inner, "%s/%s", path, entries[i]->d_name);
            say_tree(log, inner, exactly);
        }
        free(entries[i]);
    }
    free(entries);
    say(log, ")");
}

static inline void open_and_write(actor *self, int folder, const char *path) {
    static const int ways[] = {O_WRONLY | O_CREAT | O_TRUNC,
                               O_WRONLY | O_CREAT | O_APPEND,
                               O_RDWR | O_CREAT | O_EXCL,
                               O_RDWR,
                               O_RDWR | O_NOFOLLOW,
                               O_RDONLY | O_CREAT,
                               O_RDONLY};
    int flags = ways[draw(self, GS_COUNT(ways))];
    char letter = (char)('A' + draw(self, 26));
    bool maps = draw(self, 2), changes_mode = draw(self, 4) == 0;
    int file = openat(folder, path, flags | O_NONBLOCK, 0666);
    if (!told(self, "open", file)) {
        return;
    }
    told(self, "write", write(file, &letter, 1));
    char *mapped = maps ? mmap(NULL, 1, PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
    if (mapped != MAP_FAILED) {
        *mapped = (char)(letter + 'a' - 'A');
        (void)munmap(mapped, 1);
    }
    say_content(self->log, file);
    if (changes_mode) {
        told(self, "fchmod", fchmod(file, 0710));
    }
    (void)close(file);
}

static inline void bind_and_connect(actor *self, const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "%.99s", path);
    int server = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    if (told(self, "bind", bind(server, (struct sockaddr *)&address, sizeof address))) {
        told(self, "listen", listen(server, 1));
        told(self, "connect", connect(client, (struct sockaddr *)&address, sizeof address));
        told(self, "unlink", unlink(path));
    }
    (void)close(server);
    (void)close(client);
}

/* From inside a folder, which may be renamed meanwhile. */
static inline void visit(actor *self, const char *path, const char *other) {
    char here[PATH_MAX], from[PATH_MAX], to[PATH_MAX];
    if (!told(self, "chdir", chdir(path))) {
        return;
    }
    (void)snprintf(from, sizeof from, "%s/%s", self->root, path);
    (void)snprintf(to, sizeof to, "%s/%s", self->root, other);
    if (draw(self, 3) == 0) {
        told(self, "rename", rename(from, to));
    }
    say(self->log, " in '%s'", getcwd(here, sizeof here) ? here + strlen(self->root) : "?");
    open_and_write(self, AT_FDCWD, "a");
    if (strcmp(here, self->root) != 0) {
        open_and_write(self, AT_FDCWD, "../b");
    }
    say_tree(self->log, ".", false);
    told(self, "chdir", chdir(self->root));
}

static inline void use_descriptor(actor *self, const char *path, const char *other) {
    int folder = open(path, (draw(self, 2) ? O_PATH : O_RDONLY) | O_DIRECTORY);
    if (told(self, "open folder", folder)) {
        open_and_write(self, folder, "c");
        told(self, "unlinkat", unlinkat(folder, "d", draw(self, 2) ? AT_REMOVEDIR : 0));
        told(self, "renameat", renameat(folder, "b", AT_FDCWD, other));
        (void)close(folder);
    }
}

static inline void operate(actor *self) {
    static const unsigned renamings[] = {0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE};
    char path[SHORT], other[SHORT], target[PATH_MAX];
    draw_path(self, path);
    draw_path(self, other);
    say(self->log, "\n%s, %s:", path, other);
    switch (draw(self, 22)) {
    case 0 ... 3:
        open_and_write(self, AT_FDCWD, path);
        break;
    case 4 ... 7:
        told(self, "mkdir", mkdir(path, 0777));
        break;
    case 8:
        told(self, "unlink", unlink(path));
        break;
    case 9:
        told(self, "rmdir", rmdir(path));
        break;
    case 10 ... 12:
        told(
            self, "rename",
            renameat2(AT_FDCWD, path, AT_FDCWD, other, renamings[draw(self, GS_COUNT(renamings))]));
        break;
    case 13:
        told(self, "link", link(path, other));
        break;
    case 14:
        (void)snprintf(target, sizeof target, "%s/%s", draw(self, 2) ? self->root : ".", other);
        told(self, "symlink", symlink(target, path));
        break;
    case 15:
        told(self, "truncate", truncate(path, draw(self, 4)));
        break;
    case 16:
        told(self, "chmod", chmod(path, 0700 | draw(self, 0100)));
        (void)umask(draw(self, 2) ? 022 : 077);
        break;
    case 17:
        told(self, "utimens",
             utimensat(AT_FDCWD, path, (struct timespec[]){{SET_TIME, 0}, {SET_TIME, 0}}, 0));
        break;
    case 18:
        visit(self, path, other);
        break;
    case 19:
        use_descriptor(self, path, other);
        break;
    case 20:
        bind_and_connect(self, other[strlen(other) - 1] == '/' ? "d" : other);
        break;
    default:
        told(self, "access", access(path, X_OK));
        say(self->log, " is '%s'", realpath(path, target) ? target + strlen(self->root) : "?");
        say_tree(self->log, other, false);
    }
}

#endif
