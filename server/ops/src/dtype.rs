//! The types of a tensor's elements.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

/// One of torch's dtypes. It prints as torch's attribute of that name: `float32`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
)]
#[strum(serialize_all = "lowercase")]
pub enum DType {
    Bool,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Int8,
    #[strum(to_string = "int16", serialize = "short")]
    Int16,
    #[strum(to_string = "int32", serialize = "int")]
    Int32,
    #[strum(to_string = "int64", serialize = "long")]
    Int64,
    #[strum(to_string = "float16", serialize = "half")]
    Float16,
    BFloat16,
    #[strum(to_string = "float32", serialize = "float")]
    Float32,
    #[strum(to_string = "float64", serialize = "double")]
    Float64,
    #[strum(to_string = "complex32", serialize = "chalf")]
    Complex32,
    #[strum(to_string = "complex64", serialize = "cfloat")]
    Complex64,
    #[strum(to_string = "complex128", serialize = "cdouble")]
    Complex128,
    #[strum(to_string = "float8_e4m3fn")]
    Float8E4m3fn,
    #[strum(to_string = "float8_e4m3fnuz")]
    Float8E4m3fnuz,
    #[strum(to_string = "float8_e5m2")]
    Float8E5m2,
    #[strum(to_string = "float8_e5m2fnuz")]
    Float8E5m2fnuz,
    #[strum(to_string = "float8_e8m0fnu")]
    Float8E8m0fnu,
    #[strum(to_string = "float4_e2m1fn_x2")]
    Float4E2m1fnX2,
    QInt8,
    QUInt8,
    QInt32,
    QUInt4x2,
    QUInt2x4,
    /// A type in a profile that is none of the above.
    Unknown,
}

/// What sort of number a tensor holds, in the order of torch's type promotion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Element {
    Bool,
    Integer,
    Float,
}

impl DType {
    /// Looks up the name of an attribute of `torch`: `half`, `float32`.
    pub fn from_torch_name(name: &str) -> Option<Self> {
        name.parse().ok().filter(|&dtype| dtype != Self::Unknown)
    }

    /// Looks up a full path: `torch.half`.
    pub fn from_path(path: &str) -> Option<Self> {
        Self::from_torch_name(path.strip_prefix("torch.")?)
    }

    /// Looks up the C++ type that torch's profiler records: `c10::Half`, `long int`.
    pub fn from_cpp_name(name: &str) -> Self {
        match name.trim_start_matches("c10::") {
            "long int" | "long long" | "__int64" => Self::Int64,
            "short int" => Self::Int16,
            "signed char" => Self::Int8,
            "unsigned char" => Self::UInt8,
            "short unsigned int" | "unsigned short" => Self::UInt16,
            "unsigned int" => Self::UInt32,
            "long unsigned int" | "unsigned long" | "unsigned long long" => Self::UInt64,
            "complex<c10::Half>" => Self::Complex32,
            "complex<float>" => Self::Complex64,
            "complex<double>" => Self::Complex128,
            other => other.to_lowercase().parse().unwrap_or(Self::Unknown),
        }
    }

    /// The sort of number that this dtype holds. Returns `None` for the complex, quantised and
    /// 8-bit floating dtypes, about which no rule reasons.
    pub fn element(self) -> Option<Element> {
        match self {
            Self::Bool => Some(Element::Bool),
            Self::UInt8 | Self::UInt16 | Self::UInt32 | Self::UInt64 => Some(Element::Integer),
            Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64 => Some(Element::Integer),
            Self::Float16 | Self::BFloat16 | Self::Float32 | Self::Float64 => Some(Element::Float),
            _ => None,
        }
    }

    /// Whether this is one of the four real floating dtypes that arithmetic runs in.
    pub fn is_floating(self) -> bool {
        self.element() == Some(Element::Float)
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::Float16 | Self::BFloat16)
    }

    /// Whether this dtype holds no fractions, so that a cast to it rounds.
    pub fn is_whole(self) -> bool {
        matches!(self.element(), Some(Element::Bool | Element::Integer))
    }

    /// The dtype of arithmetic on two floating tensors. `None` if either is not floating.
    pub fn promote(self, other: Self) -> Option<Self> {
        if !self.is_floating() || !other.is_floating() {
            None
        } else if self == other {
            Some(self)
        } else if self == Self::Float64 || other == Self::Float64 {
            Some(Self::Float64)
        } else {
            Some(Self::Float32)
        }
    }

    /// Whether this floating dtype can represent every value of `narrow`.
    pub fn holds(self, narrow: Self) -> bool {
        self.promote(narrow) == Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_prints_as_the_usual_name() {
        let recorded = [
            "c10::BFloat16",
            "long int",
            "c10::complex<float>",
            "bool",
            "Stream",
        ];
        let printed = recorded.map(|name| DType::from_cpp_name(name).to_string());
        assert_eq!(
            printed,
            ["bfloat16", "int64", "complex64", "bool", "unknown"]
        );
        assert_eq!(DType::from_path("torch.half"), Some(DType::Float16));
        assert_eq!(DType::from_path("torch.unknown"), None);
    }

    #[test]
    fn the_two_half_dtypes_meet_in_float32() {
        assert_eq!(
            DType::Float16.promote(DType::BFloat16),
            Some(DType::Float32)
        );
        assert!(!DType::BFloat16.holds(DType::Float16));
    }
}
