//! Notebooks on the command line. `tests/python/test_notebooks.py` has those with a real kernel.

use serde_json::{Value, json};

use crate::support::notebook::{notebook, sources};
use crate::support::{Project, list, text};

const IMPORTS: &str = "%matplotlib inline\n!pip install torch\nimport torch";
const SWISH: &str = "def swish(x: torch.Tensor):\n    return x * torch.sigmoid(x)";

fn project(cells: &[&str]) -> Project {
    Project::new().with("a.ipynb", notebook(cells))
}

fn fixed(cells: &[&str]) -> Vec<String> {
    let project = project(cells);
    project.run("check --fix");
    sources(&project.read("a.ipynb"))
}

fn first_finding(cells: &[&str]) -> Value {
    project(cells).json("check --select unfused-silu")["findings"][0].clone()
}

#[test]
fn every_format_names_the_cell() {
    let project = project(&["md:# Title", IMPORTS, SWISH]);
    let finding = &project.json("check")["findings"][0];
    let place = ["path", "cell", "line", "column"].map(|key| finding[key].clone());
    assert_eq!(json!(place), json!(["a.ipynb", 3, 2, 12]));
    for edit in list(&finding["fix"]["edits"]) {
        assert_eq!(edit["cell"], 3, "{edit}");
    }
    let report = project.run("check").stdout;
    assert!(report.contains("--> a.ipynb:cell 3:2:12"), "{report}");
    let commands = project.run("check --format github").stdout;
    assert!(commands.contains("file=a.ipynb,title=hotfuse (unfused-silu)::cell 3:2: "));

    let log = project.run("check --format sarif").json();
    let result = &log["runs"][0]["results"][0];
    let location = json!({
        "physicalLocation": { "artifactLocation": { "uri": "a.ipynb" } },
        "logicalLocations": [{ "name": "cell 3" }],
    });
    assert_eq!(result["locations"], json!([location]));
    assert_eq!(result["properties"]["line"], 2);
    assert!(text(&result["message"]["text"]).starts_with("cell 3:2: "));
}

#[test]
fn a_diff_goes_cell_by_cell_and_writes_nothing() {
    let cells = [IMPORTS, SWISH];
    let project = project(&cells);
    let diff = project.run("check --diff").stdout;
    let opening = "--- a.ipynb:cell 2\n+++ a.ipynb:cell 2\n@@ -1,2 +1,";
    assert!(diff.starts_with(opening), "{diff}");
    assert_eq!(project.read("a.ipynb"), notebook(&cells));
}

#[test]
fn a_fix_changes_only_the_lines_of_its_cell_in_any_layout() {
    let before = notebook(&[IMPORTS, SWISH, "%%bash\nx * torch.sigmoid(x)"]);
    let swish = fixed(&[IMPORTS, SWISH]).remove(1);
    assert!(swish.starts_with("import torch.nn.functional as F\n"));
    let mut after: Value = serde_json::from_str(&before).unwrap();
    after["cells"][1]["source"] = json!(swish.split_inclusive('\n').collect::<Vec<_>>());

    let layouts: [fn(&Value) -> String; 4] = [
        |notebook| format!("{notebook:#}\n"),
        |notebook| notebook.to_string(),
        |notebook| format!("\u{feff}{notebook:#}").replace('\n', "\r\n"),
        |notebook| {
            let escaped = notebook.to_string().replace('模', r"\u6A21");
            escaped.replace(r"\n", r"\r\n").replace(":7", ": 7.0e0")
        },
    ];
    for layout in layouts {
        let project = Project::new().with("a.ipynb", layout(&before.parse().unwrap()));
        assert_eq!(project.run("check --fix").code, 0);
        assert_eq!(project.read("a.ipynb"), layout(&after));
    }
}

#[test]
fn a_fix_relies_only_on_imports_that_its_cell_needs_anyway() {
    let import = "import torch.nn.functional as F";
    let together = fixed(&[&format!("import torch\n{import}"), SWISH]);
    assert!(together[1].starts_with("def swish") && together[1].contains("F.silu(x)"));

    let apart = fixed(&["import torch", import, &format!("%%time\n{SWISH}")]);
    assert!(
        apart[2].starts_with(&format!("%%time\n{import}\n")),
        "{apart:?}"
    );
}

#[test]
fn functions_and_constants_reach_other_cells() {
    let finding = first_finding(&[
        "import torch as t\nONE = 1",
        "def gate(x):\n    return ONE / (ONE + t.exp(-x))",
        "def swish(x):\n    return x * gate(x)",
    ]);
    assert_eq!(finding["cell"], 3);
}

