//! Third-party profiles from real devices. They are not in this repository; set `HOTFUSE_PROFILES` to a
//! folder of them, with a `SOURCES.md` above it that lists their figures.

use std::path::{Path, PathBuf};

use crate::support::{Project, assert_nothing_is_lost, hotfuse, number, output, to_nanos};

fn profiles() -> PathBuf {
    std::env::var_os("HOTFUSE_PROFILES").unwrap().into()
}

/// Each profile's name, with its kernels, their time and those on the AI CPU.
fn listed_figures(folder: &Path) -> Vec<(String, [String; 3])> {
    let table = std::fs::read_to_string(folder.join("../SOURCES.md")).unwrap();
    let row = |line: &str| match line
        .split('|')
        .map(|cell| cell.trim().trim_matches('`').to_owned())
        .collect::<Vec<_>>()[..]
    {
        [_, ref name, _, _, ref kernels, ref time, ref ai_cpu, _] if folder.join(name).is_dir() => {
            Some((name.clone(), [kernels, time, ai_cpu].map(String::clone)))
        }
        _ => None,
    };
    table.lines().filter_map(row).collect()
}

#[test]
#[ignore = "needs HOTFUSE_PROFILES; scripts/test runs it when that is set"]
fn each_gives_its_listed_figures() {
    let folder = profiles();
    let project = Project::new();
    let listed = listed_figures(&folder);
    assert!(!listed.is_empty());
    for (name, [kernels, time, ai_cpu]) in listed {
        let output = output(
            hotfuse(&project.root)
                .args(["hotspots", "--format", "json", "--profile"])
                .arg(folder.join(&name)),
        );
        let report = output.json();
        assert_nothing_is_lost(&report);
        if kernels != "-" {
            let summary = &report["summary"];
            assert_eq!(
                [
                    summary["kernels"].to_string(),
                    summary["ai_cpu_kernels"].to_string()
                ],
                [kernels, ai_cpu],
                "{name}"
            );
            assert_eq!(
                to_nanos(&summary["kernel_time_us"]),
                to_nanos(&time.parse::<f64>().unwrap().into()),
                "{name}"
            );
        }
    }
}

#[test]
#[ignore = "needs HOTFUSE_PROFILES; scripts/test runs it when that is set"]
fn a_backlog_stays_out_of_their_steps_and_the_largest_stake_comes_first() {
    let folder = profiles();
    let project = Project::new();
    let summary = |name: &str| {
        let mut command = hotfuse(&project.root);
        output(
            command
                .args(["hotspots", "--format", "json", "--profile"])
                .arg(folder.join(name)),
        )
        .json()["summary"]
            .take()
    };
    for (name, compute) in [
        ("cuda-2025-qwen2", 31_800.0),
        ("rocm-resnet-train", 6_410.0),
    ] {
        let summary = summary(name);
        assert!(
            (number(&summary["step_compute_us"]) / compute - 1.0).abs() < 0.002,
            "{summary}"
        );
        assert!(
            !summary["first"].to_string().contains("host-bound"),
            "{summary}"
        );
    }
    assert_eq!(
        summary("ascend-llm-cann83")["first"][0]["rule"],
        "pipeline-bubble"
    );
}
