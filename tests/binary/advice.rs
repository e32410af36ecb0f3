//! The overview's "Do first" list, and the advice that is based on a whole step. The traces are
//! synthetic.

use serde_json::{Value, json};

use crate::support::ascend::Ascend;
use crate::support::timeline::Timeline;
use crate::support::trace::trace;
use crate::support::{Project, list, number, text};

fn first(project: &Project) -> Vec<Value> {
    list(&project.json("hotspots")["summary"]["first"]).to_vec()
}

fn busy_step() -> Timeline {
    Timeline::default()
        .step(0, 0.0, 1000.0)
        .kernel("aten::mm", 0.0, "gemm", 5.0, 500.0)
}

#[test]
fn a_pipelines_waiting_comes_before_a_collective_that_takes_less() {
    let timeline = busy_step()
        .kernel("c10d::recv_", 400.0, "ncclDevKernel_SendRecv", 505.0, 300.0)
        .kernel(
            "c10d::allreduce_",
            700.0,
            "ncclDevKernel_AllReduce",
            805.0,
            190.0,
        );
    let first = first(&timeline.project());
    let said: Vec<_> = first
        .iter()
        .map(|action| (text(&action["rule"]), number(&action["cost_us"])))
        .collect();
    assert_eq!(
        said,
        [
            ("pipeline-bubble", 300.0),
            ("uncovered-communication", 190.0)
        ]
    );
    assert!(text(&first[0]["message"]).contains("more micro-batches"));
}

#[test]
fn a_collective_that_compute_hides_is_no_finding() {
    let timeline = busy_step().kernel(
        "c10d::allreduce_",
        10.0,
        "ncclDevKernel_AllReduce",
        20.0,
        400.0,
    );
    assert!(
        timeline
            .project()
            .found("uncovered-communication")
            .is_empty()
    );
}

#[test]
fn attention_on_its_math_path_names_the_cause() {
    let shape: &[i64] = &[2, 4, 16, 20];
    let timeline = Timeline::default()
        .host("cpu_op", "aten::scaled_dot_product_attention", 0.0, 50.0)
        .operator(
            "aten::_scaled_dot_product_attention_math",
            1.0,
            40.0,
            "c10::Half",
            &[shape; 3],
        )
        .launch(2.0, "gemm", 5.0, 100.0);
    let found = timeline.project().found("attention-fallback");
    assert!(
        text(&found[0]["message"]).contains("no multiple of 8"),
        "{found:?}"
    );
}

#[test]
fn bfloat16_is_emulated_before_ampere() {
    let timeline = Timeline::default()
        .operator("aten::mm", 0.0, 5.0, "c10::BFloat16", &[&[8, 8], &[8, 8]])
        .launch(1.0, "gemm", 5.0, 100.0);
    let n_found = |major: u32| {
        let head = json!({ "deviceProperties": [{ "name": "GPU", "computeMajor": major, "computeMinor": 0 }] });
        Project::new()
            .with("profile/t.json", timeline.text_with(head))
            .found("emulated-half")
            .len()
    };
    assert_eq!([n_found(7), n_found(8)], [1, 0]);
}

#[test]
fn layout_conversions_and_rebuilt_tables_have_their_thresholds() {
    let converted = |time| {
        busy_step()
            .kernel("aten::conv2d", 600.0, "nchwToNhwcKernel", 610.0, time)
            .project()
    };
    assert_eq!(
        [11.0, 9.0].map(|time| converted(time).found("layout-conversion").len()),
        [1, 0]
    );

    let built = |n_layers: u32| {
        let calls = (0..n_layers)
            .flat_map(|layer| [("aten::cos", layer * 20), ("aten::sin", layer * 20 + 10)]);
        let add = |timeline: Timeline, (name, start): (&str, u32)| {
            timeline.operator(name, start.into(), 5.0, "float", &[&[16, 8]])
        };
        calls
            .fold(Timeline::default().step(0, 0.0, 100.0), add)
            .project()
            .found("rebuilt-table")
            .len()
    };
    assert_eq!([built(4), built(3)], [1, 0]);
}

#[test]
fn findings_without_a_remedy_fold_for_people_only() {
    let project = Ascend::default().filler(100.0).project();
    let folded = project.run("check --profile profile").stdout;
    assert!(
        folded.contains("1 step-breakdown") && !folded.contains("[step-breakdown]"),
        "{folded}"
    );
    assert!(
        project
            .run("check --profile profile --select step-breakdown")
            .stdout
            .contains("[step-breakdown]")
    );
    assert_eq!(project.found("step-breakdown").len(), 1);
    assert!(
        project
            .run("check --profile profile --format sarif")
            .stdout
            .contains("\"ruleId\": \"step-breakdown\"")
    );
}

#[test]
fn the_fix_column_is_empty_beside_an_operand_of_a_chain() {
    let source = "import torch\ndef g(x: torch.Tensor, a: torch.Tensor, w):\n    return x + a * torch.mm(x, w)\n";
    let tree = "frame m.py(2): g\n  op aten::mm; kernel 90\n  op aten::mul; kernel 5\n  op aten::add; kernel 5";
    let output = Project::new()
        .with("m.py", source)
        .with("t.json", trace(tree))
        .run("hotspots")
        .stdout;
    let row = |operator: &str| output.lines().find(|line| line.contains(operator)).unwrap();
    assert!(
        row("aten::mul").ends_with("unfused-addcmul") && row("aten::mm").ends_with("aten::mm"),
        "{output}"
    );
}

/// The lines that the fix of `missing-no-sync` adds, for a loop in a function that has wrapped its model.
fn no_sync_fix(training: &str) -> Option<String> {
    let source = format!(
        "import torch\ndef train(layer, optimizer, batches, n):\n    net = torch.nn.parallel.DistributedDataParallel(layer)\n{training}\n"
    );
    let project = Project::new().with("m.py", &source);
    project.run("check --fix --unsafe-fixes --select missing-no-sync");
    assert_eq!(project.run("check --select missing-no-sync").code, 0);
    project
        .read("m.py")
        .lines()
        .find(|line| line.contains("no_sync") && !source.contains(line))
        .map(|line| line.trim().to_owned())
}

#[test]
fn only_the_last_pass_before_an_update_syncs() {
    let inner = "    for micro in range(n):\n        loss = net(batches[micro])\n        loss.backward()\n    optimizer.step()";
    assert_eq!(
        no_sync_fix(inner).unwrap(),
        "with contextlib.nullcontext() if micro == n - 1 else net.no_sync():"
    );
    let counted = "    for i, x in enumerate(batches):\n        net(x).backward()\n        if (i + 1) % n == 0:\n            optimizer.step()";
    assert_eq!(
        no_sync_fix(counted).unwrap(),
        "with contextlib.nullcontext() if (i + 1) % n == 0 else net.no_sync():"
    );
}

#[test]
fn a_loop_that_does_not_accumulate_or_controls_syncing_is_left_alone() {
    for training in [
        "    for x in batches:\n        net(x).backward()\n        optimizer.step()",
        "    for i in range(n):\n        net.require_backward_grad_sync = i == n - 1\n        net(batches[i]).backward()\n    optimizer.step()",
        "    for i in range(n):\n        layer(batches[i]).backward()\n    optimizer.step()",
    ] {
        assert_eq!(no_sync_fix(training), None, "{training}");
    }
}
