"""`hotfuse record`, on real scripts under real torch."""

import ast
import gzip
import inspect
import json
import re
import subprocess
import sys

import pytest
import torch_npu.npu
import torch_npu.profiler
from running import INFERENCE, STAND_IN, calls_of, manifest, report, run
from support import ROOT


def recorded(folder, script, *arguments, **options):
    (folder / "net.py").write_text(script)
    done = run(folder, "record", *arguments, **options)
    return folder / done.stdout.strip(), done.stderr


def test_without_an_optimizer_the_models_calls_are_the_steps(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("print('the hidden sitecustomize ran')")
    (tmp_path / "unused.py").write_text("")
    command = ["-o", "out", "--steps", "2", "--keep-running", "--", "python", "-m", "net", "9"]
    recording, output = recorded(tmp_path, INFERENCE, *command, PYTHONPATH=str(tmp_path / "site"))
    assert "reached the end" in output and "the hidden sitecustomize ran" in output
    assert recording.parent == tmp_path / "out" and (recording / ".gitignore").read_text() == "*\n"
    assert calls_of("aten::linear", tmp_path, recording) == 2
    saved = manifest(recording)
    assert "net.py" in saved["sources"] and "unused.py" not in saved["sources"]
    [process] = saved["processes"]
    assert (process["step_by"], process["threads"]) == ("forward", 1) and process["affinity"]


def test_only_the_sources_with_a_cost_are_copied_and_only_the_owner_can_read_them(tmp_path):
    (tmp_path / "config.py").write_text("DATABASE = 'private'\ndef size():\n    return 8\n")
    (tmp_path / "data.py").write_text("import torch\ndef batch(size):\n    return torch.randn(4, size)\n")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "data.py").write_text("NAMESAKE = 1\n")
    script = "import config, data\n" + INFERENCE.replace("torch.randn(4, 8)", "data.batch(config.size())")
    recording, _ = recorded(tmp_path, script, "--", "python", "net.py", "9")

    assert manifest(recording)["sources"] == ["data.py", "net.py"]
    assert {path.name for path in (recording / "sources").rglob("*")} == {"data.py.txt", "net.py.txt"}
    assert not manifest(recording)["is_command_redacted"]
    assert not [path for path in [recording, *recording.rglob("*")] if path.stat().st_mode & 0o077]


def test_no_file_of_a_recording_holds_a_secret_of_the_command(tmp_path):
    secrets = {
        "flag": "flag-s3cret",
        "joined": "joined $s3cret",
        "assigned": "assigned-s3cret",
        "url": "url-s3cret",
        "inherited": "inheritedA1B2C3D4E5",
        "known": "hf_" + "knownA1B2C3" * 3,
    }
    # The script writes its arguments into the trace, and has one of them in its source too.
    told = "json.dumps([sys.argv, os.environ['HF_TOKEN'], os.environ['MY_API_KEY']])"
    step = f"torch.autograd._add_metadata_json('arguments', {told})\n        x = torch.randn"
    script = f"import json, os  # {secrets['flag']}\n" + INFERENCE.replace("x = torch.randn", step)
    line = 'HF_TOKEN={assigned} python net.py 9 --token {flag} https://me:{url}@host/data {known} "$@"'
    command = ["sh", "-c", line.format(**secrets), "sh", f"--api-key={secrets['joined']}", "--lr", "3e-4"]
    recording, _ = recorded(tmp_path, script, "--", *command, MY_API_KEY=secrets["inherited"])

    files = {path.name: path.read_bytes() for path in recording.rglob("*") if path.is_file()}
    trace = files["profile.pt.trace.json.gz"] = gzip.decompress(files["profile.pt.trace.json.gz"])
    assert json.loads(trace)["arguments"][0][-2:] == ["--lr", "3e-4"] and "net.py.txt" in files
    for name, content in files.items():
        assert b"s3cret" not in content and b"A1B2C3" not in content, name
    saved = manifest(recording)
    assert saved["is_command_redacted"]
    assert saved["command"][2] == line.format(**dict.fromkeys(secrets, "<redacted>"))
    assert saved["command"][4:] == ["--api-key=<redacted>", "--lr", "3e-4"]
    assert calls_of("aten::linear", tmp_path, recording) == 3

    again = run(tmp_path, "record", "--", *saved["command"], code=2)
    assert "put the secret back" in again.stderr


def test_a_script_that_ends_early_keeps_its_whole_steps(tmp_path):
    recording, output = recorded(tmp_path, INFERENCE, "--steps", "5", "--", "python", "net.py", "4")
    assert "only 2 of 5 steps" in output
    assert len(report(tmp_path, "hotspots", "--profile", recording)["summary"]["steps"]) == 2
    assert calls_of("aten::mse_loss", tmp_path, recording) == 4


