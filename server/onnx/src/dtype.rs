//! Element types, identified by their numbers in ONNX.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DType(pub(crate) i32);

impl DType {
    pub(crate) const FLOAT: Self = Self(1);
    pub(crate) const UINT8: Self = Self(2);
    pub(crate) const INT8: Self = Self(3);
    pub(crate) const UINT16: Self = Self(4);
    pub(crate) const INT16: Self = Self(5);
    pub(crate) const INT32: Self = Self(6);
    pub(crate) const INT64: Self = Self(7);
    pub(crate) const BOOL: Self = Self(9);
    pub(crate) const FLOAT16: Self = Self(10);
    pub(crate) const DOUBLE: Self = Self(11);
    pub(crate) const UINT32: Self = Self(12);
    pub(crate) const BFLOAT16: Self = Self(16);

    /// The size of an element in bytes. `None` for the types whose data is only ever copied.
    pub(crate) fn size(self) -> Option<usize> {
        match self {
            Self::UINT8 | Self::INT8 | Self::BOOL => Some(1),
            Self::UINT16 | Self::INT16 | Self::FLOAT16 | Self::BFLOAT16 => Some(2),
            Self::FLOAT | Self::INT32 | Self::UINT32 => Some(4),
            Self::INT64 | Self::DOUBLE => Some(8),
            _ => None,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        self.n_significant_bits().is_some()
    }

    pub(crate) fn int_range(self) -> Option<(i64, i64)> {
        match self {
            Self::BOOL => Some((0, 1)),
            Self::UINT8 | Self::UINT16 | Self::UINT32 => Some((0, (1 << (8 * self.size()?)) - 1)),
            Self::INT8 | Self::INT16 | Self::INT32 | Self::INT64 => {
                let max = i64::MAX >> (64 - 8 * self.size()?);
                Some((-max - 1, max))
            }
            _ => None,
        }
    }

    /// Whether every value of `other` survives a cast to this type.
    pub(crate) fn holds(self, other: Self) -> bool {
        if self == other {
            return true;
        }
        let Some((other_min, other_max)) = other.int_range() else {
            return self.is_float() && other.is_float() && self.size() > other.size();
        };
        match self.int_range() {
            Some((min, max)) => min <= other_min && other_max <= max,
            None => self
                .n_significant_bits()
                .is_some_and(|n_bits| other_max <= 1 << n_bits),
        }
    }

    fn n_significant_bits(self) -> Option<u32> {
        match self {
            Self::BFLOAT16 => Some(8),
            Self::FLOAT16 => Some(11),
            Self::FLOAT => Some(24),
            Self::DOUBLE => Some(53),
            _ => None,
        }
    }

    /// The short name that drawings show.
    pub(crate) fn name(self) -> &'static str {
        const BY_NUMBER: [&str; 17] = [
            "?", "f32", "u8", "i8", "u16", "i16", "i32", "i64", "string", "bool", "f16", "f64",
            "u32", "u64", "c64", "c128", "bf16",
        ];
        usize::try_from(self.0)
            .ok()
            .and_then(|index| BY_NUMBER.get(index))
            .unwrap_or(&"?")
    }
}

#[cfg(test)]
mod tests {
    use super::DType as T;

    #[test]
    fn a_type_holds_only_what_it_represents_exactly() {
        for (wide, narrow) in [
            (T::FLOAT, T::BFLOAT16),
            (T::DOUBLE, T::INT32),
            (T::INT16, T::UINT8),
            (T::FLOAT16, T::BOOL),
        ] {
            assert!(
                wide.holds(narrow) && !narrow.holds(wide),
                "{wide:?} {narrow:?}"
            );
        }
        for (a, b) in [
            (T::FLOAT, T::INT32),
            (T::DOUBLE, T::INT64),
            (T::FLOAT16, T::BFLOAT16),
            (T::INT8, T::UINT8),
        ] {
            assert!(!a.holds(b) && !b.holds(a), "{a:?} {b:?}");
        }
    }
}
