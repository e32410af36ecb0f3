//! What Ascend records of a kernel beside its time: its core, its tensors and its hardware
//! counters.

use serde::{Deserialize, Serialize};

use crate::symbols::{Symbol, Symbols};
use crate::time::Nanos;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Details {
    pub core: Option<Core>,
    pub built_for: Option<BuiltFor>,
    /// How many blocks the kernel was split into. Each block runs on one core.
    pub block_dim: Option<u32>,
    /// For a mixed kernel, the number of blocks on the second kind of core.
    pub mix_block_dim: Option<u32>,
    pub inputs: Tensors,
    pub outputs: Tensors,
    pub counters: Counters,
}

impl Details {
    pub const UNKNOWN: Self = Self {
        core: None,
        built_for: None,
        block_dim: None,
        mix_block_dim: None,
        inputs: Tensors::UNKNOWN,
        outputs: Tensors::UNKNOWN,
        counters: Counters::UNKNOWN,
    };
}

/// Which shapes a kernel was compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BuiltFor {
    OneShape,
    AnyShape,
}

impl BuiltFor {
    /// Reads CANN's "OP State". Gives `None` if none was recorded.
    pub(crate) fn named(state: &str) -> Option<Self> {
        if state.eq_ignore_ascii_case("static") {
            Some(Self::OneShape)
        } else if state.eq_ignore_ascii_case("dynamic") {
            Some(Self::AnyShape)
        } else {
            None
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Core {
    Cube,
    Vector,
    /// The kernel runs on both kinds of core, and the cube core is the main core.
    MixedCube,
    /// The kernel runs on both kinds of core, and the vector core is the main core.
    MixedVector,
    AiCpu,
    Other,
}

impl Core {
    /// Reads CANN's name for a kind of core. Gives `None` if none was recorded.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "" | "N/A" => return None,
            "AI_CORE" => Self::Cube,
            "AI_VECTOR_CORE" => Self::Vector,
            "MIX_AIC" => Self::MixedCube,
            "MIX_AIV" => Self::MixedVector,
            "AI_CPU" => Self::AiCpu,
            _ => Self::Other,
        })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cube => "cube",
            Self::Vector => "vector",
            Self::MixedCube => "cube and vector",
            Self::MixedVector => "vector and cube",
            Self::AiCpu => "AI CPU",
            Self::Other => "other",
        }
    }
}

/// A kernel's inputs or outputs, as the profile's text. Equal lists compare equal, so kernels can
/// be grouped by their tensors. [`crate::Profile::tensors`] parses the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tensors {
    shapes: Symbol,
    dtypes: Symbol,
    formats: Symbol,
}

/// A tensor as the device stores it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StoredTensor {
    pub shape: Vec<i64>,
    /// The dtype as Ascend's compiler ATC spells it, such as `float` or `bfloat16`. Empty for an
    /// optional input that was left out.
    pub dtype: String,
    pub format: String,
}

impl Tensors {
    const UNKNOWN: Self = Self {
        shapes: Symbol::EMPTY,
        dtypes: Symbol::EMPTY,
        formats: Symbol::EMPTY,
    };

    pub fn has_shapes(self) -> bool {
        self.shapes != Symbol::EMPTY
    }

    pub(crate) fn new([shapes, dtypes, formats]: [&str; 3], symbols: &mut Symbols) -> Self {
        let mut intern = |text: &str| match text.trim_matches(['"', ' ']) {
            "N/A" => Symbol::EMPTY,
            list => symbols.intern(list),
        };
        Self {
            shapes: intern(shapes),
            dtypes: intern(dtypes),
            formats: intern(formats),
        }
    }

    pub fn are_recorded(self) -> bool {
        self != Self::UNKNOWN
    }

    pub(crate) fn parse(self, symbols: &Symbols) -> Vec<StoredTensor> {
        if !self.are_recorded() {
            return Vec::new();
        }
        let [shapes, dtypes, formats] = [self.shapes, self.dtypes, self.formats]
            .map(|list| symbols.text(list).split(';').collect::<Vec<_>>());
        let tensor = |index: usize| {
            let item = |list: &[&str]| list.get(index).map_or("", |item| item.trim()).to_owned();
            let shape = item(&shapes)
                .split(',')
                .filter_map(|size| size.trim().parse().ok())
                .collect();
            StoredTensor::new(shape, &item(&dtypes), &item(&formats))
        };
        (0..shapes.len().max(dtypes.len())).map(tensor).collect()
    }
}

impl StoredTensor {
    pub(crate) fn new(shape: Vec<i64>, dtype: &str, format: &str) -> Self {
        let dtype = dtype.to_lowercase();
        let dtype = match dtype.trim_start_matches("dt_") {
            "bf16" => "bfloat16",
            "fp16" | "half" => "float16",
            "float32" | "fp32" => "float",
            "float64" => "double",
            "undefined" => "",
            other => other,
        };
        Self {
            shape,
            dtype: dtype.to_owned(),
            format: format
                .to_uppercase()
                .trim_start_matches("FORMAT_")
                .to_owned(),
        }
    }

    pub fn n_elements(&self) -> f64 {
        self.shape.iter().map(|&size| size as f64).product()
    }
}

