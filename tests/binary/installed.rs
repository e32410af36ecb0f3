//! Fixes to installed packages. The Python tests import the patch module.

use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::{Project, text};

const PATH: &str = "env/lib/python3.11/site-packages/lib/layers.py";
const RECORD: &str = "env/lib/python3.11/site-packages/some_lib-1.2.dist-info/RECORD";
const SOURCE: &str =
    "import torch\nclass Act:\n    def forward(self, x):\n        return x * torch.sigmoid(x)\n";

fn project() -> Project {
    Project::new()
        .with(PATH, SOURCE)
        .with(RECORD, "lib/layers.py,,\n")
}

#[test]
fn the_first_action_writes_a_patch_module_and_the_second_edits_in_place() {
    let project = project();
    let mut client = Client::start(&project, json!({}));
    client.open(PATH, SOURCE);
    let range = client.diagnostic_saying("lost when some_lib is upgraded")["range"].take();
    let [patch, in_place, _unguarded] = &client.actions(PATH, &range, Value::Null)[..] else {
        panic!("not three actions")
    };
    assert!(
        patch["isPreferred"] == true && text(&in_place["title"]).contains("until its next upgrade")
    );
    assert_eq!(
        client.actions(PATH, &range, json!(["source.fixAll"])),
        [Value::Null; 0]
    );

    client.request("workspace/executeCommand", patch["command"].clone());
    client.message_saying("`import hotfuse_patches`");
    let patches = project.read("hotfuse_patches.py");
    assert!(
        patches.contains("if _is_installed(\"some_lib\", \"1.2\")")
            && patches.contains("F.silu(x)"),
        "{patches}"
    );
    assert_eq!(project.read(PATH), SOURCE);
    client.diagnostic_saying("has this function, for the scripts that import it");
    assert_eq!(client.actions(PATH, &range, Value::Null).len(), 2);
}

#[test]
fn the_command_line_patches_once_and_warns_of_an_edit_in_place() {
    let project = project();
    assert_eq!(project.run(&format!("check {PATH} --patch")).code, 0);
    let patches = project.read("hotfuse_patches.py");
    project.run(&format!("check {PATH} --patch"));
    assert_eq!(
        (
            project.read("hotfuse_patches.py"),
            project.read(PATH).as_str()
        ),
        (patches, SOURCE)
    );
    assert!(
        project
            .run(&format!("check {PATH} --fix"))
            .stderr
            .contains("an upgrade will undo")
    );
    assert!(project.read(PATH).contains("F.silu"));
}

#[test]
fn a_file_of_the_users_with_that_name_is_left_alone() {
    let project = project().with("hotfuse_patches.py", "mine = 1\n");
    assert_eq!(project.run(&format!("check {PATH} --patch")).code, 2);
    assert_eq!(project.read("hotfuse_patches.py"), "mine = 1\n");
}

#[test]
fn concurrent_runs_lose_no_patch_and_repeat_none() {
    const N_FILES: usize = 12;
    let project = project();
    let paths: Vec<_> = (0..N_FILES)
        .map(|number| PATH.replace("layers", &format!("layers{number}")))
        .collect();
    let mut record = String::new();
    for (number, path) in paths.iter().enumerate() {
        project.write(path, SOURCE);
        record += &format!("lib/layers{number}.py,,\n");
    }
    project.write(RECORD, record);

    std::thread::scope(|scope| {
        for path in paths.iter().flat_map(|path| [path, path]) {
            let project = &project;
            scope.spawn(move || {
                assert_eq!(
                    project
                        .run(&format!("check {path} --patch"))
                        .stderr
                        .find("error"),
                    None
                )
            });
        }
    });
    let patches = project.read("hotfuse_patches.py");
    for number in 0..N_FILES {
        assert_eq!(
            patches
                .matches(&format!("@_replaces(\"lib.layers{number}\""))
                .count(),
            1,
            "{patches}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_full_disk_leaves_no_module_and_the_next_run_works() {
    let project = project();
    // The write fails either at once or partway through the module.
    for limit in ["-f 0", "-f 1"] {
        let output = project.run_limited(limit, &format!("check {PATH} --patch"));
        assert!(
            output.code == 2 && output.stderr.contains("cannot be written"),
            "{output:?}"
        );
        let mut names: Vec<_> = project
            .root
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name())
            .collect();
        names.sort();
        assert_eq!(names, [".hotfuse", "env"]);
    }
    assert_eq!(project.run(&format!("check {PATH} --patch")).code, 0);
    assert_eq!(project.read(".hotfuse/.gitignore"), "*\n");
    let mode = |path: &str| project.root.join(path).metadata().unwrap().permissions();
    assert_eq!(mode("hotfuse_patches.py"), mode(PATH));
}

#[test]
fn an_empty_module_is_filled() {
    let project = project().with("hotfuse_patches.py", "");
    assert_eq!(project.run(&format!("check {PATH} --patch")).code, 0);
    assert!(
        project
            .read("hotfuse_patches.py")
            .contains("def _replaces(")
    );
}

#[cfg(unix)]
#[test]
fn no_patch_is_written_through_a_link_out_of_the_project() {
    let project = project();
    let outside = project.root.with_file_name("theirs.py");
    std::os::unix::fs::symlink(&outside, project.root.join("hotfuse_patches.py")).unwrap();
    assert_eq!(project.run(&format!("check {PATH} --patch")).code, 2);
    assert!(!outside.exists());

    project.write("../theirs.py", "def _replaces(): ...\n");
    assert!(
        project
            .run(&format!("check {PATH} --patch"))
            .stderr
            .contains("it is a link")
    );
    assert_eq!(project.read("../theirs.py"), "def _replaces(): ...\n");
}
