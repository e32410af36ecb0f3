//! A step's wall time, its account and its phases, on synthetic traces.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::support::timeline::Timeline;
use crate::support::trace::trace;
use crate::support::{Project, assert_nothing_is_lost, list, number, text};

#[test]
fn a_backlog_is_in_the_totals_and_in_no_step() {
    let timeline = Timeline::default()
        .event(json!({ "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 1000, "dur": 900, "args": { "correlation": 99 } }))
        .step(1, 1000.0, 1000.0)
        .kernel("aten::mm", 1895.0, "gemm", 1900.0, 1000.0);
    let report = timeline.project().json("hotspots");
    let summary = &report["summary"];
    let keys = [
        "step_us",
        "step_compute_us",
        "backlog_us",
        "kernel_time_us",
        "unplaced_us",
    ];
    assert_eq!(
        keys.map(|key| number(&summary[key])),
        [1000.0, 1000.0, 900.0, 1900.0, 1900.0]
    );
    assert_nothing_is_lost(&report);
}

#[test]
fn a_step_lasts_until_the_device_has_finished_it() {
    let ahead = (0..3).fold(Timeline::default(), |timeline, step| {
        let on_host = f64::from(step) * 100.0;
        let on_device = f64::from(step) * 1000.0;
        timeline.step(step as usize, on_host, 100.0).kernel(
            "aten::mm",
            on_host + 1.0,
            "gemm",
            on_device + 3.0,
            1000.0,
        )
    });
    assert_eq!(ahead.summary()["step_us"], 1001.0);
}

#[test]
fn each_moment_counts_for_one_part() {
    let timeline = Timeline::default()
        .step(0, 0.0, 1000.0)
        .host(
            "user_annotation",
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
            0.0,
            100.0,
        )
        .kernel("aten::mm", 100.0, "gemm", 110.0, 300.0)
        // This runs on another stream, and partly overlaps the matrix product.
        .kernel("aten::relu", 110.0, "elementwise", 310.0, 150.0)
        .kernel("c10d::allreduce_", 300.0, "any_name", 400.0, 200.0)
        .host("user_annotation", "Optimizer.step#SGD.step", 700.0, 100.0)
        .kernel("aten::add_", 710.0, "elementwise", 720.0, 50.0);
    let expected = json!({
        "products": 300.0, "recomputation": 0.0, "optimizer": 50.0, "small_operators": 50.0,
        "communication": 140.0, "copies": 0.0, "compilation": 0.0, "data_loading": 100.0, "host": 360.0,
    });
    assert_eq!(timeline.summary()["account"], expected);
}

#[test]
fn exchanges_are_known_by_their_names_too() {
    for name in [
        "void deep_ep::intranode::dispatch<8>(int4*)",
        "void vllm::cross_device_reduce_1stage<half, 2>(int*)",
    ] {
        let summary = Timeline::default()
            .step(0, 0.0, 100.0)
            .launch(1.0, name, 5.0, 50.0)
            .summary();
        assert_eq!(
            [&summary["communication_us"], &summary["step_compute_us"]],
            [50.0, 0.0],
            "{name}"
        );
    }
}

#[test]
fn prefill_and_decode_are_phases() {
    let generation = [8, 1, 1].into_iter().enumerate().fold(
        Timeline::default(),
        |timeline, (step, n_positions)| {
            let start = step as f64 * 100.0;
            timeline.step(step, start, 100.0).operator(
                "aten::linear",
                start + 1.0,
                50.0,
                "float",
                &[&[1, n_positions, 4], &[4, 4]],
            )
        },
    );
    let phases = generation.summary()["phases"].take();
    let kinds: Vec<_> = list(&phases)
        .iter()
        .map(|phase| (text(&phase["kind"]), phase["steps"].to_string()))
        .collect();
    assert_eq!(
        kinds,
        [
            ("prefill", "[0]".to_owned()),
            ("decode", "[1,2]".to_owned())
        ]
    );
    assert!(
        generation
            .project()
            .run("hotspots")
            .stdout
            .contains("the mean of unlike steps")
    );
}

#[test]
fn a_kernel_without_an_operator_keeps_its_name() {
    let report = Timeline::default()
        .launch(1.0, "my_kernel", 5.0, 50.0)
        .project()
        .json("hotspots");
    assert_eq!(report["unplaced"][0]["op"], "my_kernel");
}

#[test]
fn an_intel_trace_joins_by_ids_with_a_decimal_point() {
    let timeline = Timeline::default()
        .host("cpu_op", "aten::mm", 0.0, 10.0)
        .event(json!({ "cat": "xpu_runtime", "name": "urEnqueueKernelLaunch", "ts": 1, "dur": 1, "args": { "correlation": 1.0 } }))
        .event(json!({ "cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 5, "dur": 300, "args": { "correlation": 1 } }));
    let output = timeline.project().run("hotspots");
    assert!(
        output.stdout.contains("(Intel GPU,") && output.stdout.contains("aten::mm"),
        "{output:?}"
    );
}

#[test]
fn a_legacy_trace_gives_its_operators() {
    let event = |name, start| json!({ "name": name, "ph": "X", "ts": start, "dur": 50, "tid": 1, "pid": "CPU functions", "args": {} });
    let project = Project::new().with(
        "t.json",
        json!([event("aten::mm", 0), event("aten::relu", 60)]).to_string(),
    );
    assert_eq!(project.json("hotspots")["summary"]["total_us"], 100.0);
}

#[test]
fn recomputation_lies_beneath_the_call_that_ran_it_first() {
    let source = "import torch\ndef block(x, w):\n    return torch.matmul(x, w)\ndef step(x, w):\n    return block(x, w)\n";
    let tree = "range ProfilerStep#0
  frame m.py(4): step
    frame m.py(2): block
      op aten::matmul
        op aten::mm; kernel 10; seq 1
  node MmBackward0; seq 1
    frame torch/utils/checkpoint.py(1): recompute_fn
      frame m.py(2): block
        op aten::matmul; kernel 10
    op aten::mm; kernel 20";
    let report = Project::new()
        .with("m.py", source)
        .with("t.json", trace(tree))
        .json("hotspots");
    let inclusive: Vec<_> = list(&report["functions"])
        .iter()
        .map(|function| number(&function["inclusive_us"]))
        .collect();
    assert_eq!(inclusive, [40.0, 40.0]);
    assert!(number(&report["summary"]["account"]["recomputation"]) > 0.0);
}

#[test]
fn a_container_opens_into_its_layers() {
    let source = "import torch\ndef f(net, x):\n    return net(x)\n";
    let tree = "frame m.py(2): f
  module Sequential_0
    module Linear_0
      op aten::linear; kernel 3
    module Linear_1
      op aten::linear; kernel 5";
    let report = Project::new()
        .with("m.py", source)
        .with("t.json", trace(tree))
        .json("hotspots");
    let layer = |row: &Value| {
        format!(
            "{} {} {}",
            row["line"],
            text(&row["layer"]),
            row["inclusive_us"]
        )
    };
    assert_eq!(
        list(&report["layers"])
            .iter()
            .map(layer)
            .collect::<Vec<_>>(),
        ["3 1: Linear 5.0", "3 0: Linear 3.0"]
    );
}

const WORK: [(&str, &str); 5] = [
    ("aten::mm", "gemm"),
    ("aten::add", "elementwise"),
    ("c10d::allreduce_", "ncclKernel_AllReduce"),
    ("c10d::broadcast_", "elementwise"),
    ("aten::copy_", "copy_kernel"),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, failure_persistence: None, rng_seed: RngSeed::Fixed(13), ..ProptestConfig::default() })]

    #[test]
    fn the_account_adds_up_however_the_work_overlaps(
        steps in prop::collection::vec((0..50_u32, 1..500_u32), 1..4),
        work in prop::collection::vec((select(&WORK[..]), 0..1200_u32, 0..600_u32, 1..400_u32), 1..25),
        has_device: bool,
    ) {
        let mut timeline = Timeline::default();
        let mut clock = 100.0;
        for (number, &(pause, duration)) in steps.iter().enumerate() {
            timeline = timeline.step(number, clock + f64::from(pause), duration.into());
            clock += f64::from(pause + duration);
        }
        for ((operator, kernel), launched, delay, duration) in work {
            timeline = if has_device {
                timeline.kernel(operator, launched.into(), kernel, f64::from(launched + delay + 2), duration.into())
            } else {
                timeline.host("cpu_op", operator, launched.into(), duration.into())
            };
        }
        let report = timeline.project().json("hotspots");
        assert_nothing_is_lost(&report);
        // Steps in which nothing ran are dropped.
        let n_steps = list(&report["summary"]["steps"]).len();
        prop_assume!(n_steps > 0);
        prop_assert!(report["summary"]["account"].is_object());
        // No step can end after the last kernel or mark.
        let last_end = clock.max(1200.0 + 600.0 + 402.0);
        prop_assert!(number(&report["summary"]["step_us"]) * n_steps as f64 <= last_end - 100.0);
    }
}
