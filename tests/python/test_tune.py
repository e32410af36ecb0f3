"""`hotfuse tune`, on real scripts."""

import itertools
import json
import signal
import subprocess

import pytest
from running import ENVIRONMENT, INFERENCE, report, run
from support import BINARY
from tuning import TRAIN, plant

COMMAND = ["--", "python", "train.py"]
FIXED = TRAIN.replace("wasteful(self", "lean(self")


def tune(folder, *options, command=COMMAND):
    return json.loads(run(folder, "tune", "--format", "json", *options, *command).stdout)


def reasons(tuning):
    return {found["rule"]: (found["kept"], found["reason"].split(":")[0]) for found in tuning["candidates"]}


def test_a_gain_is_applied_and_a_wrong_and_a_slow_fix_are_rejected(tmp_path):
    plant(tmp_path, "fast", "slow", "wrong")
    tuning = tune(tmp_path, "--apply", "--select", "fast,slow,wrong")

    assert reasons(tuning) == {
        "fast": (True, "the run is better with it"),
        "slow": (False, "slower"),
        "wrong": (False, "changes results"),
    }
    assert tuning["tuned"]["step_us"] < tuning["baseline"]["step_us"]
    assert tuning["candidates"][0]["open_conditions"] == ["it computes the same"]
    assert (tmp_path / "train.py").read_text() == FIXED
    assert (tmp_path / "model.pt").read_text() == "trained"

    findings = {found["rule"]: found for found in report(tmp_path, "check", "train.py", code=1)["findings"]}
    assert "the gradient of Net.first" in findings["wrong"]["message"]
    assert findings["wrong"]["fix"] is None
    assert "`tune` dropped this fix (slower" in findings["slow"]["message"]


def test_inference_is_judged_by_its_outputs_and_a_crash_only_drops_its_fix(tmp_path):
    script = INFERENCE.replace("h * torch.sigmoid(h)", "torch.sin(h) + torch.tanh(h)")
    # Called like this, the model's layer ends the steps, and the fixes come after that layer.
    script = script.replace("loss(net(x), x), loss(x, x)", "net.forward(x)")
    plant(tmp_path, "crashing", "scaled", script=script)
    done = run(tmp_path, "tune", "--select", "crashing,scaled", *COMMAND, "9")

    assert "at most 40" in done.stderr.splitlines()[0]
    assert done.stdout.startswith("Nothing was kept")
    assert "crashes: NameError: name 'undefined' is not defined" in done.stdout
    assert "changes results: the model's output differs" in done.stdout


def test_cancelling_keeps_what_was_proved_and_its_diff_applies(tmp_path):
    script = TRAIN[: TRAIN.index("optimizer =")] + "for step in range(8):\n    net(torch.randn(4, 8))\n"
    plant(tmp_path, "fast", script=script)
    command = [BINARY, "tune", "--select", "fast", "--format", "json", *COMMAND]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, **pipes) as process:
        # The fix is proved by its second run, and its third is the last measurement.
        runs_with_fix = (line for line in process.stderr if line.endswith(": fast\n"))
        assert len(list(itertools.islice(runs_with_fix, 3))) == 3
        process.send_signal(signal.SIGINT)
        tuning = json.loads(process.communicate()[0])

    assert (process.returncode, tuning["complete"], reasons(tuning)["fast"][0]) == (0, False, True)
    assert (tmp_path / "train.py").read_text() == script
    subprocess.run(["git", "apply", "-p0"], input=tuning["diff"], cwd=tmp_path, text=True, check=True)
    assert (tmp_path / "train.py").read_text() == script.replace("wasteful(self", "lean(self")


def test_peak_memory_on_a_cpu_counts_the_weights_and_the_largest_temporaries(tmp_path):
    script = """\
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return (torch.ones(2**20) + 1).sum() + x

net = Net(1024, 1024, bias=False)
for step in range(8):
    net(torch.ones(1))
"""
    (tmp_path / "train.py").write_text(script)
    tuning = tune(tmp_path, "--ignore", "fusible-chain")
    assert tuning["baseline"]["peak_memory_bytes"] == pytest.approx(3 * 4 * 2**20, abs=1000)
    assert (tuning["candidates"], tuning["diff"], tuning["tuned"]) == ([], "", tuning["baseline"])


UNSEEDED = "import os, torch\ntorch.manual_seed(int.from_bytes(os.urandom(4), 'big'))\n"


@pytest.mark.parametrize(
    ("script", "n_steps", "cause"),
    [
        (UNSEEDED + INFERENCE, "9", "the script is not repeatable"),
        (INFERENCE, "many", "the script crashed"),
        (INFERENCE, "0", "the script ended before any step"),
        (INFERENCE, "5", "the script ended after 4 of the 5 steps"),
    ],
    ids=["unrepeatable", "failing", "no steps", "short"],
)
def test_a_script_that_cannot_be_measured_gets_its_own_message(tmp_path, script, n_steps, cause):
    (tmp_path / "train.py").write_text(script)
    done = run(tmp_path, "tune", "--apply", *COMMAND, n_steps, code=2)
    assert f"error: {cause}" in done.stderr
    assert (done.stdout, (tmp_path / "train.py").read_text()) == ("", script)


def test_an_edit_during_the_tuning_is_not_blamed_on_a_fix(tmp_path):
    (tmp_path / "train.py").write_text(INFERENCE)
    command = [BINARY, "tune", *COMMAND, "9"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("run 2" in line for line in process.stderr)
        (tmp_path / "train.py").write_text(INFERENCE.replace("sigmoid", "tanh"))
        assert "error: train.py changed while it was being tuned" in process.stderr.read()
    assert process.returncode == 2


def test_a_launcher_that_drops_the_python_path_is_refused_before_it_starts(tmp_path):
    (tmp_path / "run.sh").write_text("export PYTHONPATH=.\ntouch started\n")
    done = run(tmp_path, "tune", "--", "sh", "run.sh", code=2)
    assert "run.sh has `PYTHONPATH=.`" in done.stderr
    assert not (tmp_path / "started").exists()


def test_a_generator_that_steps_rarely_and_through_a_closure_is_checked(tmp_path):
    loop = """\
critic = nn.Linear(1, 1)
optimizers = [torch.optim.SGD(part.parameters(), lr=1e-6) for part in (critic, net)]
for step in range(60):
    critic(torch.randn(4, 1)).mean().backward()
    optimizers[0].step()
    if step % 5 == 4:
        optimizers[1].step(lambda: critic(net(torch.randn(4, 8))).mean().backward())
        optimizers[1].zero_grad()
"""
    plant(tmp_path, "wrong", script=TRAIN[: TRAIN.index("optimizer =")].replace("0.1", "0") + loop)
    [candidate] = tune(tmp_path, "--select", "wrong")["candidates"]
    assert "the gradient of Net.first" in candidate["reason"]
