#include "repro/script.h"

#include "base/secret.h"
#include "io/own_files.h"
#include "render/escape.h"
#include "report/query.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* A longer script has single empty lines between its definitions. */
enum { SHORT_LINES = 40 };

/* How a case is run. */
typedef struct setting {
    const char *device;
    int64_t seed;
    int64_t steps; /* 0 for the short form, which suits a function with one output */
    bool is_random, finds_modules;
    const char *eager, *compiled;       /* what `run` is given for each side */
    const char *tree_leaves, *inductor; /* private names of PyTorch's */
} setting;

static setting read_setting(const gs_json *given) {
    setting read = {.device = gs_json_get_string(given, "device", ""),
                    .is_random = gs_json_get_bool(given, "is_random", false),
                    .finds_modules = gs_json_get_bool(given, "finds_modules", false),
                    .eager = gs_json_get_string(given, "eager", ""),
                    .compiled = gs_json_get_string(given, "compiled", ""),
                    .tree_leaves = gs_json_get_string(given, "tree_leaves", ""),
                    .inductor = gs_json_get_string(given, "inductor", "")};
    (void)gs_json_as_integer(gs_json_get(given, "seed"), &read.seed);
    (void)gs_json_as_integer(gs_json_get(given, "steps"), &read.steps);
    return read;
}

static const char *text_of(const gs_text *text) {
    return text->data ? text->data : "";
}

static void add_names(gs_text *out, const gs_json *names) {
    gs_text_add(out, "[");
    for (size_t i = 0; i < gs_json_count(names); i++) {
        gs_text_add(out, i ? ", " : "");
        gs_add_python_string(out, gs_json_as_string(gs_json_at(names, i), ""));
    }
    gs_text_add(out, "]");
}

/* ---- `case`, for a script that runs the original ---- */

static void add_demands(gs_text *out, const gs_script *script) {
    if (gs_json_count(script->left_out)) {
        gs_text_add(out, "# These were left out, as hidden or secret.\n"
                         "if missing := [name for name in ");
        add_names(out, script->left_out);
        gs_text_add(out, " if not (FOLDER / name).exists()]:\n"
                         "    print(\"First supply\", *missing, \"in\", FOLDER, file=sys.stderr)\n"
                         "    raise SystemExit(2)\n");
    }
    if (gs_json_count(script->masked)) {
        gs_text_add(out,
                    "\n\n"
                    "def explain(*error):\n"
                    "    sys.__excepthook__(*error)\n"
                    "    print(\"If that needs a secret, put it in place of " GS_MASK " in\", *");
        add_names(out, script->masked);
        gs_text_add(out, ", file=sys.stderr)\n"
                         "    sys.exit(2)\n"
                         "\n\n"
                         "sys.excepthook = explain\n");
    }
}

static void add_original(gs_text *out, const gs_script *script, int64_t seed) {
    gs_text_add(out, "FOLDER = Path(__file__).resolve().with_name(\"" GS_REPRO_COPIES "\")\n"
                     "sys.path.insert(0, str(FOLDER))\n");
    add_demands(out, script);
    gs_text_add(out, "\n\n"
                     "def original():\n"
                     "    \"\"\"Imports the case anew, in the folder that has its data.\"\"\"\n"
                     "    os.chdir(FOLDER)\n"
                     "    path = FOLDER / ");
    gs_add_python_string(out, script->case_name);
    gs_text_format(
        out,
        "\n"
        "    module = sys.modules[\"original_case\"] = types.ModuleType(\"original_case\")\n"
        "    module.__file__ = str(path)\n"
        "    exec(compile(path.read_bytes(), path, \"exec\"), vars(module))\n"
        "    return module\n"
        "\n\n"
        "def case(device):\n"
        "    module = original()\n"
        "    torch.manual_seed(%" PRId64 ")\n"
        "    random.seed(%" PRId64 ")\n"
        "    if \"numpy\" in sys.modules:\n"
        "        sys.modules[\"numpy\"].random.seed(%" PRId64 " %% 2**32)\n"
        "    return module.case(device)\n"
        "\n\n"
        "COMPILE = getattr(original(), \"COMPILE\", None) or {}",
        seed, seed, seed);
}

