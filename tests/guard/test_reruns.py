"""The commands that run a script again leave its files alone, and end."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import pytest
from conftest import ROOT, UNGUARDED, exhaustive
from folders import untouched
from processes import free_port, state, wait_until

from gradsan.core.native import EXECUTABLE

WRITERS = ROOT / "tests/scripts/writers"


@pytest.fixture
def project(tmp_path):
    torch = pytest.importorskip("torch")
    folder = tmp_path / "project"
    shutil.copytree(WRITERS, folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("checkpoints/0100.pt", "checkpoints/0200.pt", "model.pt", "logs/first"):
        (folder / name).parent.mkdir(exist_ok=True)
        torch.save(torch.linspace(-1, 1, 20).view(5, 4), folder / name)
    return folder


@pytest.mark.slow
def test_a_fault_is_found_in_a_script_that_resumes_rotates_and_changes_folder(cli, project):
    with untouched(project):
        result = cli(
            "check", "--steps", 3, "--script", "experiment.py", "fault", "workers", cwd=project
        )
    assert (result.status, result.report["verdict"]) == (1, "fault"), result.stdout + result.stderr
    assert result.report["findings"][0]["file"] == str(project / "experiment.py")


def test_a_file_that_the_shell_left_open_is_not_written(tmp_path):
    (tmp_path / "log").write_text("keep")
    (tmp_path / "train.py").write_text("import os\nos.ftruncate(3, 0)\n")
    done = subprocess.run(
        ["sh", "-c", 'exec "$0" check --script train.py 3>>log', EXECUTABLE],
        env={**os.environ, "GRADSAN_PYTHON": sys.executable},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "OSError" in done.stderr, done.stderr
    assert (tmp_path / "log").read_text() == "keep"


@pytest.mark.gpu
def test_on_a_gpu(cli, project):
    with untouched(project):
        result = cli(
            "check", "--script", "experiment.py", "cuda", "inductor", "workers", cwd=project
        )
    assert (result.status, result.report["verdict"]) == (0, "pass"), result.stdout + result.stderr
    assert result.report["environment"]["device"].startswith("cuda")
    assert not [note for note in result.report["notes"] if "compared" in note]


@pytest.mark.slow
@pytest.mark.parametrize("command", exhaustive("check", "fix", "repro", "versions"))
def test_every_command_is_guarded(cli, project, tmp_path, command):
    options = {
        "check": ["--explain"],
        "repro": ["-o", tmp_path / "bug"],
        "versions": ["--python", sys.executable],
    }.get(command, [])
    with untouched(project):
        result = cli(
            command, *options, "--steps", 3, "--script", "experiment.py", "fault", cwd=project
        )
    assert result.report["verdict"] == "fault", result.stdout + result.stderr


@pytest.mark.slow
@pytest.mark.long
def test_converge_starts_each_arm_from_the_same_checkpoint(cli, project):
    with untouched(project):
        result = cli(
            "converge", "--steps", 6, "--seeds", 2, "--script", "experiment.py", cwd=project
        )
    arms = {arm["name"]: arm["losses"] for arm in result.report["convergence"]["arms"]}
    assert result.status == 0 and len(arms["eager"]) == 2, result.stdout + result.stderr
    assert arms["compiled"] == arms["eager"] and arms["eager"][0] != arms["eager"][1]


@pytest.mark.slow
@pytest.mark.launchers
def test_trainer_saves_and_rotates_on_two_ranks(cli, project):
    for name in ("checkpoint-500", "checkpoint-1000"):
        (project / "out" / name).mkdir(parents=True)
        (project / "out" / name / "model.safetensors").write_text(name)
        os.utime(project / "out" / name, (0, int(name.partition("-")[2])))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"}
    with untouched(project):
        result = cli(
            "check", "--steps", 3, "--script", *launcher, "trainer.py", cwd=project, env=variables
        )
    assert result.status == 0, result.stdout + result.stderr
    assert result.report["coverage"]["processes"] == 2
    assert any(one["name"] == "eager" and one["ran"] for one in result.report["checks"])


@pytest.mark.real_process
def test_kill_9_leaves_the_files_and_nothing_else(project, tmp_path):
    kept, temporary = tmp_path / "kept", tmp_path / "temporary"
    temporary.mkdir()
    (project / "job.slurm").write_text(
        f"#!/bin/sh\nrm -r checkpoints; mkdir new {kept}; cd new; echo $$ > {kept}/process\n"
        "while :; do echo more >> ../model.pt; sleep 0.1; done\n"
    )
    variables = os.environ | {"GRADSAN_PYTHON": sys.executable, "TMPDIR": str(temporary)}
    words = [EXECUTABLE, "check", "--writable", kept, "--script", "./job.slurm"]
    with untouched(project), subprocess.Popen(words, cwd=project, env=variables) as process:
        wait_until(lambda: (kept / "process").exists() and (kept / "process").read_text())
        process.send_signal(signal.SIGKILL)
        wait_until(lambda: state((kept / "process").read_text().strip()) == "Z")
        wait_until(lambda: not any(temporary.iterdir()))


def test_writable_root_turns_the_guard_off_but_not_for_trackers(cli, tmp_path):
    (tmp_path / "train.py").write_text(
        "import os\nopen('mode', 'w').write(os.getenv('WANDB_MODE'))"
    )
    result = cli("check", "--writable", "/", "--script", "train.py", cwd=tmp_path)
    assert (tmp_path / "mode").read_text() == "disabled" and "really write" in result.stderr


@pytest.mark.parametrize(
    "words", [["bin/python", "train.py"], ["./job.slurm"], ["launch"], ["train.py"]], ids=" ".join
)
@pytest.mark.real_process
def test_the_first_word_is_what_it_is_to_run(cli, tmp_path, words):
    """`launch` is a program on the PATH, and also a folder here."""
    for folder in ("bin", "launch", "kept"):
        (tmp_path / folder).mkdir()
    (tmp_path / "train.py").write_text("open('kept/ran', 'w')\n")
    (tmp_path / "bin/python").symlink_to(sys.executable)
    for name in ("job.slurm", "bin/launch"):
        (tmp_path / name).write_text("#!/bin/bash\nbin/python train.py\n")
        (tmp_path / name).chmod(0o755)
    path = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    result = cli("check", "--writable", "kept", "--script", *words, cwd=tmp_path, env=path)
    assert result.status == 3 and (tmp_path / "kept/ran").exists(), result.stderr


@pytest.mark.real_process
def test_a_python_that_a_service_starts_does_not_train(cli, tmp_path):
    """As srun does, the script hands its environment to a process that is not below it."""
    os.mkfifo(tmp_path / "service")
    (tmp_path / "submit.py").write_text(
        "import json, os, time\n"
        "with open('service', 'w') as service: json.dump(dict(os.environ), service)\n"
        "time.sleep(100)\n"
    )

    def serve():
        variables = json.loads((tmp_path / "service").read_text())
        subprocess.run([sys.executable, "-c", "open('model.pt', 'w')"], cwd=tmp_path, env=variables)

    service = threading.Thread(target=serve, daemon=True)
    service.start()
    result = cli("check", "--script", "submit.py", cwd=tmp_path)
    service.join()
    assert result.status == 2 and "srun gradsan" in result.stderr
    assert not (tmp_path / "model.pt").exists()


@pytest.mark.slow
@pytest.mark.every_torch
@pytest.mark.parametrize("way", ["eager", "compiled"])
def test_a_gradient_of_torch_func_is_a_step(cli, tmp_path, way):
    (tmp_path / "kept").mkdir()
    words = ["--steps", 3, *UNGUARDED, "--script", WRITERS / "functional.py", way]
    report = cli("check", *words, cwd=tmp_path).report
    assert "stopped after 3 steps" in " ".join(report["notes"])
    # Each run is stopped inside its third step.
    assert len((tmp_path / "kept/steps").read_text()) in range(2, 12, 2)


def test_a_script_that_shows_no_step_is_stopped(cli, tmp_path):
    (tmp_path / "train.py").write_text("import time\nwhile True:\n    time.sleep(0.1)\n")
    result = cli("check", "--script", "train.py", cwd=tmp_path, env={"GRADSAN_STEP_TIMEOUT": 1})
    assert result.status == 3 and "no training step for 1 s" in result.report["reason"]
    assert "stopped after" not in " ".join(result.report.get("notes", ()))
