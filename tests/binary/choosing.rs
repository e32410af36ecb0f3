//! Which profiles belong to one run, and which source file a profile refers to.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::support::timeline::Timeline;
use crate::support::trace::trace;
use crate::support::{Project, list, number, text};

fn write_rank(
    project: &Project,
    path: &str,
    (rank, world_size): (u32, Option<u32>),
    time: f64,
    age_in_seconds: u64,
) {
    let timeline = Timeline::default()
        .step(0, 0.0, time)
        .host("cpu_op", "aten::mm", 0.0, time);
    let mut info = json!({ "rank": rank });
    if let Some(size) = world_size {
        info["world_size"] = json!(size);
    }
    project.write(path, timeline.text_with(json!({ "distributedInfo": info })));
    let file = File::options()
        .write(true)
        .open(project.root.join(path))
        .unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(age_in_seconds))
        .unwrap();
}

/// The number of ranks that were read, and the time of the slowest.
fn chosen(project: &Project) -> [f64; 2] {
    let summary = project.json("hotspots")["summary"].take();
    [number(&summary["ranks"]), number(&summary["total_us"])]
}

#[test]
fn older_ranks_beside_the_newest_run_stay_out() {
    for (knows_size, age) in [(true, 5), (false, 120), (false, 86_400)] {
        let project = Project::new();
        for rank in 0..4 {
            write_rank(
                &project,
                &format!("log/old{rank}.json"),
                (rank, knows_size.then_some(4)),
                900.0,
                age,
            );
        }
        for rank in 0..2 {
            write_rank(
                &project,
                &format!("log/new{rank}.json"),
                (rank, knows_size.then_some(2)),
                100.0,
                rank.into(),
            );
        }
        assert_eq!(chosen(&project), [2.0, 100.0], "{knows_size} {age}");
    }
}

#[test]
fn folders_are_ranks_only_if_nothing_but_their_numbers_differs() {
    let project = Project::new();
    write_rank(&project, "node4_base/t.json", (1, None), 900.0, 2);
    write_rank(&project, "node2_tuned/t.json", (0, None), 100.0, 1);
    assert_eq!(chosen(&project), [1.0, 100.0]);
    write_rank(&project, "node3_tuned/t.json", (1, None), 200.0, 0);
    assert_eq!(chosen(&project), [2.0, 200.0]);
}

#[test]
fn a_crowded_folder_hides_nothing() {
    let project = Project::new();
    write_rank(&project, "out/m.json", (0, None), 100.0, 0);
    for number in 0..6000 {
        project.write(&format!("out/{number}.png"), "");
    }
    assert_eq!(chosen(&project), [1.0, 100.0]);
}

#[test]
fn a_siblings_namesake_gets_no_cost() {
    let source = "import torch\ndef f(x):\n    return x.exp()\n";
    let project = Project::new()
        .with("a/m.py", source)
        .with("b/m.py", source)
        .with(
            "a/profile/t.json",
            trace("frame m.py(2): f\n  op aten::exp; kernel 5"),
        );
    let paths = |arguments: &str| {
        let report = project.json(&format!("hotspots {arguments}"));
        list(&report["sites"])
            .iter()
            .map(|site| text(&site["path"]).to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(paths("--profile a"), ["a/m.py"]);
    assert_eq!(paths("b --profile a"), [""; 0]);
}
