//! `hotfuse hotspots`, and the choice of a rank and a step.

use insta::assert_snapshot;

use crate::support::trace::{trace, trace_of_rank};
use crate::support::{Project, assert_nothing_is_lost, hotfuse, output};

#[test]
fn the_example_shows_its_hotspots_and_its_fix() {
    let output = Project::example().run("hotspots --profile profile");
    assert_eq!((output.code, output.stderr.as_str()), (0, ""));
    assert_snapshot!(output.stdout);
}

#[test]
fn steps_add_up_to_the_whole() {
    let project = Project::example();
    let total = |arguments: &str| {
        let report = project.json(&format!("hotspots --profile profile{arguments}"));
        assert_nothing_is_lost(&report);
        crate::support::to_nanos(&report["summary"]["total_us"])
    };
    assert_eq!(
        total(" --step 3") + total(" --step 4") + total(" --step 5"),
        total("")
    );
    let output = project.run("hotspots --profile profile --step 9");
    assert!(
        output.code == 2
            && output.stderr.contains("no step 9")
            && output.stderr.contains("3, 4, 5"),
        "{output:?}"
    );
}

#[test]
fn many_ranks_give_the_one_that_computes_longest_and_say_so() {
    for layout in ["run/trace_R.json", "run/rank_R/trace.json"] {
        let project = Project::new();
        // The others wait for rank 1, which makes their totals the larger.
        for (rank, compute, waiting) in [(0, 10, 90), (1, 50, 1), (2, 20, 80)] {
            let tree =
                format!("op aten::mm; kernel {compute}\nop c10d::allreduce_; collective {waiting}");
            project.write(
                &layout.replace('R', &rank.to_string()),
                trace_of_rank(&tree, rank),
            );
        }
        let output = project.run("hotspots --profile run --format json");
        assert_eq!(output.json()["summary"]["rank"], 1);
        assert!(
            output.stderr.contains("rank 1 (the slowest of 3)"),
            "{output:?}"
        );
        assert_eq!(
            project.json("hotspots --profile run --rank 2")["summary"]["kernel_time_us"],
            100.0
        );
        assert!(
            project
                .run("hotspots --profile run --rank 7")
                .stderr
                .contains("choose one of: 0, 1, 2")
        );
    }
}

#[test]
fn a_profile_without_stacks_lists_its_operators_and_says_how_to_record() {
    let output = Project::new()
        .with("t.json", trace("op aten::mm; kernel 5"))
        .run("hotspots --profile t.json");
    assert_eq!(output.code, 0);
    assert!(
        output.stdout.contains("aten::mm") && output.stderr.contains("with_stack=True"),
        "{output:?}"
    );
}

#[test]
fn names_cannot_steer_the_terminal() {
    let output = Project::new()
        .with("t.json", trace("op aten::\u{1b}[2Jmm; kernel 5"))
        .run("hotspots --profile t.json");
    assert!(
        output.stdout.contains("[2Jmm") && !output.stdout.contains('\u{1b}'),
        "{output:?}"
    );
}

#[test]
fn copies_count_in_the_ranking_of_functions_in_every_format() {
    let source = "def compute(x):\n    return x.exp()\ndef fetch(x):\n    return x.cpu()\n";
    let tree = "frame m.py(1): compute\n  op aten::exp; kernel 50\n\
                frame m.py(3): fetch\n  op aten::to; copy 5000";
    let project = Project::new()
        .with("m.py", source)
        .with("p/trace.json", trace(tree));

    let report = project.json("hotspots --profile p");
    assert_eq!(report["functions"][0]["function"], "fetch");

    let text = project.run("hotspots --profile p").stdout;
    let (_, table) = text
        .split_once("Functions, with all that they call\n")
        .unwrap();
    let lines: Vec<_> = table.lines().collect();
    assert!(
        lines[0].contains("copy") && lines[1].ends_with("fetch"),
        "{table}"
    );

    let page = project.run("hotspots --profile p --format html").stdout;
    let (_, listings) = page.split_once("listings").unwrap();
    assert!(listings.find("fetch").unwrap() < listings.find("compute").unwrap());
}

#[test]
fn the_log_times_each_phase_but_only_if_a_level_is_named() {
    let project = Project::example();
    let run_with_log = |level: &str| {
        let mut command = hotfuse(&project.root);
        command.args(["hotspots", "--profile", "profile"]);
        output(
            command
                .env("HOTFUSE_LOG", level)
                .env("HOTFUSE_INDEX_MB", "0"),
        )
    };
    let silent = run_with_log("");
    assert_eq!(silent.stderr, "");

    let logged = run_with_log("info");
    assert_eq!(logged.stdout, silent.stdout);
    for phase in [
        "choose profile",
        "load",
        "place",
        "model",
        "check",
        "report",
    ] {
        let is_timed = |line: &str| line.contains(phase) && line.contains("time.busy");
        assert!(logged.stderr.lines().any(is_timed), "{phase}: {logged:?}");
    }

    let mistyped = run_with_log("loud");
    assert_eq!((mistyped.code, mistyped.stderr.lines().count()), (0, 1));
    assert!(mistyped.stderr.contains("HOTFUSE_LOG must be"));
}
