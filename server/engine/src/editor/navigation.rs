//! The hotspots at their places in the open texts, and moving from one to the next.

use hotfuse_profile::Nanos;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use ts_rs::TS;
use url::Url;

use super::{Location, Range, View};
use crate::hotspots::Hotspots;

/// The user can step through this many expressions. They are the same expressions that the list of
/// hotspots shows.
const MAX_STOPS: usize = 50;

#[derive(Default, Serialize, Deserialize, TS)]
#[ts(optional_fields)]
pub struct GoToHotspotArgs {
    /// The cursor or the selection. Without one, the command goes to the hottest expression.
    pub range: Option<Range>,
    /// How many places to move down the ranking. The default is 1, and 0 shows `range` itself.
    pub step: Option<i64>,
}

impl View {
    /// The hotspots at their places in the open texts. Returns `None` without a profile.
    pub fn hotspots(&self) -> Option<Hotspots<'_>> {
        let snapshot = &self.snapshot;
        let costs = snapshot.costs.as_ref()?;
        let name = |path: &_| self.short_path(path);
        Some(Hotspots::in_editor(
            &snapshot.project,
            costs,
            &self.open_modules(),
            name,
        ))
    }

    /// The expression that ranks `step` places after the one at the cursor in `uri`. If the cursor
    /// is on no hotspot, the hottest expression. The ranking wraps around at both ends.
    pub fn go_to_hotspot(&self, uri: Option<Url>, wanted: &GoToHotspotArgs) -> Option<Location> {
        let cursor = uri
            .zip(wanted.range)
            .map(|(uri, range)| Location { uri, range });
        let step = wanted.step.unwrap_or(1);
        if step == 0 && cursor.is_some() {
            return cursor;
        }
        let stops = self
            .hotspots()?
            .expressions()
            .into_iter()
            .filter(|hot| hot.place.own().weight() > Nanos::ZERO)
            .take(MAX_STOPS)
            .filter_map(|hot| self.location(hot.file.path, &hot.file.module, hot.place.range))
            .collect_vec();
        let next = match cursor.and_then(|cursor| rank_at(&stops, &cursor)) {
            Some(rank) => (rank as i64)
                .saturating_add(step)
                .rem_euclid(stops.len() as i64),
            None => 0,
        };
        stops.into_iter().nth(next as usize)
    }
}

/// The rank of the hotspot at the cursor. Several expressions may start at the cursor, so an
/// expression that is selected exactly is preferred to an expression that only contains the cursor.
fn rank_at(stops: &[Location], cursor: &Location) -> Option<usize> {
    let is_around = |stop: &Location| stop.uri == cursor.uri && stop.range.contains(cursor.range);
    let selected = stops.iter().position(|stop| stop == cursor);
    selected.or_else(|| stops.iter().position(is_around))
}