#[test]
fn no_cell_knows_what_another_has_assigned() {
    let gate = "import torch\nx = torch.randn(3)\ngate = torch.sigmoid(x)";
    let product = "y = x * gate";
    assert_ne!(first_finding(&[&format!("{gate}\n{product}")]), Value::Null);
    assert_eq!(first_finding(&[gate, product]), Value::Null);

    // In one cell, `x` is known to be floating. After any other cell, it may be anything.
    let assignment = "import torch\nx = torch.randn(3)";
    let swish = "print(x * torch.sigmoid(x))";
    let together = fixed(&[&format!("{assignment}\n{swish}")]);
    assert!(
        together[0].ends_with("randn(3)\nprint(F.silu(x))"),
        "{together:?}"
    );
    let apart = first_finding(&[assignment, swish, "x = torch.arange(3)"]);
    assert!(
        text(&apart["message"]).contains("`x` is floating"),
        "{apart}"
    );
}

#[test]
fn there_is_no_fix_that_a_magic_or_the_cells_output_would_notice() {
    let cases = [
        ("%time y = x * torch.sigmoid(x)", "a magic runs this code"),
        (
            "%%timeit\ny = x * torch.sigmoid(x)",
            "a magic runs this code",
        ),
        (
            "def f(x):\n    s = torch.sigmoid(x)\n    y = x * s\n    !echo {s}\n    return y",
            "may read its variables",
        ),
        ("x * torch.sigmoid(x)", "which value the cell shows"),
    ];
    for (cell, reason) in cases {
        let cells = ["import torch\nx = torch.randn(3)", cell];
        let finding = first_finding(&cells);
        assert!(text(&finding["message"]).contains(reason), "{finding}");
        assert_eq!(fixed(&cells), cells);
    }
}

#[test]
fn a_notebook_can_make_a_fix_in_a_python_file_unsafe() {
    let model = "import torch\nBETA = 1\ndef swish(x):\n    return x * torch.sigmoid(BETA * x)\n";
    let finding = |cell: &str| {
        let project = project(&["md:", "import model", cell]).with("model.py", model);
        project.json("check model.py")["findings"][0].clone()
    };
    for cell in ["%time model.swish(x)", "%%bash\nmodel.BETA = 2"] {
        assert_eq!(finding(cell)["fix"]["applicability"], "safe", "{cell}");
    }
    for cell in ["model.BETA = 2", "%time model.BETA = 2", " model.BETA = 2"] {
        assert_ne!(finding(cell)["fix"]["applicability"], "safe", "{cell}");
    }
}

#[test]
fn a_write_in_an_earlier_cell_may_come_after_a_call() {
    let model = "import torch\ndef gelu(x):\n    return 0.5 * x * (1 + torch.erf(x / 2**0.5))\n";
    let steps = [
        "import torch, model\nx = torch.randn(3)",
        "x.mul_(2)",
        "y = model.gelu(x)",
    ];
    let message = |name: &str, content: String| {
        let project = Project::new().with("model.py", model).with(name, content);
        project.json("check model.py")["findings"][0]["message"].clone()
    };
    assert!(!text(&message("a.py", steps.join("\n"))).contains("see a.py"));
    let in_notebook = message("a.ipynb", notebook(&steps));
    assert!(
        text(&in_notebook).contains("(see a.ipynb:cell 2:1)"),
        "{in_notebook}"
    );
}

#[test]
fn a_broken_cell_is_named_and_the_others_are_fixed() {
    let project = project(&[IMPORTS, "a = 1\nprint('''", SWISH]);
    let output = project.run("check --fix");
    assert!(output.stderr.contains("a.ipynb:cell 2:"), "{output:?}");
    assert!(output.stderr.contains("so this cell is not checked"));
    assert!(sources(&project.read("a.ipynb"))[2].contains("F.silu(x)"));
}

#[test]
fn a_notebook_that_cannot_be_checked_says_why() {
    let whole = notebook(&[IMPORTS, SWISH]);
    let cases = [
        (
            whole.replace("\"python\"", "\"julia\""),
            "language is julia",
        ),
        (
            whole[..whole.len() - 9].to_owned(),
            "not a valid notebook: EOF",
        ),
        (
            whole.replacen('\n', "\n<<<<<<< HEAD\n", 1),
            "at line 2 column 1",
        ),
        (r#"{"worksheets": []}"#.to_owned(), "a notebook of format 3"),
        (
            r#"{"cells": [{"cell_type": "code", "source": 3}]}"#.to_owned(),
            "neither a string",
        ),
        (
            whole.replace("\"code\"", "\"Code\""),
            "unknown variant `Code`",
        ),
        ("{}".to_owned(), "it has no `cells`"),
    ];
    for (content, cause) in cases {
        let project = Project::new().with("a.ipynb", &content);
        let output = project.run("check --fix a.ipynb");
        assert!(
            output.code == 2 && output.stderr.contains(cause),
            "{output:?}"
        );
        assert_eq!(project.read("a.ipynb"), content);
    }
}

#[test]
fn a_search_passes_over_other_languages_and_checkpoints() {
    let whole = notebook(&[IMPORTS, SWISH]);
    let project = Project::new()
        .with("r.ipynb", whole.replace("\"python\"", "\"R\""))
        .with("new.ipynb", "")
        .with(".ipynb_checkpoints/a-checkpoint.ipynb", whole);
    assert_eq!(project.run("check").code, 0);
}
