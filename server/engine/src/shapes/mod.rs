//! Writes the files for an operator's owner.

mod collect;
mod files;

use std::path::Path;

use hotfuse_workspace::{Project, Settings};

pub use self::collect::Shapes;
use crate::error::Error;
use crate::notice::{Notice, Observer, notice_problems};
use crate::project_files::load_run;

/// Writes a file to `folder` for each operator type and shape, and returns how many there are.
pub fn write_shapes(
    overrides: Settings,
    folder: &Path,
    observer: &impl Observer,
) -> Result<usize, Error> {
    let project = Project::around(&[], overrides)?;
    let shapes = match load_run(&project, observer) {
        Ok(run) => {
            notice_problems(observer, &run.profile.warnings);
            Shapes::of_run(&run, None)?
        }
        // A named path that holds no profile may still hold argument dumps.
        Err(error) if project.settings.profile.is_some() => {
            Shapes::of_dumps(project.profile_path())?.ok_or(error)?
        }
        Err(error) => return Err(error.into()),
    };
    notice_problems(observer, &shapes.warnings);
    let n_operators = shapes.write(folder)?;
    if shapes.lacks_attributes() {
        observer.notice(Notice::ShapesLackAttributes);
    }
    Ok(n_operators)
}
