//! The page's section on memory: a stacked chart of one step, and the lines at the peak.

use hotfuse_attribution::{Holder, MemoryChart};
use hotfuse_engine::hotspots::Hotspots;
use itertools::Itertools;

use super::{expression_name, place_name};
use crate::memory::{headline, percent, remarks, size};

const MAX_LINES: usize = 12;
/// The height of the peak, in percent of the chart's. The rest is room for the peak's label.
const PEAK_HEIGHT: f64 = 88.0;

/// All positions are in percent of the chart's width or height, from its top left corner.
pub(super) struct MemorySection {
    pub(super) headline: String,
    pub(super) remarks: Vec<String>,
    pub(super) duration: String,
    /// The bands from the top down.
    pub(super) bands: Vec<BandShape>,
    /// The left edge and the width of each backward pass.
    pub(super) backward_passes: Vec<(f64, f64)>,
    /// The position and the label of each mark on the vertical axis.
    pub(super) ticks: Vec<(f64, String)>,
    pub(super) peak: (f64, f64),
    pub(super) peak_size: String,
    pub(super) lines: Vec<PeakLine>,
}

pub(super) struct BandShape {
    pub(super) name: String,
    /// The stylesheet's name for the band's colour.
    pub(super) colour: String,
    /// The corners of the band's polygon.
    pub(super) points: String,
    pub(super) at_peak: String,
}

pub(super) struct PeakLine {
    pub(super) size: String,
    pub(super) percent: String,
    pub(super) code: String,
    pub(super) place: String,
    /// The place without its folders.
    pub(super) short_place: String,
    /// The bytes that the expression's backward pass made.
    pub(super) from_backward: Option<String>,
    pub(super) file_idx: usize,
    pub(super) line: u32,
}

impl MemorySection {
    pub(super) fn new(hotspots: &Hotspots<'_>) -> Option<Self> {
        let memory = hotspots.memory().ok()?;
        let chart = &memory.chart;
        let top = memory.peak - memory.unrecorded;
        let height = |n_bytes: u64| 100.0 - PEAK_HEIGHT * n_bytes as f64 / top.max(1) as f64;

        let lines = hotspots
            .expressions_at_peak()
            .into_iter()
            .filter(|expression| expression.place.own().memory.at_peak >= memory.peak / 1000)
            .take(MAX_LINES)
            .map(|expression| {
                let footprint = expression.place.own().memory;
                let n_bytes = footprint.at_peak;
                let place = place_name(expression.file, expression.place.range);
                PeakLine {
                    size: size(n_bytes),
                    percent: percent(n_bytes, memory.peak),
                    code: expression_name(expression),
                    short_place: place
                        .rsplit(['/', '\\'])
                        .next()
                        .unwrap_or_default()
                        .to_owned(),
                    place,
                    from_backward: Some(footprint.at_peak_from_backward)
                        .filter(|&part| part > 0)
                        .map(size),
                    file_idx: expression.file.idx,
                    line: expression.file.module.line(expression.place.range.start),
                }
            });
        let passes = chart.backward_passes.iter();
        Some(Self {
            headline: headline(memory),
            remarks: remarks(memory),
            duration: chart.duration.to_string(),
            bands: bands(chart, height),
            backward_passes: passes
                .map(|(from, to)| (from * 100.0, (to - from) * 100.0))
                .collect(),
            ticks: [0, top / 2, top]
                .map(|n_bytes| (height(n_bytes), size(n_bytes)))
                .into(),
            peak: (chart.moments[chart.peak_idx] * 100.0, height(top)),
            peak_size: size(top),
            lines: lines.collect(),
        })
    }
}

fn bands(chart: &MemoryChart, height: impl Fn(u64) -> f64) -> Vec<BandShape> {
    // A level holds from its moment until the next, so an edge is a staircase.
    let edge = |levels: &[u64]| {
        let ends = chart.moments.iter().skip(1).chain(&[1.0]);
        let stairs = chart.moments.iter().zip(ends).zip(levels);
        let corners = stairs.flat_map(|((from, to), &level)| [(from, level), (to, level)]);
        corners
            .map(|(moment, level)| format!("{:.2},{:.2}", moment * 100.0, height(level)))
            .dedup()
            .collect_vec()
    };
    let mut levels = vec![0_u64; chart.moments.len()];
    let mut shapes = Vec::new();
    let mut n_functions = 0;
    for band in &chart.bands {
        let lower = edge(&levels);
        for (level, &n_bytes) in levels.iter_mut().zip(&band.bytes) {
            *level = level.saturating_add(n_bytes);
        }
        let (name, colour) = match &band.holder {
            Holder::Function(name) => {
                n_functions += 1;
                (name.as_str(), n_functions.to_string())
            }
            Holder::Earlier => ("before the recording", "earlier".to_owned()),
            Holder::OtherFunctions => ("other functions", "others".to_owned()),
            Holder::Unplaced => ("outside the checked paths", "unplaced".to_owned()),
            Holder::OutsideOperators => ("outside any operator", "outside".to_owned()),
        };
        shapes.push(BandShape {
            name: name.to_owned(),
            colour,
            points: edge(&levels).iter().chain(lower.iter().rev()).join(" "),
            at_peak: size(band.bytes[chart.peak_idx]),
        });
    }
    shapes.reverse();
    shapes
}