/* ---- `run`, up to what it returns ---- */

static void add_call_of_case(gs_text *out, const char *start, const setting *how) {
    gs_text_format(out, "%s = case(", start);
    gs_add_python_string(out, how->device);
    gs_text_add(out, ")\n");
}

static void add_making(gs_text *out, const setting *how) {
    if (!how->finds_modules) {
        add_call_of_case(out, "    function, args", how);
        gs_text_add(out, "    inputs = tensors(args)\n");
        return;
    }
    gs_text_add(out,
                "    made = []\n"
                "    noting = torch.nn.modules.module.register_module_parameter_registration_hook\n"
                "    with noting(lambda module, name, parameter: made.append(parameter)):\n");
    add_call_of_case(out, "        function, args", how);
    gs_text_add(out, "    if isinstance(function, torch.nn.Module):\n"
                     "        made = [*function.parameters(), *function.buffers()]\n"
                     "    inputs = tensors([args, made])\n");
}

static void add_run(gs_text *out, const setting *how) {
    if (how->steps) {
        gs_text_format(
            out,
            "def tensors(nest):\n"
            "    return [item for item in %s(nest) if torch.is_tensor(item)]\n"
            "\n\n"
            "def wide(tensor):\n"
            "    tensor = torch.zeros(()) if tensor is None else tensor.detach().cpu()\n"
            "    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)\n"
            "\n\n",
            how->tree_leaves);
    }
    gs_text_format(out, "def run(compile):\n    torch.manual_seed(%" PRId64 ")\n", how->seed);
    if (!how->steps) {
        add_call_of_case(out, "    function, inputs", how);
        gs_text_add(out, "    output = compile(function)(*inputs)\n"
                         "    output.backward(torch.randn(output.shape).to(output) if output.dim() "
                         "else None)\n");
        return;
    }
    add_making(out, how);
    gs_text_format(out,
                   "    step = compile(function)\n"
                   "    for seed in range(%" PRId64 "):\n"
                   "        for tensor in inputs:\n"
                   "            tensor.grad = None\n"
                   "        torch.manual_seed(seed)\n"
                   "        outputs = tensors(step(*args))\n"
                   "        torch.manual_seed(seed)\n"
                   "        tangents = [torch.randn(y.shape) if y.dim() else torch.ones(()) for y "
                   "in outputs]\n"
                   "        if pairs := [(y, t.to(y)) for y, t in zip(outputs, tangents) if "
                   "y.requires_grad]:\n"
                   "            torch.autograd.backward(*zip(*pairs))\n",
                   how->steps);
}

char *gs_repro_run_source(const char *setting_json, const char *watched, gradsan_error *error) {
    gs_json_doc *doc = gs_json_doc_new();
    const gs_json *given = gs_json_parse(doc, setting_json, strlen(setting_json), error);
    gs_text source = {0};
    if (given) {
        setting how = read_setting(given);
        add_run(&source, &how);
        gs_text_format(&source, "    return %s", watched);
    }
    gs_json_doc_free(doc);
    return given ? gs_text_take(&source, error) : NULL;
}

/* ---- The whole ---- */

/* The lines that compute `error`. */
static void add_measuring(gs_text *out, const gs_json *oracle, const setting *how) {
    const gs_json *summed = gs_list(oracle, "summed");
    size_t count = gs_json_count(summed);
    if (how->is_random) {
        gs_text_format(out, "    with %s.patch(fallback_random=True):\n    ", how->inductor);
    }
    gs_text_format(out,
                   "    eager, compiled = run(%s), run(%s)\n"
                   "    # Float64, or inputs moved by a rounding, change %s by %.2g at most.\n"
                   "    error = float((compiled - eager)",
                   how->eager, how->compiled, count ? "this sum" : "it",
                   gs_json_get_number(oracle, "floor", INFINITY));
    gs_text_add(out, count > 1 ? ".sum((" : count ? ".sum(" : "");
    for (size_t i = 0; i < count; i++) {
        gs_text_format(out, "%s%.0f", i ? ", " : "", gs_figure_at(summed, i));
    }
    gs_text_add(out, count > 1 ? "))" : count ? ")" : "");
    gs_text_format(out, ".norm() / %s)\n", how->steps ? "(eager.norm() + 1e-30)" : "eager.norm()");
}

