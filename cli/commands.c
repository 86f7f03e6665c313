#include "commands.h"

#include <string.h>

#define FLAG(variable, flag, value, value_kind, ...)                                               \
    static const gs_parameter variable = {                                                         \
        .name = (flag), .placeholder = (value), .kind = GS_VALUE_##value_kind, __VA_ARGS__}
#define OPERAND(variable, ...) FLAG(variable, __VA_ARGS__, .operand = true)

FLAG(json, "json", "FILE", OUTPUT, .help = "Save the report as JSON");
FLAG(html, "html", "FILE", OUTPUT, .help = "Save the report as one self-contained page");
FLAG(junit, "junit", "FILE", OUTPUT, .help = "Save the report as JUnit XML");
FLAG(strict, "strict", NULL, NONE, .help = "Exit 1 on a warning too");
#define REPORT_FLAGS &json, &html, &junit, &strict

FLAG(device, "device", "DEVICE", TEXT, .help = "cpu, cuda or cuda:N (default: CUDA if present)");
FLAG(seed, "seed", "N", WHOLE, .help = "The random seed (default: 0)");
FLAG(timeout, "timeout", "SECONDS", SECONDS,
     .help = "Stop after this long, and report what was found");
#define TORCH_FLAGS &device, &seed, &timeout, REPORT_FLAGS

OPERAND(case_file, "case", "CASE.py", SOURCE, .required = true, .unless = "script",
        .help = "Defines case(device), which returns a function or module and its arguments");
FLAG(trainer, "script", "SCRIPT.py", WORD, .last = true,
     .help = "A training script in place of CASE.py. It runs several times, and what it writes is "
             "thrown away. All arguments after it go to the script");
OPERAND(trainers_arguments, "arguments", "ARG", WORD, .repeats = true, .help = NULL);
FLAG(scripts_steps, "steps", "N", POSITIVE,
     .help = "Stop a script after N optimizer steps (default: 8)");
FLAG(
    writable, "writable", "DIR", TEXT, .repeats = true,
    .help =
        "Let a script really write below this folder; with /, your files are not protected at all");
#define SUBJECT &case_file, &trainer, &trainers_arguments, &writable
#define SUBJECT_USAGE "[OPTION...] (CASE.py | --script SCRIPT.py [ARG...])"
FLAG(same_as, "same-as", "OTHER.py", SOURCE, .help = "Another case whose gradients must be equal");
FLAG(explain, "explain", NULL, NONE, .help = "Find the stage and the line, and prove the cause");
FLAG(all, "all", NULL, NONE, .help = "Try every cure, even after one has worked");
FLAG(steps, "steps", "N", POSITIVE, .help = "Training steps in each run");
FLAG(seeds, "seeds", "N", POSITIVE, .help = "How many seeds to train with");
FLAG(output, "output", "DIR", FOLDER, .letter = 'o', .required = true,
     .help = "The folder to write the files to");
FLAG(budget, "budget", "SECONDS", SECONDS, .help = "How long to spend shrinking");
FLAG(python, "python", "EXE", TEXT, .repeats = true, .help = "An interpreter that has PyTorch");
FLAG(torch, "torch", "LIST", TEXT, .help = "PyTorch versions to install, as in 2.10.0,2.14.1");
FLAG(sweep, "sweep", NULL, NONE,
     .help = "Also test which operators make forward and backward round a value differently");
FLAG(baseline, "baseline", "OLD.json", SOURCE,
     .help = "Exit 1 on a fault that this earlier audit did not find");
FLAG(accepted, "baseline", "OLD.json", SOURCE,
     .help = "Accept the findings of this report, and fail only on new ones");
FLAG(jobs, "jobs", "N", POSITIVE, .help = "Cases to run at once");
FLAG(only, "only", "ID", TEXT, .repeats = true, .help = "Test just the known fault with this name");

OPERAND(script, "script", "COMMAND", WORD, .last = true,
        .help = "A Python script, or any command that starts Python");
OPERAND(arguments, "arguments", "ARG", WORD, .repeats = true, .help = "Its own arguments");
FLAG(module, "module", "MODULE", TEXT, .letter = 'm', .last = true,
     .help = "Run a module, as python -m does");
FLAG(every, "every", "N", POSITIVE,
     .help = "Check every Nth training call of a graph (default: as often as costs little time)");
FLAG(kernels, "kernels", NULL, NONE,
     .help = "Run each hand-written forward and backward again, on copies, to check it");
FLAG(trust, "trust", "NAME", TEXT, .repeats = true,
     .help = "Take this kernel or operator as right, so that a pass does not need it checked");
FLAG(halt, "halt", NULL, NONE, .help = "Stop the script at the first fault");
FLAG(dump, "dump", "DIR", FOLDER,
     .help = "Save the faulty graph and its tensors as a CASE.py for `check` and `fix`");
FLAG(cure, "cure", "NAME", TEXT, .repeats = true,
     .help = "Apply a cure of `fix`, such as pin, to every compile");

OPERAND(side_a, "a", "A", INPUT, .required = true, .help = "The tensors that you trust");
OPERAND(side_b, "b", "B", INPUT, .required = true, .help = "The tensors to check");
FLAG(reference, "reference", "R", INPUT,
     .help = "More precise tensors; B may then be about as far from them as A is");
OPERAND(first_way, "a", "A", WORD, .required = true,
        .help = "The way that you trust: a command in one string, or a record");
OPERAND(second_way, "b", "B", WORD, .required = true, .help = "The way to check, in the same form");
OPERAND(recorded_way, "a", "COMMAND", WORD, .required = true, .help = "A command in one string");
FLAG(compared_steps, "steps", "N", POSITIVE,
     .help = "Stop a command after N optimizer steps, over all its processes in turn (default: 8)");
FLAG(record_file, "output", "FILE", RECORD, .letter = 'o', .required = true,
     .help = "The record to write");
OPERAND(files, "files", "FILE.json", SOURCE, .required = true, .repeats = true,
        .help = "A report saved with --json");

const gs_command gs_commands[] = {
    {.name = "check",
     .handler = gs_cli_delegate,
     .usage = SUBJECT_USAGE,
     .summary = "Check a few steps thoroughly, and explain a fault",
     .description =
         "Runs a few steps under torch.compile, and tells wrong gradients from rounding. "
         "Exits 1 if there is a fault.",
     .example = "--explain --script train.py --lr 3e-4",
     .parameters = {SUBJECT, &scripts_steps, &same_as, &explain, &trust, &accepted, TORCH_FLAGS},
     .accepts = true},
    {.name = "run",
     .handler = gs_cli_run,
     .usage = "[OPTION...] (SCRIPT.py | -m MODULE | -- COMMAND) [ARG...]",
     .summary = "Check an unmodified training job as it trains",
     .description =
         "Runs the script or command, and checks the gradients and updates of each Python "
         "process below it, eager or compiled. Options go first. Exits with the job's "
         "own status if that is not 0, else 1 if there is a fault.",
     .example = "--json run.json -- torchrun --nproc-per-node 8 train.py",
     .parameters = {&script, &arguments, &module, &every, &kernels, &trust, &halt, &dump, &cure,
                    &accepted, REPORT_FLAGS},
     .accepts = true},
    {.name = "compare",
     .handler = gs_cli_delegate,
     .usage = "[OPTION...] A B",
     .summary = "Tell whether two ways to train give the same gradients and updates",
     .description =
         "Runs a few steps of two unedited commands, matches their parameters, and tells "
         "a difference from rounding. What they write is thrown away. Exits 1 if there "
         "is a fault.",
     .example = "'python train.py' 'torchrun --nproc-per-node 2 train.py'",
     .parameters = {&first_way, &second_way, &compared_steps, &writable, &seed, &timeout,
                    REPORT_FLAGS}},
    {.name = "record",
     .handler = gs_cli_delegate,
     .usage = "[OPTION...] -o FILE COMMAND",
     .summary = "Save a run, to `compare` with later or on another machine",
     .description =
         "Runs a few steps of the command twice, and saves small fingerprints of its gradients and "
         "updates. The file holds no tensor. What the command writes is thrown away.",
     .example = "-o before.gradsan 'python train.py'",
     .parameters = {&recorded_way, &record_file, &compared_steps, &writable, &seed, &timeout}},
    {.name = "fix",
     .handler = gs_cli_delegate,
     .usage = SUBJECT_USAGE,
     .summary = "Find the cheapest cure for a fault of the compiler",
     .description = "Recommends the cheapest cure that passes the full check. Exits 1 if there is "
                    "a fault and no cure.",
     .example = "case.py",
     .parameters = {SUBJECT, &scripts_steps, &all, TORCH_FLAGS}},
    {.name = "converge",
     .handler = gs_cli_delegate,
     .usage = SUBJECT_USAGE,
     .summary = "Tell whether a fault harms training",
     .description = "Trains in eager mode, compiled, and compiled with a cure, and compares the "
                    "losses. The case may define batches(device) and "
                    "optimizer(parameters). Exits 1 if the compiled model trains worse.",
     .example = "case.py --steps 500 --html curves.html",
     .parameters = {SUBJECT, &steps, &seeds, TORCH_FLAGS}},
    {.name = "repro",
     .handler = gs_cli_delegate,
     .usage = "-o DIR " SUBJECT_USAGE,
     .summary = "Shrink a fault to a reproducer and a draft issue",
     .description = "Writes repro.py, test_regression.py and issue.md. Nothing is sent anywhere. "
                    "Exits 1 if the case has no fault to reproduce.",
     .example = "case.py -o bug",
     .parameters = {SUBJECT, &scripts_steps, &output, &budget, TORCH_FLAGS}},
    {.name = "versions",
     .handler = gs_cli_delegate,
     .usage = SUBJECT_USAGE,
     .summary = "Check one case under several PyTorch installs",
     .description = "Shows which versions have a fault, and which cures work in each. They need "
                    "not have gradsan installed. Exits 1 if any has the fault.",
     .example = "case.py --python old/bin/python --python new/bin/python",
     .parameters = {SUBJECT, &scripts_steps, &python, &torch, TORCH_FLAGS}},
    {.name = "audit",
     .handler = gs_cli_delegate,
     .usage = "[OPTION...]",
     .summary = "List the known faults that this PyTorch has",
     .description = "Runs the catalogue of known faults. Exits 1 only with --baseline, if a fault "
                    "is new.",
     .example = "--baseline before.json --json after.json",
     .parameters = {&sweep, &baseline, &jobs, &only, TORCH_FLAGS}},
    {.name = "diff",
     .handler = gs_cli_diff,
     .usage = "A B [OPTION...]",
     .summary = "Compare saved tensors",
     .description = "Reads safetensors files or their index, .npy, .npz and folders of them with "
                    "no Python, and PyTorch's checkpoints with it. Exits 1 if they differ by more "
                    "than rounding.",
     .example = "eager.safetensors compiled.safetensors --reference float64.npz",
     .parameters = {&side_a, &side_b, &reference, REPORT_FLAGS}},
    {.name = "report",
     .handler = gs_cli_report,
     .usage = "FILE.json... [OPTION...]",
     .summary = "Render and merge saved reports",
     .description = "Merges the reports, such as those of several ranks, and shows the result. "
                    "Exits 1 if the merged verdict is a fault.",
     .example = "run.rank0.json run.rank1.json --html run.html",
     .parameters = {&files, &accepted, REPORT_FLAGS},
     .accepts = true,
     .exits_by_verdict = true},
    {.name = "demo",
     .handler = gs_cli_demo,
     .usage = "[OPTION...]",
     .summary = "Show a real fault, from symptom to cure",
     .description = "Shows split rounding in a convolution and a log-softmax, with live figures. "
                    "Without PyTorch it runs a model of the fault in C.",
     .example = "--html demo.html",
     .parameters = {TORCH_FLAGS}},
    {.name = NULL}};

const gs_command *gs_command_named(const char *name) {
    for (const gs_command *command = gs_commands; command->name; command++) {
        if (strcmp(command->name, name) == 0) {
            return command;
        }
    }
    return NULL;
}

const gs_parameter *gs_parameter_named(const gs_command *command, const char *name) {
    for (const gs_parameter *const *each = command->parameters; *each; each++) {
        if (strcmp((*each)->name, name) == 0) {
            return *each;
        }
    }
    return NULL;
}
