//! Bounds that keep memory and time in proportion to the input, whatever it claims. docs/onnx.md lists them.

/// Protobuf's own limit.
pub(crate) const MAX_MESSAGE_BYTES: u64 = i32::MAX as u64;
/// Of a stored tensor; a computed one with more axes counts as of unknown shape.
pub(crate) const MAX_RANK: usize = 64;
pub(crate) const MAX_ELEMENTS: usize = 1 << 40;
/// More elements than any machine's memory holds, and so a bound on every axis of a tensor that exists.
pub(crate) const MAX_SIZE: i64 = 1 << 48;
/// By how much one fold may grow the model.
pub(crate) const MAX_GROWTH_BYTES: usize = 1 << 20;
/// Constants this small are shapes and scalars, which are always worth reading and writing.
pub(crate) const SMALL_BYTES: usize = 1024;
/// How many of the nodes that it replaces a node remembers.
pub(crate) const MAX_ORIGINS: usize = 256;

/// How many bytes of new constants the passes may compute in all, for a model whose files hold `n_bytes`.
pub(crate) fn allowance(n_bytes: u64) -> usize {
    usize::try_from(n_bytes)
        .unwrap_or(usize::MAX)
        .saturating_mul(8)
        .saturating_add(64 << 20)
}

/// The elements of a shape, with an empty axis counted as one: loops and strides still see the others.
pub(crate) fn extent(dims: &[usize]) -> usize {
    dims.iter()
        .fold(1, |count, &dim| dim.max(1).saturating_mul(count))
}
