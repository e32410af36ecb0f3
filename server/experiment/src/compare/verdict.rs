//! Whether a time has really changed.

use super::control::{Clock, Control};
use super::spread::Difference;

/// Two runs of the same code differ by more than their steps do. A smaller change than these is never called one.
const DEVICE_FLOOR: f64 = 0.02;
const HOST_FLOOR: f64 = 0.05;
/// For the host's clock, where nothing in the work explains a change, or no control vouches for the machine.
const DOUBTFUL_HOST_FLOOR: f64 = 0.15;
/// For the device's clock, where a run has only one step.
const SINGLE_STEP_FLOOR: f64 = 0.05;
/// A machine does not slow all work alike, so this much of the control's change stays uncertain.
const CONTROL_DOUBT: f64 = 0.5;
/// With a wider margin, a small change does not show that there is none.
const MAX_MARGIN_OF_NO_CHANGE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Faster,
    Slower,
    NoChange,
    Inconclusive,
    NotComparable,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::NoChange => "no-change",
            Self::Inconclusive => "inconclusive",
            Self::NotComparable => "not-comparable",
        }
    }
}

/// What can be said of one time. Changes are fractions of the earlier time.
#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    /// The part of the change that the machine does not explain.
    pub change: f64,
    /// The least and the most that the true change may be. `None` where nothing tells.
    pub bounds: Option<[f64; 2]>,
    /// How the control changed.
    pub machine_change: Option<f64>,
}

impl Judgement {
    /// `times` has one for each compared step of either run.
    pub(super) fn new(times: [&[f64]; 2], control: &Control) -> Option<Self> {
        let measured = Difference::of_ratio(times)?;
        let controlled = control.times.as_ref().and_then(|control| {
            let ratios = |side: usize| {
                times[side]
                    .iter()
                    .zip(&control[side])
                    .map(|(time, control)| time / control)
            };
            let [before, after] = [0, 1].map(|side| {
                ratios(side)
                    .filter(|ratio| ratio.is_finite())
                    .collect::<Vec<_>>()
            });
            Difference::of_ratio([&before, &after])
        });
        let corrected = controlled.unwrap_or(measured);
        let floor = match control.clock {
            Clock::Device if corrected.margin.is_none() => SINGLE_STEP_FLOOR,
            Clock::Device => DEVICE_FLOOR,
            Clock::Host if control.is_same_work || controlled.is_none() => DOUBTFUL_HOST_FLOOR,
            Clock::Host => HOST_FLOOR,
        };
        // A kernel's time hardly varies, so one step of them says something.
        let margin = corrected
            .margin
            .or((control.clock == Clock::Device).then_some(floor));
        let margin =
            margin.map(|margin| margin + (measured.value - corrected.value).abs() * CONTROL_DOUBT);

        let change = match (measured.value, corrected.value) {
            (a, b) if a * b <= 0.0 => 0.0,
            (a, b) if a.abs() < b.abs() => a,
            (_, b) => b,
        };
        let is_small = measured.value.abs().max(corrected.value.abs()) < floor;
        let verdict = match margin {
            Some(margin) if change.abs() >= floor && corrected.value.abs() > margin => {
                if change > 0.0 {
                    Verdict::Slower
                } else {
                    Verdict::Faster
                }
            }
            Some(margin)
                if is_small && (control.is_same_work || margin <= MAX_MARGIN_OF_NO_CHANGE) =>
            {
                Verdict::NoChange
            }
            _ => Verdict::Inconclusive,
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

/// Whether the `change` in the time of unchanged calls, which took `before`, is no more than their noise.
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
