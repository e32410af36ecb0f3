//! Helpers in other files, profiles without stacks, and which fixes `--fix` makes.

use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::trace::trace;
use crate::support::{Project, list, text};

const MODEL: &str = "import torch\nfrom .layers import turn\ndef f(q, cos, sin):\n    return q * cos + turn(q) * sin\n";
const HELPER: &str =
    "import torch\ndef turn(x):\n    a, b = x.chunk(2, -1)\n    return torch.cat((-b, a), -1)\n";

fn with_helper() -> Project {
    Project::new()
        .with("hotfuse.toml", "target = 'ascend'")
        .with("net/__init__.py", "")
        .with("net/model.py", MODEL)
        .with(
            "net/layers/__init__.py",
            "from net.layers.rope import turn\n",
        )
        .with("net/layers/rope.py", HELPER)
}

#[test]
fn a_helper_in_another_file_counts_by_its_body() {
    let project = with_helper();
    project.run("check --fix --unsafe-fixes");
    assert!(
        project
            .read("net/model.py")
            .contains("return torch_npu.npu_rotary_mul(q, cos, sin)\n")
    );
    let project = with_helper().with("net/layers/rope.py", HELPER.replace("(-b, a)", "(b, -a)"));
    assert_eq!(project.run("check").code, 0);
}

#[test]
fn the_server_notices_when_such_a_helper_is_saved() {
    let project = with_helper();
    let mut client = Client::start(&project, json!({}));
    client.open("net/model.py", MODEL);
    let range = client.diagnostic_saying("npu_rotary_mul")["range"].take();
    project.write("net/layers/rope.py", HELPER.replace("(-b, a)", "(b, a)"));
    assert_eq!(
        client.actions("net/model.py", &range, json!(["quickfix"])),
        [Value::Null; 0]
    );
    client.notify(
        "textDocument/didSave",
        json!({ "textDocument": client.document("net/layers/rope.py") }),
    );
    client.published(|params| list(&params["diagnostics"]).is_empty());
}

#[test]
fn a_profile_without_stacks_ranks_findings_by_their_sequence() {
    let source = "import torch\ndef f(x):\n    return x * torch.sigmoid(x)\ndef g(x):\n    return x * x.exp().log1p().tanh()\n";
    let silu = "op aten::sigmoid; kernel 2\nop aten::view\nop aten::mul; kernel 3; seq 1\nop aten::mm; kernel 30\n";
    let tree = format!(
        "{silu}{}op aten::sigmoid; kernel 26\nnode MulBackward0; seq 1\n  op aten::mul; kernel 4",
        silu.replace("; seq 1", "")
    );
    let report = Project::new()
        .with("m.py", source)
        .with("t.json", trace(&tree))
        .json("check --profile t.json");
    let [silu, mish] = list(&report["findings"]) else {
        panic!("{report}")
    };
    assert_eq!(
        (&silu["cost_us"], &silu["severity"]),
        (&json!(14.0), &json!("warning"))
    );
    assert!(
        text(&silu["message"]).contains("in 5 kernels (matched by sequence 2 times"),
        "{silu}"
    );
    assert_eq!(
        (&mish["cost_us"], &mish["severity"]),
        (&Value::Null, &json!("hint"))
    );
}

#[test]
fn a_fix_that_changes_results_needs_its_name() {
    let source = "import torch.nn.functional as F\ndef f(x):\n    return F.gelu(x)\n";
    let project = Project::new()
        .with("m.py", source)
        .with("hotfuse.toml", "target = 'ascend'");
    assert!(
        project
            .run("check --fix --unsafe-fixes")
            .stdout
            .contains("changes results needs --select")
    );
    assert_eq!(project.read("m.py"), source);
    assert_eq!(project.run("check --fix --select npu-fast-gelu").code, 0);
}

#[test]
fn one_fix_does_not_unlock_another_that_the_profile_refuted() {
    let source = "import torch\ndef f(x, w):\n    x = x * torch.sigmoid(x)\n    return w * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True))\n";
    let tree = "
        frame m.py(2): f
          builtin sigmoid
            op aten::sigmoid; kernel 1; inputs c10::Half[2,8]
          op aten::mul; kernel 1; inputs c10::Half[2,8] c10::Half[2,8]
          op aten::mul; kernel 1; inputs float[8] c10::Half[2,8]
          builtin pow
            op aten::pow; kernel 1; inputs c10::Half[2,8]
          builtin mean
            op aten::mean; kernel 1; inputs c10::Half[2,8]
          builtin rsqrt
            op aten::rsqrt; kernel 1; inputs c10::Half[2,1]
          op aten::mul; kernel 1; inputs float[2,8] c10::Half[2,1]";
    let project = Project::new()
        .with("m.py", source)
        .with("t.json", trace(tree));
    for _ in 0..2 {
        project.run("check --profile t.json --target ascend --fix --unsafe-fixes");
        assert!(
            project.read("m.py").contains("F.silu") && !project.read("m.py").contains("rms_norm")
        );
    }
}

#[test]
fn an_ai_cpu_rewrite_waits_for_the_profile_to_show_its_cost() {
    let source = "import torch\ndef f(x: torch.Tensor):\n    x[x < 0] = 0\n";
    let tree = "frame m.py(2): f\n  op aten::lt; kernel 1\n  op aten::index_put_; kernel 9";
    let project = Project::new()
        .with("m.py", source)
        .with("t.json", trace(tree));
    assert_eq!(project.run("check --target ascend").code, 0);
    assert_eq!(project.run("check --target cuda --profile t.json").code, 0);
    assert_eq!(
        project.json("check --target ascend --profile t.json")["findings"][0]["rule"],
        "index-put-mask"
    );
}
