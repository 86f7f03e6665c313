"""`gradsan diff` on files from each format's reference writer."""

import json
import zipfile

import numpy as np
import pytest

from gradsan.core.native import EXECUTABLE

ml_dtypes = pytest.importorskip("ml_dtypes")
save_file = pytest.importorskip("safetensors.numpy").save_file

NO_PYTHON = {"GRADSAN_PYTHON": "/nonexistent/python"}


def normal(shape, seed=0, dtype=np.float32):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), dtype)


def by_name(result):
    return {tensor["name"]: tensor for tensor in result.report["tensors"]}


def verdicts(result):
    return {name: tensor["verdict"] for name, tensor in by_name(result).items()}


def assert_figures(tensor, a, b):
    a, b = (np.asarray(side, np.float64).ravel() for side in (a, b))
    norm = np.linalg.norm
    assert tensor["error"] == pytest.approx(norm(b - a) / norm(a), rel=1e-5)
    assert tensor["cosine"] == pytest.approx(a @ b / norm(a) / norm(b), abs=1e-5)
    assert tensor["norm_ratio"] == pytest.approx(norm(b) / norm(a), rel=1e-5)
    assert tensor["max_error"] == pytest.approx(np.abs(b - a).max(), rel=1e-5)
    assert tensor["max_index"] == np.abs(b - a).argmax()


def write_folder(path, tensors):
    path.mkdir()
    for name, array in tensors.items():
        np.save(path / f"{name}.npy", array)


def write_shards(path, tensors):
    shards = {name: f"{path.stem}-{number % 2}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({n: tensors[n] for n in tensors if shards[n] == shard}, path.parent / shard)
    path.write_text(json.dumps({"metadata": {}, "weight_map": shards}))


def write_sharded_folder(path, tensors):
    path.mkdir()
    write_shards(path / "model.safetensors.index.json", tensors)


def write_zip64(path, tensors):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 1)
        np.savez(path, **tensors)


WRITERS = {
    "b.safetensors": lambda path, tensors: save_file(tensors, path, {"format": "np"}),
    "b.npz": lambda path, tensors: np.savez(path, **tensors),
    "compressed.npz": lambda path, tensors: np.savez_compressed(path, **tensors),
    "zip64.npz": write_zip64,
    "b.safetensors.index.json": write_shards,
    "folder": write_folder,
    "sharded": write_sharded_folder,
}


@pytest.fixture
def diff(cli, tmp_path):
    """Compares two dicts of arrays, through .npz and with no Python to be had."""

    def run(a, b, reference=None):
        for name, tensors in {"a": a, "b": b, "r": reference or {}}.items():
            np.savez(tmp_path / f"{name}.npz", **tensors)
        flags = ["--reference", "r.npz"] if reference else []
        return cli("diff", "a.npz", "b.npz", *flags, cwd=tmp_path, env=NO_PYTHON)

    return run


@pytest.mark.parametrize("name", WRITERS)
def test_every_container_gives_numpys_figures(cli, tmp_path, name):
    a = {
        "层.вес 🙂": normal((300, 700)),
        "same": normal(5),
        "scalar": normal(()),
        "empty": normal((0, 3)),
        "odd": np.arange(3, dtype=np.uint8),
    }
    b = {**a, "层.вес 🙂": normal((300, 700), 1), "scalar": np.asarray(a["scalar"] * 1.002)}
    save_file(a, tmp_path / "a.safetensors")
    WRITERS[name](tmp_path / name, b)
    result = cli("diff", tmp_path / "a.safetensors", tmp_path / name, env=NO_PYTHON)
    assert result.status == 1
    assert list(verdicts(result).values()) == ["fault", "warn", "pass", "pass", "pass"]
    assert [finding["tensor"] for finding in result.report["findings"]] == ["层.вес 🙂", "scalar"]
    assert_figures(result.report["tensors"][0], a["层.вес 🙂"], b["层.вес 🙂"])
    assert "层.вес 🙂" in result.stdout


