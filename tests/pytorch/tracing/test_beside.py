"""A watched job's `trace` that does not fit its budget, and so runs in a process beside it."""

import contextlib
import functools
import io
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from conftest import EXECUTABLE, ROOT, read_report
from eager import spoiled
from functorch.compile import make_boxed_func
from processes import state, wait_until
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import gradsan
from gradsan.core.memory import Room
from gradsan.pytorch.tracing import check as trace
from gradsan.pytorch.tracing import packing

aten = torch.ops.aten
pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.slow]
SCRIPT = ROOT / "tests/scripts/large_trace.py"
WRONG = aot_autograd(
    fw_compiler=lambda graph, _: make_boxed_func(graph),
    decompositions={aten.tanh_backward.default: lambda up, y: up * (1 - y)},
)
RIGHT = "aot_eager_decomp_partition"


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """The process has a low priority, and other tests keep the machine busy."""
    monkeypatch.setenv("GRADSAN_TIME_LIMIT", "400")


@contextlib.contextmanager
def watching(limit=1, **options):
    """With no budget for `trace`."""
    no_budget = mock.patch.object(trace, "room_on", lambda _: Room(1, limit))
    with no_budget, gradsan.watch(**{"on_finding": lambda _: None} | options) as watch:
        yield watch


def train(function, backend=RIGHT, shape=(6, 8), device="cpu", **options):
    """Returns another step."""
    compiled = torch.compile(function, backend=backend, fullgraph=True, **options)
    weight = nn.Parameter(torch.randn(shape, device=device))
    step = lambda: sum(one.sin().sum() for one in compiled(weight * 1)).backward()  # noqa: E731
    step()
    return step


def beside(job):
    """The ids of the keepers beside that process, and of their Pythons."""
    ids = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (folder / "cmdline").read_text().split("\0")[1:3] == ["--beside", str(job)]:
                ids.append(folder.name)
    listing = subprocess.run(["ps", "-eo", "pid=,ppid=,comm="], capture_output=True, text=True)
    rows = (line.split() for line in listing.stdout.splitlines())
    pythons = [row[:2] for row in rows if row[1] in ids and row[2] != "gradsan"]
    return [(keeper, python) for python, keeper in pythons]


def started(job):
    wait_until(lambda: beside(job))
    (pair,) = beside(job)
    return pair


def traces(report):
    return [check.ran for check in report.checks if check.name == "trace"]


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, tangent):
        return 3 * ctx.saved_tensors[0] ** 2 * tangent


def views(x):
    y = x.exp()
    return y[1:], y.t(), x.view(-1), y.detach()


def writes(x):
    x.mul_(3).sigmoid_()
    return [x.sum(0)]


def layers():
    inner = nn.Sequential(nn.Conv1d(1, 4, 3), nn.BatchNorm1d(4), nn.MaxPool1d(2), nn.Dropout(0.3))
    return lambda x: [inner(x[:, None])]


def autocast(x):
    with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH):
        y = (x @ x.t() * torch.tensor([1.0, 2.0, 3.0] * 2))[None, None]
        return [F.scaled_dot_product_attention(y / 8, y / 8, y, is_causal=True).float()]


HEALTHY = [
    views,
    writes,
    autocast,
    lambda x: [Cube.apply(x), checkpoint(torch.sin, x, use_reentrant=False)],
    lambda x: [torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))],
    lambda x: [F.dropout(x.t().sin(), 0.3)],
    lambda x: [torch.fft.rfft(x).abs(), x.new_empty(6, 1).bernoulli_(0.7) * x],
]


@pytest.mark.every_torch
def test_it_judges_as_in_place_and_the_job_cannot_tell(capfd, tmp_path):
    def job():
        for function in (*HEALTHY, layers()):
            train(function)
        train(lambda x: [x.flatten()[1:].sinh() * len(x)], dynamic=True)
        return train(lambda x: [x.tanh()], WRONG)

    found, (ours, theirs) = [], os.pipe()
    os.set_inheritable(theirs, True)
    with watching(on_finding=found.append, dump=tmp_path) as watch:
        step = job()
        keeper, python = started(os.getpid())
        assert int(Path(f"/proc/{python}/oom_score_adj").read_text()) == 1000
        assert os.getpriority(os.PRIO_PROCESS, int(python)) > os.getpriority(os.PRIO_PROCESS, 0)
        os.close(theirs)
        assert os.read(ours, 1) == b""
        with pytest.raises(ChildProcessError):
            os.waitpid(int(keeper), os.WNOHANG)
        for _ in range(4000):
            if not found:
                time.sleep(0.1)
                step()
        assert [(one.verdict, one.check, one.graph, one.step) for one in found] == [
            ("fault", "trace", 9, 0)
        ]
        wait_until(lambda: state(keeper) == state(python) == "Z")
    os.close(ours)
    assert traces(watch.report) == [True] * 10 and len(watch.report.findings) == 1
    assert "the trace check gave `fault`" in (tmp_path / "case.py").read_text()
    assert capfd.readouterr() == ("", "")


