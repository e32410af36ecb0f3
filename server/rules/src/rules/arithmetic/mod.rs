//! Sums that torch can fold into the operator before them.

pub(super) mod elementwise;
pub(super) mod products;
