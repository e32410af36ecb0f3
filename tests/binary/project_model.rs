//! Code elsewhere in a project decides whether a fix is safe. `tests/python/differential` also runs
//! such projects.

use serde_json::{Value, json};

use crate::support::client::{Client, range};
use crate::support::trace::trace;
use crate::support::{Project, list, text};

const MODEL: &str = "\
import torch
from torch import nn
class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.beta = 1.0
        self.squash = nn.Sigmoid()
    def forward(self, x):
        return x * self.squash(self.beta * x)
class Weights(nn.Module):
    def forward(self, x):
        e = self.grown(x)
        return e / e.sum(-1, keepdim=True)
    def grown(self, x):
        return torch.exp(x - x.amax(-1, keepdim=True))
";
const OPENING: &str = "import torch\nimport torch.nn.functional as F\nfrom model import Gate, Weights\n\
                       gate, weights, x = Gate(), Weights(), torch.randn(3)\n";

/// How safe the rule's fix in [`MODEL`] is, when the project also has a script with this code.
fn class_beside(rule: &str, script: &str) -> String {
    let project = Project::new()
        .with("model.py", MODEL)
        .with("train.py", format!("{OPENING}{script}\n"));
    let report = project.json(&format!("check model.py --select {rule}"));
    report["findings"][0]["fix"]["applicability"]
        .as_str()
        .unwrap_or("none")
        .to_owned()
}

fn assert_none_is_safe(rule: &str, scripts: &[&str]) {
    for script in scripts {
        assert_ne!(class_beside(rule, script), "safe", "{script}");
    }
}

#[test]
fn harmless_neighbours_leave_a_fix_safe() {
    let scripts = [
        "y = gate(x) + weights(x)\ny += 1",
        "class Other:\n    def __init__(self):\n        self.beta = 2.0",
        "# gate.beta *= 0.9, with create_graph=True\nprint('register_forward_hook')",
        "def run(loss, **flags):\n    engine.backward(loss, sync=True, **flags)",
        "batch = load(weights(x))\nfor key in batch:\n    batch[key] = batch[key].cpu()",
        "y = F.relu(weights(x), False).clone().mul_(2)",
    ];
    for script in scripts {
        assert_eq!(
            ["unfused-silu", "unfused-softmax"].map(|rule| class_beside(rule, script)),
            ["safe"; 2],
            "{script}"
        );
    }
}

#[test]
fn a_value_that_any_file_changes_is_not_baked_in() {
    let scripts = [
        "gate.beta *= 0.9",
        "setattr(gate, 'beta', 2.0)",
        "for key, value in {}.items():\n    setattr(gate, key, value)",
        "gate.__dict__['beta'] = 2.0",
        "def anneal(model):\n    for part in model.modules():\n        part.beta = 0.5",
        "class Sharp(Gate):\n    def sharpen(self):\n        self.beta = 4.0",
    ];
    assert_none_is_safe("unfused-silu", &scripts);
}

#[test]
fn a_submodule_that_any_file_hooks_or_replaces_is_still_called() {
    let scripts = [
        "gate.squash.register_forward_hook(print)",
        "gate.squash = torch.nn.Tanh()",
        "type(gate.squash).forward = F.softsign",
        "gate.squash.__class__.forward = F.softsign",
        "for part in gate.modules():\n    part.register_forward_pre_hook(print)",
    ];
    assert_none_is_safe("unfused-silu", &scripts);
}

#[test]
fn a_method_that_any_file_overrides_is_still_called() {
    let scripts = [
        "class Cold(Weights):\n    def grown(self, x):\n        return torch.exp(2 * x)",
        "Weights.grown = torch.abs",
        "type(weights).grown = torch.abs",
    ];
    assert_none_is_safe("unfused-softmax", &scripts);
}

