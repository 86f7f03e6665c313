#include "experiment/sides/match.h"

#include "base/array.h"
#include "experiment/sides/equal_sums.h"
#include "report/query.h"

/* The cosine from which two gradients may be of one parameter. */
#define ALIKE 0.5

typedef struct matcher {
    gs_experiment *experiment;
    gs_matching *result;
    gs_match **owners[GS_SIDES]; /* each parameter's match, or NULL */
    bool trusts_names;
} matcher;

static const gs_model *model_of(const matcher *self, int side) {
    return &self->result->models[side];
}

static gs_match **owner_of(const matcher *self, int side, const gs_model_parameter *one) {
    return &self->owners[side][one - model_of(self, side)->parameters];
}

/* The next parameter that has no match, or NULL. Start from NULL. */
static gs_model_parameter *next_free(const matcher *self, int side, gs_model_parameter *one) {
    const gs_model *model = model_of(self, side);
    for (one = one ? one + 1 : model->parameters; one < model->parameters + model->count; one++) {
        if (!*owner_of(self, side, one)) {
            return one;
        }
    }
    return NULL;
}

#define EACH_FREE(one, self, side)                                                                 \
    for (gs_model_parameter * (one) = NULL; ((one) = next_free(self, side, one));)

static void append(gs_experiment *experiment, gs_members *members, gs_model_parameter *one) {
    if (!(members->count & (members->count - 1))) { /* The capacity is a power of two. */
        gs_model_parameter **grown = gs_allocate(experiment, 2 * members->count + 1, sizeof *grown);
        for (size_t i = 0; i < members->count; i++) {
            grown[i] = members->at[i];
        }
        members->at = grown;
    }
    members->at[members->count++] = one;
}

static void join(matcher *self, gs_match *match, int side, gs_model_parameter *one) {
    append(self->experiment, &match->sides[side], one);
    *owner_of(self, side, one) = match;
}

static gs_match *new_match(matcher *self) {
    return self->result->matches[self->result->count++] =
               gs_allocate(self->experiment, 1, sizeof(gs_match));
}

static void pair(matcher *self, gs_model_parameter *a, gs_model_parameter *b) {
    gs_match *match = new_match(self);
    join(self, match, 0, a);
    join(self, match, 1, b);
}

static bool are_equal(const gs_model_parameter *a, const gs_model_parameter *b) {
    return a->count == b->count && gs_same_keys(&a->fingerprint, &b->fingerprint);
}

/* ---- One with one ---- */

/* NULL unless exactly one parameter of that side equals it. */
static gs_model_parameter *only_equal(const matcher *self, int side, const gs_model_parameter *to) {
    gs_model_parameter *found = NULL;
    size_t count = 0;
    EACH_FREE(one, self, side) {
        if (are_equal(one, to)) {
            found = one;
            count++;
        }
    }
    return count == 1 ? found : NULL;
}

static void pair_the_unmistakable(matcher *self) {
    self->trusts_names = true;
    EACH_FREE(a, self, 0) {
        gs_model_parameter *b = a->is_constant ? NULL : only_equal(self, 1, a);
        if (b && only_equal(self, 0, a)) {
            self->trusts_names &= strcmp(a->name, b->name) == 0;
            pair(self, a, b);
        }
    }
}

static double order_of(const gs_model_parameter *one) {
    return one ? gs_figure(one->pieces[0].piece->label, "order") : NAN;
}

/* Whether parameters that start equal are used in the same order as their namesakes. */
static bool names_keep_order(const matcher *self) {
    const gs_model *ours = model_of(self, 0);
    double *theirs = gs_allocate(self->experiment, ours->count + 1, sizeof *theirs);
    for (size_t i = 0; i < ours->count; i++) {
        const gs_model_parameter *one = &ours->parameters[i];
        theirs[i] = order_of(gs_parameter_of_model(model_of(self, 1), one->name));
        for (size_t j = 0; j < i; j++) {
            if (are_equal(one, &ours->parameters[j]) &&
                (order_of(one) - order_of(&ours->parameters[j])) * (theirs[i] - theirs[j]) < 0) {
                return false;
            }
        }
    }
    return true;
}

