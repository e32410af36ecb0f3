//! Fixes to installed packages. The Python tests import the patch module.

use serde_json::{Value, json};

use crate::support::client::Client;
use crate::support::{Project, text};

const PATH: &str = "env/lib/python3.11/site-packages/lib/layers.py";
const SOURCE: &str =
    "import torch\nclass Act:\n    def forward(self, x):\n        return x * torch.sigmoid(x)\n";

fn project() -> Project {
    Project::new()
        .with(PATH, SOURCE)
        .with("env/lib/python3.11/site-packages/some_lib-1.2.dist-info/RECORD", "lib/layers.py,,\n")
}

#[test]
fn the_first_action_writes_a_patch_module_and_the_second_edits_in_place() {
    let project = project();
    let mut client = Client::start(&project, json!({}));
    client.open(PATH, SOURCE);
    let range = client.diagnostic_saying("lost when some_lib is upgraded")["range"].take();
    let [patch, in_place] = &client.actions(PATH, &range, Value::Null)[..] else { panic!("not two actions") };
    assert!(patch["isPreferred"] == true && text(&in_place["title"]).contains("until its next upgrade"));
    assert_eq!(client.actions(PATH, &range, json!(["source.fixAll"])), [Value::Null; 0]);

    client.request("workspace/executeCommand", patch["command"].clone());
    client.message_saying("`import hotfuse_patches`");
    let patches = project.read("hotfuse_patches.py");
    assert!(
        patches.contains("_require(\"some_lib\", \"1.2\")") && patches.ends_with("return F.silu(x)\n"),
        "{patches}"
    );
    assert_eq!(project.read(PATH), SOURCE);
    client.diagnostic_saying("replaces this function already");
    assert_eq!(client.actions(PATH, &range, Value::Null).len(), 1);
}

#[test]
fn the_command_line_patches_once_and_warns_of_an_edit_in_place() {
    let project = project();
    assert_eq!(project.run(&format!("check {PATH} --patch")).code, 0);
    let patches = project.read("hotfuse_patches.py");
    project.run(&format!("check {PATH} --patch"));
    assert_eq!((project.read("hotfuse_patches.py"), project.read(PATH).as_str()), (patches, SOURCE));
    assert!(project.run(&format!("check {PATH} --fix")).stderr.contains("an upgrade will undo"));
    assert!(project.read(PATH).contains("F.silu"));
}

#[test]
fn a_file_of_the_users_with_that_name_is_left_alone() {
    let project = project().with("hotfuse_patches.py", "mine = 1\n");
    assert_eq!(project.run(&format!("check {PATH} --patch")).code, 2);
    assert_eq!(project.read("hotfuse_patches.py"), "mine = 1\n");
}
