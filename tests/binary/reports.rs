//! What other tools read: SARIF, GitHub's annotations, the pre-commit hook, and the rules' pages.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::{Project, list, text};

const SILU: &str = "import torch\ndef f(x):\n    return '模', x * torch.sigmoid(x)\n";

#[test]
fn sarif_has_the_place_the_fix_and_the_page() {
    let log = Project::new()
        .with("a#b/m.py", SILU)
        .run("check --format sarif")
        .json();
    let run = &log["runs"][0];
    let result = &log["runs"][0]["results"][0];
    assert_eq!(
        result["locations"][0]["physicalLocation"],
        json!({
            "artifactLocation": { "uri": "a%23b/m.py" },
            "region": { "startLine": 3, "startColumn": 17, "endLine": 3, "endColumn": 37 },
        })
    );
    assert_eq!(
        result["fixes"][0]["artifactChanges"][0]["replacements"][1]["insertedContent"]["text"],
        "(F.silu(x) if x.is_floating_point() else x * torch.sigmoid(x))"
    );
    let rule = &run["tool"]["driver"]["rules"][0];
    assert!(
        rule["id"] == result["ruleId"]
            && text(&rule["help"]["markdown"]).starts_with("# unfused-silu")
    );
}

#[cfg(unix)]
#[test]
fn a_path_cannot_start_a_workflow_command() {
    let output = Project::new()
        .with("a,b\n::error::c.py", SILU)
        .run("check --format github");
    assert_eq!((output.code, output.stdout.lines().count()), (1, 1));
    let expected = "::notice file=a%2Cb%0A%3A%3Aerror%3A%3Ac.py,line=3,endLine=3,col=17,endColumn=37,title=hotfuse (unfused-silu)::";
    assert!(output.stdout.starts_with(expected), "{output:?}");
}

#[test]
fn the_pre_commit_hook_fails_on_a_finding() {
    let entry = include_str!("../../.pre-commit-hooks.yaml")
        .lines()
        .find_map(|line| line.trim().strip_prefix("entry: hotfuse "))
        .unwrap();
    let project = Project::new()
        .with("slow.py", SILU)
        .with("fine.py", "import torch\n");
    assert_eq!(
        ["slow.py", "fine.py"].map(|path| project.run(&format!("{entry} {path}")).code),
        [1, 0]
    );
}

#[test]
fn the_rule_pages_in_the_docs_are_current() {
    let (rules, folder) = (
        Project::new().json("rules"),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/rules"),
    );
    let index = fs::read_to_string(folder.join("README.md")).unwrap();
    for rule in list(&rules["rules"]) {
        let id = text(&rule["id"]);
        let page = fs::read_to_string(folder.join(format!("{id}.md"))).unwrap_or_default();
        assert_eq!(rule["page"], page, "run scripts/rule-pages");
        assert!(
            index.contains(&format!("({id}.md) | {} |", text(&rule["summary"]))),
            "run scripts/rule-pages"
        );
    }
    assert_eq!(
        fs::read_dir(folder).unwrap().count(),
        list(&rules["rules"]).len() + 1
    );
}