def test_no_signal_comes_and_an_error_does_not_wait():
    train(lambda x: [x.sin()])  # The compiler may start processes of its own.
    heard = []
    before = signal.signal(signal.SIGCHLD, lambda *_: heard.append(True))
    try:
        with pytest.raises(ZeroDivisionError), watching() as watch:
            train(lambda x: [x.tanh()], WRONG)
            assert "still running on the host" in " ".join(watch.report.to_dict()["notes"])
            raise ZeroDivisionError
        time.sleep(0.3)
    finally:
        signal.signal(signal.SIGCHLD, before)
    assert not heard and not beside(os.getpid()) and traces(watch.report) == [False]


def test_one_that_has_not_ended_in_time_is_named(monkeypatch):
    monkeypatch.setenv("GRADSAN_TIME_LIMIT", "3")
    with watching() as watch:
        train(lambda x: [x.tanh()], WRONG)
        _, python = started(os.getpid())
        os.kill(int(python), signal.SIGSTOP)
    text = " ".join(str(watch.report).split())
    assert watch.report.verdict == "pass" and "had not ended on the host" in text
    wait_until(lambda: state(python) == "Z")


def test_a_crash_rules_out_a_pass():
    with watching() as watch:
        train(lambda x: [x.tanh()])
        os.kill(int(started(os.getpid())[1]), signal.SIGSEGV)
    assert watch.report.verdict == "inconclusive" and "Segmentation" in watch.report.reason


def test_lack_of_memory_is_named_and_the_next_trace_goes_on():
    with watching() as watch:
        train(lambda x: [x.tanh()])
        # Its process will find that the host has nothing left for it.
        with mock.patch.object(trace, "_ranks_here", side_effect=[1, 1 << 20]):
            train(lambda x: [x.expand(1 << 17, 6, 8).cos().sum(0)])
        train(lambda x: [x.sin()])
        os.kill(int(started(os.getpid())[1]), signal.SIGKILL)
    assert (watch.report.verdict, traces(watch.report).count(True)) == ("pass", 1)
    killed, refused = watch.report.to_dict()["coverage"]["unfinished"]
    assert "was killed" in killed["reason"] and refused["reason"] == "the host ran out of memory"


def test_the_slopes_find_pytorchs_own_wrong_operators_there_too():
    def findings(watch):
        torch.compiler.reset()
        with watch as entered:
            for how in ({"mode": "bicubic"}, {"mode": "bilinear", "antialias": True}):
                stretch = lambda x, how=how: [F.interpolate(x, scale_factor=1.02, **how)]  # noqa: E731
                train(stretch, "aot_eager", (1, 1, 30, 30))
        notes = entered.report.to_dict().get("notes", [])
        return notes + [(one.check, one.line, one.tensors) for one in entered.report.findings]

    if not (in_place := findings(gradsan.watch(on_finding=lambda _: None))):
        pytest.skip("this PyTorch has them right")
    assert findings(watching()) == in_place


def test_a_kernel_of_the_jobs_own_is_still_judged():
    wrong = spoiled("avg_pool2d_backward", lambda result, *_: result * 1.25)
    with wrong, watching(limit=1 << 30) as watch:
        train(lambda x: [F.avg_pool2d(x[None], 2)], "aot_eager")
    assert [one.check for one in watch.report.findings] == ["operator"]