def test_torchrun_gives_a_profile_for_each_rank(tmp_path):
    script = INFERENCE.replace("try:", "torch.distributed.init_process_group('gloo')\ntry:")
    script = script.replace(
        "        loss(net(x), x)", "        torch.distributed.all_reduce(x), loss(net(x), x)"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = ["--", *launcher, "--nproc-per-node", "2", "net.py", "1000000"]
    recording, output = recorded(tmp_path, script, *command, GLOO_SOCKET_IFNAME="lo")
    assert "reached the end" not in output
    assert [process["rank"] for process in manifest(recording)["processes"]] == [0, 1]
    summary = report(tmp_path, "hotspots")["summary"]
    assert (summary["ranks"], len(summary["steps"])) == (2, 3)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            INFERENCE.replace("x = torch.randn(4, 8)", "x = torch.randn(4, 8 + step // 3)"),
            "the script crashed",
        ),
        ("import torch", "ended before any step"),
        (
            INFERENCE.replace("try:", "torch.profiler.profile().start()\ntry:"),
            "profiler of its own, at .*net.py:18",
        ),
        ("import torch", "has no torch"),
    ],
    ids=["crash", "no-step", "profiler", "no-torch"],
)
def test_a_bad_script_gets_its_message_and_leaves_earlier_profiles_alone(script, message, tmp_path):
    earlier = tmp_path / ".hotfuse" / "profiles" / "earlier"
    earlier.mkdir(parents=True)
    python = "python"
    if "no torch" in message:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
        python = tmp_path / "bare" / "bin" / "python"
    script = script.replace("import sys", "import sys; print('its own words')")
    script = script if "own words" in script else f"print('its own words')\n{script}"
    _, output = recorded(tmp_path, script, "--", python, "net.py", "9", code=2)
    assert re.search(f"error: .*{message}", output) and output.count("its own words") == 1
    assert list(earlier.parent.iterdir()) == [earlier]


def test_on_an_npu_it_asks_torch_npus_profiler_for_level_1(tmp_path):
    script = INFERENCE.replace("try:", "import torch_npu.npu\ntorch.npu = torch_npu.npu\ntry:")
    command = ["--dump-args", "--", "python", "net.py", "9"]
    recording, _ = recorded(tmp_path, script, *command, PYTHONPATH=str(STAND_IN))
    [info] = recording.glob("*_ascend_pt/profiler_info.json")
    assert json.loads(info.read_text())["config"] == {
        "common_config": {"activities": ["CPU", "NPU"], "record_shapes": True, "with_stack": True},
        "experimental_config": {"_profiler_level": "Level1", "_aic_metrics": "ACL_AICORE_PIPE_UTILIZATION"},
    }
    assert list(recording.glob("*_ascend_pt_op_args"))
    checked = report(tmp_path, "check", "--profile", recording, code=1)
    assert (checked["target"], checked["summary"]["kernels"]) == ("ascend", 3)
    assert report(tmp_path, "compare", recording, recording)["after"]["peak_memory_bytes"] == 1 << 20


def real_definitions(*files):
    """Every function, class, method and class attribute in these files of the torch-npu wheel."""
    found = {}
    for file in files:
        for node in ast.parse((ROOT / ".tools" / "torch_npu" / "source" / file).read_text()).body:
            found[getattr(node, "name", "")] = node
            for member in node.body if isinstance(node, ast.ClassDef) else []:
                name = member.targets[0].id if isinstance(member, ast.Assign) else getattr(member, "name", "")
                found[f"{node.name}.{name}"] = member
    return found


def assert_takes_the_same(function, node):
    """Whatever call the stand-in accepts, the real function accepts with the same meaning."""
    positional = [argument.arg for argument in node.args.args]
    required = positional[: len(positional) - len(node.args.defaults)]
    parameters = inspect.signature(function).parameters.values()
    by_position = [one.name for one in parameters if one.kind == one.POSITIONAL_OR_KEYWORD]
    assert by_position == positional[: len(by_position)], function
    assert [one.name for one in parameters if one.default is one.empty] == required, function
    assert {one.name for one in parameters} <= {*positional, *(one.arg for one in node.args.kwonlyargs)}


def test_the_stand_in_has_the_signatures_of_the_wheel():
    profiler = real_definitions(
        "profiler/profiler.py", "profiler/experimental_config.py", "profiler/scheduler.py"
    )
    profiler |= {name.replace("Schedule", "schedule"): node for name, node in profiler.items()}
    device = real_definitions("npu/__init__.py", "npu/memory.py", "npu/random.py", "npu/utils.py")
    exported = (ROOT / ".tools" / "torch_npu" / "source" / "profiler" / "__init__.py").read_text()
    for name, function in inspect.getmembers(torch_npu.npu, inspect.isfunction):
        assert_takes_the_same(function, device[name])
    # `ProfilerActivity` is compiled, so only its name can be checked.
    assert '"ProfilerActivity"' in exported
    for name in ["ProfilerLevel", "AiCMetrics", "_ExperimentalConfig", "schedule", "profile"]:
        assert f'"{name}"' in exported
        for key, member in vars(getattr(torch_npu.profiler, name)).items():
            if inspect.isfunction(member):
                assert_takes_the_same(member, profiler[f"{name}.{key}"])
            assert key.startswith("__") or f"{name}.{key}" in profiler
    assert_takes_the_same(torch_npu.profiler.tensorboard_trace_handler, profiler["tensorboard_trace_handler"])


def test_a_library_is_followed_wherever_the_script_imported_it_from(tmp_path):
    packages, project = tmp_path / "elsewhere" / "site-packages", tmp_path / "project"
    packages.mkdir(parents=True)
    project.mkdir()
    (packages / "library.py").write_text(INFERENCE)
    (project / "infer.py").write_text("import library\n")
    run(project, "record", "python", "infer.py", "9", PYTHONPATH=str(packages))
    assert str(packages / "library.py") in {site["path"] for site in report(project, "hotspots")["sites"]}
