/* Matching and judging two sides, on runs that are made here from seeded weights. */
#include "conduct.h"
#include "experiment/sides/patterns.h"
#include "report/amend.h"

enum { STEPS = 4, ELEMENTS = 6000, MOST_PARTS = 40, MOST_SKETCHES = 2 * MOST_PARTS * (STEPS + 1) };

static uint16_t keys[ELEMENTS];

static double noise(uint32_t a, uint32_t b) {
    return gs_mix(gs_mix(a) + b) / (double)UINT32_MAX - 0.5;
}

/* The elements are cut into parameters at places that the seed chooses, but always at multiples of
 * 1,000. Gradients from element `spoiled` on are `times` as large. */
typedef struct way {
    uint32_t seed;
    int spoiled;
    double times, rounding;
    const char *precision;
} way;

static gs_sketch sketch_of(int start, int count, double *values) {
    gs_sketch_item item = {
        keys + start,  values ? (char *)(values + start) : NULL, NULL, NULL, count, GRADSAN_FLOAT64,
        sizeof(double)};
    gs_sketch sketch;
    CHECK(gs_sketch_list(&item, 1, &sketch, NULL));
    return sketch;
}

static int cut(way how, int *starts) {
    int count = 0;
    for (int at = 0; at < ELEMENTS; count++) {
        starts[count] = at;
        int next = at + 200 + (int)(gs_mix(how.seed + (uint32_t)at) % 900),
            round = at / 1000 * 1000 + 1000;
        at = next > round - 100 ? round : next;
    }
    starts[count] = ELEMENTS;
    return count;
}

static const gs_sketched_run *run_of(gs_experiment *experiment, way how) {
    gs_json_doc *doc = gs_doc(experiment);
    int starts[MOST_PARTS + 1], count = cut(how, starts);
    gs_stored_run stored = {gs_json_array(doc),
                            gs_allocate(experiment, MOST_SKETCHES, sizeof(gs_sketch)), 0};
    gs_json *calls =
        gs_report_list(doc, gs_json_push(doc, stored.processes, gs_json_object(doc)), "calls");
    double *values = gs_allocate(experiment, ELEMENTS, sizeof *values);
    for (int step = 0; step < STEPS; step++) {
        gs_json *call = gs_json_push(doc, calls, gs_json_object(doc));
        gs_json_set_integer(doc, call, "step", step);
        gs_json_set_string(doc, call, "precision", how.precision ? how.precision : "float32");
        for (int i = 0; i < count; i++) {
            gs_json_push(doc, gs_report_list(doc, call, "parameters"), gs_json_integer(doc, i));
            if (step == 0) {
                gs_json *label =
                    gs_json_push(doc, gs_report_list(doc, call, "new"), gs_json_object(doc));
                gs_json_set_string(doc, label, "name", gs_json_format(doc, "from %d", starts[i]));
                gs_json_set_string(doc, label, "dtype", "float32");
                gs_json_set_integer(doc, label, "count", starts[i + 1] - starts[i]);
                stored.sketches[stored.count] =
                    sketch_of(starts[i], starts[i + 1] - starts[i], NULL);
                stored.sketches[stored.count + 1] = stored.sketches[stored.count];
                stored.count += 2;
            }
        }
        for (int i = 0; i < ELEMENTS; i++) {
            values[i] = (noise((uint32_t)step, (uint32_t)i) +
                         how.rounding * noise(how.seed + 99 * (uint32_t)step + 9, (uint32_t)i)) *
                        (how.times != 0 && i >= how.spoiled ? how.times : 1);
        }
        for (int i = 0; i < 2 * count; i++) {
            int start = starts[i % count], length = starts[i % count + 1] - start;
            stored.sketches[stored.count++] = sketch_of(start, length, i < count ? values : NULL);
        }
    }
    gs_sketched_run *run = gs_allocate(experiment, 1, sizeof *run);
    CHECK(gs_sketched_run_of(doc, &stored, run, NULL));
    return run;
}

static const gs_sketched_run *floor_run(void *context, gradsan_dtype precision, bool wide,
                                        int *side) {
    (void)precision;
    *side = 0;
    return wide ? NULL : context;
}

/* The floor is cut as A is, and has this much noise. */
static gs_judged_sides judged(gs_experiment *experiment, way a, way b, double floor) {
    way moved = a;
    moved.rounding = floor;
    return gs_judge_sides(experiment, run_of(experiment, a), run_of(experiment, b), floor_run,
                          (void *)run_of(experiment, moved));
}

