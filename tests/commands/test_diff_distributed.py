"""`gradsan diff` on what several ranks save."""

import shutil

import pytest
import torch
import torch.distributed.checkpoint as dcp
from conftest import ROOT
from processes import torchrun

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
GRID = torch.arange(12.0).reshape(3, 4)
FOLDERS = ["torch_save-together", "torch_save-apart", "safetensors-together", "safetensors-apart"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    done = torchrun(ROOT / "tests/scripts/sharded.py", cwd=folder)
    assert done.returncode == 0, done.stderr
    dcp.save(torch.load(folder / "whole.pt"), checkpoint_id=folder / "one")
    return folder


@pytest.fixture
def diff(cli, saved):
    return lambda *paths: cli("diff", *paths, cwd=saved)


def errors(result):
    return {tensor["name"]: tensor["error"] for tensor in result.report["tensors"]}


@pytest.mark.parametrize("folder", FOLDERS)
def test_chunks_make_up_the_whole(diff, folder):
    for other in ("one", "whole.pt"):
        result = diff(folder, other)
        assert (result.status, errors(result)) == (0, dict.fromkeys("abcd", 0))


@pytest.mark.parametrize("folder", FOLDERS)
def test_one_ranks_file_has_its_own_chunks(diff, folder):
    result = diff(f"{folder}/__1_0.distcp", f"{folder}/__1_0.distcp")
    assert result.status == 0 and {"a[2, 0, 0]", "b[0, 3, 0]", "c[0, 0, 4]"} <= set(errors(result))


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_file_that_is_cut_short_or_gone_is_named(diff, saved, tmp_path, folder):
    shard = shutil.copytree(saved / folder, tmp_path / "a") / "__1_0.distcp"
    shard.write_bytes(shard.read_bytes()[:-20])
    assert "__1_0.distcp: it is truncated" in diff(shard.parent, "one").stderr
    shard.unlink()
    assert "__1_0.distcp: No such file" in diff(shard.parent, "one").stderr


def test_a_rank_that_saved_nothing_leaves_no_pass(diff, saved, tmp_path):
    for path in shutil.copytree(saved / "torch_save-apart", tmp_path / "a").glob("__1*"):
        path.unlink()
    result = diff(tmp_path / "a", "one")
    assert result.status == 3 and "do not make up the whole" in result.report["reason"]


def test_a_rank_that_had_nothing_to_save_is_no_gap(diff):
    assert diff("idle-rank", "idle-rank").status == 0


def test_each_copy_counts_where_ranks_saved_different_ones(diff):
    result = diff("drift5", "drift5")
    assert (result.status, set(errors(result))) == (0, {"w", "rank1/w", "own", "rank1/own"})
    assert diff("drift1", "drift5").report["findings"][0]["tensors"] == ["rank1/w"]


def test_shards_that_replaced_each_other_as_safetensors_are_not_passed(diff):
    assert "saved only the last" in diff("several-shards", "several-shards").stderr


def test_a_dtensor_is_the_part_that_the_file_holds(diff):
    assert "only one rank's part" in " ".join(diff("rank0.pt", "rank0.pt").report["notes"])


def test_a_sharded_tensor_has_the_values_of_its_shards(diff, tmp_path):
    parts = {"whole": GRID, "one": GRID[1:2], "two[0, 0]": GRID[:1], "two[2, 0]": GRID[2:]}
    torch.save(parts | {"plain": GRID}, tmp_path / "b.pt")
    result = diff("rows1-rank0.pt", tmp_path / "b.pt")
    assert result.status == 0 and 'part of "one" and 2 more' in " ".join(result.report["notes"])
    result = diff("rows1-rank0.pt", "rows5-rank0.pt")
    assert errors(result) == pytest.approx(dict.fromkeys(parts, 4) | {"plain": 0})


def test_the_sharded_state_dict_of_fsdp(diff):
    for pair in [("fsdp", "layer.pt"), *((f"fsdp-rank{k}.pt", f"layer-rank{k}.pt") for k in "01")]:
        assert errors(diff(*pair)) == {"weight": 0, "bias": 0}
    assert diff("fsdp-rank0.pt", "fsdp-rank1.pt").status == 1
