/* Judges two float32 kernels for the gradient of sum(x^3) / 3 against a float64 reference.
 *
 *     cc judge.c $(pkg-config --cflags --libs gradsan) -o judge && ./judge
 */
#include <gradsan.h>

#include <stdio.h>

enum { COUNT = 1000, BLOCK = 64 };

static bool judge(const char *name, const float *gradient, const double *exact) {
    gradsan_view value = gradsan_vector(gradient, GRADSAN_FLOAT32, COUNT);
    gradsan_view reference = gradsan_vector(exact, GRADSAN_FLOAT64, COUNT);
    gradsan_stats stats;
    gradsan_error error;
    if (!gradsan_compare(&value, &reference, &stats, &error)) {
        (void)fprintf(stderr, "%s\n", error.message);
        return false;
    }
    gradsan_verdict verdict = gradsan_judge(&stats, 0, GRADSAN_FLOAT32);
    printf("%s: %s (error %.2g, worst at %lld)\n", name, gradsan_verdict_name(verdict), stats.error,
           (long long)stats.max_index);
    return true;
}

int main(void) {
    double exact[COUNT];
    float plain[COUNT], blocked[COUNT];
    for (int i = 0; i < COUNT; i++) {
        float x = (float)i / COUNT;
        exact[i] = (double)x * x;
        plain[i] = x * x;
        /* This kernel forgets the elements after its last full block. */
        blocked[i] = i < COUNT / BLOCK * BLOCK ? x * x : 0;
    }
    return judge("plain", plain, exact) && judge("blocked", blocked, exact) ? 0 : 1;
}