@pytest.mark.real_process
def test_a_script_under_the_file_guard(tmp_path):
    (store := tmp_path / "store").mkdir()
    (out := tmp_path / "out").mkdir()
    command = [EXECUTABLE, "--guard", store, out, "--", EXECUTABLE, "run", "--json", out / "r.json"]
    variables = os.environ | {"GRADSAN_PYTHON": sys.executable}
    done = subprocess.run([*command, SCRIPT], env=variables, capture_output=True, text=True)
    report = read_report(out / "r.json")
    assert done.returncode == 1 and [one["check"] for one in report["findings"]] == ["trace"]
    assert report["coverage"]["processes"] == 1 and "could not be watched" not in done.stderr


@pytest.mark.real_process
def test_it_dies_with_the_job():
    variables = os.environ | {"GRADSAN_PYTHON": sys.executable}
    command = [EXECUTABLE, "run", SCRIPT, "wait"]
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout.readline() == b"trained\n"
            keeper, python = started(job.pid)
            os.kill(int(python), signal.SIGSTOP)
        finally:
            job.kill()
    wait_until(lambda: state(keeper) == state(python) == "Z")


def test_ctrl_c_ends_the_wait_and_rules_out_a_pass(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        f"import os, runpy\nrunpy.run_path({str(SCRIPT)!r})\nprint(os.getpid(), flush=True)"
    )
    variables = os.environ | {"GRADSAN_PYTHON": sys.executable}
    command = [EXECUTABLE, "run", "--json", tmp_path / "r.json", script]
    # A shell starts a background job, as this test may be, with SIGINT ignored.
    heeding = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, preexec_fn=heeding
    ) as job:
        _, python = started(int(job.stdout.readline()))
        os.kill(int(python), signal.SIGSTOP)
        time.sleep(1)
        job.send_signal(signal.SIGINT)
    report = read_report(tmp_path / "r.json")
    assert report["verdict"] == "inconclusive" and "A signal ended the wait" in report["reason"]


def on_gpu(x):
    kept = x.new_empty(len(x), 1, 1, 1).bernoulli_(0.7)
    scale = torch.full((64,), 2.0).cuda().add_(torch.ones(64, device="cuda"))
    with torch.autocast("cuda", torch.bfloat16):
        y = F.scaled_dot_product_attention(x / 8, x, x, is_causal=True)
        y = F.scaled_dot_product_attention(F.dropout(y, 0.1), x / 8, x, dropout_p=0.2)
        y = F.rms_norm(y.float(), [64], eps=1e-5).softmax(-1) * kept * scale
    y = F.batch_norm(F.conv2d(y, x[:, :, :3, :3]), None, None, training=True)
    return [y.tanh()]


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["inductor", "aot_eager", WRONG])
def test_a_gpus_graph(backend):
    with watching() as watch:
        train(on_gpu, backend, (4, 2, 32, 64), "cuda")
    assert traces(watch.report) == [True], str(watch.report)
    assert [one.check for one in watch.report.findings] == ["trace"] * (backend is WRONG)
    assert "CPU's kernels" in " ".join(watch.report.to_dict()["notes"])


@pytest.mark.gpu
def test_a_gpu_keeps_its_memory_from_the_trace():
    def peak():
        torch.compiler.reset()
        torch.cuda.reset_peak_memory_stats()
        train(
            lambda x: [(x @ x.t() / 64).softmax(-1).square().sum(0)], "inductor", (8192, 64), "cuda"
        )
        return torch.cuda.max_memory_allocated()

    plain = peak()
    with gradsan.watch() as watch:
        watched = peak()
    assert traces(watch.report) == [True] and watched <= 1.1 * plain + (64 << 20)


def test_a_descriptor_whose_number_the_job_has_taken_is_left_alone(tmp_path):
    with open(tmp_path / "log", "wb", buffering=0) as log:
        with watching() as watch:
            step = train(lambda x: (x.tanh(),))
            number = watch._watcher.session.deferred._process.fileno()
            os.dup2(log.fileno(), number)
            step()
        os.write(number, b"the job's")
        os.close(number)
    assert (tmp_path / "log").read_bytes() == b"the job's"
    assert watch.report.verdict == "inconclusive" and "descriptor" in watch.report.reason


def test_a_memory_format_is_packed_by_its_own_name():
    stream = io.BytesIO()
    packing._Packer(stream, io.BytesIO()).dump([torch.contiguous_format, torch.channels_last])
    assert b"torch.c" not in stream.getvalue()
    assert pickle.loads(stream.getvalue()) == [torch.contiguous_format, torch.channels_last]
