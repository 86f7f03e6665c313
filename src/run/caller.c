#include "run/caller.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>

/* A read that crosses no multiple of the smallest page fails whole, or not at all. */
enum { PAGE_BYTES = 4096, USUAL_PATH_BYTES = 256 };

static int open_about(pid_t thread, const char *name, int flags) {
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%ld/%s", (long)thread, name);
    return open(path, flags | O_CLOEXEC);
}

/* Older containers forbid the quick way, and allow the slow one. */
static int transfer(pid_t thread, uint64_t address, void *bytes, size_t length, bool writes) {
    struct iovec ours = {bytes, length}, theirs = {(void *)(uintptr_t)address, length};
    ssize_t count =
        (writes ? process_vm_writev : process_vm_readv)(thread, &ours, 1, &theirs, 1, 0);
    if (count < 0 && (errno == EPERM || errno == ENOSYS)) {
        int memory = open_about(thread, "mem", O_RDWR);
        if (memory < 0) {
            return errno;
        }
        count = writes ? pwrite(memory, bytes, length, (off_t)address)
                       : pread(memory, bytes, length, (off_t)address);
        (void)close(memory);
    }
    return count == (ssize_t)length ? 0 : EFAULT;
}

int gs_read_memory(pid_t thread, uint64_t address, void *bytes, size_t length) {
    return transfer(thread, address, bytes, length, false);
}

int gs_write_memory(pid_t thread, uint64_t address, const void *bytes, size_t length) {
    return transfer(thread, address, (void *)bytes, length, true);
}

int gs_read_string(pid_t thread, uint64_t address, char text[PATH_MAX]) {
    for (size_t at = 0; at < PATH_MAX;) {
        size_t length = PAGE_BYTES - (address + at) % PAGE_BYTES;
        size_t wanted = at ? PATH_MAX - at : USUAL_PATH_BYTES;
        length = length < wanted ? length : wanted;
        int code = gs_read_memory(thread, address + at, text + at, length);
        if (code || memchr(text + at, '\0', length)) {
            return code;
        }
        at += length;
    }
    return ENAMETOOLONG;
}

void gs_descriptor_link(pid_t thread, int descriptor, char link[PATH_MAX]) {
    if (descriptor == AT_FDCWD) {
        (void)snprintf(link, PATH_MAX, "/proc/%ld/cwd", (long)thread);
    } else {
        (void)snprintf(link, PATH_MAX, "/proc/%ld/fd/%d", (long)thread, descriptor);
    }
}

/* The number after a key near the start of a file in /proc, or -1. */
static int64_t number_about(pid_t thread, const char *name, const char *key, int base) {
    char text[256] = "";
    int file = open_about(thread, name, O_RDONLY);
    const char *found = read(file, text, sizeof text - 1) > 0 ? strstr(text, key) : NULL;
    (void)close(file);
    return found ? strtoll(found + strlen(key), NULL, base) : -1;
}

int gs_descriptor_state(pid_t thread, int descriptor, int64_t *position, int *flags) {
    char name[32];
    (void)snprintf(name, sizeof name, "fdinfo/%d", descriptor);
    *position = number_about(thread, name, "pos:", 10);
    *flags = (int)number_about(thread, name, "flags:", 8);
    return *flags < 0 || *flags & O_PATH ? EBADF : 0;
}

void gs_adopt_umask(pid_t thread) {
    int64_t mask = number_about(thread, "status", "\nUmask:", 8);
    if (mask >= 0) {
        (void)umask((mode_t)mask);
    }
}

int gs_hand_over(const gs_caller *caller, int descriptor, int number, int flags) {
    gs_new_descriptor addition = {.id = caller->call.id,
                                  .flags = number < 0 ? 0 : GS_DESCRIPTOR_REPLACES,
                                  .ours = (uint32_t)descriptor,
                                  .theirs = number < 0 ? 0 : (uint32_t)number,
                                  .their_flags = (uint32_t)flags & O_CLOEXEC};
    int given = ioctl(caller->listener, GS_NOTIFY_ADD_DESCRIPTOR, &addition);
    return given < 0 ? -errno : given;
}

/* An answer fails only if the caller has gone. */
void gs_answer(const gs_caller *caller, int64_t result) {
    gs_reply response = {.id = caller->call.id,
                         .value = result < 0 ? 0 : result,
                         .error = result < 0 ? (int32_t)result : 0};
    (void)ioctl(caller->listener, GS_NOTIFY_SEND, &response);
}

void gs_let_through(const gs_caller *caller) {
    gs_reply response = {.id = caller->call.id, .flags = GS_RESPONSE_CONTINUE};
    (void)ioctl(caller->listener, GS_NOTIFY_SEND, &response);
}