#[test]
fn what_callers_do_with_a_result_counts() {
    let scripts = [
        "weights(x).mul_(2)",
        "y = weights(x)\ny[0] = 0",
        "F.dropout(weights(x), 0.5, True, True)",
        "F.relu(weights(x), gate.training)",
        "def scaled(y):\n    y *= 2\nscaled(weights(x).view(-1))",
        "rows = (weights(x) * 10).long()",
        "y = weights(x).nan_to_num()",
        "weights(x).data.clamp_(0, 0.5)",
        "torch.nn.init.zeros_(torch.atleast_2d(weights(x))[0])",
        "torch.distributed.all_reduce(weights(x))",
        "class Out:\n    probs: torch.Tensor\nOut(weights(x)).probs[0] = 0",
        "import collections\nOut = collections.namedtuple('Out', 'p n')\np, n = Out(weights(x), 1)\np[0] = 0",
        "import functools\ndrop = functools.partial(torch.nn.Dropout, inplace=True)()\ndrop(weights(x))",
    ];
    assert_none_is_safe("unfused-softmax", &scripts);
}

#[test]
fn code_that_follows_the_order_of_memory_gets_a_guard_on_it() {
    let scripts = [
        ("torch.nn.Linear(3, 3)(weights(x)).view(-1)", false),
        ("torch.nn.Dropout()(weights(x))", true),
        ("torch.randn_like(weights(x) * 2)", true),
        (
            "torch.nn.Conv2d(3, 3, 1)(weights(x).permute(0, 3, 1, 2)).view(-1)",
            true,
        ),
        (
            "F.max_pool2d(weights(x).permute(0, 3, 1, 2), 2).view(-1)",
            true,
        ),
    ];
    for (script, is_guarded) in scripts {
        let project = Project::new()
            .with("model.py", MODEL)
            .with("train.py", format!("{OPENING}{script}\n"));
        project.run("check --fix --select unfused-softmax");
        let fixed = project.read("model.py");
        assert!(
            fixed.contains("softmax") && fixed.contains("is_contiguous()") == is_guarded,
            "{script}\n{fixed}"
        );
    }
}

#[test]
fn a_guard_never_reads_a_name_that_means_something_else() {
    let bodies = [
        "def f(self, h):\n    return (h := self.fc(h)) * torch.sigmoid(h)",
        "def f(x):\n    y = 0.5 * x * (1 + (x / 2**0.5).erf()) + x.pow(2) * x.sigmoid()\n    import torch.fft\n    return y",
    ];
    for body in bodies {
        let source = format!("import torch\n{body}\n");
        let fixed = fixed(&Project::new().with("m.py", &source));
        assert!(
            !fixed.contains("F.silu(h)") && !fixed.contains("torch.is_"),
            "{fixed}"
        );
    }
}

const GELU: &str = "import torch\ndef f(x):\n    return 0.5 * x * (1 + torch.erf(x / 2**0.5))\n";

fn fixed(project: &Project) -> String {
    project.run("check --fix");
    project.read("m.py")
}

#[test]
fn declared_modes_take_the_place_of_a_guard() {
    let project = Project::new().with("m.py", GELU);
    assert!(fixed(&project).contains("is_floating_point()"));
    let project = project
        .with("m.py", GELU)
        .with("hotfuse.toml", "dtypes = ['float32']\nautocast = false");
    assert!(fixed(&project).ends_with("    return F.gelu(x)\n"));

    let output = project
        .with("hotfuse.toml", "dtypes = ['float23']")
        .run("check");
    assert!(
        output.code == 2 && output.stderr.contains("unknown dtype `float23`"),
        "{output:?}"
    );
}

#[test]
fn an_optional_torch_npu_stays_optional_and_keeps_its_exact_gelu() {
    let optional = "try:\n    import torch_npu\nexcept ImportError:\n    pass\n";
    let project = Project::new()
        .with("m.py", GELU)
        .with("devices.py", optional);
    let guessed = fixed(&project);
    assert!(
        !guessed.contains("import torch_npu") && guessed.contains("x.device.type == \"npu\""),
        "{guessed}"
    );

    // An NPU's `F.gelu` computes the tanh form.
    let project = project
        .with("m.py", GELU)
        .with("hotfuse.toml", "target = 'cuda'");
    assert!(fixed(&project).contains("x.device.type != \"npu\""));
}

