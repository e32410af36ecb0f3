//! Allocations on devices. All profiles are synthetic.

use serde_json::{Value, json};

use crate::support::ascend::Ascend;
use crate::support::timeline::Timeline;
use crate::support::{Project, list, text};

/// The bytes at the peak of each operator that has any.
fn at_peak(report: &Value) -> Value {
    let operators = list(&report["sites"])
        .iter()
        .chain(list(&report["unplaced"]));
    operators
        .filter(|operator| operator["peak_bytes"] != 0)
        .map(|operator| (text(&operator["op"]), operator["peak_bytes"].clone()))
        .collect()
}

#[test]
fn a_devices_peak_counts_earlier_blocks_and_reused_addresses() {
    const CUDA: u8 = 1;
    const CPU: u8 = 0;
    let changes = [
        // Time, device, address, bytes, and the allocator's total.
        (12, CUDA, 1, 4096, 14096),
        (15, CPU, 1, 1 << 20, 1 << 20),
        (25, CUDA, 1, -4096, 10000),
        (26, CUDA, 9, -2000, 8000),
        (32, CUDA, 1, 8192, 16192),
        (45, CUDA, 2, 512, 16704),
        (50, CUDA, 1, -8192, 8512),
    ];
    let operators = Timeline::default()
        .step(1, 0.0, 100.0)
        .kernel("aten::add", 10.0, "add", 14.0, 5.0)
        .kernel("aten::mul", 30.0, "mul", 34.0, 5.0);
    let timeline = changes.into_iter().fold(operators, |timeline, (time, device, address, bytes, total)| {
        let args = json!({ "Device Type": device, "Device Id": 0, "Addr": address, "Bytes": bytes, "Total Allocated": total });
        timeline.event(json!({ "ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "ts": time, "args": args }))
    });

    let report = timeline.project().json("hotspots --by memory");
    let (memory, parts) = (&report["memory"], &report["memory"]["peak_parts"]);
    assert_eq!(memory["peak_bytes"], 16704);
    assert_eq!(
        [&parts["before_recording"], &parts["outside_operators"]],
        [8000, 512]
    );
    assert_eq!(at_peak(&report), json!({ "aten::mul": 8192 }));
}

fn ascend_with(table: &str) -> Project {
    let project = Ascend::default()
        .operator("aten::add", "train.py(1): <module>")
        .filler(9.0)
        .operator("aten::mul", "train.py(2): <module>")
        .filler(9.0)
        .project();
    project.with(
        "profile/rank0_ascend_pt/ASCEND_PROFILER_OUTPUT/operator_memory.csv",
        table,
    )
}

#[test]
fn ascends_blocks_are_joined_by_name_and_time() {
    let clean = "\
Name,Size(KB),Allocation Time(us),Release Time(us),Allocation Total Allocated(MB),Release Total Allocated(MB),Device Type
aten::add,1024.0,0.200\t,,5.0,,NPU:0
aten::mul,2048.0,10.200\t,15.000\t,7.0,5.0,NPU:0
";
    let saved_again = format!("\u{feff}{}", clean.replace(',', ";").replace('\n', "\r\n"));
    for table in [clean, &saved_again] {
        let report = ascend_with(table).json("hotspots --by memory");
        assert_eq!(report["memory"]["peak_bytes"], 7 << 20);
        assert_eq!(
            at_peak(&report),
            json!({ "aten::add": 1 << 20, "aten::mul": 2 << 20 })
        );
    }
}

#[test]
fn a_damaged_table_of_blocks_costs_only_the_memory() {
    let project = ascend_with("not a table");
    let report = project.json("hotspots");
    assert_eq!(report["memory"], Value::Null);
    assert_eq!(report["summary"]["kernels"], 2);
    assert!(
        project
            .run("hotspots")
            .stderr
            .contains("operator_memory.csv")
    );
}
