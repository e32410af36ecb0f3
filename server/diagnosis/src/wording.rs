//! Formats figures for messages.

use hotfuse_attribution::{Cost, Totals};

/// Puts costs into words, relative to a profile's [`Totals`].
pub trait TotalsWording {
    /// A count per step: `12`, or `12.5` if the steps differ.
    fn count_per_step(&self, count: u64) -> String;

    /// What a figure from [`Totals::per_step`] covers: `per step` or `in the profile`.
    fn period(&self) -> &'static str;

    /// The share of compute time, such as `8.4%`.
    fn percent(&self, cost: &Cost) -> String;

    /// Describes a cost, for example as `1.20 ms per step, 8.4% of compute time`.
    fn describe(&self, cost: &Cost) -> String;
}

impl TotalsWording for Totals {
    fn count_per_step(&self, count: u64) -> String {
        let n_steps = self.n_steps.max(1) as u64;
        match count % n_steps {
            0 => (count / n_steps).to_string(),
            _ => format!("{:.1}", count as f64 / n_steps as f64),
        }
    }

    fn period(&self) -> &'static str {
        if self.n_steps == 0 {
            "in the profile"
        } else {
            "per step"
        }
    }

    fn percent(&self, cost: &Cost) -> String {
        match self.share(cost) * 100.0 {
            0.0 => "0%".to_owned(),
            percent if percent < 0.05 => "<0.1%".to_owned(),
            percent => format!("{percent:.1}%"),
        }
    }

    fn describe(&self, cost: &Cost) -> String {
        let time = self.per_step(cost.compute());
        let period = self.period();
        let percent = self.percent(cost);
        format!("{time} {period}, {percent} of compute time")
    }
}

/// Describes a cost with its number of kernels or operator calls, for example as
/// `1.2 ms per step, 3.4% of compute time, in 6 kernels`.
pub fn describe_cost(cost: &Cost, totals: Totals) -> String {
    let mut words = totals.describe(cost);
    let (count, noun) = if cost.n_kernels > 0 {
        (cost.n_kernels, "kernel")
    } else {
        (cost.n_calls, "operator call")
    };
    match totals.count_per_step(count).as_str() {
        "0" => {}
        "1" => words += &format!(", in 1 {noun}"),
        count => words += &format!(", in {count} {noun}s"),
    }
    // A wait or a copy launches no kernel, so its time would otherwise show as zero.
    if totals.has_kernels && cost.n_kernels == 0 {
        let host = totals.per_step(cost.host);
        let copy = totals.per_step(cost.copy);
        words += &format!("; {host} on the host and {copy} in copies");
    }
    words
}

/// A share as a percentage, with a decimal only below 10%.
pub(crate) fn percent(share: f64) -> String {
    if share < 0.1 {
        format!("{:.1}%", share * 100.0)
    } else {
        format!("{:.0}%", share * 100.0)
    }
}

/// A size with three significant digits, such as `1.50 MiB`.
pub fn describe_bytes(count: f64) -> String {
    const UNITS: [&str; 4] = ["B", "KiB", "MiB", "GiB"];
    let exponent = (count.abs().max(1.0).log(1024.0) as usize).min(UNITS.len() - 1);
    let value = count / 1024_f64.powi(exponent as i32);
    let decimals = match value.abs() {
        _ if exponent == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {}", UNITS[exponent])
}
