//! How far a difference between two sets of steps can be trusted.

/// Student's t for 95% on both sides, by degrees of freedom from 1.
const T_VALUES: [f64; 12] = [
    12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23, 2.20, 2.18,
];
/// Student's t for more degrees of freedom than `T_VALUES` covers. The true value falls towards
/// 1.96 as the degrees grow.
const T_OF_MANY: f64 = 2.1;

/// The mean of the values after a change, minus the mean of the values before.
#[derive(Clone, Copy, Debug)]
pub(super) struct Difference {
    pub(super) value: f64,
    /// Half the width of the 95% confidence interval. `None` unless each side has two values.
    pub(super) margin: Option<f64>,
}

impl Difference {
    pub(super) fn between([before, after]: [&[f64]; 2]) -> Self {
        let margin = (before.len() > 1 && after.len() > 1).then(|| {
            let error = (variance_of_mean(before) + variance_of_mean(after)).sqrt();
            // To be cautious, take the degrees of freedom from the smaller sample.
            let degrees = 2 * (before.len().min(after.len()) - 1);
            error * T_VALUES.get(degrees - 1).unwrap_or(&T_OF_MANY)
        });
        Self {
            value: mean(after) - mean(before),
            margin,
        }
    }

    /// The difference as the logarithm of the ratio of the means. `None` unless all values are
    /// positive.
    pub(super) fn of_ratio(sides: [&[f64]; 2]) -> Option<Self> {
        if sides
            .iter()
            .any(|values| values.is_empty() || values.iter().any(|&value| value <= 0.0))
        {
            return None;
        }
        let means = sides.map(mean);
        let [before, after] = [0, 1].map(|side| {
            sides[side]
                .iter()
                .map(|value| value / means[side])
                .collect::<Vec<_>>()
        });
        Some(Self {
            value: (means[1] / means[0]).ln(),
            margin: Self::between([&before, &after]).margin,
        })
    }
}

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

fn variance_of_mean(values: &[f64]) -> f64 {
    let mean = mean(values);
    let count = values.len() as f64;
    values
        .iter()
        .map(|value| (value - mean).powi(2))
        .sum::<f64>()
        / (count - 1.0)
        / count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_margin_is_that_of_a_t_test() {
        let difference = Difference::between([&[1.0, 2.0, 3.0], &[4.0, 5.0, 6.0]]);
        assert_eq!(difference.value, 3.0);
        assert!((difference.margin.unwrap() - 2.267).abs() < 0.01);
        assert!(Difference::between([&[1.0], &[4.0, 5.0]]).margin.is_none());
    }
}
