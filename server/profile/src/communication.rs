//! Tells work that exchanges data between ranks from work that computes.

/// The libraries and namespaces whose kernels all communicate.
const LIBRARIES: [&str; 10] = [
    "deepep", "hccl", "hcom", "lccl", "lcoc", "msccl", "nccl", "nvshmem", "oneccl", "rccl",
];
const EXCHANGES: [&str; 10] = [
    "allgather",
    "allreduce",
    "alltoall",
    "crossdevicereduce",
    "distributebarrier",
    "moedistributecombine",
    "moedistributedispatch",
    "quickreduce",
    "reducescatter",
    "sendrecv",
];
const OPERATOR_PREFIXES: [&str; 7] = [
    "_C_custom_ar::",
    "_c10d_functional::",
    "c10d::",
    "c10d_functional::",
    "gloo:",
    "mpi:",
    "symm_mem::",
];

/// A kernel's own name, in lower case and without underscores. Template arguments and parameters
/// are cut off, because they may name a collective that the kernel does not perform.
fn stem(name: &str) -> String {
    let name = name
        .trim_start_matches("void ")
        .replace("(anonymous namespace)::", "");
    let head = name.split(['<', '(']).next().unwrap_or_default();
    head.to_lowercase().replace('_', "")
}

/// Whether a [`stem`] names a collective. A collective that is fused with a matrix product counts
/// as compute.
fn names_an_exchange(stem: &str) -> bool {
    let multiplies = stem.contains("matmul") || stem.contains("gemm");
    !multiplies && EXCHANGES.iter().any(|exchange| stem.contains(exchange))
}

pub(crate) fn is_communication_kernel(name: &str) -> bool {
    let stem = stem(name);
    LIBRARIES.iter().any(|library| stem.starts_with(library)) || names_an_exchange(&stem)
}

/// Whether the operator called `name` does nothing but communicate.
pub fn is_communication_operator(name: &str) -> bool {
    if name.starts_with("aten::") || name.contains("matmul") {
        return false;
    }
    OPERATOR_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
        || names_an_exchange(&stem(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_known_by_their_own_names() {
        let exchanges = [
            "ncclDevKernel_Generic(ncclDevKernelArgsStorage<4096ul>)",
            "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int*)",
            "void vllm::cross_device_reduce_1stage<half, 2>(vllm::RankData*)",
            "void deep_ep::internode::dispatch<false, 8>(int4*)",
            "MoeDistributeCombineV2",
            "allreduceAicpuKernel",
        ];
        assert_eq!(exchanges.map(is_communication_kernel), [true; 6]);
        let others = [
            "void at::native::reduce_kernel<512, AllReduceOp>(int)",
            "MatmulAllReduce",
            "ReduceAll",
            "GatherV2",
        ];
        assert_eq!(others.map(is_communication_kernel), [false; 4]);
    }
}
