#include "target.h"

#include "io/file.h"
#include "job/folder.h"
#include "run/program.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { HEAD_BYTES = 256 };

static bool has_extension(const char *path, const char *extension) {
    const char *dot = strrchr(gs_base_name(path), '.');
    return dot && strcmp(dot, extension) == 0;
}

/* The file's first line, as far as the system would read it. */
static void read_head(const char *path, char head[HEAD_BYTES]) {
    FILE *file = fopen(path, "rb");
    if (!file || !fgets(head, HEAD_BYTES, file)) {
        head[0] = '\0';
    }
    if (file) {
        (void)fclose(file);
    }
    head[strcspn(head, "\r\n")] = '\0';
}

/* A program of some environment, such as its torchrun, needs the interpreter that lies beside it.
 */
static bool is_installed_program(const char *path, const char *interpreter) {
    char ours[PATH_MAX], theirs[PATH_MAX];
    (void)snprintf(ours, sizeof ours, "%.*s.", (int)(gs_base_name(path) - path), path);
    (void)snprintf(theirs, sizeof theirs, "%.*s.", (int)(gs_base_name(interpreter) - interpreter),
                   interpreter);
    struct stat a, b;
    return access(path, X_OK) == 0 && stat(ours, &a) == 0 && stat(theirs, &b) == 0 &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Starts a script by its first line, so that it need not be executable. */
static void add_interpreter(gs_json_doc *doc, gs_json *start, char *line) {
    size_t length = strcspn(line, " \t");
    const char *argument = line + length + strspn(line + length, " \t");
    line[length] = '\0';
    gs_json_push(doc, start, gs_json_string(doc, line));
    if (*argument) {
        gs_json_push(doc, start, gs_json_string(doc, argument));
    }
}

static gs_json *start_of_file(gs_json_doc *doc, const char *path) {
    char head[HEAD_BYTES], found[PATH_MAX];
    read_head(path, head);
    char *line = strncmp(head, "#!", 2) == 0 ? head + 2 + strspn(head + 2, " \t") : NULL;
    bool is_shells = has_extension(path, ".sh") || has_extension(path, ".bash");
    bool is_binary = strncmp(head, "\177ELF", strlen("\177ELF")) == 0;
    if (line ? strstr(line, "python") && !is_installed_program(path, line)
             : !is_shells && !is_binary) {
        return NULL;
    }
    gs_json *start = gs_json_array(doc);
    if (line && access(path, X_OK) != 0) {
        add_interpreter(doc, start, line);
    } else if (!line && is_shells) {
        gs_json_push(doc, start,
                     gs_json_string(doc, gs_find_program("bash", found) ? "bash" : "sh"));
    }
    (void)snprintf(found, sizeof found, "%s%s", strchr(path, '/') ? "" : "./", path);
    gs_json_push(doc, start, gs_json_string(doc, found));
    return start;
}

bool gs_find_target(gs_json_doc *doc, const char *word, gs_json **start, gradsan_error *error) {
    struct stat status;
    char found[PATH_MAX];
    bool readable = stat(word, &status) == 0 && access(word, R_OK) == 0;
    int cause = errno;
    bool is_program = gs_find_program(word, found);
    *start = NULL;
    if (readable && S_ISREG(status.st_mode)) {
        *start = has_extension(word, ".py") ? NULL : start_of_file(doc, word);
    } else if (is_program && !gs_folder_has(word, "__main__.py")) {
        *start = gs_json_array(doc);
        gs_json_push(doc, *start, gs_json_string(doc, word));
    } else if (!readable && (strchr(word, '/') || has_extension(word, ".py"))) {
        return gs_fail(error, GRADSAN_IO_ERROR, "cannot read %s: %s", word, strerror(cause));
    } else if (!readable) {
        return gs_fail(error, GRADSAN_IO_ERROR,
                       "cannot run %s: it is neither a file here nor a program on the PATH", word);
    }
    return true;
}
