#include "experiment/script/training.h"

#include <math.h>
#include <string.h>

enum { MOST_GENERATORS = 2 };

static bool is_loss(const gs_event *event) {
    return strcmp(event->source, "loss") == 0;
}

static const gs_event *first_loss(const gs_process *process) {
    for (size_t i = 0; i < process->count; i++) {
        if (is_loss(&process->events[i])) {
            return &process->events[i];
        }
    }
    return NULL;
}

/* The sum of what each step differentiates, averaged over the processes. Returns how many there
 * are.
 */
static int64_t read_losses(gs_experiment *experiment, const gs_record *record, double **losses) {
    int64_t steps = record->facts.steps > 0 ? record->facts.steps : 0, processes = 0;
    *losses = gs_allocate(experiment, (size_t)steps, sizeof **losses);
    for (const gs_process *one = record->processes; one < record->processes + record->count;
         one++) {
        processes += first_loss(one) != NULL;
        for (const gs_event *event = one->events; event < one->events + one->count; event++) {
            if (is_loss(event) && event->step >= 0 && event->step < steps) {
                (*losses)[event->step] += event->loss;
            }
        }
    }
    for (int64_t step = 0; processes && step < steps; step++) {
        (*losses)[step] /= (double)processes;
    }
    return processes ? steps : 0;
}

static double mean(const double *losses, int64_t from, int64_t to) {
    double sum = 0;
    for (int64_t step = from; step < to; step++) {
        sum += losses[step];
    }
    return sum / (double)(to - from);
}

/* After the first forward pass, in the process that sorts first. */
static const char *first_draws(const gs_record *record) {
    const char *least = NULL;
    for (size_t i = 0; i < record->count; i++) {
        const gs_event *loss = first_loss(&record->processes[i]);
        least = loss && (!least || strcmp(loss->draws, least) < 0) ? loss->draws : least;
    }
    return least ? least : "";
}

static unsigned generators_that_differ(const gs_record *ours, const gs_record *theirs) {
    const char *a = first_draws(ours), *b = first_draws(theirs);
    unsigned differing = 0;
    for (unsigned place = 0; place < MOST_GENERATORS && *a && *b; place++) {
        size_t length = strcspn(a, " "), other = strcspn(b, " ");
        differing |= (unsigned)(length != other || memcmp(a, b, length) != 0) << place;
        a += length + (a[length] != '\0');
        b += other + (b[other] != '\0');
    }
    return differing;
}

static gs_launch_plan launch_plan(const gs_script_runner *self, const gs_training_plan *plan) {
    gs_launch_plan launch = {.steps = plan->steps,
                             .seed = plan->seed,
                             .shift = plan->seed,
                             .records = GS_RECORDS_LOSSES,
                             .change = plan->variant,
                             .overlay = plan->arm,
                             .eager = !plan->variant,
                             .eager_from = gs_own_steps(&self->runner, plan->steps),
                             .epsilon = self->first->record.facts.epsilon,
                             .redraws = plan->is_perturbed ? self->redraws : 0};
    if (!plan->is_first_seed) {
        launch.moves[launch.move_count++] = plan->seed;
    }
    if (plan->is_perturbed) {
        launch.moves[launch.move_count++] = plan->seed < INT64_MAX ? plan->seed + 1 : 0;
    }
    return launch;
}

/* The first two arms show whether compiled code draws what eager mode draws. */
static const gs_json *learn_draws(gs_script_runner *self, const gs_launch *launch) {
    gs_json_doc *doc = gs_doc(self->runner.experiment);
    gs_json *notes = gs_json_array(doc);
    if (++self->trainings == 1) {
        self->trained = launch;
    } else if (self->trainings == 2 && !launch->failure &&
               (self->redraws = generators_that_differ(&self->trained->record, &launch->record))) {
        gs_json_push(doc, notes,
                     gs_json_string(
                         doc,
                         "Compiled code draws other random numbers than eager mode. So the "
                         "figure for rounding alone includes the effect of other random numbers."));
    }
    return notes;
}

gs_training gs_train_script(gs_runner *runner, const gs_training_plan *plan) {
    gs_script_runner *self = (gs_script_runner *)runner;
    gs_json_doc *doc = gs_doc(runner->experiment);
    gs_launch_plan wanted = launch_plan(self, plan);
    const gs_launch *launch = gs_launch_script(&self->script, plan->doing, &wanted);
    if (launch->failure && plan->is_reference) {
        gs_refuse_script(&self->script, launch, " when run without compiling");
    }
    gs_training training = {.neutral_loss = NAN, .notes = learn_draws(self, launch)};
    if (launch->failure) {
        training.failure = gs_json_format(doc, "In the %s training, the script %s: %s", plan->arm,
                                          launch->failure, gs_launch_error(&self->script, launch));
        return training;
    }
    double *losses = NULL;
    training.steps = read_losses(runner->experiment, &launch->record, &losses);
    /* The first arm shows how long the script trains. */
    int64_t steps =
        self->trainings == 1 && training.steps < plan->steps ? training.steps : plan->steps;
    if (steps < 2) {
        gs_refuse_input(runner->experiment,
                        gs_json_format(doc,
                                       "%s has no training to compare: that takes two steps or "
                                       "more, each with a backward pass from a scalar loss.",
                                       self->script.path));
    }
    int64_t own_steps = gs_own_steps(runner, steps), ends[GS_CHECKPOINTS + 1];
    size_t count = gs_checkpoints(own_steps, ends);
    for (size_t i = 0; i < count && training.steps && ends[i] <= training.steps; i++) {
        training.curve[training.points++] = i ? mean(losses, ends[i - 1], ends[i]) : losses[0];
    }
    if (training.steps >= steps) {
        training.neutral_loss = mean(losses, own_steps, steps);
    }
    return training;
}
