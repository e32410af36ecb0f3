//! Ascend's tables: that of the kernels, and after a null byte that of the operators.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (kernels, operators) = bytes.split_at(
        bytes
            .iter()
            .rposition(|&byte| byte == 0)
            .unwrap_or(bytes.len()),
    );
    let operators = operators.get(1..).unwrap_or_default();
    hotfuse_fuzz::check_profile(&[
        ("kernel_details.csv", kernels),
        ("operator_details.csv", operators),
    ]);
});
