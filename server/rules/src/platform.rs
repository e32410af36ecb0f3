//! What the fixed code will run on.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Platform {
    pub target: Target,
    /// `None` stands for the current release.
    pub torch: Option<Version>,
    /// Likewise.
    pub torch_npu: Option<NpuRelease>,
    pub chip: Chip,
    /// The code is never trained, so operators without a backward will do.
    pub is_inference: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Target {
    Ascend,
    /// ROCm too.
    Cuda,
    Cpu,
}

/// Ascend's generations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Chip {
    /// The 910A.
    First,
    /// The 310P and the 310B, which are of the first generation too.
    Inference,
    #[default]
    A2,
    A3,
}

/// Major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Version(pub u32, pub u32);

/// The releases of torch_npu that brought operators which fixes use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum NpuRelease {
    Cann70,
    Cann80Rc1,
    Cann80,
    Cann81,
}

impl NpuRelease {
    /// From the package's version, which follows torch's: `2.1.0.post10` is newer than `2.2.0`.
    pub fn parse(text: &str) -> Option<Self> {
        let post = text
            .split_once("post")
            .and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        Some(match (Version::parse(text)?, post.unwrap_or(0)) {
            (Version(2, 1), 12..) | (Version(2, 4), 4..) | (Version(2, 5..) | Version(3.., _), _) => {
                Self::Cann81
            }
            (Version(2, 1), 10..) | (Version(2, 4), 2..) => Self::Cann80,
            (Version(2, 1), 4..) | (Version(2, 2..), _) => Self::Cann80Rc1,
            _ => Self::Cann70,
        })
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Cann70 => "CANN 7.0",
            Self::Cann80Rc1 => "CANN 8.0.RC1",
            Self::Cann80 => "CANN 8.0.0",
            Self::Cann81 => "CANN 8.1.RC1",
        }
    }
}

impl TryFrom<String> for NpuRelease {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("`{text}` is not a version such as \"2.1.0.post10\""))
    }
}

impl Platform {
    /// The current releases, on an A2.
    pub fn current(target: Target) -> Self {
        Self { target, torch: None, torch_npu: None, chip: Chip::A2, is_inference: false }
    }

    pub(crate) fn has_torch_before(&self, version: Version) -> bool {
        self.torch.is_some_and(|torch| torch < version)
    }
}

impl Target {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ascend => "ascend",
            Self::Cuda => "cuda",
            Self::Cpu => "cpu",
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_lowercase().as_str() {
            "ascend" | "npu" => Ok(Self::Ascend),
            "cuda" | "rocm" => Ok(Self::Cuda),
            "cpu" => Ok(Self::Cpu),
            _ => Err(format!("unknown target `{name}`; use ascend, cuda or cpu")),
        }
    }
}

impl TryFrom<String> for Target {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl Chip {
    /// From a profile's name for it: `Ascend310P3`.
    pub fn recorded(name: &str) -> Option<Self> {
        let kinds =
            [("310", Self::Inference), ("910_93", Self::A3), ("910A", Self::First), ("910Pr", Self::First)];
        kinds.into_iter().find(|(part, _)| name.contains(part)).map(|(_, chip)| chip)
    }

    pub(crate) fn is_first_generation(self) -> bool {
        matches!(self, Self::First | Self::Inference)
    }
}

impl TryFrom<String> for Chip {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.to_lowercase().as_str() {
            "910a" => Ok(Self::First),
            "310p" | "310b" => Ok(Self::Inference),
            "a2" | "910b" => Ok(Self::A2),
            "a3" | "910_93" => Ok(Self::A3),
            _ => Err(format!("unknown chip `{name}`; use A2, A3, 910A, 310P or 310B")),
        }
    }
}

impl Version {
    /// From `2.6.0+cu124` and the like.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim().split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("`{text}` is not a version such as \"2.6\""))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}