static bool have_one_value(const gs_model_parameter *a, const gs_model_parameter *b) {
    bool same = a->is_constant && b->is_constant;
    for (int i = 0; same && i < GS_KEYED_BUCKETS; i++) {
        same = a->fingerprint.keyed[i] / (double)a->count ==
               b->fingerprint.keyed[i] / (double)b->count;
    }
    return same;
}

/* Whether two constants are equal, if need be by taking ranks for shards. */
static bool reconcile(gs_model_parameter *a, gs_model_parameter *b) {
    if (!have_one_value(a, b) || a->count == b->count) {
        return are_equal(a, b);
    }
    gs_model_parameter *smaller = a->count < b->count ? a : b, *larger = smaller == a ? b : a;
    double all = (double)smaller->count * smaller->copies;
    if (larger->copies > 1 && all == (double)larger->count * larger->copies && all < 1e18) {
        (void)gs_take_for_shards(larger, (int64_t)all);
    }
    return gs_take_for_shards(smaller, larger->count);
}

static void pair_by_name(matcher *self) {
    EACH_FREE(a, self, 0) {
        gs_model_parameter *b = gs_parameter_of_model(model_of(self, 1), a->name);
        if (b && !*owner_of(self, 1, b) && reconcile(a, b)) {
            pair(self, a, b);
        }
    }
}

/* The cosine of their gradients, over all steps. */
static double likeness(const matcher *self, gs_members a, gs_members b) {
    double product = 0, squares[GS_SIDES] = {0, 0};
    for (int64_t step = 0;
         step < model_of(self, 0)->run->steps && step < model_of(self, 1)->run->steps; step++) {
        gs_sketch ours = gs_replica_of(a, GS_GRADIENT, step, 0).sketch;
        gs_sketch theirs = gs_replica_of(b, GS_GRADIENT, step, 0).sketch;
        const double *x = a.at[0]->is_constant ? ours.folded : ours.keyed;
        const double *y = a.at[0]->is_constant ? theirs.folded : theirs.keyed;
        int length = a.at[0]->is_constant ? GS_FOLDED_BUCKETS : GS_KEYED_BUCKETS;
        for (int i = 0; i < length && isfinite(ours.squares + theirs.squares); i++) {
            product += x[i] * y[i];
            squares[0] += x[i] * x[i];
            squares[1] += y[i] * y[i];
        }
    }
    double cosine = product / sqrt(squares[0] * squares[1]);
    return isfinite(cosine) ? cosine : 0;
}

typedef struct candidate {
    double unlikeness;
    gs_model_parameter *a, *b;
} candidate;

static int by_likeness(const void *left, const void *right) {
    const candidate *x = left, *y = right;
    int order = gs_ascending(&x->unlikeness, &y->unlikeness);
    order = order ? order : (x->a > y->a) - (x->a < y->a);
    return order ? order : (x->b > y->b) - (x->b < y->b);
}

/* Among those that are left and start equal. Gradients that are not alike leave it to their order.
 */
static void pair_by_gradient(matcher *self, bool of_constants) {
    size_t count = 0;
    EACH_FREE(a, self, 0) {
        EACH_FREE(b, self, 1) {
            count += a->is_constant == of_constants && are_equal(a, b);
        }
    }
    candidate *all = gs_allocate(self->experiment, count + 1, sizeof *all), *next = all;
    EACH_FREE(a, self, 0) {
        EACH_FREE(b, self, 1) {
            if (a->is_constant == of_constants && are_equal(a, b)) {
                gs_model_parameter *both[] = {a, b};
                double cosine = likeness(self, (gs_members){both, 1}, (gs_members){both + 1, 1});
                *next++ = (candidate){cosine > ALIKE ? 1 - cosine : 1, a, b};
            }
        }
    }
    qsort(all, count, sizeof *all, by_likeness);
    for (const candidate *one = all; one < next; one++) {
        if (!*owner_of(self, 0, one->a) && !*owner_of(self, 1, one->b)) {
            pair(self, one->a, one->b);
        }
    }
}

