#include "check.h"
#include "judge/measure.h"

int main(void) {
    /* Plain and unclear, a sum that is clear, a plain one that is ample, and a sum that is more so.
     */
    const gs_measure measures[] = {
        {0.3, 0.1, 0, true}, {0.2, 0.01, 1, true}, {0.4, 0.01, 0, false}, {0.9, 0.001, 1, true}};
    double limit = 0;
    CHECK(gs_choose_measure(measures, 1, false, &limit) == -1);
    CHECK(gs_choose_measure(measures, 2, true, &limit) == 0 && limit == 0.15);
    CHECK(gs_choose_measure(measures, 2, false, &limit) == 1 && limit > 0.04 && limit < 0.05);
    CHECK(gs_choose_measure(measures, 4, false, &limit) == 2);
    CHECK(gs_choose_measure(&(gs_measure){NAN, 0.01, 0, true}, 1, false, &limit) == 0);
    CHECK(limit == 0.1);
    return check_result();
}
