"""The `step` check in one process."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.checkpoint import checkpoint

import gradsan

pytestmark = pytest.mark.every_torch


def network(dtype=torch.float32):
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4)).to(dtype)


def train(loss, parameters, steps=4, edit=lambda: None):
    optimizer = torch.optim.SGD(parameters, 0.01)
    for _ in range(steps):
        loss(torch.randn(16, 8)).square().mean().backward()
        edit()
        optimizer.step()
        optimizer.zero_grad()


def watched(job, *args, **keywords):
    """The report, once the job is seen to get the same with and without a watch."""
    torch.manual_seed(0)
    plain = job(*args, **keywords), torch.rand(1)
    torch.manual_seed(0)
    with gradsan.watch(on_finding=lambda _: None) as watch:
        result = job(*args, **keywords)
    torch.testing.assert_close((result, torch.rand(1)), plain, rtol=0, atol=0)
    return watch.report


def found(job, *args, **keywords):
    report = watched(job, *args, **keywords)
    assert report.coverage["steps"] > 0 and "failed" not in str(report.coverage["undecided"])
    assert all(one.file == __file__ for one in report.findings)
    return [(one.verdict, one.mechanism) for one in report.findings if one.check != "update"]


def test_sound_steps_raise_no_alarm():
    report = watched(lambda: train(model := network(), model.parameters()))
    assert report.verdict == "pass" and "no-gradient" in report.coverage["rules"]


def accumulate(passes, dtype, after_pass=lambda model: None):
    model = network(dtype)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(passes):
        ((model(torch.randn(4, 8).to(dtype)).float() - 1).square().mean() / passes).backward()
        after_pass(model)
    optimizer.step()
    return model.state_dict()


def test_sums():
    def halve(model):
        for parameter in model.parameters():
            parameter.grad.data.mul_(0.5)

    assert found(accumulate, 600, torch.bfloat16) == [("fault", "narrow-accumulation")]
    assert not found(accumulate, 8, torch.bfloat16)
    assert not found(accumulate, 600, torch.float32)
    assert not found(accumulate, 64, torch.bfloat16, halve)


def scaled(clip, limit, *, unscales=False, fused=False, scale=1024.0):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=scale)
    for _ in range(6):
        with torch.autocast("cpu", torch.float16):
            loss = (model(torch.randn(16, 8)).float() - 1).square().mean()
        scaler.scale(loss).backward()
        if unscales:
            scaler.unscale_(optimizer)
        clip(model.parameters(), limit(scaler) if callable(limit) else limit)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return model.state_dict()


@pytest.mark.parametrize("clip", [clip_grad_norm_, clip_grad_value_])
def test_clipping(clip):
    assert found(scaled, clip, 1.0) == [("fault", "clipped-while-scaled")]
    assert found(scaled, clip, 1.0, fused=True) == [("fault", "clipped-while-scaled")]
    assert not found(scaled, clip, 0.01, unscales=True, scale=2.0**19)
    assert not found(scaled, clip, 1e9)
    assert not found(scaled, clip, lambda scaler: 0.01 * scaler.get_scale())


def checkpointed(layers, **how):
    model = nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 64), *layers()))
    train(lambda x: checkpoint(model[1], model[0](x), **how), model.parameters())
    return model.state_dict()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_recomputation(reentrant, order):
    def layers():
        return [nn.BatchNorm1d(64), *[nn.Dropout(0.1), nn.Tanh()][::order]]

    wrong = found(checkpointed, layers, use_reentrant=reentrant, preserve_rng_state=False)
    assert wrong == [("fault", "recompute-differs")]
    assert not found(checkpointed, layers, use_reentrant=reentrant)


def through(body):
    model = network()
    train(lambda x: model[2](body(model[:2], x)), model.parameters())
    return model.state_dict()


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize(
    "body",
    [
        lambda block, x: block(x).detach(),
        lambda block, x: checkpoint(block, x, use_reentrant=True),
        lambda block, x: checkpoint(lambda h: block(h), x, use_reentrant=True),
    ],
)
def test_a_used_parameter_that_gets_no_gradient(monkeypatch, body):
    monkeypatch.setitem(counters["stats"], "unique_graphs", 0)  # of earlier tests
    assert found(through, body) == [("warn", "no-gradient")]


def test_what_a_checkpoint_drops_is_freed_at_once():
    dropped = []

    def block(x):
        hidden = x.tanh()
        dropped.append(weakref.ref(hidden))
        return hidden.sin()

    gc.disable()
    try:
        with gradsan.watch():
            x = torch.ones(4, requires_grad=True)
            result = checkpoint(block, 2 * x, use_reentrant=False)
            assert dropped[0]() is None
            result.sum().backward()
            assert dropped[1]() is None
    finally:
        gc.enable()


def test_parameters_that_are_left_alone_on_purpose():
    calls = iter(range(100))
    assert not found(through, lambda block, x: torch.no_grad()(block)(x))
    assert not found(through, lambda block, x: x.repeat(1, 2))
    assert not found(
        through, lambda block, x: block(x) if next(calls) % 4 == 3 else block(x).detach()
    )


def test_an_optimizer_that_holds_other_parameters():
    def replaced():
        model = network()
        held = list(model.parameters())
        model[2] = nn.Linear(16, 5)
        train(model, held)

    def copied():
        model = network()
        train(copy.deepcopy(model), model.parameters())

    assert found(replaced) == found(copied) == [("warn", "stale-optimizer")]


def test_training_a_head_alone_is_only_noted():
    report = watched(lambda: train(model := network(), model[2].parameters()))
    assert not report.findings and report.notes[0].startswith("No optimizer holds 0.")


def test_an_unfrozen_teacher_beside_an_idle_module_is_only_noted():
    def job():
        student, teacher, idle = network(), network(), nn.Linear(8, 16)
        train(lambda x: student(x) - teacher(x), [*student.parameters(), *idle.parameters()])

    assert not found(job)


def test_master_copies():
    def job():
        model = network(torch.bfloat16)
        masters = [one.detach().float().requires_grad_() for one in model.parameters()]

        def hand_over():
            for master, one in zip(masters, model.parameters(), strict=True):
                master.grad, one.grad = one.grad.float(), None

        train(lambda x: model(x.bfloat16()), masters, edit=hand_over)

    report = watched(job)
    assert not report.findings and not report.notes


def test_an_optimizer_inside_backward():
    def job():
        model = network(torch.bfloat16)
        optimizers = {one: torch.optim.SGD([one], 0.01) for one in model.parameters()}
        for one in model.parameters():
            one.register_post_accumulate_grad_hook(
                lambda p: optimizers[p].step() or optimizers[p].zero_grad()
            )
        for _ in range(4):
            model(torch.randn(4, 8).bfloat16()).sum().backward()
        return model.state_dict()

    assert not found(job)


def test_a_closure_and_tied_and_frozen_weights():
    def job():
        model = nn.Sequential(
            nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 8).requires_grad_(False)
        )
        model[1].weight = model[0].weight
        optimizer, x = torch.optim.LBFGS(model.parameters(), max_iter=3), torch.randn(4, 8)

        def closure():
            optimizer.zero_grad()
            (loss := model(x).square().sum()).backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
        return model.state_dict()

    assert not found(job)


def test_a_model_that_the_job_drops_is_freed():
    with gradsan.watch():
        model = network(torch.bfloat16)
        train(lambda x: model(x.bfloat16()), model.parameters())
        weight = weakref.ref(model[0].weight)
        model = None
        gc.collect()
        assert weight() is None


@pytest.mark.slow
def test_a_compiled_optimizer_gets_the_same_graphs(fresh_compiler):
    def job():
        torch.compiler.reset()
        graphs, model = [], network()
        optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler("cpu")

        @torch.compile(backend=lambda graph, _: graphs.append(len(graph.graph.nodes)) or graph)
        def update():
            clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

        for _ in range(4):
            scaler.scale(model(torch.randn(4, 8)).sum()).backward()
            update()
        return graphs, model.state_dict()

    assert not watched(job).findings


@pytest.mark.gpu
def test_a_step_that_is_not_due_waits_for_nothing():
    model = network(torch.bfloat16).cuda()
    optimizer, x = (
        torch.optim.AdamW(model.parameters(), fused=True),
        torch.randn(4, 8).cuda().bfloat16(),
    )
    with gradsan.watch() as watch:
        for step in range(15):
            torch.cuda.set_sync_debug_mode("error" if step > 4 else "default")
            try:
                checkpoint(model, x, use_reentrant=False).sum().backward()
                clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
    assert watch.report.coverage["steps"] == 4 and not watch.report.coverage["undecided"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("torchvision", "resnet18"),
        ("torchvision", "mobilenet_v3_small"),
        ("timm", "vit_tiny_patch16_224"),
        ("timm", "convnext_atto"),
    ],
)
def test_public_models_with_a_scaler(library, name):
    module = pytest.importorskip(library)
    make = module.create_model if library == "timm" else module.models.get_model

    def train():
        torch.manual_seed(0)
        model, scaler = make(name, num_classes=10).cuda(), torch.amp.GradScaler()
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
        x, y = torch.randn(8, 3, 224, 224).cuda(), torch.arange(8).cuda()
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            for _ in range(18):
                for _ in range(2):
                    with torch.autocast("cuda"), sdpa_kernel(SDPBackend.MATH):
                        loss = torch.nn.functional.cross_entropy(model(x), y)
                    scaler.scale(loss).backward()
                scaler.unscale_(optimizer)
                clip_grad_norm_(model.parameters(), 0.1)
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
        return list(model.parameters())

    with gradsan.watch() as watch:
        watched = train()
    assert watch.report.coverage["steps"] >= 4 and not watch.report.findings, watch.report
    assert all(map(torch.equal, watched, train()))
