//! Whether a time has really changed.

use serde::Serialize;
use ts_rs::TS;

use super::SIDES;
use super::control::{Clock, Control};
use super::spread::Difference;

// A floor is the smallest change that is reported, however steady the steps are. Floors are needed
// because two runs of the same code differ by more than the steps within one run do.
const DEVICE_FLOOR: f64 = 0.02;
const HOST_FLOOR: f64 = 0.05;
/// The host's floor where both runs did the same work, or where no control shows how the machine's
/// speed changed.
const DOUBTFUL_HOST_FLOOR: f64 = 0.15;
/// The device's floor where a run has only one step.
const SINGLE_STEP_FLOOR: f64 = 0.05;
/// A machine does not slow all work alike, so this much of the control's change stays uncertain.
const CONTROL_DOUBT: f64 = 0.5;
/// With a wider margin than this, a small measured change does not show that nothing changed.
const MAX_MARGIN_OF_NO_CHANGE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, TS, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum SpeedVerdict {
    Faster,
    Slower,
    NoChange,
    Inconclusive,
    NotComparable,
}

/// What can be said about step time or compute time. Changes are fractions of the earlier time.
#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    pub verdict: SpeedVerdict,
    /// The part of the change that the machine does not explain.
    pub change: f64,
    /// The least and the most that the true change may be. `None` without a measure of noise.
    pub bounds: Option<[f64; 2]>,
    /// How the time of the untouched work changed, which is put down to the machine.
    pub machine_change: Option<f64>,
}

impl Judgement {
    /// Judges whether a time has changed. `times` has a value for each compared step of either run.
    pub(super) fn new(times: [&[f64]; 2], control: &Control) -> Option<Self> {
        let measured = Difference::of_ratio(times)?;
        let controlled = relative_to_control(times, control);
        let corrected = controlled.unwrap_or(measured);
        let floor = match control.clock {
            Clock::Device if corrected.margin.is_none() => SINGLE_STEP_FLOOR,
            Clock::Device => DEVICE_FLOOR,
            Clock::Host if control.is_same_work || controlled.is_none() => DOUBTFUL_HOST_FLOOR,
            Clock::Host => HOST_FLOOR,
        };
        // A kernel's time hardly varies, so on a device even a single step can be judged. The floor
        // then serves as the margin.
        let margin = match control.clock {
            Clock::Device => corrected.margin.or(Some(floor)),
            Clock::Host => corrected.margin,
        };
        let margin =
            margin.map(|margin| margin + (measured.value - corrected.value).abs() * CONTROL_DOUBT);

        let change = nearer_to_zero(measured.value, corrected.value);
        let is_small = measured.value.abs().max(corrected.value.abs()) < floor;
        let verdict = match margin {
            Some(margin) if change.abs() >= floor && corrected.value.abs() > margin => {
                if change > 0.0 {
                    SpeedVerdict::Slower
                } else {
                    SpeedVerdict::Faster
                }
            }
            Some(margin)
                if is_small && (control.is_same_work || margin <= MAX_MARGIN_OF_NO_CHANGE) =>
            {
                SpeedVerdict::NoChange
            }
            _ => SpeedVerdict::Inconclusive,
        };
        Some(Self {
            verdict,
            change: change.exp_m1(),
            bounds: margin
                .map(|margin| [-margin, margin].map(|offset| (corrected.value + offset).exp_m1())),
            machine_change: control.change(),
        })
    }
}

/// The difference between the times, after dividing each step's time by the control's in that step.
fn relative_to_control(times: [&[f64]; 2], control: &Control) -> Option<Difference> {
    let control_times = control.times.as_ref()?;
    let [before, after]: [Vec<f64>; 2] = SIDES.map(|side| {
        let pairs = times[side].iter().zip(&control_times[side]);
        pairs
            .map(|(time, control)| time / control)
            .filter(|ratio| ratio.is_finite())
            .collect()
    });
    Difference::of_ratio([&before, &after])
}

/// The more cautious of two estimates of a change: zero if they disagree about its direction.
fn nearer_to_zero(one: f64, other: f64) -> f64 {
    if one * other <= 0.0 {
        0.0
    } else if one.abs() < other.abs() {
        one
    } else {
        other
    }
}

/// Whether the `change` in the time of unchanged calls, which took `before`, is mere noise.
pub(super) fn is_within_noise(change: Difference, before: f64, control: &Control) -> bool {
    let floor = match (control.clock, change.margin) {
        (Clock::Host, None) => return true,
        (Clock::Host, Some(_)) => DOUBTFUL_HOST_FLOOR,
        (Clock::Device, None) => SINGLE_STEP_FLOOR,
        (Clock::Device, Some(_)) => DEVICE_FLOOR,
    };
    let by_machine = control.change().unwrap_or(0.0).abs() * (1.0 + CONTROL_DOUBT);
    change.value.abs() <= change.margin.unwrap_or(0.0) + before * (floor + by_machine)
}
