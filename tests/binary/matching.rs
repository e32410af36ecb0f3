//! Which source file and which function a frame refers to. The traces are synthetic.

use insta::assert_snapshot;

use crate::support::trace::trace;
use crate::support::{Project, list};

const LAYERS: &str = "\
import torch
class Scale:
    def forward(self, x):
        return x.sin() * 2
class Shift:
    def forward(self, x):
        return x.sin() + 2
";

fn recorded(path: &str, kernel: u32) -> String {
    format!(
        "
        module Scale_0
          frame {path}(3): forward
            builtin sin; from 4
              op aten::sin; kernel {kernel}
            op aten::mul; kernel {kernel}"
    )
}

fn sites_after_edit(edited: &str) -> String {
    Project::new()
        .with("layers.py", edited)
        .with("t.json", trace(&recorded("layers.py", 1)))
        .sites("--profile t.json")
}

fn placed_paths(project: &Project, arguments: &str) -> Vec<String> {
    let report = project.json(&format!("hotspots {arguments}"));
    let mut paths: Vec<_> = list(&report["sites"])
        .iter()
        .map(|site| format!("{} {}", site["path"], site["forward_us"]))
        .collect();
    paths.sort();
    paths.dedup();
    paths
}

#[test]
fn a_moved_function_is_followed_even_if_a_namesake_took_its_line() {
    let expected = "x.sin() | aten::sin | 1\nx.sin() * 2 | aten::mul | 1\n";
    let (scale, shift) = LAYERS["import torch\n".len()..]
        .split_at(LAYERS.find("class Shift").unwrap() - "import torch\n".len());
    assert_eq!(sites_after_edit(&format!("\n\n{LAYERS}")), expected);
    assert_eq!(
        sites_after_edit(&format!("import torch\n{shift}{scale}")),
        expected
    );
    assert_eq!(
        sites_after_edit(&LAYERS.replace(
            "        return x.sin() *",
            "        # Why.\n        return x.sin() *"
        )),
        expected
    );
}

#[test]
fn a_changed_body_is_stale_and_shows_no_expression() {
    for body in [
        "x.cos() * 2",
        "x.sin() / 2",
        "x.sin().exp() * 2",
        "x.sin() * 2 + 1",
        "x * 2",
        "(x + 1).sin() * 2",
    ] {
        assert_eq!(
            sites_after_edit(&LAYERS.replace("x.sin() * 2", body)),
            "stale function Scale.forward | aten::mul | 1\nstale function Scale.forward | aten::sin | 1\n",
            "{body}"
        );
    }
}

#[test]
fn a_new_line_of_code_is_stale_even_if_it_might_have_left_no_event() {
    let edited = LAYERS.replace(
        "        return x.sin() *",
        "        self.n += 1\n        return x.sin() *",
    );
    assert!(sites_after_edit(&edited).starts_with("stale function Scale.forward"));
}

#[test]
fn a_deleted_function_gives_nothing_to_its_neighbour() {
    let without_scale = LAYERS.replace(
        "class Scale:\n    def forward(self, x):\n        return x.sin() * 2\n",
        "",
    );
    assert_snapshot!(sites_after_edit(&without_scale), @"");
}

#[test]
fn a_path_from_another_machine_matches_by_its_end() {
    for path in [
        "/home/me/run/layers.py",
        r"C:\work\net\layers.py",
        "./layers.py",
    ] {
        let project = Project::new()
            .with("net/layers.py", LAYERS)
            .with("t.json", trace(&recorded(path, 1)));
        assert_eq!(
            placed_paths(&project, "--profile t.json"),
            [r#""net/layers.py" 1.0"#],
            "{path}"
        );
    }
}

#[test]
fn files_of_one_name_are_told_apart_by_their_packages() {
    let both = trace(&(recorded("/srv/a/layers.py", 1) + &recorded("/srv/b/layers.py", 2)));
    let project = Project::new()
        .with("a/layers.py", LAYERS)
        .with("b/layers.py", LAYERS)
        .with("both.json", both);
    assert_eq!(
        placed_paths(&project, "--profile both.json"),
        [r#""a/layers.py" 1.0"#, r#""b/layers.py" 2.0"#]
    );
    assert_eq!(
        placed_paths(&project, "b --profile both.json"),
        [r#""b/layers.py" 2.0"#]
    );

    project.write("only_b.json", trace(&recorded("b/layers.py", 2)));
    assert_eq!(placed_paths(&project, "a --profile only_b.json"), [""; 0]);
    project.write("neither.json", trace(&recorded("c/layers.py", 3)));
    assert_eq!(placed_paths(&project, "--profile neither.json"), [""; 0]);
}

#[test]
fn a_users_file_does_not_take_the_cost_of_torchs_namesake() {
    let project = Project::new()
        .with("layers.py", LAYERS)
        .with("t.json", trace(&recorded("torch/nn/layers.py", 1)));
    assert_eq!(placed_paths(&project, "--profile t.json"), [""; 0]);
}

#[test]
fn a_hot_library_is_found_in_the_environment_and_can_be_named() {
    let installed = ".venv/lib/python3.11/site-packages/zoo/layers.py";
    let project = Project::new()
        .with(".venv/pyvenv.cfg", "")
        .with(".venv/.gitignore", "*")
        .with(installed, LAYERS)
        .with(
            "t.json",
            trace(&recorded(
                "/opt/lib/python3.9/site-packages/zoo/layers.py",
                1,
            )),
        );
    assert_eq!(
        project.json("hotspots --profile t.json")["summary"]["unplaced_us"],
        0.0
    );
    let report = project.json("hotspots . --profile t.json");
    assert_eq!(report["summary"]["unplaced_us"], 2.0);
    assert!(
        report["unchecked_files"][0]["installed"]
            .as_str()
            .unwrap()
            .ends_with(installed)
    );
    for named in [installed, ".venv/lib/python3.11/site-packages/zoo"] {
        assert_eq!(
            project.json(&format!("hotspots {named} --profile t.json"))["summary"]["unplaced_us"],
            0.0
        );
    }
}
