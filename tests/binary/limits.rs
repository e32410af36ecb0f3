//! hotfuse refuses a file that exceeds a limit, and says why. All these tests run with 2 GB of
//! address space.
#![cfg(target_os = "linux")]

use serde_json::json;

use crate::support::client::Client;
use crate::support::{Output, Project, gzip};

const TWO_GIGABYTES: &str = "-v 2000000";
const MEGABYTE: usize = 1 << 20;

fn check_profile(content: impl AsRef<[u8]>) -> Output {
    Project::new()
        .with("p", content)
        .run_limited(TWO_GIGABYTES, "check --profile p")
}

fn assert_refused(output: &Output, cause: &str) {
    assert!(
        output.code == 2 && output.stderr.contains(cause),
        "{output:?}"
    );
}

/// A gzip file may consist of many members, so the repeated piece is compressed only once.
fn repeated(start: &str, piece: &str, count: usize) -> Vec<u8> {
    [gzip(start.as_bytes()), gzip(piece.as_bytes()).repeat(count)].concat()
}

fn nested_calls(depth: usize) -> String {
    let call = |level| {
        let (category, name) = if level == depth {
            ("cpu_op", "aten::mm")
        } else {
            ("python_function", "m.py(1): f")
        };
        json!({ "ph": "X", "cat": category, "name": name, "ts": level, "dur": 2 * (depth - level) + 1 })
    };
    json!((1..=depth).map(call).collect::<Vec<_>>()).to_string()
}

#[test]
fn an_endless_event_or_row() {
    let megabyte = "x".repeat(MEGABYTE);
    for start in [
        r#"[{"name": ""#,
        r#"{"notes": ""#,
        "Name,Start Time(us),Duration(us)\n",
    ] {
        assert_refused(
            &check_profile(repeated(start, &megabyte, 4000)),
            "larger than 64 MB",
        );
    }
}

#[test]
fn a_decompression_bomb() {
    let event = format!(r#"{{"ph": "i", "name": "{}"}},"#, "x".repeat(MEGABYTE / 2));
    assert_refused(
        &check_profile(repeated("[", &event, 8000)),
        "300 times its size",
    );
}

#[test]
fn a_profile_too_large_for_the_memory() {
    let events = |count| {
        (0..count).map(|index| {
            format!(
                r#"{{"ph": "X", "cat": "cpu_op", "ts": 1, "name": "{index}{}"}},"#,
                "x".repeat(MEGABYTE)
            )
        })
    };
    let project = Project::new().with("p", format!("[{}", events(150).collect::<String>()));
    assert_refused(
        &project.run_limited("-d 300000", "check --profile p"),
        "not enough memory",
    );
}

#[test]
fn nested_json_takes_no_stack() {
    let brackets = "[".repeat(200_000) + &"]".repeat(200_000);
    assert_refused(&check_profile(&brackets), "no operators");
    let args = format!(r#"{{"Input Dims": {brackets}, "Input type": ["float"]}}"#);
    let output = check_profile(format!(
        r#"[{{"ph": "X", "cat": "cpu_op", "name": "aten::mm", "ts": 1, "dur": 1, "args": {args}}}]"#
    ));
    assert_eq!(output.code, 0, "{output:?}");
}

#[test]
fn nested_calls_have_a_limit() {
    assert_refused(&check_profile(nested_calls(10_001)), "more than 10000 deep");
    let project = Project::new()
        .with("p", nested_calls(2000))
        .with("m.py", "def f(x):\n    return f(x) if x.any() else x @ x\n");
    assert_eq!(
        project
            .run_limited(TWO_GIGABYTES, "hotspots --profile p --format html")
            .code,
        0
    );
}

#[test]
fn absurd_python_costs_only_its_own_function() {
    let bodies = [
        format!("return {}x{}", "(".repeat(200_000), ")".repeat(200_000)),
        format!("return {}", "[".repeat(200_000)),
        format!("return x{}", " + x".repeat(200_000)),
        format!("return x{}", ".t()".repeat(200_000)),
        "x = x * x\n    ".repeat(30_000),
        "# x = x * x\n    ".repeat(200_000) + "return (",
    ];
    for body in bodies {
        let source = format!(
            "import torch\ndef f(x):\n    return x * torch.sigmoid(x)\ndef absurd(x):\n    {body}\n"
        );
        let output = Project::new()
            .with("m.py", source)
            .run_limited(TWO_GIGABYTES, "check");
        assert!(
            output.stdout.contains("unfused-silu") && output.stderr.contains("m.py:"),
            "{}: {output:?}",
            &body[..20]
        );
    }
}

#[test]
fn a_source_file_has_a_limit() {
    let source = format!("import torch\n{}", "x = 1\n".repeat(MEGABYTE));
    let project = Project::new().with("m.py", &source);
    assert_refused(
        &project.run_limited(TWO_GIGABYTES, "check"),
        "larger than 5 MB",
    );
    let mut client = Client::start(&project, json!({}));
    client.open("m.py", &source);
    client.message_saying("larger than 5 MB");
    assert_eq!(client.hover("m.py", &source, "x = 1"), None);
}