def test_every_numpy_dtype_in_both_byte_orders(diff):
    codes = ["f2", "f4", "f8", "c8", "c16", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"]
    values = np.arange(37)
    b = {order + code: values.astype(order + code) for code in codes for order in "<>"}
    result = diff({name: array.astype(np.complex128) for name, array in b.items()}, b)
    assert result.status == 0
    found = {name: (tensor["dtype"], tensor["error"]) for name, tensor in by_name(result).items()}
    assert found == {name: (array.dtype.name, 0) for name, array in b.items()}


def test_ml_dtypes(diff):
    a = dict.fromkeys(("bfloat16", "float8_e5m2", "float8_e4m3fn"), normal(1000))
    b = {name: array.astype(getattr(ml_dtypes, name)) for name, array in a.items()}
    result = diff(a, b)
    for name in ("bfloat16", "float8_e5m2"):
        assert verdicts(result)[name] == "pass"
        assert_figures(by_name(result)[name], a[name], b[name])
    assert result.status == 3
    assert "V1" in result.report["reason"]


@pytest.mark.parametrize("shape", [(3, 5), (700, 1100), (3, 70001), (17, 40, 2, 601)])
@pytest.mark.parametrize("orders", ["CF", "FC", "FF"])
def test_fortran_order(cli, tmp_path, shape, orders):
    a, b = (np.asarray(normal(shape, seed), order=order) for seed, order in enumerate(orders))
    np.save(tmp_path / "a.npy", a)
    (np.savez_compressed if a.size < 300000 else np.savez)(tmp_path / "b.npz", x=b.astype(">f4"))
    result = cli("diff", tmp_path / "a.npy", tmp_path / "b.npz")
    assert_figures(by_name(result)["a"], a, b)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(cli, tmp_path, version):
    np.save(tmp_path / "a.npy", normal(9))
    with open(tmp_path / "b.npy", "wb") as file:
        np.lib.format.write_array(file, normal(9, 1), version)
    result = cli("diff", tmp_path / "a.npy", tmp_path / "b.npy")
    assert_figures(result.report["tensors"][0], normal(9), normal(9, 1))


def test_unaligned_data(cli, tmp_path):
    header = json.dumps({"x": {"dtype": "F64", "shape": [9], "data_offsets": [0, 72]}}).encode()
    header += b" " * (1 - len(header) % 2)
    a, b = normal(9), normal(9, 1, "<f8")
    (tmp_path / "b.bin").write_bytes(len(header).to_bytes(8, "little") + header + b.tobytes())
    np.save(tmp_path / "a.npy", a)
    assert_figures(cli("diff", tmp_path / "a.npy", tmp_path / "b.bin").report["tensors"][0], a, b)


def test_threads_do_not_change_a_large_tensors_figures(cli, tmp_path):
    a = np.resize(np.arange(251, dtype=np.uint8), 35_000_000)
    np.save(tmp_path / "a.npy", a)
    a[[20_000_001, 34_999_999]] ^= 64
    np.save(tmp_path / "b.npy", a)
    one, three = (
        cli("diff", "a.npy", "b.npy", cwd=tmp_path, env={"GRADSAN_THREADS": threads}).report
        for threads in (1, 3)
    )
    assert one == three
    assert (one["verdict"], one["tensors"][0]["max_index"]) == ("fault", 20_000_001)
    assert one["tensors"][0]["error"] == 2 / a.size


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod."])
def test_names_match_across_wrappers(diff, prefix):
    a = {"w": normal(4), "module.w": normal(4, 1), "block.fc": normal(4, 2)}
    b = {prefix + name.replace("block.", "block._orig_mod."): array for name, array in a.items()}
    assert verdicts(diff(a, b)) == verdicts(diff(b, a)) == dict.fromkeys(a, "pass")


def test_missing_names_and_other_shapes_are_faults(diff):
    x = normal((2, 3))
    result = diff({"a": x, "s": x, "submodule.w": x}, {"b": x, "s": x.T, "subw": x})
    assert result.status == 1
    assert {name: tensor["note"] for name, tensor in by_name(result).items()} == {
        "a": "missing from B",
        "submodule.w": "missing from B",
        "b": "missing from A",
        "subw": "missing from A",
        "s": "shapes differ: [2, 3] in A, [3, 2] in B",
    }
    assert len(result.report["findings"]) == 3


def test_a_reference_sets_the_floor(diff):
    truth = normal(4000, dtype=np.float64)
    a, b = (truth + 0.05 * normal(4000, seed) for seed in (1, 2))
    alone = diff({"x": a}, {"x": b})
    assert alone.status == 1
    assert "--reference" in alone.report["notes"][0]

    result = diff(dict.fromkeys("xyz", a), {"x": b, "y": -b, "z": b}, dict.fromkeys("xy", truth))
    assert verdicts(result) == {"y": "fault", "z": "fault", "x": "pass"}
    x = by_name(result)["x"]
    distances = [np.linalg.norm(side - truth) / np.linalg.norm(truth) for side in (a, b)]
    assert [x["floor"], x["error"]] == pytest.approx(distances)
    assert x["cosine"] == pytest.approx(by_name(alone)["x"]["cosine"])
    assert by_name(result)["z"]["note"] == "missing from the reference"
    assert "1 of 3" in result.report["notes"][0]


def test_a_reference_far_from_a_is_pointed_out(diff):
    result = diff({"x": normal(99)}, {"x": normal(99, 1)}, {"x": normal(99, 2)})
    assert "B can hardly fail" in result.report["notes"][0]
    assert result.status == 3


@pytest.mark.parametrize("scale", [1024, 1 / 1024])
def test_a_reference_at_another_scale_excuses_nothing(diff, scale):
    a = normal(99)
    assert diff({"x": a}, {"x": -a}, {"x": a * scale}).status == 3
    assert diff({"x": a}, {"x": a}, {"x": a * scale}).status == 0


def test_noise_around_a_true_zero_passes(diff):
    assert diff({"x": normal(99)}, {"x": normal(99, 1)}, {"x": 1e-9 * normal(99, 2)}).status == 0


def test_a_coarse_reference_does_not_lower_the_bars(diff):
    a, indices = normal(99), np.arange(500)
    b = {"x": a * np.float32(1.009), "n": indices + (indices == 7)}
    result = diff({"x": a, "n": indices}, b, {"x": a.astype(np.float16), "n": indices / 1})
    assert verdicts(result) == {"x": "warn", "n": "fault"}


def test_subnormal_numbers_round_coarsely(diff):
    tiny = np.float32(1e-7) * normal(999)
    assert diff({"x": tiny}, {"x": tiny.astype(np.float16)}).status == 0
    assert diff({"x": tiny}, {"x": (20 * tiny).astype(np.float16)}).status == 1


def test_a_warning_does_not_hide_a_tensor_that_cannot_be_judged(diff):
    a, nan = normal(99), np.full(3, np.nan)
    assert diff({"x": a, "y": nan}, {"x": a * np.float32(1.003), "y": nan}).status == 3


def test_a_submodule_is_not_taken_for_a_wrapper(diff):
    result = diff({"module.a": normal(9), "a": normal(9, 1)}, {"module.a": normal(9)})
    assert verdicts(result) == {"a": "fault", "module.a": "pass"}


def test_a_report_never_replaces_tensors(cli, tmp_path):
    write_folder(tmp_path / "a", {"w": normal(9)})
    result = cli("diff", "a", "a", "--json", "a/w.npy", cwd=tmp_path)
    assert result.status == 2 and "will not replace a/w.npy" in result.stderr
    assert (np.load(tmp_path / "a/w.npy") == normal(9)).all()


def test_values_that_are_not_finite(diff):
    fine, nan, inf = np.ones(3), np.array([1, np.nan, 1]), np.array([1, -np.inf, 1])
    result = diff({"one": fine, "both": nan, "mask": inf}, {"one": nan, "both": nan, "mask": inf})
    assert verdicts(result) == {"one": "fault", "both": "inconclusive", "mask": "pass"}
    assert by_name(result)["one"]["nan"] == 1


def test_large_integers_are_compared_exactly(diff):
    assert diff({"n": np.array([2**62])}, {"n": np.array([2**62 + 1])}).status == 1


def test_nothing_to_compare_is_no_pass(diff):
    result = diff({}, {})
    assert (result.status, result.report["checks"][0]["ran"]) == (3, False)


def test_folders_whose_files_repeat_names(cli, tmp_path):
    for side, steps in {"a": (1, 2, 3), "b": (1, 2)}.items():
        (tmp_path / side / "rank0").mkdir(parents=True)
        for step in steps:
            tensors = {"w": normal(9, step * (ord(side) if step == 2 else 1))}
            save_file(tensors, tmp_path / side / "rank0" / f"step{step}.safetensors")
    (tmp_path / "a" / "config.json").write_text("{}")
    (tmp_path / "a" / "._step1.npy").write_text("a resource fork")
    (tmp_path / "a" / "loop").symlink_to(".")
    result = cli("diff", "a", "b/", cwd=tmp_path)
    expected = {"rank0/step1/w": "pass", "rank0/step2/w": "fault", "rank0/step3/w": "fault"}
    assert verdicts(result) == expected
    assert "a/config.json" in result.report["notes"][-1]


def test_without_zlib_only_compressed_files_are_refused(cli, tmp_path):
    # The loader finds this one first, and it has none of zlib's functions.
    (tmp_path / "libz.so.1").symlink_to(EXECUTABLE.with_name("libgradsan.so"))
    np.savez(tmp_path / "a.npz", x=normal(3))
    np.savez_compressed(tmp_path / "b.npz", x=normal(3))
    env = {"LD_LIBRARY_PATH": tmp_path}
    assert cli("diff", "a.npz", "a.npz", cwd=tmp_path, env=env).status == 0
    result = cli("diff", "a.npz", "b.npz", cwd=tmp_path, env=env)
    assert result.status == 2
    assert "b.npz: x.npy: it is compressed, and zlib" in result.stderr
