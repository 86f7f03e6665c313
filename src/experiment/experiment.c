#include "experiment/experiment.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* The default of some C libraries holds only a few paths. */
#define STACK_BYTES ((size_t)4 << 20)

typedef struct deferred {
    void (*release)(void *);
    void *resource;
    struct deferred *earlier;
} deferred;

typedef struct forecast {
    int64_t left;
    bool is_exact, counts_runs;
    const char *what;
} forecast;

struct gs_experiment {
    gs_procedure *procedure;
    gs_json_doc *doc;
    gs_json *given; /* the options, and then the latest answer */
    char *request;
    deferred *deferred;
    int64_t runs; /* that have begun */
    forecast forecast;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t turned;
    bool is_drivers_turn, is_cancelled, has_ended;
    jmp_buf end;
};

static void give_turn(gs_experiment *experiment, bool to_driver) {
    (void)pthread_mutex_lock(&experiment->lock);
    experiment->is_drivers_turn = to_driver;
    (void)pthread_cond_signal(&experiment->turned);
    (void)pthread_mutex_unlock(&experiment->lock);
}

static void await_turn(gs_experiment *experiment, bool as_driver) {
    (void)pthread_mutex_lock(&experiment->lock);
    while (experiment->is_drivers_turn != as_driver) {
        (void)pthread_cond_wait(&experiment->turned, &experiment->lock);
    }
    (void)pthread_mutex_unlock(&experiment->lock);
}

static _Noreturn void end(gs_experiment *experiment) {
    longjmp(experiment->end, 1);
}

static gs_json *hand_over(gs_experiment *experiment, char *request) {
    experiment->request = request;
    if (!experiment->request) {
        end(experiment);
    }
    experiment->given = NULL;
    give_turn(experiment, true);
    await_turn(experiment, false);
    if (experiment->is_cancelled) {
        end(experiment);
    }
    return experiment->given;
}

static gs_json *with(gs_experiment *experiment, const char *key, gs_json *value) {
    gs_json *arguments = gs_json_object(experiment->doc);
    gs_json_set(experiment->doc, arguments, key, value ? value : gs_json_null(experiment->doc));
    return arguments;
}

static void *conduct(void *context) {
    gs_experiment *experiment = context;
    await_turn(experiment, false);
    if (!experiment->is_cancelled && setjmp(experiment->end) == 0) {
        gs_json *result = experiment->procedure(experiment, experiment->given);
        gs_ask(experiment, "finish", with(experiment, "result", result));
    }
    experiment->has_ended = true;
    give_turn(experiment, true);
    return NULL;
}

/* Signals are for the driver's thread. */
static int start_thread(gs_experiment *experiment) {
    sigset_t all, before;
    pthread_attr_t attributes;
    (void)sigfillset(&all);
    (void)pthread_attr_init(&attributes);
    (void)pthread_attr_setstacksize(&attributes, STACK_BYTES);
    (void)pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&experiment->thread, &attributes, conduct, experiment);
    (void)pthread_sigmask(SIG_SETMASK, &before, NULL);
    (void)pthread_attr_destroy(&attributes);
    return code;
}

gs_experiment *gs_experiment_start(gs_procedure *procedure, const char *options_json,
                                   gradsan_error *error) {
    gs_experiment *experiment = malloc(sizeof *experiment);
    if (!experiment) {
        gs_no_memory(error);
        return NULL;
    }
    *experiment = (gs_experiment){.procedure = procedure,
                                  .doc = gs_json_doc_new(),
                                  .lock = PTHREAD_MUTEX_INITIALIZER,
                                  .turned = PTHREAD_COND_INITIALIZER,
                                  .is_drivers_turn = true};
    if (gs_experiment_feed(experiment, options_json, error)) {
        int code = start_thread(experiment);
        if (!code) {
            return experiment;
        }
        gs_fail(error, GRADSAN_UNAVAILABLE, "cannot start a thread: %s", strerror(code));
    }
    gs_json_doc_free(experiment->doc);
    free(experiment);
    return NULL;
}

static void resume(gs_experiment *experiment) {
    if (!experiment->has_ended) {
        give_turn(experiment, false);
        await_turn(experiment, true);
    }
}

