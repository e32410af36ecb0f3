//! Figures as they stand in messages.

use hotfuse_attribution::{Cost, Totals};

/// For example `1.2 ms per step, 3.4% of compute time, in 6 kernels`.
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
