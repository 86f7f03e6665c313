#include "steps/counter.h"

enum {
    FIRST_STEPS = 3,
    LONGEST_PERIOD = 1024,
    MOST_PASSES = 4096, /* of one step. A job that has no optimizer never ends its first. */
    REPEATS =
        2 /* A script may take one more step with no pass, say to make an optimizer's state. */
};

static const char UNHEARD_PASSES[] =
    "An optimizer was given gradients from no backward pass that gradsan saw, so its kernels "
    "and its steps were not checked. That happens when a script calls autograd's engine itself, or "
    "uses torch.func. Check once with loss.backward().";

bool gs_step_is_due(int64_t step, int64_t every) {
    if (step < FIRST_STEPS || every > 0) {
        return step < FIRST_STEPS || step % every == 0;
    }
    int64_t power = 4;
    while (power < step && power < LONGEST_PERIOD) {
        power *= 4;
    }
    return step % power == 0;
}

int64_t gs_steps_current(const gs_step_counter *counter) {
    return counter->has_optimizer ? counter->steps : counter->finished_passes;
}

int64_t gs_steps_seen(const gs_step_counter *counter) {
    return counter->has_optimizer ? counter->steps + (counter->passes > 0) : counter->all_passes;
}

bool gs_steps_begin_pass(gs_step_counter *counter, bool is_inner, bool can_afford) {
    counter->passes += !is_inner;
    counter->all_passes += !is_inner;
    bool stops = counter->is_due && (counter->passes > MOST_PASSES || !can_afford);
    counter->is_due = counter->is_due && !stops;
    return stops;
}

bool gs_steps_on_update(gs_step_counter *counter, gs_optimizer_history *history,
                        bool has_gradients) {
    counter->has_optimizer = counter->has_heard_optimizer = true;
    bool is_repeat = history->passes == counter->all_passes && has_gradients;
    history->steps++;
    history->passes = counter->all_passes;
    history->repeats = is_repeat ? history->repeats + 1 : 0;
    if (is_repeat && !counter->passes && (history->repeats > 1 || !counter->all_passes)) {
        counter->passes = 1; /* It is a step all the same. */
    }
    return history->repeats >= REPEATS && history->steps > counter->all_passes &&
           !counter->has_missed_passes;
}

char *gs_steps_miss_passes(gs_step_counter *counter, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *facts = gs_json_array(doc);
    counter->has_missed_passes = true;
    gs_add_note(doc, facts, UNHEARD_PASSES, true);
    return gs_json_result(doc, facts, error);
}

void gs_steps_end_step(gs_step_counter *counter, bool can_afford) {
    counter->steps++;
    counter->passes = 0;
    counter->was_due = counter->is_due;
    counter->is_due = can_afford && gs_step_is_due(counter->steps, counter->every);
}

char *gs_steps_checked(const gs_step_counter *counter, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *facts = gs_json_array(doc), *fact = gs_json_push(doc, facts, gs_json_object(doc));
    gs_json_set_string(doc, fact, "fact", "StepSeen");
    gs_json_set(doc, fact, "rules", gs_rule_mechanisms(doc, counter->rules));
    return gs_json_result(doc, facts, error);
}

char *gs_steps_conclude(const gs_step_counter *counter, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *facts = gs_json_array(doc);
    if (counter->steps > 0 && !counter->all_passes) {
        gs_add_note(doc, facts, UNHEARD_PASSES, true);
    }
    if (counter->has_optimizer && !counter->has_heard_optimizer) {
        gs_add_undecided(doc, facts,
                         "what the optimizer is given, as its step is compiled or not called");
    }
    return gs_json_result(doc, facts, error);
}
