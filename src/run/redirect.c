#include "run/redirect.h"

#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

/* A function may keep values so far below its stack pointer. */
enum {
    RED_ZONE = 128,
    ALIGNMENT = 16,
    ARGUMENTS = 6,
    IN_A_CALL = SIGTRAP | 0x80,
    EVENT_SHIFT = 16
};

typedef struct gs_redirect {
    struct gs_redirect *next;
    pid_t thread;
    enum { INTERRUPTED, REWRITTEN, ENTERED } phase;
    struct seccomp_data call;
    int pointer, size;
    size_t length;
    char bytes[];
} redirect;

typedef struct user_regs_struct registers;

#if defined(__x86_64__)
enum { RESULT_REPLACES = -1 };
#define STACK_POINTER(all) ((all).rsp)
static unsigned long long *argument(registers *all, int number) {
    unsigned long long *each[] = {&all->rdi, &all->rsi, &all->rdx, &all->r10, &all->r8, &all->r9};
    return each[number];
}
#else
enum { RESULT_REPLACES = 0 }; /* the argument of that number */
#define STACK_POINTER(all) ((all).sp)
static unsigned long long *argument(registers *all, int number) {
    return &all->regs[number];
}
#endif

static bool exchange(pid_t thread, registers *all, bool sets) {
    struct iovec vector = {all, sizeof *all};
    return ptrace(sets ? PTRACE_SETREGSET : PTRACE_GETREGSET, thread, (long)NT_PRSTATUS, &vector) ==
           0;
}

int gs_redirect(gs_redirects *redirects, const gs_caller *caller, int pointer, int size,
                const void *bytes, size_t length) {
    pid_t thread = (pid_t)caller->call.thread;
    redirect *added = malloc(sizeof *added + length);
    if (!added) {
        return ENOMEM;
    }
    if (ptrace(PTRACE_SEIZE, thread, 0L, (long)(PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC)) != 0 ||
        ptrace(PTRACE_INTERRUPT, thread, 0L, 0L) != 0) {
        int code = errno;
        free(added);
        return code;
    }
    *added =
        (redirect){redirects->first, thread, INTERRUPTED, caller->call.data, pointer, size, length};
    memcpy(added->bytes, bytes, length);
    redirects->first = added;
    /* The thread stops on its way out of the kernel, and then starts the call anew. */
    gs_answer(caller, -GS_ERESTARTNOINTR);
    return 0;
}

static redirect *find(const gs_redirects *redirects, pid_t thread) {
    redirect *each = redirects->first;
    while (each && each->thread != thread) {
        each = each->next;
    }
    return each;
}

static void forget(gs_redirects *redirects, pid_t thread) {
    for (redirect **link = &redirects->first; *link; link = &(*link)->next) {
        if ((*link)->thread == thread) {
            redirect *found = *link;
            *link = found->next;
            free(found);
            return;
        }
    }
}

bool gs_is_redirected(const gs_redirects *redirects, pid_t thread) {
    const redirect *found = find(redirects, thread);
    return found && found->phase == ENTERED;
}

static bool rewrite(const redirect *pending) {
    registers all;
    if (!exchange(pending->thread, &all, false)) {
        return false;
    }
    for (int i = 0; i < ARGUMENTS; i++) {
        if (*argument(&all, i) != pending->call.args[i]) {
            return false; /* A signal had ended the call already. */
        }
    }
    uint64_t address = (STACK_POINTER(all) - RED_ZONE - pending->length) / ALIGNMENT * ALIGNMENT;
    *argument(&all, pending->pointer) = address;
    if (pending->size >= 0) {
        *argument(&all, pending->size) = pending->length;
    }
    return gs_write_memory(pending->thread, address, pending->bytes, pending->length) == 0 &&
           exchange(pending->thread, &all, true);
}

static void put_back(const redirect *pending) {
    registers all;
    if (pending->phase == INTERRUPTED || !exchange(pending->thread, &all, false)) {
        return;
    }
    for (int i = 0; i < ARGUMENTS; i++) {
        bool is_result = pending->phase == ENTERED && i == RESULT_REPLACES;
        if ((i == pending->pointer || i == pending->size) && !is_result) {
            *argument(&all, i) = pending->call.args[i];
        }
    }
    (void)exchange(pending->thread, &all, true);
}

/* Whether the thread is to run on to its next stop. */
static bool advance(redirect *pending, int signal_number, int event) {
    if (pending->phase == INTERRUPTED && event && signal_number == SIGTRAP && rewrite(pending)) {
        pending->phase = REWRITTEN;
        return true;
    }
    if (pending->phase == REWRITTEN && signal_number == IN_A_CALL) {
        pending->phase = ENTERED;
        return true;
    }
    put_back(pending);
    return false;
}

void gs_redirects_hear(gs_redirects *redirects, pid_t thread, int wait_status) {
    if (!WIFSTOPPED(wait_status)) {
        forget(redirects, thread);
        return;
    }
    int signal_number = WSTOPSIG(wait_status), event = wait_status >> EVENT_SHIFT;
    redirect *pending = find(redirects, thread);
    unsigned long former = 0;
    if (event == PTRACE_EVENT_EXEC) {
        /* A thread that starts a program takes over the id of its process. */
        (void)ptrace(PTRACE_GETEVENTMSG, thread, 0L, &former);
        forget(redirects, (pid_t)former);
    } else if (pending && advance(pending, signal_number, event)) {
        (void)ptrace(PTRACE_SYSCALL, thread, 0L, 0L);
        return;
    }
    forget(redirects, thread);
    (void)ptrace(PTRACE_DETACH, thread, 0L,
                 event || signal_number == IN_A_CALL ? 0L : signal_number);
}

void gs_redirects_free(gs_redirects *redirects) {
    while (redirects->first) {
        forget(redirects, redirects->first->thread);
    }
}