/// Shows a tensor as `bfloat16[4096, 1024]`.
impl std::fmt::Display for StoredTensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// A hardware counter of an AI core. The variants that end in `Time` are in microseconds. Each
/// other variant is a ratio, which gives the share of the core's cycles in which the named pipe (a
/// unit of the core) worked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    Mac,
    CubeMte1,
    CubeMte2,
    Fixpipe,
    CubeScalar,
    Vec,
    VectorMte2,
    Mte3,
    VectorScalar,
    CubeTime,
    CubeMte2Time,
    FixpipeTime,
    VectorTime,
    VectorMte2Time,
    Mte3Time,
}

impl Counter {
    pub const RATIOS: [Self; 9] = [
        Self::Mac,
        Self::CubeMte1,
        Self::CubeMte2,
        Self::Fixpipe,
        Self::CubeScalar,
        Self::Vec,
        Self::VectorMte2,
        Self::Mte3,
        Self::VectorScalar,
    ];

    /// The counters that the column called `name` holds. Chips with a single kind of core leave out
    /// the prefixes `aic` (cube) and `aiv` (vector).
    pub(crate) fn in_column(name: &str) -> &'static [Self] {
        let letters = name
            .to_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "");
        match letters.trim_end_matches("us") {
            "aicmacratio" | "macratio" => &[Self::Mac],
            "aicmte1ratio" | "mte1ratio" => &[Self::CubeMte1],
            "aicmte2ratio" => &[Self::CubeMte2],
            "aivmte2ratio" => &[Self::VectorMte2],
            "mte2ratio" => &[Self::CubeMte2, Self::VectorMte2],
            "aicfixpiperatio" => &[Self::Fixpipe],
            "aicscalarratio" | "scalarratio" => &[Self::CubeScalar],
            "aivscalarratio" => &[Self::VectorScalar],
            "aivvecratio" | "vecratio" => &[Self::Vec],
            "aivmte3ratio" | "mte3ratio" => &[Self::Mte3],
            "aicoretime" | "aictotaltime" | "totaltime" => &[Self::CubeTime],
            "aivtime" | "aivtotaltime" => &[Self::VectorTime],
            "aicmte2time" | "mte2time" => &[Self::CubeMte2Time],
            "aivmte2time" => &[Self::VectorMte2Time],
            "aicfixpipetime" => &[Self::FixpipeTime],
            "aivmte3time" | "mte3time" => &[Self::Mte3Time],
            _ => &[],
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Mac => "MAC",
            Self::CubeMte1 => "cube MTE1",
            Self::CubeMte2 | Self::CubeMte2Time => "cube MTE2",
            Self::Fixpipe | Self::FixpipeTime => "fixpipe",
            Self::CubeScalar => "cube scalar",
            Self::Vec => "vec",
            Self::VectorMte2 | Self::VectorMte2Time => "vector MTE2",
            Self::Mte3 | Self::Mte3Time => "MTE3",
            Self::VectorScalar => "vector scalar",
            Self::CubeTime => "cube",
            Self::VectorTime => "vector",
        }
    }
}

const N_COUNTERS: usize = Counter::Mte3Time as usize + 1;

/// One kernel's counters. A counter that was not recorded is NaN. A plain `f32` takes half the
/// memory of an `Option`, which matters in a profile with a million kernels.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Counters([f32; N_COUNTERS]);

impl Counters {
    pub(crate) const UNKNOWN: Self = Self([f32::NAN; N_COUNTERS]);

    /// The counter's value, rounded to six decimals so that a recorded 0.95 is not below 0.95.
    pub fn get(&self, counter: Counter) -> Option<f64> {
        let value = f64::from(self.0[counter as usize]);
        value.is_finite().then(|| rounded(value))
    }

    /// Whether a kernel that took `duration` can have had these counters.
    pub(crate) fn are_possible(&self, duration: Nanos) -> bool {
        // The cores' clock and the task's clock disagree a little, and a core's time is rounded up.
        let longest = duration.as_micros() * 2.0 + 10.0;
        let is_at_most = |counter: Counter, most: f64| {
            self.get(counter)
                .is_none_or(|value| (0.0..=most).contains(&value))
        };
        [Counter::CubeTime, Counter::VectorTime]
            .into_iter()
            .all(|time| is_at_most(time, longest))
            && Counter::RATIOS
                .into_iter()
                .all(|ratio| is_at_most(ratio, 1.5))
    }

    pub(crate) fn set(&mut self, counter: Counter, value: f64) {
        self.0[counter as usize] = value as f32;
    }
}

/// The mean of each counter over many kernels, leaving out the kernels that did not record it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct MeanCounters([Mean; N_COUNTERS]);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Mean {
    sum: f64,
    count: u32,
}

impl MeanCounters {
    pub fn add(&mut self, counters: &Counters) {
        for (mean, value) in self.0.iter_mut().zip(counters.0) {
            if value.is_finite() {
                mean.sum += f64::from(value);
                mean.count += 1;
            }
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        for (mean, other) in self.0.iter_mut().zip(other.0) {
            mean.sum += other.sum;
            mean.count += other.count;
        }
    }

    pub fn get(&self, counter: Counter) -> Option<f64> {
        let Mean { sum, count } = self.0[counter as usize];
        (count > 0).then(|| rounded(sum / f64::from(count)))
    }

    /// Lists the ratios of the pipes that did any work, such as `MAC 61%, cube MTE2 88%`.
    pub fn describe(&self) -> String {
        let ratio = |counter: Counter| {
            self.get(counter)
                .filter(|&ratio| ratio >= 0.005)
                .map(|ratio| format!("{} {:.0}%", counter.label(), ratio * 100.0))
        };
        Counter::RATIOS
            .into_iter()
            .filter_map(ratio)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

fn rounded(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}
