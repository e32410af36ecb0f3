//! The cache of profiles changes nothing but the time that a command takes.

use std::fs::{self, File};
use std::path::PathBuf;

use crate::support::ascend::Ascend;
use crate::support::trace::trace;
use crate::support::{EXAMPLE_MODEL, Project, hotfuse, output};

/// A command's stdout and stderr, with a cache of this many megabytes inside the project.
fn run(project: &Project, cap_mb: u32, arguments: &str) -> String {
    let mut command = hotfuse(&project.root);
    command
        .env("XDG_CACHE_HOME", project.root.join(".cache"))
        .env("HOTFUSE_INDEX_MB", cap_mb.to_string());
    let done = output(command.args(arguments.split(' ')));
    assert!(done.code < 2, "{done:?}");
    done.stdout + &done.stderr
}

/// What a command prints. Asserts that it is the same without the cache, while filling the cache,
/// and when reading from it.
fn report(project: &Project, arguments: &str) -> String {
    let expected = run(project, 0, arguments);
    assert_eq!(
        [run(project, 99, arguments), run(project, 99, arguments)],
        [&*expected; 2],
        "{arguments}"
    );
    expected
}

fn entries(project: &Project) -> Vec<PathBuf> {
    let found = fs::read_dir(project.root.join(".cache/hotfuse/index"));
    found
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .collect()
}

/// A synthetic profile that is large enough to be cached.
fn long_trace(kernel_us: u32, n_calls: usize) -> String {
    let call = format!("\n frame pkg/m.py(2): f\n  op aten::relu; kernel {kernel_us}");
    trace(&call.repeat(n_calls))
}

const SOURCE: &str = "import torch\ndef f(x):\n    return x.relu()\n";

#[test]
fn every_report_is_the_same_from_the_index() {
    let project = Project::example();
    for command in [
        "check",
        "check --step 4",
        "hotspots --format json",
        "hotspots --format html",
        "sequences",
    ] {
        report(&project, &format!("{command} --profile profile"));
    }
    assert!(!entries(&project).is_empty());

    project.write("model.py", format!("\n\n{EXAMPLE_MODEL}"));
    assert!(report(&project, "check --profile profile").contains("per step"));
}

#[cfg(unix)]
#[test]
fn an_entry_is_used_and_a_damaged_one_is_rebuilt() {
    use std::os::unix::fs::MetadataExt;
    let project = Project::example();
    let command = "hotspots --profile profile --format json";
    let expected = report(&project, command);
    let inodes = || {
        entries(&project)
            .iter()
            .map(|path| path.metadata().unwrap().ino())
            .collect::<Vec<_>>()
    };
    let written = inodes();
    run(&project, 99, command);
    assert_eq!(inodes(), written);

    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| {
            bytes
                .iter_mut()
                .skip(100)
                .step_by(997)
                .for_each(|byte| *byte ^= 1)
        },
    ];
    for damage in damages {
        let damaged = |path: &PathBuf| {
            let mut bytes = fs::read(path).unwrap();
            damage(&mut bytes);
            fs::write(path, &bytes).unwrap();
            (path.clone(), bytes)
        };
        let files: Vec<_> = entries(&project).iter().map(damaged).collect();
        assert_eq!(run(&project, 99, command), expected);
        assert!(
            files
                .iter()
                .all(|(path, damaged)| fs::read(path).unwrap() != *damaged)
        );
    }
}

#[cfg(unix)]
#[test]
fn a_profile_of_the_same_size_and_time_is_read_again() {
    let project = Project::new().with("t.json", long_trace(2, 300));
    let path = project.root.join("t.json");
    let command = "check --profile t.json --format json";
    let before = report(&project, command);
    let metadata = path.metadata().unwrap();
    let n_entries = entries(&project).len();
    project.write(
        "t.json",
        project
            .read("t.json")
            .replace("aten::relu", "aten::tanh")
            .replace(r#""dur":2"#, r#""dur":3"#),
    );
    File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_modified(metadata.modified().unwrap())
        .unwrap();
    assert_eq!(path.metadata().unwrap().len(), metadata.len());
    assert_ne!(report(&project, command), before);
    assert!(n_entries > 0 && entries(&project).len() == n_entries);
}

#[test]
fn a_file_beside_the_profile_or_the_source_counts_too() {
    let kernels = (0..2000).fold(Ascend::default(), |profile, _| {
        profile.kernel("Add", "AI_VECTOR_CORE", 5.0, "")
    });
    let project = kernels.project();
    let before = report(&project, "check --profile profile");
    project.write(
        "profile/rank0_ascend_pt/profiler_metadata.json",
        r#"{"ENV_VARIABLES": {"ASCEND_LAUNCH_BLOCKING": "1"}}"#,
    );
    assert!(!entries(&project).is_empty() && report(&project, "check --profile profile") != before);

    let project = Project::new()
        .with("t.json", long_trace(2, 300))
        .with("copy/m.py", SOURCE);
    let before = report(&project, "hotspots copy --profile t.json");
    project.write("pkg/m.py", SOURCE);
    assert_ne!(report(&project, "hotspots copy --profile t.json"), before);
}

#[test]
fn the_index_stays_under_its_cap_and_need_not_be_writable() {
    let project = Project::new();
    let size = || {
        entries(&project)
            .iter()
            .map(|path| path.metadata().unwrap().len())
            .sum::<u64>()
    };
    for (name, n_calls) in [
        ("a.json", 4000),
        ("b.json", 4000),
        ("c.json", 4000),
        ("huge.json", 12_000),
    ] {
        project.write(name, long_trace(2, n_calls));
        run(&project, 1, &format!("check --profile {name}"));
        assert!((1 << 18..=1 << 20).contains(&size()), "{name}: {}", size());
    }
    let blocked = Project::example().with(".cache", "a file");
    assert!(report(&blocked, "check --profile profile").contains("per step"));
}
