//! The verdict of `compare`, on synthetic runs with seeded noise.

use serde_json::{Value, json};

use crate::support::timeline::Timeline;
use crate::support::trace::trace;
use crate::support::{Project, list, number, text};

const OPERATORS: [(&str, f64); 3] = [
    ("aten::softmax", 2000.0),
    ("aten::mul", 1500.0),
    ("aten::add", 1000.0),
];

/// Three steps on a CPU.
#[derive(Clone, Copy)]
struct Run {
    /// How much slower the machine makes everything.
    load: f64,
    /// How far each operator's time may stray, as a fraction.
    jitter: f64,
    /// The time of an operator that other runs lack.
    extra: f64,
    /// The time in which Python runs no operator.
    pause: f64,
    /// The time of the linear layer.
    product: f64,
    batch: i64,
    seed: u64,
}

const QUIET: Run = Run {
    load: 1.0,
    jitter: 0.02,
    extra: 0.0,
    pause: 500.0,
    product: 5000.0,
    batch: 8,
    seed: 1,
};

impl Run {
    fn trace(self) -> String {
        let mut state = self.seed;
        let mut noise = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            1.0 + self.jitter * ((state >> 40) as f64 / f64::from(1 << 23) - 1.0)
        };
        let mut timeline = Timeline::default();
        let mut clock = 0.0;
        for step in 0..3 {
            let start = clock;
            for (name, time) in [("aten::linear", self.product)]
                .into_iter()
                .chain(OPERATORS)
                .chain((self.extra > 0.0).then_some(("aten::sort", self.extra)))
            {
                let time = (time * self.load * noise()).round();
                timeline =
                    timeline.operator(name, clock + 1.0, time, "float", &[&[self.batch, 64]]);
                clock += time + 1.0;
            }
            clock += (self.pause * self.load * noise()).round();
            timeline = timeline.step(step, start, clock - start);
        }
        timeline.text()
    }
}

fn project(before: Run, after: Run) -> Project {
    Project::new().with("before/t.json", before.trace()).with(
        "after/t.json",
        Run {
            seed: after.seed + 1000,
            ..after
        }
        .trace(),
    )
}

fn verdict(before: Run, after: Run) -> String {
    text(&project(before, after).json("compare before after")["verdict"]).to_owned()
}

#[test]
fn a_change_of_the_machine_is_no_change_of_the_code() {
    for seed in 0..10 {
        let loaded = Run {
            load: 1.3 + seed as f64 * 0.4,
            jitter: 0.2,
            seed,
            ..QUIET
        };
        let quiet = Run { seed, ..QUIET };
        assert_eq!(
            [verdict(quiet, loaded), verdict(loaded, quiet)],
            ["inconclusive"; 2],
            "{seed}"
        );
    }
    // A small fix on a machine that became much faster.
    assert_eq!(
        verdict(
            Run {
                load: 6.0,
                extra: 80.0,
                ..QUIET
            },
            QUIET
        ),
        "inconclusive"
    );
}

#[test]
fn a_real_change_is_called_one() {
    assert_eq!(verdict(QUIET, QUIET), "no-change");
    assert_eq!(
        verdict(
            QUIET,
            Run {
                extra: 3000.0,
                ..QUIET
            }
        ),
        "slower"
    );
    assert_eq!(
        verdict(
            QUIET,
            Run {
                pause: 3500.0,
                ..QUIET
            }
        ),
        "slower"
    );
    assert_eq!(
        verdict(
            Run {
                extra: 1500.0,
                ..QUIET
            },
            QUIET
        ),
        "faster"
    );
}

#[test]
fn one_slower_operator_counts_only_if_an_edit_could_explain_it() {
    let steady = Run {
        jitter: 0.0,
        ..QUIET
    };
    let slower = Run {
        product: 9000.0,
        ..steady
    };
    let verdict_with = |later_source: &str| {
        let mut project = project(steady, slower).with("m.py", later_source);
        for (folder, source) in [("before", "x = 1\n"), ("after", later_source)] {
            project = project
                .with(
                    &format!("{folder}/hotfuse-recording.json"),
                    r#"{"version": 1, "sources": ["m.py"]}"#,
                )
                .with(&format!("{folder}/sources/m.py.txt"), source);
        }
        project.json("compare before after")["verdict"].take()
    };
    assert_eq!(
        [verdict_with("x = 1\n"), verdict_with("x = 2\n")],
        ["inconclusive", "slower"]
    );
}