/* ---- Several with several ---- */

/* Sums that start equal were paired in their order, and change partners if that fits far better. */
static void trade_partners(matcher *self, gs_match *x, gs_match *y) {
    gs_sketch ours = gs_fingerprint_of(x->sides[0]), theirs = gs_fingerprint_of(y->sides[0]);
    if (gs_same_keys(&ours, &theirs) && likeness(self, x->sides[0], y->sides[1]) >
                                            fmax(likeness(self, x->sides[0], x->sides[1]), ALIKE)) {
        gs_members first = x->sides[1];
        x->sides[1] = y->sides[1];
        y->sides[1] = first;
        for (size_t i = 0; i < x->sides[1].count + first.count; i++) {
            bool is_first = i < first.count;
            *owner_of(self, 1, is_first ? first.at[i] : x->sides[1].at[i - first.count]) =
                is_first ? y : x;
        }
    }
}

/* The list takes from the side that has got less far, so that partners are near each other. */
static void match_sums(matcher *self) {
    size_t most = model_of(self, 0)->count + model_of(self, 1)->count + 1, count = 0;
    gs_summand *summands = gs_allocate(self->experiment, most, sizeof *summands);
    gs_model_parameter **listed = gs_allocate(self->experiment, most, sizeof *listed);
    gs_model_parameter *next[] = {next_free(self, 0, NULL), next_free(self, 1, NULL)};
    for (double reached[] = {0, 0}; next[0] || next[1];) {
        int side = !next[0] || (next[1] && reached[1] < reached[0]);
        if (!next[side]->is_constant) {
            reached[side] += (double)next[side]->count;
            listed[count] = next[side];
            summands[count++] = (gs_summand){&next[side]->fingerprint, side, 0};
        }
        next[side] = next_free(self, side, next[side]);
    }
    size_t first = self->result->count;
    for (size_t sets = gs_find_equal_sums(self->experiment, summands, count); sets; sets--) {
        (void)new_match(self);
    }
    for (size_t i = 0; i < count; i++) {
        if (summands[i].set) {
            join(self, self->result->matches[first + summands[i].set - 1], summands[i].side,
                 listed[i]);
        }
    }
    for (size_t i = first; !self->trusts_names && i < self->result->count; i++) {
        for (size_t j = i + 1; j < self->result->count; j++) {
            trade_partners(self, self->result->matches[i], self->result->matches[j]);
        }
    }
}

/* The constant whose name has "bias" where this one's has "weight", if it is free; else NULL. */
static gs_model_parameter *bias_of(const matcher *self, int side,
                                   const gs_model_parameter *weight) {
    const char *name = weight->name, *dot = strrchr(name, '.');
    const char *word = strstr(dot ? dot : name, "weight");
    gs_model_parameter *bias =
        word ? gs_parameter_of_model(model_of(self, side),
                                     gs_json_format(gs_doc(self->experiment), "%.*sbias%s",
                                                    (int)(word - name), name,
                                                    word + strlen("weight")))
             : NULL;
    return bias && bias->is_constant && !*owner_of(self, side, bias) ? bias : NULL;
}

static double elements_of(gs_members members) {
    double count = 0;
    for (size_t i = 0; i < members.count; i++) {
        count += (double)members.at[i]->count;
    }
    return count;
}

