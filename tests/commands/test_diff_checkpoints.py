"""`gradsan diff` on what trainers save."""

import argparse
import io
import json
import pathlib
import pickle
import struct

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file, save_model

pytestmark = pytest.mark.filterwarnings("ignore")
GRID = torch.arange(12.0).reshape(3, 4)


@pytest.fixture
def diff(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *paths: cli("diff", *paths, cwd=tmp_path)


def verdicts(result):
    return {tensor["name"]: tensor["verdict"] for tensor in result.report["tensors"]}


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


@pytest.mark.parametrize("zipped", [True, False])
def test_what_is_no_tensor_is_passed_over_unbuilt(diff, zipped):
    options = argparse.Namespace(out=pathlib.Path("out"), mean=np.mean([0.5]), prior=GRID[0])
    checkpoint = {"w": GRID, "options": options, "version": torch.__version__, "trap": Trap()}
    checkpoint |= {"best": torch.tensor(torch.inf), "array": np.asfortranarray(GRID.numpy())}
    torch.save(checkpoint, "a.ckpt", _use_new_zipfile_serialization=zipped)
    tensors = {"w": GRID, "options.prior": GRID[0], "best": checkpoint["best"], "array": GRID}
    save_file({name: one.clone() for name, one in tensors.items()}, "b.safetensors")
    result = diff("a.ckpt", "b.safetensors")
    assert (result.status, verdicts(result)) == (0, dict.fromkeys(tensors, "pass"))
    assert not pathlib.Path("sprung").exists()


def test_metadata_runs_no_code(diff):
    dcp.save({"w": GRID}, checkpoint_id="a")
    metadata = pickle.loads(pathlib.Path("a/.metadata").read_bytes())
    metadata.planner_data = Trap()
    pathlib.Path("a/.metadata").write_bytes(pickle.dumps(metadata))
    assert diff("a", "a").status == 0
    pathlib.Path("a/.metadata").write_bytes(pickle.dumps(Trap()))
    assert diff("a", "a").status == 2 and not pathlib.Path("sprung").exists()


def test_each_kind_of_tensor_has_its_values(diff):
    inner = io.BytesIO()
    torch.save({"scale": GRID}, inner)
    kinds = {
        "conjugate": (GRID * 1j).conj(),
        "expanded": GRID[:1].expand(3, 4),
        "csr": GRID.to_sparse_csr(),
        "float8": GRID.to(torch.float8_e4m3fn).T,
    }
    module = torch.nn.BatchNorm1d(3)
    torch.save(kinds | {"module": module, "extra": inner}, "a.pt")
    plain = {name: one.to_dense().resolve_conj().contiguous() for name, one in kinds.items()}
    plain |= {f"module.{name}": one for name, one in module.state_dict().items()}
    save_file(plain | {"extra.0.scale": GRID}, "b.safetensors")
    assert diff("a.pt", "b.safetensors").status == 0


def test_a_plain_pickle(diff):
    pathlib.Path("a.pkl").write_bytes(pickle.dumps({"t": GRID, "n": GRID.numpy()}, protocol=5))
    torch.save({"t": GRID, "n": -GRID}, "b.pt")
    assert verdicts(diff("a.pkl", "b.pt")) == {"t": "pass", "n": "fault"}


def test_one_unreadable_tensor_leaves_the_others_compared(diff):
    torch.save({"w": GRID, "odd": GRID.to(torch.complex32), "meta": GRID.to("meta")}, "a.pt")
    result = diff("a.pt", "a.pt")
    assert result.status == 3
    assert verdicts(result) == {"w": "pass", "odd": "inconclusive", "meta": "inconclusive"}


def test_tied_weights_that_one_side_stores_once(diff):
    model = torch.nn.Sequential(torch.nn.Embedding(6, 4), torch.nn.Linear(4, 6, bias=False))
    model[1].weight = model[0].weight
    torch.save(model.state_dict(), "both.pt")
    dcp.save(model.state_dict(), checkpoint_id="sharded")
    save_model(model, "aliased.safetensors")
    save_file({"1.weight": model[0].weight}, "once.safetensors")
    torch.save({name: one.clone() for name, one in model.state_dict().items()}, "untied.pt")
    for path in ("both.pt", "sharded", "aliased.safetensors"):
        assert diff(path, "once.safetensors").status == diff("once.safetensors", path).status == 0
    assert diff("untied.pt", "aliased.safetensors").status == 0
    assert diff("untied.pt", "once.safetensors").status == 1


def test_a_header_may_start_with_white_space(diff):
    header = (
        b" \n" + json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).encode()
    )
    pathlib.Path("a").write_bytes(struct.pack("<Q", len(header)) + header + b"\1")
    assert diff("a", "a").status == 0


@pytest.mark.parametrize("name", ["weights.h5", "raw.bin", "__0_0.distcp"])
def test_a_pass_must_cover_what_may_hold_tensors(diff, name):
    pathlib.Path("a").mkdir()
    np.save("a/step.npy", 100)
    pathlib.Path("a/LICENSE").write_text("Free for all.\n")
    assert diff("a", "a").status == 0
    pathlib.Path("a", name).write_bytes(bytes(range(64)))
    result = diff("a", "a")
    assert result.status == 3 and name in result.report["reason"]


def test_one_distcp_file_is_read_whole(diff):
    state = {f"w{k}": k + GRID for k in range(3)}
    dcp.save(state | {"step": 3}, checkpoint_id="a")
    dcp.save(state | {"w1": -GRID}, checkpoint_id="b")
    result = diff("a/__0_0.distcp", "b/__0_0.distcp")
    assert verdicts(result) == {"w0": "pass", "w1": "fault", "w2": "pass"}
    pathlib.Path("a/.metadata").unlink()
    assert ".metadata, which is missing" in diff("a/__0_0.distcp", "b").stderr


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_folders_of_trainer_peft_and_lightning(diff):
    transformers, peft, lightning = map(pytest.importorskip, ("transformers", "peft", "lightning"))

    def fine_tune(folder, rate):
        torch.manual_seed(0)
        config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=32)
        base = transformers.GPT2LMHeadModel(config)
        base.save_pretrained(f"{folder}-base")
        torch.save(base.state_dict(), f"{folder}.bin")
        model = peft.get_peft_model(base, peft.LoraConfig(r=2, fan_in_fan_out=True))
        data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (8, 8))]
        options = {"max_steps": 2, "use_cpu": True, "report_to": "none", "learning_rate": rate}
        transformers.Trainer(
            model, transformers.TrainingArguments(folder, **options), train_dataset=data
        ).train()

    for folder, rate in (("a", 0.01), ("b", 0.01), ("c", 0.1)):
        fine_tune(folder, rate)
    assert [diff("a", other).status for other in "bc"] == [0, 1]
    assert diff("a-base", "a.bin").status == 0

    class Lit(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, x):
            return self.layer(x).sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    lightning.Trainer(max_epochs=1, accelerator="cpu").fit(Lit(), torch.utils.data.DataLoader(GRID))
    result = diff("lightning_logs", "lightning_logs")
    assert result.status == 0 and any("layer.weight" in name for name in verdicts(result))
