//! Makes a recording of the profile that `hotfuse.record()` took in a notebook's kernel.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, io};

use hotfuse_attribution::RecordedCells;
use hotfuse_profile::{Finder, Monitor, SpanKind};
use hotfuse_workspace::{Manifest, Process, Project, absolute};
use itertools::Itertools;
use serde::Deserialize;
use walkdir::WalkDir;

use super::staging::{self, Staging};
use super::{RecordWarning, Recorded, privacy, sources};
use crate::error::Error;
use crate::secrets::secret_of_variable;

/// What `hotfuse_record/cell.py` reports of its kernel.
#[derive(Deserialize)]
pub struct KernelReport {
    /// The folder that holds the profile, and nothing else.
    folder: PathBuf,
    notebook: Option<PathBuf>,
    /// The source of every cell that the kernel has run.
    cells: Vec<String>,
    /// The imported modules, as paths from the current folder.
    imported_files: Vec<PathBuf>,
    #[serde(flatten)]
    process: Process,
}

impl KernelReport {
    pub fn read(json: impl io::Read) -> Result<Self, Error> {
        serde_json::from_reader(json).map_err(|error| {
            Error::new(
                format!("the kernel's report cannot be read: {error}"),
                "call `hotfuse.record()` in a cell, with the package of this version",
            )
        })
    }

    /// Saves the recording in the project's usual folder.
    pub fn keep(self, project: &Project, monitor: &Monitor) -> Result<Recorded, Error> {
        let out = project.recordings_folder();
        let staging = Staging::new(project, &out).map_err(Error::writing(&out))?;
        let folder = staging.recording_folder();
        copy_contents(&self.folder, &folder).map_err(Error::writing(&out))?;

        let current = absolute(Path::new("."));
        let from_root = |path: &Path| path.strip_prefix(&project.root).unwrap_or(path).to_owned();
        let working_folder = from_root(&current);
        let imported = self.imported_files.iter();
        let mut sources = sources::read_all(project)?;
        sources::keep_imported(&mut sources, imported.map(|file| working_folder.join(file)));
        let sources = sources::with_cost(sources, &folder, monitor)?;

        let mut manifest = Manifest {
            hotfuse_version: env!("CARGO_PKG_VERSION").to_owned(),
            recorded_at: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            working_folder,
            root: project.root.clone(),
            sources: sources.keys().cloned().collect(),
            notebook: self.notebook.map(|path| from_root(&absolute(&path))),
            cells: those_in_profile(self.cells, &folder, monitor)?,
            processes: vec![self.process],
            folder,
            ..Manifest::default()
        };
        let secrets = env::vars_os()
            .filter_map(|(name, value)| secret_of_variable(name.to_str()?, value.to_str()?));
        staging::complete(&manifest, &sources, &secrets.collect_vec())
            .map_err(Error::writing(&out))?;
        let problem = privacy::restrict_to_owner(&manifest.folder).err();
        manifest.folder = staging
            .publish(&manifest.recorded_at)
            .map_err(Error::writing(&out))?;
        let imported = self.imported_files.iter();
        Ok(Recorded {
            manifest,
            warnings: problem.into_iter().map(RecordWarning::NotPrivate).collect(),
            imported_files: imported.map(|file| absolute(file)).collect(),
        })
    }
}

/// The `cells` that have a frame in the profile. Other cells are not saved, since they may hold
/// tokens and data.
fn those_in_profile(
    cells: Vec<String>,
    folder: &Path,
    monitor: &Monitor,
) -> Result<Vec<String>, hotfuse_workspace::Error> {
    let recordings = Finder::default().find(folder)?;
    let Some(recording) = recordings.first() else {
        return Ok(Vec::new());
    };
    let profile = recording.load(monitor)?;
    let spans = profile.spans().map(|(_, span)| span);
    let names = spans
        .filter(|span| span.kind == SpanKind::Frame)
        .map(|span| span.name)
        .unique();
    let recorded = RecordedCells::among(names.filter_map(|name| Some(profile.frame(name)?.path)));
    let cells = cells.into_iter().unique();
    Ok(cells.filter(|cell| recorded.has(cell)).collect())
}

fn copy_contents(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            fs::create_dir(copy)?;
        } else {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
