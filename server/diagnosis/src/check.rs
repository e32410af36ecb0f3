//! The definition of a check.

use hotfuse_profile::Device;
use serde::de::{Deserialize, Deserializer, Error};

use crate::evidence::Evidence;
use crate::{Diagnosis, Missing, checks};

/// The diagnoses that a check found, or the data that the check needs and the profile lacks. A
/// check for another device finds nothing.
pub(crate) type CheckResult = Result<Vec<Diagnosis>, Missing>;

/// The id of a check. It is an alias because serde would try to borrow a field that is spelt `&str`
/// from its input.
pub(crate) type CheckId = &'static str;

/// A rule that reads only the profile.
#[derive(Debug)]
pub struct Check {
    pub id: &'static str,
    /// Other names that select the check.
    pub aliases: &'static [&'static str],
    /// The lines of the check's doc comment, which is its page in the manual.
    pub documentation: &'static [&'static str],
    /// The check advises an API of torch_npu, so it applies only where the target is Ascend.
    pub is_for_ascend: bool,
    /// Whether the check's findings are only informative, or concern the owner of a kernel. The
    /// user has nothing to change, so reports for people only count these findings.
    pub is_background: bool,
    pub(crate) devices: Devices,
    pub(crate) diagnose: fn(&Evidence<'_>) -> CheckResult,
}

/// The devices whose profiles can give a check something to find.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Devices {
    Any,
    Accelerators,
    Ascend,
    Cpu,
}

impl Check {
    /// The values of the fields that a `check!` block leaves out.
    pub(crate) const DEFAULTS: Self = Self {
        id: "",
        aliases: &[],
        documentation: &[],
        is_for_ascend: false,
        is_background: false,
        devices: Devices::Ascend,
        diagnose: |_| Ok(Vec::new()),
    };

    /// Whether a profile from `device` can give the check something to find.
    pub fn suits(&self, device: Device) -> bool {
        match self.devices {
            Devices::Any => true,
            Devices::Accelerators => device != Device::Cpu,
            Devices::Ascend => device == Device::Ascend,
            Devices::Cpu => device == Device::Cpu,
        }
    }

    pub(crate) fn deserialize_id<'de, D: Deserializer<'de>>(from: D) -> Result<CheckId, D::Error> {
        let id = String::deserialize(from)?;
        match checks::ALL.iter().find(|check| check.id == id) {
            Some(check) => Ok(check.id),
            None => Err(D::Error::custom("unknown check")),
        }
    }
}

/// Defines a [`Check`] whose doc comment is also its page in the manual.
macro_rules! check {
    ($(#[doc = $line:literal])+ $name:ident { $($field:ident: $value:expr),+ $(,)? }) => {
        $(#[doc = $line])+
        pub const $name: $crate::Check = $crate::Check {
            documentation: &[$($line),+],
            $($field: $value,)+
            ..$crate::Check::DEFAULTS
        };
    };
}
pub(crate) use check;
