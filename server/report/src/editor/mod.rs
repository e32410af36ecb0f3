//! The words and the views that an editor shows.

mod annotations;
mod hover;
mod markup;
mod page;
mod tune;
mod tuning;

use hotfuse_engine::editor::{LoadedProfile, Location, Survey, View};

pub use self::annotations::{hint_label, hint_tooltip, lens_title, quick_fix_title};
pub use self::hover::hover_text;
pub use self::markup::Format;
pub use self::page::report_page;
pub use self::tune::TuneView;
pub use self::tuning::TuningView;
use crate::hotspots::HotspotTrees;
use crate::overview::OverviewText;

/// The ranked lists of hotspots, at their places in the open texts. `None` without a profile.
pub fn hotspot_trees(view: &View) -> Option<HotspotTrees<Location>> {
    let hotspots = view.hotspots()?;
    let mut trees = HotspotTrees::new(&hotspots, &|path, text, range| {
        view.location(path, text, range)
    });
    let mut advice = view.snapshot.advice_by_operator();
    for row in &mut trees.operators {
        row.advice = advice.remove(row.name.as_str()).unwrap_or_default();
    }
    Some(trees)
}

fn overview_text(survey: &Survey<'_>) -> Option<OverviewText<Location>> {
    let overview = survey.overview()?;
    Some(OverviewText::new(&overview, |place| {
        survey.location(place.file_idx, place.range)
    }))
}

/// The message that says which profile has been loaded.
pub fn announcement(profile: &LoadedProfile<'_>) -> String {
    let path = profile.path.display();
    let mut parts = vec![format!(
        "using the profile {path} ({})",
        profile.description
    )];
    if profile.n_unplaced_warnings > 0 {
        let count = profile.n_unplaced_warnings;
        parts.push(format!(
            "its report has warnings without a source line ({count})"
        ));
    }
    parts.extend_from_slice(profile.warnings);
    parts.join("; ")
}
