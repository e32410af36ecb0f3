//! Integer time. Epoch microseconds do not fit an `f64`, so times are parsed from their text.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};

use serde::{Deserialize, Serialize};

/// An instant or a duration. Arithmetic saturates, because the values come from untrusted files.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Nanos(pub i64);

impl Nanos {
    pub const ZERO: Self = Self(0);

    pub fn as_micros(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// This time as a fraction of `whole`, or zero if `whole` is zero.
    pub fn share_of(self, whole: Self) -> f64 {
        if whole.0 == 0 {
            0.0
        } else {
            self.0 as f64 / whole.0 as f64
        }
    }

    pub(crate) fn parse_micros(text: &[u8]) -> Option<Self> {
        Some(Picos::parse_micros(text)?.rounded())
    }
}

impl Add for Nanos {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Nanos {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Nanos {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Nanos {
    fn sum<I: Iterator<Item = Self>>(times: I) -> Self {
        times.fold(Self::ZERO, Add::add)
    }
}

/// Shows three significant digits in a fitting unit, such as `7.38 ms`.
impl fmt::Display for Nanos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = match self.0.unsigned_abs() {
            0 => return f.pad("0"),
            1..999_500 => (self.0 as f64 / 1e3, "µs"),
            999_500..999_500_000 => (self.0 as f64 / 1e6, "ms"),
            _ => (self.0 as f64 / 1e9, "s"),
        };
        let decimals = match value.abs() {
            ..9.995 => 2,
            ..99.95 => 1,
            _ => 0,
        };
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}

/// A time as written, before it is rounded to nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Picos(i128);

impl Picos {
    pub(crate) fn parse_micros(text: &[u8]) -> Option<Self> {
        let text = text.trim_ascii();
        let parse = |digits| parse_decimal(digits).or_else(|| parse_scientific(digits));
        match text.strip_prefix(b"-") {
            Some(digits) => Some(Self(-parse(digits)?)),
            None => Some(Self(parse(text)?)),
        }
    }

    pub(crate) fn rounded(self) -> Nanos {
        let nanos = (self.0 + 500).div_euclid(1000);
        Nanos(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

/// Reads microseconds such as `12.345` as picoseconds, without losing digits to a float.
fn parse_decimal(text: &[u8]) -> Option<i128> {
    let point = text
        .iter()
        .position(|&byte| byte == b'.')
        .unwrap_or(text.len());
    let whole = &text[..point];
    let fraction = text.get(point + 1..).unwrap_or_default();
    if whole.is_empty() || whole.len() > 18 || !whole.iter().chain(fraction).all(u8::is_ascii_digit)
    {
        return None;
    }
    let number = |digits: &[u8]| {
        digits
            .iter()
            .fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
    };
    let kept = &fraction[..fraction.len().min(6)];
    Some(
        i128::from(number(whole)) * 1_000_000
            + i128::from(number(kept) * 10_i64.pow(6 - kept.len() as u32)),
    )
}

/// Reads microseconds such as `1e-3` as picoseconds.
fn parse_scientific(text: &[u8]) -> Option<i128> {
    let micros: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    (0.0..1e18)
        .contains(&micros)
        .then(|| (micros * 1e6).round() as i128)
}

/// Rounds a series of durations so that their sum stays the rounded sum of what was written.
///
/// Some writers give four decimals, so rounding each duration separately would let the total drift.
#[derive(Default)]
pub(crate) struct Rounding {
    remainder: i128,
}

impl Rounding {
    pub(crate) fn round(&mut self, duration: Picos) -> Nanos {
        let owed = duration.0.clamp(0, i64::MAX.into()) + self.remainder;
        let rounded = Picos(owed).rounded();
        self.remainder = owed - i128::from(rounded.0) * 1000;
        rounded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epoch_microseconds_keep_every_digit() {
        assert_eq!(
            Nanos::parse_micros(b"1736408883700059.821\t"),
            Some(Nanos(1_736_408_883_700_059_821))
        );
    }

    #[test]
    fn reads_each_spelling_of_a_number() {
        for (text, nanos) in [
            ("7", 7000),
            ("7.5", 7500),
            ("-2.25", -2250),
            ("1e-3", 1),
            ("0.60003125", 600),
        ] {
            assert_eq!(
                Nanos::parse_micros(text.as_bytes()),
                Some(Nanos(nanos)),
                "{text}"
            );
        }
        for text in ["", "N/A", "nan", "inf", "1.2.3", "-"] {
            assert_eq!(Nanos::parse_micros(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn a_rounded_series_keeps_its_sum() {
        let mut rounding = Rounding::default();
        let total: Nanos = (0..10)
            .map(|_| rounding.round(Picos::parse_micros(b"1.0004").unwrap()))
            .sum();
        assert_eq!(total, Nanos(10_004));
    }

    #[test]
    fn shows_three_significant_digits() {
        let shown = [40, 12_345, 999_600, 7_377_993, 114_865_613, 2_500_000_000]
            .map(|n| Nanos(n).to_string());
        assert_eq!(
            shown,
            [
                "0.04 µs", "12.3 µs", "1.00 ms", "7.38 ms", "115 ms", "2.50 s"
            ]
        );
    }
}
