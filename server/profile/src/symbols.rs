//! Interned strings: a trace repeats a few thousand names millions of times.

use indexmap::IndexSet;

/// A string of one profile; [`crate::Profile::text`] gives it back. The default is the empty string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol(pub(crate) u32);

impl Symbol {
    pub(crate) const EMPTY: Self = Self(0);
}

pub(crate) type FastSet<T> = IndexSet<T, foldhash::fast::RandomState>;

#[derive(Debug)]
pub(crate) struct Symbols(FastSet<Box<str>>);

impl Default for Symbols {
    fn default() -> Self {
        Self(FastSet::from_iter([Box::from("")]))
    }
}

impl Symbols {
    pub(crate) fn intern(&mut self, text: &str) -> Symbol {
        let index = self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.into()).0);
        Symbol(index as u32)
    }

    pub(crate) fn text(&self, symbol: Symbol) -> &str {
        self.0.get_index(symbol.0 as usize).map_or("", |text| text)
    }
}
