//! `hotfuse hotspots`.

mod text;

use hotfuse_workspace::attribution::{Cost, FileCosts, Totals};
use hotfuse_workspace::rules::Finding;
use hotfuse_workspace::syntax::Module;

use crate::args::{HotspotsArgs, HotspotsFormat};
use crate::load::{Profiled, Workspace};
use crate::output::{Failure, print_exact};
use crate::overview::Opening;
use crate::{html, json};

/// What all three formats report.
pub(crate) struct Hotspots<'a> {
    pub(crate) profiled: &'a Profiled,
    pub(crate) scale: Totals,
    /// In the order of the attribution's files.
    pub(crate) files: Vec<HotFile<'a>>,
    pub(crate) libraries: Vec<Library<'a>>,
    pub(crate) opening: Opening<'a>,
}

pub(crate) struct HotFile<'a> {
    pub(crate) path: &'a str,
    pub(crate) module: &'a Module,
    pub(crate) costs: &'a FileCosts,
    pub(crate) findings: Vec<Finding>,
}

/// A hot file outside the checked paths.
pub(crate) struct Library<'a> {
    pub(crate) recorded: &'a str,
    /// Its path in the project's environment.
    pub(crate) installed: Option<String>,
    pub(crate) cost: Cost,
}

pub(crate) fn run(args: HotspotsArgs) -> Result<(), Failure> {
    let workspace = Workspace::open(&args.inputs.paths, args.inputs.settings())?;
    let profiled = workspace.load_profile()?;
    let hotspots = Hotspots::new(&workspace, &profiled);
    Ok(print_exact(&match args.format {
        HotspotsFormat::Text => text::report(&hotspots, args.top),
        HotspotsFormat::Json => json::hotspots(&hotspots),
        HotspotsFormat::Html => html::page(&hotspots),
    })?)
}

impl<'a> Hotspots<'a> {
    fn new(workspace: &Workspace, profiled: &'a Profiled) -> Self {
        let Profiled {
            run,
            placed,
            paths,
            followed,
        } = profiled;
        let checker = workspace.project.checker(Some(run));
        let scale = run.scale;
        let mut files = Vec::new();
        for (path, source, costs) in
            itertools::izip!(paths, &placed.sources, &placed.attribution.files)
        {
            let measured = placed.measured(run, &source.path);
            let mut findings = checker
                .file(Some(&source.path), Some(&measured))
                .check(&source.module);
            if followed.contains(&source.path) {
                findings.retain(|finding| finding.cost.is_some());
            }
            files.push(HotFile {
                path,
                module: &source.module,
                costs,
                findings,
            });
        }
        let found: Vec<_> = files
            .iter()
            .map(|file| (file.path, &**file.module, &file.findings[..]))
            .collect();
        let opening = Opening::new(profiled, &checker, &found);
        for file in &mut files {
            // What a diagnosis is about is no chain that a fix could save.
            file.findings.retain(|finding| finding.diagnosis.is_none());
        }
        let libraries = workspace
            .project
            .hot_libraries(run, placed)
            .into_iter()
            .map(|library| Library {
                recorded: library.recorded,
                installed: library.installed.map(|path| path.display().to_string()),
                cost: library.cost,
            });
        Self {
            profiled,
            scale,
            files,
            libraries: libraries.collect(),
            opening,
        }
    }

    /// The profile's totals, in sentences.
    pub(crate) fn totals(&self) -> Vec<String> {
        let scale = self.scale;
        let compute = format!(
            "{} {}",
            scale.per_step(scale.whole.compute()),
            scale.period()
        );
        let mut lines = vec![match scale.has_kernels {
            true => {
                format!(
                    "Compute time: {compute}. Kernels: {}.",
                    scale.count_per_step(scale.whole.n_kernels)
                )
            }
            false => format!(
                "Compute time: {compute}. The profile has no kernels, so this is the operators' host time."
            ),
        }];
        for (name, time) in [
            ("Communication", scale.whole.communication),
            ("Copies", scale.whole.copy),
        ] {
            lines.extend((time.0 > 0).then(|| {
                format!(
                    "{name}, counted apart: {} {}.",
                    scale.per_step(time),
                    scale.period()
                )
            }));
        }
        if scale.backlog.total().0 > 0 {
            lines.push(format!(
                "Launched before the first step, and left out: {}.",
                scale.backlog.total()
            ));
        }
        lines.push(format!(
            "Unplaced: {}.",
            scale.describe(&self.profiled.placed.attribution.unplaced_cost())
        ));
        lines.extend(match scale.whole.n_ai_cpu_kernels {
            0 => None,
            n_kernels => Some(format!(
                "Kernels on the AI CPU: {} {}.",
                scale.count_per_step(n_kernels),
                scale.period()
            )),
        });
        lines
    }
}
