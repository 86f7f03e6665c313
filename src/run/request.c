#include "run/request.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

enum { ARGUMENTS = 6, LARGEST_BUFFER = 65536 /* that of an extended attribute */ };

pid_t gs_request_thread(const gs_request *request) {
    return (pid_t)request->caller.call.thread;
}

int gs_request_position(const gs_request *request, char letter) {
    const char *found = strchr(request->call->arguments, letter);
    return found ? (int)(found - request->call->arguments) : -1;
}

uint64_t gs_request_argument(const gs_request *request, char letter) {
    int position = gs_request_position(request, letter);
    return position < 0 ? 0 : request->caller.call.data.args[position];
}

int gs_request_flags(const gs_request *request) {
    return (int)gs_request_argument(request, 'f') | request->call->flags;
}

int gs_request_look_up(const gs_request *request, int folder, const char *path, int how,
                       gs_place *place) {
    pid_t thread = gs_request_thread(request);
    if (path[0] == '/') {
        return gs_look_up(request->overlay, thread, path, how, place);
    }
    char link[PATH_MAX], start[PATH_MAX], whole[PATH_MAX];
    place->differs = place->has_slash = false;
    gs_descriptor_link(thread, folder, link);
    if (gs_path_read_link(start, link) || start[0] != '/') {
        return start[0] ? ENOTDIR : EBADF;
    }
    int code = gs_overlay_path_of(request->overlay, start, whole);
    bool has_moved = strcmp(start, whole) != 0;
    code = code ? code : gs_path_join(whole, whole, path);
    how &= has_moved ? ~GS_ONLY_READS : ~0;
    code = code ? code : gs_look_up(request->overlay, thread, whole, how, place);
    place->differs |= has_moved;
    return code;
}

int gs_request_find(gs_request *request, char letter, int how, gs_place *place) {
    char path[PATH_MAX] = "";
    char holder = (char)(letter == 'P' ? 'D' : gs_request_position(request, 'F') < 0 ? 'd' : 'F');
    bool has_holder = gs_request_position(request, holder) >= 0;
    int descriptor = has_holder ? (int)gs_request_argument(request, holder) : AT_FDCWD;
    uint64_t address = gs_request_argument(request, letter);
    place->differs = place->has_slash = false;
    int code = address ? gs_read_string(gs_request_thread(request), address, path) : 0;
    if (code || path[0]) {
        return code ? code : gs_request_look_up(request, descriptor, path, how, place);
    }
    if (address ? letter == 'P' || !(gs_request_flags(request) & AT_EMPTY_PATH)
                : descriptor == AT_FDCWD) {
        return address ? ENOENT : EFAULT;
    }
    request->is_of_descriptor = true;
    gs_descriptor_link(gs_request_thread(request), descriptor, path);
    return access(path, F_OK) != 0 && errno == ENOENT
               ? EBADF
               : gs_request_look_up(request, descriptor, path, how | GS_FOLLOW, place);
}

typedef struct copies {
    char string[PATH_MAX];
    _Alignas(uint64_t) char buffer[LARGEST_BUFFER];
    size_t size;
    int descriptor;
} copies;

/* Turns one of the caller's arguments into ours. */
static int translate(const gs_request *request, const gs_place *place, char letter, copies *ours,
                     uint64_t *value) {
    pid_t thread = gs_request_thread(request);
    uint64_t given = *value;
    switch (letter) {
    case 'd':
        *value = (uint64_t)AT_FDCWD;
        return 0;
    case 'p':
        *value = (uintptr_t)place->file;
        return 0;
    case 'F':
        *value = (uint64_t)(ours->descriptor = open(place->file, O_RDONLY | O_CLOEXEC));
        return ours->descriptor < 0 ? errno : 0;
    case 's':
        *value = (uintptr_t)ours->string;
        return gs_read_string(thread, given, ours->string);
    case 'i':
        *value = given ? (uintptr_t)ours->buffer : 0;
        return given ? gs_read_memory(thread, given, ours->buffer, ours->size) : 0;
    case 'o':
        *value = (uintptr_t)ours->buffer;
        return 0;
    case 'n':
        *value = ours->size;
        return given > ours->size && gs_request_position(request, 'i') >= 0 ? E2BIG : 0;
    default:
        return 0;
    }
}

int64_t gs_request_proxy(const gs_request *request, const gs_place *place, gs_patch *patch) {
    const gs_call *call = request->call;
    copies ours;
    uint64_t values[ARGUMENTS], size = call->size ? call->size : gs_request_argument(request, 'n');
    ours.size = size < LARGEST_BUFFER ? size : LARGEST_BUFFER;
    ours.descriptor = -1;
    memcpy(values, request->caller.call.data.args, sizeof values);
    int code = 0;
    for (size_t i = 0; !code && call->arguments[i]; i++) {
        code = translate(request, place, call->arguments[i], &ours, &values[i]);
    }
    long result =
        code ? -1
             : syscall(call->number, values[0], values[1], values[2], values[3], values[4], 0L);
    code = code || result >= 0 ? code : errno;
    if (ours.descriptor >= 0) {
        (void)close(ours.descriptor);
    }
    if (!code && ours.size && gs_request_position(request, 'o') >= 0) {
        if (patch) {
            patch(request, place, ours.buffer);
        }
        code = gs_write_memory(gs_request_thread(request), gs_request_argument(request, 'o'),
                               ours.buffer, call->size ? call->size : (size_t)result);
    }
    return code ? -code : result;
}

int64_t gs_request_redirect(const gs_request *request, const gs_place *place, char letter,
                            const void *bytes, size_t length) {
    int size = letter == 'i' ? gs_request_position(request, 'n') : -1;
    int code = gs_redirect(request->redirects, &request->caller,
                           gs_request_position(request, letter), size, bytes, length);
    if (code && code != ESRCH) {
        gs_fail(&request->overlay->failure, GRADSAN_UNAVAILABLE,
                "the script enters, runs or connects to %s, which only its own run can see. That "
                "takes ptrace, which failed here: %s. Let the script write there with --writable",
                place->path, strerror(code));
    }
    return code ? -code : GS_ANSWERED;
}
