//! Shapes of code that several rules look for.

pub(crate) mod activation;
pub(crate) mod average;
pub(crate) mod columns;
pub(crate) mod halves;
pub(crate) mod masks;
pub(crate) mod norm;
pub(crate) mod optional;
pub(crate) mod probe;
pub(crate) mod rotation;
pub(crate) mod scores;
pub(crate) mod table;
pub(crate) mod transposition;
