//! The releases of torch_npu, and which wheel belongs to which. docs/ascend-releases.md has the
//! sources.

use serde::Deserialize;

use crate::platform::Version;

/// A release of torch_npu, named after the CANN that it goes with. Only the releases that change
/// something for a fix are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum NpuRelease {
    Cann70,
    Cann80Rc1,
    Cann80,
    Cann81,
    Cann83,
    Cann85,
    Cann90,
    Cann91,
    After91,
}

impl NpuRelease {
    pub(crate) const OLDEST_IN_USE: Self = Self::Cann80Rc1;

    /// Reads the version of a wheel. That number follows torch's and not torch_npu's own releases,
    /// so `2.1.0.post10` is newer than `2.2.0`.
    pub fn parse(text: &str) -> Option<Self> {
        let Version(major, minor) = Version::parse(text)?;
        let number_after = |mark: &str| {
            let (_, rest) = text.split_once(mark)?;
            rest.split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse::<i32>()
                .ok()
        };
        // A release candidate comes before the plain wheel, and the plain wheel before its `post`
        // wheels.
        let post = number_after("post").unwrap_or(if text.contains("rc") { -1 } else { 0 });
        Some(match (major, minor, post) {
            (3.., ..) | (2, 14.., _) | (2, 13, 0..) => Self::After91,
            (2, 7, 11..) | (2, 9, 9..) | (2, 10, 7..) | (2, 11 | 12, 3..) => Self::After91,
            (2, 7, 8..) | (2, 9, 6..) | (2, 10, 4..) | (2, 11 | 12, 0..) | (2, 13, _) => {
                Self::Cann91
            }
            (2, 7 | 8, 4..) | (2, 9, 2..) | (2, 10, 0..) | (2, 11 | 12, _) => Self::Cann90,
            (2, 6, 5..) | (2, 7 | 8, 2..) | (2, 9, 0..) | (2, 10, _) => Self::Cann85,
            (2, 1, 17..) | (2, 6, 3..) | (2, 7 | 8, 0..) => Self::Cann83,
            (2, 1, 12..) | (2, 3, 6..) | (2, 4, 4..) | (2, 5, 0..) | (2, 6.., _) => Self::Cann81,
            (2, 1, 10..) | (2, 3, 4..) | (2, 4, 2..) => Self::Cann80,
            (2, 1, 3..) | (2, 2.., _) => Self::Cann80Rc1,
            _ => Self::Cann70,
        })
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Cann70 => "CANN 7.0",
            Self::Cann80Rc1 => "CANN 8.0.RC1",
            Self::Cann80 => "CANN 8.0.0",
            Self::Cann81 => "CANN 8.1.RC1",
            Self::Cann83 => "CANN 8.3.RC1",
            Self::Cann85 => "CANN 8.5",
            Self::Cann90 => "CANN 9.0",
            Self::Cann91 => "CANN 9.1",
            Self::After91 => "the release after CANN 9.1",
        }
    }
}

impl TryFrom<String> for NpuRelease {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text)
            .ok_or_else(|| format!("`{text}` is not a version such as \"2.1.0.post10\""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wheel_belongs_to_the_newest_release_that_it_has_reached() {
        let wheels = [
            ("2.1.0.post2", NpuRelease::Cann70),
            ("2.1.0.post3", NpuRelease::Cann80Rc1),
            ("2.5.1rc1", NpuRelease::Cann80Rc1),
            ("2.3.1.post4", NpuRelease::Cann80),
            ("2.8.0rc1", NpuRelease::Cann81),
            ("2.7.1", NpuRelease::Cann83),
            ("2.7.1.post2", NpuRelease::Cann85),
            ("2.10.0", NpuRelease::Cann90),
            ("2.9.0.post6", NpuRelease::Cann91),
            ("2.14.0", NpuRelease::After91),
        ];
        for (wheel, release) in wheels {
            assert_eq!(NpuRelease::parse(wheel), Some(release), "{wheel}");
        }
    }
}
