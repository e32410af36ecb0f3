//! `hotfuse shapes`.

use hotfuse_workspace::{Project, Shapes};

use crate::args::ShapesArgs;
use crate::load::load_run;
use crate::output::{Failure, counted, print_exact, printable, tell};

pub(crate) fn run(args: &ShapesArgs) -> Result<(), Failure> {
    let project = Project::around(&[], args.choice.settings())?;
    let shapes = match load_run(&project) {
        Ok(run) => {
            run.profile
                .warnings
                .iter()
                .for_each(|warning| tell("warning", warning));
            Shapes::of_run(&run, None)?
        }
        Err(error) if project.settings.profile.is_some() => {
            Shapes::of_dumps(project.profile_path())?.ok_or(error)?
        }
        Err(error) => return Err(error.into()),
    };
    shapes
        .warnings
        .iter()
        .for_each(|warning| tell("warning", warning));
    let n_written = counted(shapes.write(&args.out)?, "operator", "operators");
    if shapes.lacks_attributes() {
        tell(
            "note",
            "a profile has no attributes, which ATC may need; record with `record_op_args=True` to get them",
        );
    }
    Ok(print_exact(&format!(
        "Wrote {n_written} by type and shape to {}\n",
        printable(&args.out.display().to_string())
    ))?)
}
