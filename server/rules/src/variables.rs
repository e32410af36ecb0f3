//! Environment variables about threads and cores that undo each other, in a profile or in a script.

pub(crate) struct Conflict {
    /// The one that does not do what it says.
    pub(crate) variable: &'static str,
    pub(crate) subject: String,
    pub(crate) advice: &'static str,
}

/// `value` gives `None` for a variable that is unset, or unknown.
pub(crate) fn conflicts<'a>(value: &dyn Fn(&str) -> Option<&'a str>) -> Vec<Conflict> {
    let queue = value("TASK_QUEUE_ENABLE");
    let threads = value("OMP_NUM_THREADS");
    let is_on = |name| {
        value(name)
            .is_some_and(|mode| !mode.starts_with('0') && !mode.eq_ignore_ascii_case("false"))
    };
    let candidates = [
        (
            queue.is_some_and(|mode| !["0", "1", "2"].contains(&mode)),
            "TASK_QUEUE_ENABLE",
            "is not 0, 1 or 2",
            "torch_npu refuses any other value.",
        ),
        (
            is_on("TASK_QUEUE_ENABLE") && is_on("ASCEND_LAUNCH_BLOCKING"),
            "TASK_QUEUE_ENABLE",
            "is overridden by `ASCEND_LAUNCH_BLOCKING`",
            "Unset that, or launches stay on one thread.",
        ),
        (
            threads.is_some()
                && value("MKL_NUM_THREADS").is_some_and(|other| Some(other) != threads),
            "OMP_NUM_THREADS",
            "is overridden by `MKL_NUM_THREADS`",
            "Give both the same value.",
        ),
        (
            is_on("OMP_PROC_BIND") && is_on("CPU_AFFINITY_CONF"),
            "CPU_AFFINITY_CONF",
            "and `OMP_PROC_BIND` both bind threads to cores",
            "torch_npu skips a range that conflicts with the current one; keep one of the two.",
        ),
    ];
    let found = candidates.into_iter().filter(|(applies, ..)| *applies);
    found
        .map(|(_, variable, what, advice)| Conflict {
            variable,
            subject: format!("`{variable}` {what}"),
            advice,
        })
        .collect()
}
