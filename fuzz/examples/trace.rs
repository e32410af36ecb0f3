//! Chrome traces, of torch and of torch_npu.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| hotfuse_fuzz::check_profile(&[(
    "fuzzed.pt.trace.json",
    bytes
)]));
