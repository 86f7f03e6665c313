/* What `gradsan demo` shows without PyTorch. */
#ifndef GS_MODEL_STORY_H
#define GS_MODEL_STORY_H

#include "json/json.h"

/* A report whose `story` has live figures from the model on seeded data. It belongs to `doc`. Its
 * verdict is `inconclusive`, as no compiler was checked. NULL if memory ran out. */
gs_json *gs_demo_model_report(gs_json_doc *doc, gradsan_error *error);

#endif
