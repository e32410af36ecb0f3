//! Whatever the trace and the source, every nanosecond is either placed or unplaced, and only once.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::support::trace::trace;
use crate::support::{Project, assert_nothing_is_lost, list, number, to_nanos};

const SPANS: [&str; 16] = [
    "frame m.py(2): f",
    "frame m.py(2): f",
    "frame m.py(9): g",
    "frame other.py(1): h",
    "frame torch/utils/checkpoint.py(1): recompute_fn",
    "module Net_0",
    "builtin sin; from 4",
    "range ProfilerStep#1",
    "op aten::mul; seq 1",
    "op aten::add; seq 2",
    "op aten::sin",
    "op Custom; seq 3",
    "op Torch-Compiled Region",
    "node MulBackward0; seq 1",
    "node CheckpointFunctionBackward; seq 3",
    "node AddBackward0; seq 9",
];
const STATEMENTS: [&str; 7] = [
    "x = x * y",
    "x = x.sin() + 1",
    "x = f(x, y)",
    "for _ in y: x = x + y",
    "if y: return x",
    "x = [y * x for _ in y]",
    "x = (",
];

fn span() -> impl Strategy<Value = (usize, &'static str, &'static str, u32)> {
    (
        0..5_usize,
        select(&SPANS[..]),
        select(&["", "", "kernel", "kernel", "collective", "copy"][..]),
        0..9000_u32,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, failure_persistence: None, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn placed_plus_unplaced_is_the_total(
        spans in prop::collection::vec(span(), 0..40),
        statements in prop::collection::vec(select(&STATEMENTS[..]), 1..6),
        has_device: bool,
    ) {
        let mut tree = "op aten::empty\n".to_owned();
        let mut kernel_time = 0;
        for (depth, span, task, nanos) in spans {
            tree += &format!("{}{span}", "  ".repeat(depth));
            if has_device && !task.is_empty() {
                tree += &format!("; {task} {}.{:03}", nanos / 1000, nanos % 1000);
                kernel_time += if task == "copy" { 0 } else { i64::from(nanos) };
            }
            tree += "\n";
        }
        let source = format!("import torch\ndef f(x, y):\n    {}\ndef g(x):\n    return x * x\n", statements.join("\n    "));
        let report = Project::new().with("m.py", source).with("t.json", trace(&tree)).json("hotspots --profile t.json");
        assert_nothing_is_lost(&report);
        prop_assert_eq!(to_nanos(&report["summary"]["kernel_time_us"]), kernel_time);
        for function in list(&report["functions"]) {
            let figures = [&function["self_us"], &function["inclusive_us"], &report["summary"]["total_us"]];
            prop_assert!(figures.map(number).is_sorted(), "{function}");
        }
    }
}
