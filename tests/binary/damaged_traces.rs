//! Damaged and re-saved traces give the clean file's result, with at most one warning.

use std::io::Write;

use serde_json::Value;

use crate::support::trace::trace;
use crate::support::{EXAMPLE_TRACE, Project, assert_nothing_is_lost, gzip, list, utf16};

const SOURCE: &str = "import torch\ndef f(x):\n    return x * torch.sigmoid(x)\n";
const TREE: &str = "
    range NOTE
    frame src/train/net.py(2): f
      builtin sigmoid
        op aten::sigmoid; kernel 2
      op aten::mul; kernel 3";

/// The sites and the warnings that `hotspots` gives for a trace with this content.
fn read(name: &str, content: &[u8]) -> (Value, Vec<String>) {
    let project = Project::new()
        .with("src/train/net.py", SOURCE)
        .with(name, content);
    let output = project.run(&format!("hotspots --profile {name} --format json"));
    (
        output.json()["sites"].take(),
        output.stderr.lines().map(str::to_owned).collect(),
    )
}

fn replaced(text: &str, old: &str, new: &[u8]) -> Vec<u8> {
    assert!(text.contains(old));
    text.split(old)
        .map(str::as_bytes)
        .collect::<Vec<_>>()
        .join(new)
}

#[test]
fn what_loses_nothing_brings_no_warning() {
    let clean = trace(TREE);
    let (sites, _) = read("t.json", clean.as_bytes());
    assert_eq!(list(&sites).len(), 2);
    let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
    zstd.write_all(clean.as_bytes()).unwrap();
    let forms = [
        (
            "bytes that are not UTF-8",
            replaced(&clean, "NOTE", b"a\xff\xfe\x80"),
        ),
        (
            "control characters",
            replaced(&clean, "NOTE", b"a\x00\x01\n\tb\x1b"),
        ),
        (
            "unescaped quotes",
            replaced(&clean, "NOTE", br#"say "hi", "you" {"x"}"#),
        ),
        ("a last backslash", replaced(&clean, "NOTE", br"C:\data\")),
        (
            "Windows backslashes",
            replaced(&clean, "src/train/net.py", br"src\train\net.py"),
        ),
        ("line 0", replaced(&clean, "net.py(2)", b"net.py(0)")),
        ("a byte order mark", format!("\u{feff}{clean}").into_bytes()),
        ("UTF-16", utf16(&clean)),
        ("a trailing comma", replaced(&clean, "}]}", b"},\r\n]}")),
        ("gzip", gzip(clean.as_bytes())),
        ("zstd", zstd.finish().unwrap()),
    ];
    for (form, content) in forms {
        assert_eq!(
            read("t.json", &content),
            (sites.clone(), Vec::new()),
            "{form}"
        );
    }
    assert_eq!(read("profile.bin", &gzip(clean.as_bytes())).0, sites);
}

#[test]
fn a_trace_that_ends_early_keeps_its_whole_events() {
    let clean = trace(TREE);
    let sites = read("t.json", clean.as_bytes()).0;
    let open = clean.strip_suffix("]}").unwrap();
    let cut = format!(r#"{open},{{"ph":"X","cat":"kernel","name":"k","ts":1,"dur":9"#);
    let compressed = gzip(cut.as_bytes());
    let forms = [
        ("no closing bracket", open.into()),
        ("a cut in an event", cut.into_bytes()),
        (
            "room for what is still being written",
            [open.as_bytes(), b",", &[0; 4096]].concat(),
        ),
        (
            "gzip that is still being written",
            compressed[..compressed.len() - 12].to_vec(),
        ),
    ];
    for (form, content) in forms {
        let (found, warnings) = read("t.json", &content);
        assert_eq!(found, sites, "{form}");
        assert!(
            matches!(&warnings[..], [only] if only.contains("partial")),
            "{form}: {warnings:?}"
        );
    }
}

fn example_trace() -> String {
    std::io::read_to_string(flate2::read::GzDecoder::new(EXAMPLE_TRACE)).unwrap()
}

#[test]
fn a_cut_among_the_python_events_does_not_make_the_source_stale() {
    let project = Project::example();
    let clean = example_trace();
    for percent in [70, 80, 90, 95] {
        project.write("cut.json", &clean.as_bytes()[..clean.len() * percent / 100]);
        let output = project.run("hotspots --profile cut.json --format json");
        assert_eq!(
            output.stderr.lines().count(),
            1,
            "{percent}%: {}",
            output.stderr
        );
        assert_nothing_is_lost(&output.json());
    }
}

#[test]
fn frames_at_line_zero_are_found_by_the_lines_of_their_calls() {
    let without_line =
        |part: &str| format!("0{}", part.trim_start_matches(|c: char| c.is_ascii_digit()));
    let clean = example_trace();
    let (head, rest) = clean.split_once(".py(").unwrap();
    let parts: Vec<_> = [head.to_owned()]
        .into_iter()
        .chain(rest.split(".py(").map(without_line))
        .collect();
    let project = Project::example()
        .with("train.py", include_str!("../../examples/llama/train.py"))
        .with("zero.json", parts.join(".py("));
    assert_eq!(
        project.sites("--profile zero.json"),
        project.sites("--profile profile")
    );
}
