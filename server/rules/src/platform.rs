//! What the fixed code will run on.

use std::fmt;
use std::str::FromStr;

use hotfuse_profile::DType;
use serde::Deserialize;

use crate::release::NpuRelease;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Platform {
    pub target: Target,
    /// Whether the user or the profile named the target. Otherwise the target is a guess from the
    /// project's imports.
    pub is_target_stated: bool,
    /// Where a version is unknown, a safe fix must work on every version that is still in use.
    pub torch: Option<Version>,
    pub torch_npu: Option<NpuRelease>,
    pub chip: Chip,
    /// The code is never trained, so a fix may use operators that have no backward pass.
    pub is_inference: bool,
    pub declared: Declared,
    /// The profile shows a `GradScaler` at work.
    pub has_scaler: bool,
}

/// What the settings say of the modes that the project runs in. `None` leaves every mode possible.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Declared {
    pub dtypes: Option<Precisions>,
    /// The dtypes that the project autocasts to. The set is empty if it never uses autocast.
    pub autocast: Option<Precisions>,
}

/// A set of floating dtypes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Precisions([bool; 4]);

impl Precisions {
    const ALL: [DType; 4] = [
        DType::Float32,
        DType::BFloat16,
        DType::Float16,
        DType::Float64,
    ];

    pub fn iter(self) -> impl Iterator<Item = DType> {
        Self::ALL
            .into_iter()
            .zip(self.0)
            .filter(|(_, is_member)| *is_member)
            .map(|(dtype, _)| dtype)
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }
}

impl TryFrom<Vec<String>> for Precisions {
    type Error = String;

    fn try_from(names: Vec<String>) -> Result<Self, String> {
        let mut set = Self::default();
        for name in names {
            let dtype = DType::from_torch_name(name.trim_start_matches("torch."));
            let Some(position) = Self::ALL.iter().position(|known| Some(*known) == dtype) else {
                return Err(format!(
                    "unknown dtype `{name}`; use float32, bfloat16, float16 or float64"
                ));
            };
            set.0[position] = true;
        }
        Ok(set)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum Target {
    Ascend,
    /// NVIDIA's GPUs, and AMD's under ROCm.
    Cuda,
    Cpu,
}

/// Ascend's generations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum Chip {
    /// The 910A.
    First,
    /// The 310P, which is of the first generation too.
    Inference,
    /// The 310B, whose manuals list none of the fused operators.
    Edge,
    #[default]
    A2,
    A3,
}

/// A major and a minor version number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Version(pub u32, pub u32);

impl Platform {
    /// The newest releases of torch and torch_npu, on an A2 chip.
    pub fn current(target: Target) -> Self {
        Self {
            target,
            is_target_stated: true,
            torch: Some(Version(2, 14)),
            torch_npu: Some(NpuRelease::After91),
            chip: Chip::A2,
            is_inference: false,
            declared: Declared::default(),
            has_scaler: false,
        }
    }

    /// Whether torch_npu is known to be of this release or a later one.
    pub(crate) fn has_npu_since(&self, release: NpuRelease) -> bool {
        self.torch_npu.unwrap_or(NpuRelease::OLDEST_IN_USE) >= release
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
    /// Reads the name that a profile gives the chip, such as `Ascend310P3`.
    pub fn recorded(name: &str) -> Option<Self> {
        // A plain `Ascend910B` is of the first generation. The names of the A2 have a digit after
        // the B.
        if name.ends_with("910B") {
            return Some(Self::First);
        }
        let kinds = [
            ("310B", Self::Edge),
            ("310", Self::Inference),
            ("910_93", Self::A3),
            ("910C", Self::A3),
            ("910A", Self::First),
            ("910Pr", Self::First),
        ];
        kinds
            .into_iter()
            .find(|(part, _)| name.contains(part))
            .map(|(_, chip)| chip)
    }

    /// The dtypes that torch_npu's fused operators take on this chip.
    pub(crate) fn floating_dtypes(self) -> Vec<DType> {
        let mut dtypes = vec![DType::Float32, DType::Float16];
        dtypes.extend((!self.is_first_generation()).then_some(DType::BFloat16));
        dtypes
    }

    pub(crate) fn is_first_generation(self) -> bool {
        matches!(self, Self::First | Self::Inference | Self::Edge)
    }
}

impl TryFrom<String> for Chip {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.to_lowercase().as_str() {
            "910a" => Ok(Self::First),
            "310p" => Ok(Self::Inference),
            "310b" => Ok(Self::Edge),
            "a2" | "910b" => Ok(Self::A2),
            "a3" | "910_93" => Ok(Self::A3),
            _ => Err(format!(
                "unknown chip `{name}`; use A2, A3, 910A, 310P or 310B"
            )),
        }
    }
}

impl Version {
    /// Reads a version such as `2.6.0+cu124`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text
            .trim()
            .split(|c: char| !c.is_ascii_digit())
            .map(str::parse);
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
