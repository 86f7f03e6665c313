#include "render/kernel_script.h"

#include "judge/wording.h"
#include "tensor/dtype.h"

static const char SCRIPT[] =
    "\"\"\"Shows a fault in {subject}, and exits 1 while that is there.\"\"\"\n"
    "\n"
    "{imports}\n"
    "import contextlib\n"
    "from pathlib import Path\n"
    "from typing import Any\n"
    "\n"
    "import torch\n"
    "\n"
    "{definitions}\n"
    "\n"
    "\n"
    "def kernel({formals}):\n"
    "    return {call}\n"
    "\n"
    "\n"
    "{measures}\n"
    "\n"
    "\n"
    "DEVICE = {device}\n"
    "SAVED = torch.load(Path(__file__).with_name({file}), DEVICE)\n"
    "INPUTS = [one.requires_grad_(varied) for one, varied in "
    "zip(SAVED.values(), {varied})]\n"
    "AUTOCAST = {autocast}\n"
    "OUTPUTS = {outputs}  # those that get a gradient\n"
    "LIMIT = {limit}\n"
    "\n"
    "\n"
    "def case(device):\n"
    "    return (lambda *inputs: forward([x.clone() for x in inputs])), tuple(INPUTS)\n"
    "\n"
    "\n"
    "if __name__ == \"__main__\":\n"
    "    error = {measure}()\n"
    "    print(f\"torch {torch.__version__} {measure}: error {error:.3g}, limit {LIMIT}\")\n"
    "    raise SystemExit(not error <= LIMIT)\n";

char *gs_kernel_script(const char *parts_json, gradsan_dtype precision, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    gs_json *parts = gs_json_argument(doc, parts_json);
    gs_json_set_string(doc, parts, "limit", gs_is_low_precision(precision) ? "0.01" : "0.001");
    gs_text script = {.failed = !parts || gs_json_failed(doc)};
    gs_text_fill(&script, SCRIPT, parts);
    gs_json_doc_free(doc);
    return gs_text_take(&script, error);
}
