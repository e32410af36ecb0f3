//! The exports of torch_npu and of bare msprof.

mod database;
mod export;
mod info;
mod kernel_table;
mod memory;
mod operator_table;
mod sheet;
mod starts;
mod text;

pub(crate) use self::database::MAGIC as DATABASE_MAGIC;
pub(crate) use self::export::{Export, is_export_file};
pub(crate) use self::kernel_table::is_kernel_table;
pub(crate) use self::operator_table::is_operator_table;
pub(crate) use self::text::with_trace;

/// Extracts CANN's operator type from a kernel's name, such as `aclnnMm_MatMulCommon_MatMulV2`,
/// `trans_TransData_0`, `Conv2D1` or `hcom_allReduce__586_0_1`.
fn operator_type(name: &str) -> &str {
    if name.starts_with("aclnn") {
        return name.rsplit('_').next().unwrap_or(name);
    }
    let uncounted = name
        .trim_start_matches("trans_")
        .trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    // The digit after a `V` is a version, as in `GatherV2`, and not part of the counter.
    if uncounted.ends_with('V')
        && name.starts_with(uncounted)
        && let Some(versioned) = name.get(..=uncounted.len())
    {
        return versioned;
    }
    if uncounted.is_empty() {
        name
    } else {
        uncounted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_type_follows_from_the_name() {
        let names = [
            "aclnnMm_MatMulCommon_MatMulV2",
            "trans_TransData_0",
            "Conv2D1",
            "hcom_allReduce__586_0_1",
            "GatherV217",
        ];
        assert_eq!(
            names.map(operator_type),
            [
                "MatMulV2",
                "TransData",
                "Conv2D",
                "hcom_allReduce",
                "GatherV2"
            ]
        );
    }
}