char *gs_experiment_next(gs_experiment *experiment, gradsan_error *error) {
    resume(experiment);
    char *request = experiment->request;
    experiment->request = NULL;
    if (!request) {
        gs_no_memory(error);
    }
    return request;
}

bool gs_experiment_feed(gs_experiment *experiment, const char *answer_json, gradsan_error *error) {
    experiment->given = gs_json_parse(experiment->doc, answer_json, strlen(answer_json), error);
    return experiment->given != NULL;
}

void gs_experiment_free(gs_experiment *experiment) {
    if (!experiment) {
        return;
    }
    experiment->is_cancelled = true;
    resume(experiment);
    (void)pthread_join(experiment->thread, NULL);
    for (const deferred *one = experiment->deferred; one; one = one->earlier) {
        one->release(one->resource);
    }
    gs_json_doc_free(experiment->doc);
    free(experiment);
}

gs_json_doc *gs_doc(const gs_experiment *experiment) {
    return experiment->doc;
}

void gs_require_memory(gs_experiment *experiment, bool has_memory) {
    if (!has_memory) {
        end(experiment);
    }
}

void *gs_allocate(gs_experiment *experiment, size_t count, size_t size) {
    void *memory = gs_json_allocate(experiment->doc, count, size);
    gs_require_memory(experiment, memory != NULL);
    return memory;
}

void *gs_defer(gs_experiment *experiment, void (*release)(void *), void *resource) {
    deferred *one = resource ? gs_json_allocate(experiment->doc, 1, sizeof *one) : NULL;
    if (!one) {
        if (resource) {
            release(resource);
        }
        end(experiment);
    }
    *one = (deferred){release, resource, experiment->deferred};
    experiment->deferred = one;
    return resource;
}

gs_json *gs_ask(gs_experiment *experiment, const char *name, gs_json *arguments) {
    arguments = arguments ? arguments : gs_json_object(experiment->doc);
    gs_json_set_string(experiment->doc, arguments, "ask", name);
    return hand_over(experiment, gs_json_dump(experiment->doc, arguments, NULL));
}

void gs_progress(gs_experiment *experiment, const char *message, bool compiled) {
    gs_json *arguments = with(experiment, "message", gs_json_string(experiment->doc, message));
    gs_json_set_bool(experiment->doc, arguments, "compiled", compiled);
    gs_ask(experiment, "progress", arguments);
}

void gs_expect_runs(gs_experiment *experiment, int64_t count, bool is_exact, const char *what) {
    experiment->forecast = (forecast){count, is_exact, true, what};
}

void gs_expect_trials(gs_experiment *experiment, int64_t most, const char *what) {
    experiment->forecast = (forecast){most, false, false, what};
}

void gs_begin_run(gs_experiment *experiment, const char *doing) {
    gs_json_doc *doc = experiment->doc;
    forecast *next = &experiment->forecast;
    next->left -= next->counts_runs;
    const char *count = gs_json_format(doc, "run %lld", (long long)++experiment->runs);
    if (next->what && next->left > 0) {
        count = gs_json_format(doc, "%s, %s%lld more %s", count, next->is_exact ? "" : "at most ",
                               (long long)next->left, next->what);
    } else if (next->what && next->left == 0) {
        count = gs_json_format(doc, "%s, no more %s", count, next->what);
    }
    gs_begin_counted(experiment, doing, count);
}

void gs_begin_counted(gs_experiment *experiment, const char *doing, const char *count) {
    gs_json *arguments = with(experiment, "doing", gs_json_string(experiment->doc, doing));
    gs_json_set_string(experiment->doc, arguments, "count", count);
    gs_ask(experiment, "begin_run", arguments);
}

void gs_publish(gs_experiment *experiment, gs_json *report) {
    gs_ask(experiment, "publish", with(experiment, "report", report));
}

/* It is asked for many times a second, so it takes nothing of the document. */
void gs_pause(gs_experiment *experiment) {
    hand_over(experiment, strdup("{\"ask\":\"pause\"}"));
}

void gs_refuse_input(gs_experiment *experiment, const char *message) {
    gs_ask(experiment, "refuse",
           with(experiment, "message", gs_json_string(experiment->doc, message)));
    end(experiment);
}
