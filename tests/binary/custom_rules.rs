//! Rules from the settings.

use crate::support::{Project, text};

const SOURCE: &str = "import torch\ndef f(x, y):\n    return 2 * torch.hypot(x + 1, y).abs()\n";
const QUERY: &str = r#"(call function: (_) @name arguments: (argument_list (_) @a (_) @b) (#eq? @name "torch.hypot")) @match"#;

fn project(fields: &str) -> Project {
    let settings = format!(
        "[[custom-rules]]\nid = 'our-hypot'\nquery = 'rules/hypot.scm'\nmessage = 'Slow on $a'\n{fields}"
    );
    Project::new()
        .with("m.py", SOURCE)
        .with("rules/hypot.scm", QUERY)
        .with("hotfuse.toml", settings)
}

#[test]
fn a_rule_is_reported_listed_silenced_and_applied_like_any_other() {
    let project =
        project("replacement = 'ops.length($a, $b) + $a * 0'\nimports = ['ours.ops as ops']");
    let finding = project.json("check")["findings"][0].take();
    assert_eq!(
        (&finding["rule"], &finding["fix"]["applicability"]),
        (&"our-hypot".into(), &"unsafe".into())
    );
    assert!(text(&finding["message"]).starts_with("Slow on x + 1: cost not measured"));
    assert!(
        project.run("rules").stdout.contains("our-hypot")
            && project.run("rules our-hypot").stdout.contains("@match")
    );
    assert_eq!(project.run("check --ignore our-hypot").code, 0);

    assert_eq!(
        (
            project.run("check --fix").code,
            project.read("m.py").as_str()
        ),
        (1, SOURCE)
    );
    assert_eq!(
        project
            .run("check --fix --unsafe-fixes --select our-hypot")
            .code,
        0
    );
    let fixed = "import torch\nimport ours.ops as ops\ndef f(x, y):\n    return 2 * (ops.length(x + 1, y) + (x + 1) * 0).abs()\n";
    assert_eq!(project.read("m.py"), fixed);
}

#[test]
fn a_replacement_that_would_break_the_file_or_never_settle_is_no_fix() {
    for (fields, reason) in [
        ("replacement = 'f($a'", "syntax error"),
        ("replacement = 'wrapped($match)'", "still holds"),
        (
            "replacement = 'x.f($a)'\nimports = ['ours as x']",
            "`x` means something else",
        ),
    ] {
        let finding =
            project(&format!("safe = true\n{fields}")).json("check")["findings"][0].take();
        assert!(
            finding["fix"].is_null() && text(&finding["message"]).contains(reason),
            "{finding}"
        );
    }
}

#[test]
fn a_mistake_in_a_rule_names_the_rule_and_the_cause() {
    let complaint = |project: Project| {
        let output = project.run("check");
        assert!(
            output.code == 2 && output.stderr.contains("hotfuse.toml"),
            "{output:?}"
        );
        output.stderr
    };
    assert!(
        complaint(project("replacement = '$c'"))
            .contains("rule `our-hypot`: the query captures no `@c`")
    );
    assert!(complaint(project("replace = 'x'")).contains("unknown field `replace`"));
    assert!(
        complaint(project("").with("rules/hypot.scm", "(cal) @match"))
            .contains("Invalid node type")
    );
}
