//! Which profile is loaded, and which others there are.

use std::time::UNIX_EPOCH;

use hotfuse_workspace::join_command;
use hotfuse_workspace::profile::{Finder, Recording};
use serde_json::{Value, json};
use tower_lsp::lsp_types::notification::Notification;

use super::View;
use crate::folder::Loading;

/// Costs or findings may have changed in any file. It is sent only to clients that ask for it.
pub(crate) enum DidChange {}

impl Notification for DidChange {
    type Params = Value;
    const METHOD: &'static str = "hotfuse/didChange";
}

pub(crate) fn status(view: &View, loading: &Loading) -> Value {
    let snapshot = &view.snapshot;
    let run = view.snapshot.costs.as_ref().map(|costs| costs.run());
    let profile = run.map(|run| {
        json!({
            "path": run.path,
            // All recordings' traces have one name.
            "name": view.short_path(run.manifest.as_ref().map_or(&run.path, |manifest| &manifest.folder)),
            "description": run.description(),
            "rank": run.rank,
            "step": run.step,
            "steps": run.steps.iter().map(|step| step.number).collect::<Value>(),
            "period": run.scale.period(),
            "computeTime": run.scale.per_step(run.scale.whole.compute()).to_string(),
            "warnings": run.warnings,
        })
    });
    let manifest = run.and_then(|run| run.manifest.as_ref());
    let recorded = manifest
        .filter(|manifest| !manifest.is_command_redacted)
        .map(|manifest| &manifest.command);
    let redacted = manifest
        .filter(|manifest| manifest.is_command_redacted)
        .map(|manifest| &manifest.command);
    let command = snapshot.project.settings.command.as_ref().or(recorded);
    json!({
        "root": snapshot.project.root,
        "target": snapshot.checker.platform.target.as_str(),
        "isLoading": *loading == Loading::UnderWay,
        "error": if let Loading::Failed(message) = loading { Some(message) } else { None },
        "profile": profile,
        "command": command.map(|words| join_command(words)),
        "redactedCommand": redacted.map(|words| join_command(words)),
    })
}

/// The newest first. Each rank is a profile of its own.
pub(crate) fn profiles(view: &View) -> Value {
    let project = &view.snapshot.project;
    let outside = Some(project.profile_path()).filter(|path| !path.starts_with(&project.root));
    let found = [project.root.as_path()]
        .into_iter()
        .chain(outside)
        .flat_map(|path| Finder::default().find(path).unwrap_or_default());
    let describe = |recording: Recording| {
        json!({
            "path": recording.path,
            "name": view.short_path(&recording.path),
            "rank": recording.rank,
            "bytes": recording.n_bytes,
            "modified": recording.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        })
    };
    found.filter(Recording::is_readable).map(describe).collect()
}
