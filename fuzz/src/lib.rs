//! What the targets share: all that `hotfuse check` does after reading.

use std::sync::LazyLock;

use hotfuse_profile::{Finder, Monitor};
use hotfuse_rules::Target;
use hotfuse_syntax::Module;
use hotfuse_workspace::{Project, Selection, Settings, absolute};
use tempfile::TempDir;

const MODEL: &str = include_str!("../../examples/llama/model.py");

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().expect("a temporary folder"));

pub fn project(target: Target) -> Project {
    Project::with_settings(
        absolute(FOLDER.path()),
        Settings {
            target: Some(target),
            ..Settings::default()
        },
    )
}

/// Loads these files as one profile, places it on the example, and checks that.
pub fn check_profile(files: &[(&str, &[u8])]) {
    static SOURCE: LazyLock<std::sync::Arc<Module>> =
        LazyLock::new(|| Module::parse(MODEL.to_owned()).into());
    static PROJECT: LazyLock<Project> = LazyLock::new(|| project(Target::Ascend));
    for (name, content) in files {
        std::fs::write(PROJECT.root.join(name), content).expect("a writable folder");
    }
    let selection = Selection::find(&mut Finder::default(), &PROJECT);
    let Ok(run) = selection.and_then(|selection| selection.load(&Monitor::default())) else {
        return;
    };
    let path = PROJECT.root.join("model.py");
    let placed = run.place(vec![hotfuse_attribution::SourceFile {
        path: path.clone(),
        module: SOURCE.clone(),
    }]);
    let checker = PROJECT.checker(Some(&run));
    let measured = placed.measured(&run, &path);
    if !placed.attribution.files[0].places.is_empty() {
        checker.file(Some(&path), Some(&measured)).check(&SOURCE);
    }
}
