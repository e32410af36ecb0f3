//! The checks, by the part of the profile that they read.

pub(crate) mod affinity;
pub(crate) mod alignment;
pub(crate) mod communication;
pub(crate) mod dispatch;
pub(crate) mod efficiency;
pub(crate) mod environment;
pub(crate) mod fusible;
pub(crate) mod host;
pub(crate) mod kernels;
pub(crate) mod ranks;
pub(crate) mod slow_paths;
pub(crate) mod threads;
pub(crate) mod waiting;

/// How many groups of kernels a check reports, the dearest first.
const N_REPORTED: usize = 5;