static bool passes(const gs_judged_sides *sides) {
    return sides->cells[GS_GRADIENT] && gs_first_wrong_step(sides, GS_GRADIENT) < 0 &&
           gs_first_wrong_step(sides, GS_UPDATE) < 0 && !sides->gap && !sides->unclear;
}

static gs_json *any_two_cuts_match_and_a_fault_stays_in_its_place(gs_experiment *experiment,
                                                                  const gs_json *options) {
    (void)options;
    for (uint32_t seed = 1; seed <= 12; seed++) {
        way a = {.seed = seed}, b = {.seed = 1000 * seed};
        gs_judged_sides same = judged(experiment, a, b, 1e-7);
        CHECK(passes(&same) && same.matching.count >= ELEMENTS / 1000);
        CHECK(!same.matching.unmatched[0].count && !same.matching.unmatched[1].count);
        b.spoiled = 5000;
        b.times = 1.003;
        gs_judged_sides other = judged(experiment, a, b, 1e-7);
        for (size_t i = 0; i < other.matching.count; i++) {
            const char *name = other.matching.matches[i]->sides[0].at[0]->name;
            bool is_spoiled = strtol(name + strlen("from "), NULL, 10) >= b.spoiled;
            CHECK(gs_judged_at(&other, GS_GRADIENT, 0, i)->verdict ==
                  (is_spoiled ? GRADSAN_WARN : GRADSAN_PASS));
        }
        CHECK_HAS(gs_pattern_of(gs_doc(experiment), &other, GS_GRADIENT).message, "1.003 times");
    }
    return NULL;
}

static gs_json *half_precision_is_neither_accused_nor_believed(gs_experiment *experiment,
                                                               const gs_json *options) {
    (void)options;
    way a = {.seed = 1, .precision = "bfloat16"}, b = a;
    b.rounding = 0.03;
    gs_judged_sides noisy = judged(experiment, a, b, 0.03);
    CHECK(passes(&noisy) && !noisy.wants_float32);

    b.times = 1.05; /* Its distance is two floors, but its scale stands out. */
    gs_judged_sides scaled = judged(experiment, a, b, 0.03);
    CHECK(gs_first_wrong_step(&scaled, GS_GRADIENT) == 0);

    static const double unclear[][2] = {{0.06, 0.03}, {0.22, 0.18}, {0.5, 0.5}}; /* error, floor */
    for (size_t i = 0; i < GS_COUNT(unclear); i++) {
        b = (way){.seed = 1, .precision = "bfloat16", .rounding = unclear[i][0]};
        gs_judged_sides sides = judged(experiment, a, b, unclear[i][1]);
        CHECK(!passes(&sides) && sides.wants_float32 &&
              gs_first_wrong_step(&sides, GS_GRADIENT) < 0);
    }
    return NULL;
}

static void threads_do_not_change_a_sketch(void) {
    enum { COUNT = 3000000 };
    uint16_t *many = malloc(COUNT * sizeof *many);
    float *values = malloc(COUNT * sizeof *values);
    gs_sketch sketches[2] = {0};
    for (uint32_t i = 0; many && values && i < COUNT; i++) {
        many[i] = (uint16_t)gs_mix(i);
        values[i] = (float)noise(1, i);
    }
    gs_sketch_item item = {many, (char *)values, NULL, NULL, COUNT, GRADSAN_FLOAT32, sizeof(float)};
    for (int i = 0; many && values && i < 2; i++) {
        CHECK(setenv("GRADSAN_THREADS", i ? "5" : "1", 1) == 0 &&
              gs_sketch_list(&item, 1, &sketches[i], NULL));
    }
    CHECK(sketches[0].squares > 0 && sketches[0].squares == sketches[1].squares &&
          gs_same_keys(&sketches[0], &sketches[1]));
    item.dtype = GRADSAN_INT32;
    CHECK(!gs_sketch_list(&item, 1, sketches, NULL));
    free(many);
    free(values);
}

int main(void) {
    for (uint32_t i = 0; i < ELEMENTS; i++) {
        keys[i] = (uint16_t)(0x3a00 + gs_mix(i) % 0x500);
    }
    conduct(any_two_cuts_match_and_a_fault_stays_in_its_place);
    conduct(half_precision_is_neither_accused_nor_believed);
    threads_do_not_change_a_sketch();
    return check_result();
}
