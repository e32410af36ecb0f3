//! Bounds that keep memory and time in proportion to the size of the input file, whatever the file
//! claims. docs/onnx.md lists them.

/// The largest message that protobuf allows.
pub(crate) const MAX_MESSAGE_BYTES: u64 = i32::MAX as u64;
/// The most axes that a stored tensor may have. A computed tensor with more axes has an unknown
/// shape.
pub(crate) const MAX_RANK: usize = 64;
/// The most elements that a stored tensor may have.
pub(crate) const MAX_ELEMENTS: usize = 1 << 40;
/// An upper bound on every axis of a tensor that exists. No machine's memory holds this many
/// elements.
pub(crate) const MAX_SIZE: i64 = 1 << 48;
/// How many bytes one constant fold may add to the model.
pub(crate) const MAX_GROWTH_BYTES: usize = 1 << 20;
/// Constants this small are shapes and scalars, which are always worth reading and writing.
pub(crate) const SMALL_BYTES: usize = 1024;
/// How many replaced nodes a new node remembers.
pub(crate) const MAX_ORIGINS: usize = 256;

/// How many bytes of new constants the passes may compute in all, for a model whose files hold
/// `n_bytes`.
pub(crate) fn allowance(n_bytes: u64) -> usize {
    usize::try_from(n_bytes)
        .unwrap_or(usize::MAX)
        .saturating_mul(8)
        .saturating_add(64 << 20)
}

/// The number of elements of a shape, with an empty axis counted as 1, because loops and strides
/// still run over the other axes.
pub(crate) fn extent(dims: &[usize]) -> usize {
    dims.iter()
        .fold(1, |count, &dim| dim.max(1).saturating_mul(count))
}
