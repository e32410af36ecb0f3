//! Interns strings, because a trace repeats a few thousand names millions of times.

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

/// The bytes that a string takes beside its text, for a pointer, a hash, a slot and the allocator's
/// header.
const ENTRY_OVERHEAD: usize = 48;

/// The id of an interned string of one profile. [`crate::Profile::text`] returns the string. The
/// default is the empty string.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub struct Symbol(pub(crate) u32);

impl Symbol {
    pub(crate) const EMPTY: Self = Self(0);
}

pub(crate) type FastSet<T> = IndexSet<T, foldhash::fast::RandomState>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Symbols {
    texts: FastSet<Box<str>>,
    n_bytes: usize,
}

impl Default for Symbols {
    fn default() -> Self {
        Self {
            texts: FastSet::from_iter([Box::from("")]),
            n_bytes: 0,
        }
    }
}

impl Symbols {
    pub(crate) fn intern(&mut self, text: &str) -> Symbol {
        let index = self.texts.get_index_of(text).unwrap_or_else(|| {
            self.n_bytes += text.len() + ENTRY_OVERHEAD;
            self.texts.insert_full(text.into()).0
        });
        Symbol(index as u32)
    }

    pub(crate) fn text(&self, symbol: Symbol) -> &str {
        self.texts
            .get_index(symbol.0 as usize)
            .map_or("", |text| text)
    }

    /// An estimate of the memory that the strings hold.
    pub(crate) fn n_bytes(&self) -> usize {
        self.n_bytes
    }
}
