//! One file for each rule.

pub(crate) mod unfused_rms_norm;