#[test]
fn a_fix_in_code_that_never_ran_is_left_out() {
    let source = "import torch\ndef ran(x):\n    return torch.relu(x)\ndef idle(x):\n    return x * torch.sigmoid(x)\n";
    let tree = "frame m.py(2): ran\n  builtin relu\n    op aten::relu; kernel 5";
    let project = Project::new()
        .with("m.py", source)
        .with("t.json", trace(tree));
    let output = project.run("check --profile t.json --fix");
    assert!(
        output
            .stdout
            .contains("the profile shows that the code never ran"),
        "{output:?}"
    );
    assert_eq!(project.read("m.py"), source);
}

#[test]
fn an_unsaved_buffer_is_part_of_the_project() {
    let project = Project::new()
        .with("model.py", MODEL)
        .with("train.py", OPENING);
    let mut client = Client::start(
        &project,
        json!({ "initializationOptions": { "select": ["unfused-silu"] } }),
    );
    client.open("model.py", MODEL);
    client.open("train.py", OPENING);
    let fix_all = |client: &mut Client| {
        client.actions("model.py", &range((0, 0), (0, 0)), json!(["source.fixAll"]))
    };
    client.published(|params| {
        let messages = list(&params["diagnostics"])
            .iter()
            .map(|diagnostic| text(&diagnostic["message"]));
        messages
            .filter(|message| !message.contains("unsafe"))
            .count()
            == 1
    });
    assert_eq!(fix_all(&mut client).len(), 1);

    client.change(
        "train.py",
        2,
        json!([{ "text": format!("{OPENING}gate.beta *= 0.9\n") }]),
    );
    assert_eq!(fix_all(&mut client), [Value::Null; 0]);
}

#[test]
fn a_patch_by_a_built_path_is_seen() {
    let scripts = [
        "mock.patch(model.__name__ + '.Weights.grown', other)",
        "mock.patch(f'{package}.Weights.grown', other)",
    ];
    for script in scripts {
        assert_none_is_safe(
            "unfused-softmax",
            &[&format!("from unittest import mock\n{script}")],
        );
    }
}

#[test]
fn scripted_code_is_not_fused_under_autocast() {
    let scripted = "scripted = torch.jit.script(gate)\n";
    assert_eq!(class_beside("unfused-silu", scripted), "safe");
    assert_none_is_safe(
        "unfused-silu",
        &[&format!(
            "{scripted}with torch.autocast('cpu'):\n    scripted(x)"
        )],
    );
}

#[test]
fn a_global_is_not_taken_for_a_literal_of_its_value() {
    let model =
        "import torch\nLEVEL = 1\ndef f(x):\n    return torch.exp(x).sum(1).log() * LEVEL\n";
    let project = Project::new()
        .with("model.py", model)
        .with("train.py", "import model\nmodel.LEVEL = 2\n");
    project.run("check --fix");
    assert!(
        !project
            .read("model.py")
            .contains("return torch.logsumexp(x, dim=1)\n")
    );
}

#[test]
fn a_tensor_that_arrives_through_a_cycle_of_calls_is_not_taken_for_a_number() {
    let first = "def first(x, scale):\n    return second(x, scale)\n";
    let second = "def second(x, scale):\n    first(x, scale)\n    \
                  return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + scale)\n";
    let message_with = |functions: [&str; 2], argument: &str| {
        let calls = format!("second(torch.ones(2), 0.5)\nfirst(torch.ones(2), {argument})\n");
        let source = format!("import torch\n{}{calls}", functions.concat());
        let project = Project::new().with("model.py", source);
        let report = project.json("check model.py --select unfused-rms-norm");
        text(&report["findings"][0]["message"]).to_owned()
    };
    for functions in [[first, second], [second, first]] {
        assert!(!message_with(functions, "0.25").contains("`scale` is a Python number"));
        assert!(message_with(functions, "torch.ones(())").contains("`scale` is a Python number"));
    }
}