#[test]
fn rows_within_their_noise_are_marked_and_not_listed() {
    let project = project(
        QUIET,
        Run {
            load: 1.2,
            extra: 3000.0,
            ..QUIET
        },
    );
    let report = project.json("compare before after");
    let real: Vec<_> = list(&report["operators"])
        .iter()
        .filter(|row| row["within_noise"] == false)
        .collect();
    assert!(
        real.len() == 1
            && real[0]["op"] == "aten::sort"
            && real[0]["spread_us_per_step"].is_number(),
        "{report}"
    );
    assert!(
        !project
            .run("compare before after")
            .stdout
            .contains("aten::linear")
    );
}

#[test]
fn the_gate_does_not_fail_on_noise_and_says_when_it_cannot_tell() {
    let gate = |after: Run| {
        let output = project(QUIET, after).run("compare before after --fail-above 10");
        (output.code, output.stderr.contains("cannot tell"))
    };
    assert_eq!(gate(QUIET), (0, false));
    assert_eq!(
        gate(Run {
            extra: 3000.0,
            ..QUIET
        }),
        (1, false)
    );
    assert_eq!(
        gate(Run {
            load: 2.0,
            jitter: 0.2,
            ..QUIET
        }),
        (0, true)
    );
    assert_eq!(
        gate(Run {
            batch: 16,
            extra: 3000.0,
            ..QUIET
        }),
        (0, true)
    );
}

#[test]
fn another_command_machine_model_or_batch_is_not_comparable() {
    assert_eq!(verdict(QUIET, Run { batch: 16, ..QUIET }), "not-comparable");
    let manifest = |command: &str, processor: &str, n_parameters: u32| {
        let process =
            json!({ "device": "cpu", "processor": processor, "n_parameters": n_parameters });
        json!({ "version": 1, "command": command.split(' ').collect::<Value>(), "processes": [process] })
            .to_string()
    };
    let cases = [
        (manifest("env/bin/python3 ./train.py", "A", 1), None),
        (
            manifest("python train.py --layers 2", "A", 1),
            Some("the commands differ"),
        ),
        (
            manifest("python train.py", "B", 1),
            Some("the processors differ"),
        ),
        (
            manifest("python train.py", "A", 2),
            Some("the models differ"),
        ),
    ];
    for (after, difference) in cases {
        let report = project(QUIET, QUIET)
            .with(
                "before/hotfuse-recording.json",
                manifest("python train.py", "A", 1),
            )
            .with("after/hotfuse-recording.json", after)
            .json("compare before after");
        assert_eq!(
            report["verdict"],
            difference.map_or("no-change", |_| "not-comparable")
        );
        assert!(
            text(&report["conclusion"])
                .to_lowercase()
                .contains(difference.unwrap_or_default())
        );
    }
}

#[test]
fn the_same_rank_is_compared_whichever_is_slowest() {
    let project = Project::new();
    for (folder, slow_rank) in [("before", 0), ("after", 1)] {
        for rank in 0..2 {
            let run = Run {
                extra: if rank == slow_rank { 500.0 } else { 0.0 },
                ..QUIET
            };
            project.write(&format!("{folder}/rank{rank}.json"), run.trace());
        }
    }
    let ranks = |flags: &str| {
        let report = project.json(&format!("compare before after{flags}"));
        [
            report["before"]["rank"].clone(),
            report["after"]["rank"].clone(),
        ]
    };
    assert_eq!([ranks(""), ranks(" --rank 1")], [[0, 0], [1, 1]]);
}

#[test]
fn the_largest_changes_are_twelve_with_regressions_first() {
    // Of 20 operators, the even ones are new and the odd ones are gone. A higher number costs more.
    let calls = |parity: u32| {
        let numbers = (1..=20).filter(|number| number % 2 == parity);
        let lines = numbers.map(|number| format!("op aten::op{number}; kernel {number}\n"));
        trace(&lines.collect::<String>())
    };
    let project = Project::new()
        .with("before/trace.json", calls(1))
        .with("after/trace.json", calls(0));
    let report = project.json("compare before after");
    let largest = list(&report["largest"]["operators"]);
    let changes: Vec<_> = largest
        .iter()
        .map(|row| number(&row["change_us_per_step"]) as i32)
        .collect();
    assert_eq!(
        changes,
        [20, 18, 16, 14, 12, 10, -9, -11, -13, -15, -17, -19]
    );
}
