//! Bad input gets exit code 2, and a message with the file, the cause and the remedy.

use insta::assert_snapshot;

use crate::support::{EXAMPLE_MODEL, Project};

fn complaints(project: &Project, commands: &[&str]) -> String {
    let complaint = |command: &&str| {
        let output = project.run(command);
        assert_eq!(output.code, 2, "{command}: {output:?}");
        format!(
            "$ hotfuse {command}\n{}\n",
            output
                .stderr
                .replace(&project.root.display().to_string(), "ROOT")
        )
    };
    commands.iter().map(complaint).collect()
}

#[test]
fn bad_profiles() {
    let project = Project::new()
        .with("empty.json", "")
        .with("config.json", r#"{"hidden_size": 8}"#)
        .with("notes.txt", "not a profile")
        .with("no_events.json", r#"{"traceEvents": []}"#)
        .with("nothing/readme.md", "")
        .with("host_1_ascend_pt/FRAMEWORK/torch.op_range", "raw");
    let profiles = [
        "missing.json",
        "empty.json",
        "config.json",
        "notes.txt",
        "no_events.json",
        "nothing",
        "host_1_ascend_pt",
    ];
    let commands = profiles.map(|profile| format!("hotspots --profile {profile}"));
    assert_snapshot!(complaints(
        &project,
        &commands.each_ref().map(String::as_str)
    ));
    assert_eq!(project.run("check --profile empty.json").code, 2);
}

#[test]
fn bad_sources_and_settings() {
    let project = Project::new()
        .with("binary.py", b"\xFF\xFE\x00\x01")
        .with("broken/hotfuse.toml", "target = \n")
        .with("wrong/hotfuse.toml", "target = 'tpu'\n")
        .with(
            "mistyped/pyproject.toml",
            "[tool.hotfuse]\nrank = 'first'\n",
        );
    let commands = [
        "check missing.py",
        "check binary.py",
        "check broken",
        "check wrong",
        "check mistyped",
        "check --select fast",
        "rules fast",
    ];
    assert_snapshot!(complaints(&project, &commands));
}

#[test]
fn an_unknown_setting_is_only_a_warning() {
    let output = Project::new()
        .with("hotfuse.toml", "tagret = 'cpu'\nignore = ['fast']")
        .run("check");
    assert!(
        output.code == 0
            && output.stderr.contains("setting `tagret`")
            && output.stderr.contains("rule `fast`"),
        "{output:?}"
    );
}

#[test]
fn a_syntax_error_anywhere_keeps_fixes_from_a_file() {
    let source = format!("{EXAMPLE_MODEL}\ndef half_typed(x):\n    return x *\n");
    let project = Project::example().with("model.py", &source);
    let output = project.run("check --profile profile --fix --unsafe-fixes");
    assert!(
        output.stderr.contains("syntax error") && output.stdout.contains("No fix"),
        "{output:?}"
    );
    assert_eq!(project.read("model.py"), source);
}