/* A fused weight has a fused bias. Those of the smaller side may be shards. */
static void match_biases_of(matcher *self, const gs_match *weights) {
    gs_members biases[GS_SIDES] = {{0}, {0}};
    for (int side = 0; side < GS_SIDES; side++) {
        for (size_t i = 0; i < weights->sides[side].count; i++) {
            gs_model_parameter *bias = bias_of(self, side, weights->sides[side].at[i]);
            if (!bias || (biases[0].count && !have_one_value(bias, biases[0].at[0]))) {
                return;
            }
            append(self->experiment, &biases[side], bias);
        }
    }
    if (biases[0].count == 1 && biases[1].count == 1) {
        (void)reconcile(biases[0].at[0], biases[1].at[0]);
    }
    int smaller = elements_of(biases[1]) < elements_of(biases[0]);
    double times = elements_of(biases[!smaller]) / elements_of(biases[smaller]);
    for (size_t i = 0; times > 1 && times == floor(times) && i < biases[smaller].count; i++) {
        gs_model_parameter *bias = biases[smaller].at[i];
        (void)gs_take_for_shards(bias, (int64_t)fmin((double)bias->count * times, 1e18));
    }
    gs_match *match = elements_of(biases[0]) == elements_of(biases[1]) ? new_match(self) : NULL;
    for (int side = 0; match && side < GS_SIDES; side++) {
        for (size_t i = 0; i < biases[side].count; i++) {
            join(self, match, side, biases[side].at[i]);
        }
    }
}

/* How many more weights of that bucket the other side of the match has. */
static double shortfall(const gs_match *match, int side, int bucket) {
    return gs_fingerprint_of(match->sides[!side]).keyed[bucket] -
           gs_fingerprint_of(match->sides[side]).keyed[bucket];
}

/* A flat buffer holds constants too. Each goes to the nearest match that lacks it. */
static void fill_buffers(matcher *self, int side) {
    const gs_model *model = model_of(self, side);
    EACH_FREE(one, self, side) {
        int bucket = one->fingerprint.keyed[GS_BUCKET_OF_1] ? GS_BUCKET_OF_1 : GS_BUCKET_OF_0;
        ptrdiff_t place = one - model->parameters, count = (ptrdiff_t)model->count;
        bool fits = one->fingerprint.keyed[bucket] == (double)one->count;
        for (ptrdiff_t turn = 2; fits && turn < 2 * count; turn++) {
            ptrdiff_t other = turn % 2 ? place + turn / 2 : place - turn / 2;
            gs_match *match = other >= 0 && other < count ? self->owners[side][other] : NULL;
            if (match && shortfall(match, side, bucket) >= (double)one->count) {
                join(self, match, side, one);
                break;
            }
        }
    }
}

/* A weight that one side ties, the other may hold twice. Each copy must then agree. */
static void match_second_copies(matcher *self, int side) {
    size_t count = self->result->count;
    EACH_FREE(one, self, side) {
        for (size_t i = 0; i < count && !one->is_constant && !*owner_of(self, side, one); i++) {
            const gs_match *first = self->result->matches[i];
            if (first->sides[side].count == 1 && are_equal(one, first->sides[side].at[0])) {
                gs_match *match = new_match(self);
                match->sides[!side] = first->sides[!side];
                match->tied_to = first;
                join(self, match, side, one);
            }
        }
    }
}

gs_matching gs_match_runs(gs_experiment *experiment, const gs_sketched_run *a,
                          const gs_sketched_run *b) {
    gs_matching result = {.models = {gs_model_of(experiment, a), gs_model_of(experiment, b)}};
    matcher self = {.experiment = experiment, .result = &result};
    result.matches = gs_allocate(experiment, a->count + b->count + 1, sizeof(gs_match *));
    for (int side = 0; side < GS_SIDES; side++) {
        self.owners[side] =
            gs_allocate(experiment, result.models[side].count + 1, sizeof(gs_match *));
    }
    pair_the_unmistakable(&self);
    self.trusts_names &= names_keep_order(&self);
    if (self.trusts_names) {
        pair_by_name(&self);
    }
    size_t first_of_sums = result.count;
    pair_by_gradient(&self, false);
    match_sums(&self);
    for (size_t i = self.trusts_names ? first_of_sums : 0, count = result.count; i < count; i++) {
        match_biases_of(&self, result.matches[i]);
    }
    pair_by_gradient(&self, true);
    pair_by_name(&self); /* Only a name tells of constants that are shards. */
    for (int side = 0; side < GS_SIDES; side++) {
        fill_buffers(&self, side);
        match_second_copies(&self, side);
        EACH_FREE(one, &self, side) {
            append(experiment, &result.unmatched[side], one);
        }
    }
    gs_lay_out_matches(experiment, &result);
    return result;
}