/* All but the last lines, which judge `error` in the block that `opening` starts. */
static void add_program(gs_text *out, const gs_script *script, const char *heading,
                        const char *opening) {
    setting how = read_setting(gs_json_get(script->oracle, "setting"));
    gs_text_format(out, "\"\"\"%s\"\"\"\n\n", heading);
    if (script->case_name) {
        gs_text_add(
            out, "import os\nimport random\nimport sys\nimport types\nfrom pathlib import Path\n");
    }
    for (size_t i = 0; i < gs_json_count(script->imports); i++) {
        gs_text_format(out, "%s\n", gs_json_as_string(gs_json_at(script->imports, i), ""));
    }
    if (how.is_random || strstr(script->code, how.inductor)) {
        gs_text_format(out, "import %s\n", how.inductor);
    }
    gs_text_format(out, "\n\n%s", script->code);
    if (script->case_name) {
        add_original(out, script, how.seed);
    }
    gs_text_add(out, "\n\n\n");
    add_run(out, &how);
    gs_text_format(out, how.steps ? "    return wide(%s)" : "    return %s.double()",
                   gs_json_get_string(script->oracle, "watched", ""));
    gs_text_format(out, "\n\n\n%s\n", opening);
    add_measuring(out, script->oracle, &how);
}

static void add_compactly(gs_text *out, const char *text) {
    size_t lines = 0;
    for (const char *at = text; *at; at++) {
        lines += *at == '\n';
    }
    for (const char *gap = NULL; lines > SHORT_LINES && (gap = strstr(text, "\n\n\n"));) {
        gs_text_append(out, text, (size_t)(gap - text) + 2);
        text = gap + 3;
    }
    gs_text_add(out, text);
}

void gs_add_repro_script(gs_text *out, const gs_script *script) {
    if (!script->oracle) {
        gs_text_add(out, script->code);
        return;
    }
    gs_text text = {0}, label = {0}, limit = {0};
    add_program(&text, script,
                "Compares torch.compile with eager mode. Exits 1 while the fault is there.",
                "if __name__ == \"__main__\":");
    gs_add_visible(&label, gs_json_get_string(script->oracle, "description", ""), "");
    gs_text_add(&label, ": error");
    gs_json_write(&limit, gs_json_get(script->oracle, "limit"), false); /* whatever the locale */
    gs_text_add(&text, "    print(torch.__version__, ");
    gs_add_python_string(&text, text_of(&label));
    gs_text_format(&text,
                   ", f\"{error:.3g}, limit %s\")\n"
                   "    raise SystemExit(0 if error < %s else 1)\n",
                   text_of(&limit), text_of(&limit));
    add_compactly(out, text_of(&text));
    out->failed |= text.failed || label.failed || limit.failed;
    gs_text_free(&text);
    gs_text_free(&label);
    gs_text_free(&limit);
}

void gs_add_repro_test(gs_text *out, const gs_script *script) {
    if (!script->oracle) {
        gs_text_add(out, "\"\"\"Fails while the kernel has the fault. Run it with pytest.\"\"\"\n"
                         "\n"
                         "import subprocess\nimport sys\nfrom pathlib import Path\n"
                         "\n\n"
                         "def test_backward_agrees_with_forward():\n"
                         "    script = Path(__file__).with_name(\"" GS_REPRO_SCRIPT "\")\n"
                         "    assert subprocess.run([sys.executable, script]).returncode == 0\n");
        return;
    }
    add_program(out, script, "Fails while torch.compile has the fault. Run it with pytest.",
                "def test_compiled_agrees_with_eager():");
    gs_text_add(out, "    assert error < ");
    gs_json_write(out, gs_json_get(script->oracle, "limit"), false);
    gs_text_add(out, "\n");
}
