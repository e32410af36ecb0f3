//! Each check of a profile, just above and just below its threshold. All profiles here are synthetic.

use serde_json::json;

use crate::support::ascend::{Ascend, project_of};
use crate::support::trace::trace;
use crate::support::{Project, text};

/// Asserts that `rule` reports `words` for the profile made from `above`, and does not for the one
/// made from `below`.
#[track_caller]
fn check_ranks(
    rule: &str,
    words: &str,
    [above, below]: [f64; 2],
    make: impl Fn(f64) -> Vec<Ascend>,
) {
    let [above, below] = [above, below].map(|value| messages(&project_of(&make(value)), rule));
    assert!(
        above.contains(words),
        "{rule}, above its threshold: {above:?}"
    );
    assert!(
        !below.contains(words),
        "{rule}, below its threshold: {below:?}"
    );
}

#[track_caller]
fn check(rule: &str, words: &str, values: [f64; 2], make: impl Fn(Ascend, f64) -> Ascend) {
    check_ranks(rule, words, values, |value| {
        vec![make(Ascend::default(), value)]
    });
}

fn messages(project: &Project, rule: &str) -> String {
    project
        .found(rule)
        .iter()
        .map(|finding| {
            format!(
                "{}: {}\n",
                text(&finding["severity"]),
                text(&finding["message"])
            )
        })
        .collect()
}

fn product(profile: Ascend, shapes: &str, mac: f64, mte2: f64) -> Ascend {
    profile.kernel(
        "MatMulV2",
        "AI_CORE",
        100.0,
        &format!(
            "Input Shapes={shapes}|Input Data Types=FLOAT16;FLOAT16|aic_mac_ratio={mac}|aic_mte2_ratio={mte2}"
        ),
    )
}

const LARGE: &str = "8192,8192;8192,8192";

#[test]
fn cube() {
    check(
        "cube-efficiency",
        "bound by the cube",
        [0.8, 0.799],
        |it, mac| product(it, LARGE, mac, 0.5),
    );
    check(
        "cube-efficiency",
        "bound by memory reads",
        [0.95, 0.949],
        |it, mte2| product(it, LARGE, 0.5, mte2),
    );
    check(
        "cube-efficiency",
        "45% of headroom",
        [0.5, 0.6],
        |it, mte2| product(it, LARGE, 0.5, mte2),
    );
    // Two inputs of 25 Mi elements are 100 MiB.
    check(
        "cube-efficiency",
        "MatMulV2",
        [102400.0, 102399.0],
        |it, rows| product(it, &format!("{rows},256;{rows},256"), 0.5, 0.5),
    );
    check(
        "cube-alignment",
        "inner size 8193 to 8448",
        [8193.0, 8192.0],
        |it, size| product(it, &format!("8192,{size};8192,8192"), 0.5, 0.5),
    );
    check("cube-alignment", "Pad", [4000.0, 4096.0], |it, size| {
        product(it, &format!("9,4000,{size};9,4000,{size}"), 0.5, 0.5)
    });
    check("cube-alignment", "Pad", [1001.0, 1008.0], |it, size| {
        product(it, &format!("512,{size},16,16;512,512,16,16"), 0.5, 0.5)
    });
    check(
        "cube-efficiency",
        "MatMulV2",
        [8192.0, 8193.0],
        |it, size| product(it, &format!("8192,{size};8192,8192"), 0.5, 0.5),
    );
}

#[test]
fn flash_attention() {
    let attention = |profile: Ascend, suffix: &str, [length, width]: [f64; 2], ratios: &str| {
        let cells = format!(
            "Input Shapes=1,8,{length},{width}|Output Shapes=1,8,{length},8|aic_mte2_ratio=0.1|aiv_vec_ratio=0.1|aic_fixpipe_ratio=0.1|{ratios}"
        );
        profile.kernel(
            &format!("FlashAttentionScore{suffix}"),
            "MIX_AIC",
            100.0,
            &cells,
        )
    };
    let rule = "flash-attention-efficiency";
    check(rule, "memory reads", [0.8, 0.799], |it, ratio| {
        attention(it, "", [128.0; 2], &format!("aic_mte2_ratio={ratio}"))
    });
    check(rule, "vector arithmetic", [0.75, 0.749], |it, ratio| {
        attention(it, "", [128.0; 2], &format!("aiv_vec_ratio={ratio}"))
    });
    check(rule, "memory writes", [0.75, 0.749], |it, ratio| {
        attention(
            it,
            "Grad",
            [128.0; 2],
            &format!("aic_fixpipe_ratio={ratio}"),
        )
    });
    check(
        "flash-attention-alignment",
        "length 77 to 128",
        [77.0, 128.0],
        |it, length| attention(it, "", [length, 128.0], ""),
    );
    check(
        "flash-attention-alignment",
        "width 129 to 256",
        [129.0, 128.0],
        |it, width| attention(it, "", [128.0, width], ""),
    );
}

fn vector(profile: Ascend, duration: f64, [vec, mte2, mte3]: [f64; 3]) -> Ascend {
    let ratios = format!(
        "aiv_vec_ratio={vec}|aiv_mte2_ratio={mte2}|aiv_mte3_ratio={mte3}|aic_mac_ratio=0|aic_mte2_ratio=0"
    );
    profile.kernel("Add", "AI_VECTOR_CORE", duration, &ratios)
}

#[test]
fn vector_kernels() {
    let rule = "vector-efficiency";
    check(rule, "together", [0.3, 0.299], |it, ratio| {
        vector(it, 10.0, [0.3, 0.3, ratio])
    });
    check(rule, "memory reads", [0.7, 0.699], |it, ratio| {
        vector(it, 10.0, [0.0, ratio, 0.0])
    });
    check(rule, "memory writes", [0.7, 0.699], |it, ratio| {
        vector(it, 10.0, [0.0, 0.0, ratio])
    });
    check(rule, "vector arithmetic", [0.7, 0.699], |it, ratio| {
        vector(it, 10.0, [ratio, 0.0, 0.0])
    });
    check(rule, "Add", [10.0, 9.99], |it, time| {
        vector(it.filler(990.0), time, [0.1; 3])
    });
    check(rule, "Add", [1e6, 999_999.0], |it, time| {
        vector(it.filler(1e9), time, [0.1; 3])
    });
    check("no-bound", "Add", [0.8, 0.801], |it, ratio| {
        vector(it, 21.0, [ratio, 0.1, 0.1])
    });
    check("no-bound", "Add", [20.001, 20.0], |it, time| {
        vector(it, time, [0.1; 3])
    });
    check("no-bound", "Add", [0.01, 0.0], |it, ratio| {
        vector(it, 21.0, [ratio; 3])
    });
}

#[test]
fn single_kernels() {
    check(
        "aicpu-operator",
        "warning: `Cast` on double[8] ran on the AI CPU",
        [20.0, 19.999],
        |it, time| {
            it.kernel(
                "Cast",
                "AI_CPU",
                time,
                "Input Shapes=8|Input Data Types=DOUBLE",
            )
        },
    );
    let conversion = |it: Ascend, time| {
        it.filler(100.0 - time)
            .kernel("TransData", "AI_VECTOR_CORE", time, "")
    };
    check("transdata-share", "TransData", [5.0, 4.99], conversion);
    check("transdata-share", "warning", [20.0, 19.99], conversion);
    check("dynamic-shape", "dynamic", [0.0, 1.0], |it, n_static| {
        it.kernel("Add", "AI_CORE", 1.0, "OP State=dynamic")
            .times(n_static as usize, |it| {
                it.kernel("Add", "AI_CORE", 1.0, "OP State=static")
            })
    });
    let chip = |it: Ascend| {
        it.file(
            "PROF_1/device_0/info.json.0",
            json!({ "DeviceInfo": [{ "ai_core_num": 20, "aiv_num": 40, "aic_frequency": "1800" }] }),
        )
    };
    check("block-dim", "for 20 cores", [21.0, 20.0], |it, count| {
        chip(it).kernel("Mm", "AI_CORE", 9.0, &format!("Block Dim={count}"))
    });
    check("block-dim", "for 40 cores", [20.0, 40.0], |it, count| {
        chip(it).kernel("Add", "AI_VECTOR_CORE", 9.0, &format!("Block Dim={count}"))
    });
    check("block-dim", "for 40 cores", [39.0, 40.0], |it, count| {
        chip(it).kernel(
            "Fa",
            "MIX_AIC",
            9.0,
            &format!("Block Dim=20|Mix Block Dim={count}"),
        )
    });
    check(
        "aicore-frequency",
        "below its 1800 MHz",
        [1710.0, 1711.0],
        |it, megahertz| {
            chip(it)
                .event(json!({ "ph": "C", "name": "AI Core Freq", "args": { "MHz": megahertz } }))
                .filler(9.0)
        },
    );
}

/// Three kernels of 10 µs with pauses between them, and then one that ends the run.
fn sequence(profile: Ascend, pause: f64, mte_time: f64) -> Ascend {
    let times = format!(
        "aicore_time(us)=0|aiv_time(us)=10|aic_mte2_time(us)=0|aiv_mte2_time(us)={mte_time}|aiv_mte3_time(us)=0"
    );
    let kernel = |profile: Ascend, name| profile.kernel(name, "AI_VECTOR_CORE", 10.0, &times);
    kernel(kernel(kernel(profile, "A").pause(pause), "B"), "C").kernel("Barrier", "AI_CPU", 1.0, "")
}

#[test]
fn sequences() {
    let rule = "fusible-sequence-host";
    check(rule, "(A, B, C)", [45.1, 45.0], |it, pause| {
        it.times(6, |it| sequence(it, pause, 0.0))
    });
    check(rule, "(A, B, C)", [6.0, 5.0], |it, count| {
        it.times(count as usize, |it| sequence(it, 70.0, 0.0))
    });
    check(rule, "(A, B, C)", [59_393.0, 59_394.0], |it, time| {
        it.times(6, |it| sequence(it, 70.0, 0.0)).filler(time)
    });
    check(
        "fusible-sequence-mte",
        "(A, B, C)",
        [8.01, 8.0],
        |it, time| it.times(6, |it| sequence(it, 0.0, time)),
    );
}

#[test]
fn calls_into_cann() {
    let call = |it: Ascend, name: &str, time| it.host("", &format!("AscendCL@{name}"), time);
    check("op-compile", "20 operators", [20.0, 19.0], |it, count| {
        it.filler(1.0)
            .times(count as usize, |it| call(it, "aclopCompileAndExecute", 0.5))
    });
    check(
        "synchronize-stream",
        "ASCEND_LAUNCH_BLOCKING",
        [51.0, 50.0],
        |it, count| {
            let launch = |it: Ascend| it.host("", "Node@launch", 0.5);
            it.filler(1.0)
                .times(count as usize, |it| {
                    call(launch(it), "aclrtSynchronizeStream", 0.5)
                })
                .times(100 - count as usize, launch)
        },
    );
    check(
        "memory-ops",
        "expandable_segments",
        [10_000.0, 9999.0],
        |it, time| call(it.filler(1.0), "aclMallocMemInner", time),
    );
    check("memory-ops", "empty_cache", [5000.0, 4999.0], |it, time| {
        it.filler(1.0).times(2, |it| call(it, "aclrtFree", time))
    });
    let silence = |it: Ascend, pause: f64, n_calls: f64, time| {
        it.filler(1.0)
            .times(n_calls as usize, |it| call(it, "aclrtQueryEvent", time))
            .pause(pause - n_calls)
            .filler(1.0)
    };
    check(
        "gc-suspected",
        "stood still",
        [200_001.0, 200_000.0],
        |it, pause| silence(it, pause, 1.0, 0.5),
    );
    check(
        "gc-suspected",
        "stood still",
        [2999.0, 3000.0],
        |it, time| silence(it, 300_000.0, 1.0, time),
    );
    check("gc-suspected", "stood still", [29.0, 31.0], |it, count| {
        silence(it, 300_000.0, count, 0.5)
    });
}

#[test]
fn host_events() {
    let loader = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__";
    let operator = |it: Ascend| it.operator("aten::add", "").filler(1.0);
    check(
        "slow-dataloader",
        "has no workers",
        [10_000.0, 9999.0],
        |it, time| operator(it).host("cpu_op", loader, time),
    );
    check(
        "gc-pause",
        "Garbage collection",
        [1000.0, 999.0],
        |it, time| operator(it).host("GC", "GC", time),
    );
    check("sync-batchnorm", "20 calls", [20.0, 19.0], |it, count| {
        operator(it).times(count as usize, |it| it.host("cpu_op", "SyncBatchNorm", 0.5))
    });
    check(
        "core-binding",
        "TASK_QUEUE_ENABLE=2",
        [31.0, 30.0],
        |it, pause| it.filler(35.0).pause(pause).filler(35.0),
    );
}

#[test]
fn variables() {
    for (name, values) in [
        ("ASCEND_LAUNCH_BLOCKING", [1.0, 0.0]),
        ("ASCEND_GLOBAL_LOG_LEVEL", [2.0, 3.0]),
        ("ACLNN_CACHE_LIMIT", [9999.0, 10_000.0]),
        ("HOST_CACHE_CAPACITY", [0.0, 1.0]),
    ] {
        check("env-var", name, values, |it, value| {
            it.filler(1.0).file(
                "profiler_metadata.json",
                json!({ "ENV_VARIABLES": { name: value.to_string() } }),
            )
        });
    }
    check(
        "core-binding",
        "overridden by `MKL_NUM_THREADS`",
        [4.0, 8.0],
        |it, count| {
            it.filler(1.0).file(
            "profiler_metadata.json",
            json!({ "ENV_VARIABLES": { "OMP_NUM_THREADS": "8", "MKL_NUM_THREADS": count.to_string() } }),
        )
        },
    );
}

#[test]
fn communication() {
    let sized = |it: Ascend, link, sizes: &[f64]| {
        it.filler(1.0).collectives(
            link,
            &sizes
                .iter()
                .map(|&size| (9.0, 1.0, size, 1.0))
                .collect::<Vec<_>>(),
        )
    };
    check("small-packets", "SDMA", [15.99, 16.0], |it, size| {
        sized(it, "SDMA", &[size])
    });
    check("small-packets", "RDMA", [0.99, 1.0], |it, size| {
        sized(it, "RDMA", &[size])
    });
    check("small-packets", "SDMA", [3.0, 4.0], |it, n_large| {
        sized(
            it,
            "SDMA",
            &[vec![1.0], vec![99.0; n_large as usize]].concat(),
        )
    });
    let beside_product = |it, start, size| {
        product(it, LARGE, 0.5, 0.5).collectives("SDMA", &[(start, 1.0, size, 1.0)])
    };
    check("bandwidth-contention", "GB/s", [14.39, 14.4], |it, size| {
        beside_product(it, 50.0, size)
    });
    check(
        "bandwidth-contention",
        "GB/s",
        [99.0, 100.0],
        |it, start| beside_product(it, start, 1.0),
    );
    let transfer = |it: Ascend, size: f64| {
        it.filler(1.0).event(json!({ "name": "Memcpy", "dur": 1, "args": { "transport type": "SDMA", "link type": "HCCS", "size(Byte)": size as u64 } }))
    };
    check("comm-byte-alignment", "512", [513.0, 511.0], transfer);
    check("comm-byte-alignment", "512", [1025.0, 1024.0], transfer);
}

#[test]
fn ranks() {
    let rank = |compute: f64| {
        Ascend::default()
            .filler(compute)
            .kernel("hcom_allReduce_", "HCCL", 100.0 - compute, "")
    };
    check_ranks(
        "slow-rank",
        "compute time by 5.1% of a step",
        [55.1, 55.0],
        |compute| vec![rank(50.0), rank(compute)],
    );
    let sending =
        |link, elapsed, size, time| rank(50.0).collectives(link, &[(50.0, elapsed, size, time)]);
    check_ranks("slow-link", "on rank 1, and at", [19.0, 19.1], |size| {
        vec![
            sending("SDMA", 1.0, 20.0, 1.0),
            sending("SDMA", 1.0, size, 1.0),
        ]
    });
    let pair = |elapsed, time| {
        vec![
            sending("RDMA", elapsed, 9.0, 1.0),
            sending("RDMA", 5000.0, 9.0, time),
        ]
    };
    check_ranks(
        "rdma-retransmission",
        "on rank 1",
        [4001.0, 4000.0],
        |time| pair(4000.0, time),
    );
    check_ranks(
        "rdma-retransmission",
        "on rank 1",
        [4000.0, 3999.0],
        |elapsed| pair(elapsed, 4001.0),
    );
}

#[test]
fn threads() {
    let fires_with = |stride: u32, other_time: f64, n_calls: u32, n_elements: u32, time: f64| {
        let call = |index: u32| {
            let args = json!({ "Input Dims": [[n_elements]], "Input type": ["float"], "Input Strides": [[stride]] });
            json!({ "ph": "X", "cat": "cpu_op", "name": "aten::relu", "pid": 1, "tid": 1, "ts": index * 1000, "dur": time, "args": args })
        };
        let other = json!({ "ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 1e6, "dur": other_time });
        let events =
            json!({ "traceEvents": (0..n_calls).map(call).chain([other]).collect::<Vec<_>>() });
        !Project::new()
            .with("profile/a.pt.trace.json", events.to_string())
            .found("thread-overhead")
            .is_empty()
    };
    let fires = |n_calls, n_elements, time| fires_with(1, 1.0, n_calls, n_elements, time);
    assert!(!fires_with(2, 1.0, 10, 40_000, 90.0));
    assert!(
        fires_with(1, 29_099.0, 10, 40_000, 90.0) && !fires_with(1, 29_101.0, 10, 40_000, 90.0)
    );
    assert!(fires(10, 40_000, 30.1) && !fires(10, 40_000, 30.0));
    assert!(!fires(9, 40_000, 90.0));
    assert!(fires(10, 32_769, 90.0) && !fires(10, 32_768, 90.0));
    assert!(fires(10, 131_072, 90.0) && !fires(10, 131_073, 90.0));
}

#[test]
fn a_cuda_step_is_broken_down_only_if_much_of_it_is_not_compute() {
    let breakdown = |time| {
        let project = Project::new().with(
            "profile/a.pt.trace.json",
            trace(&format!(
                "op aten::mm; kernel {time}\nop aten::mm; kernel 1"
            )),
        );
        messages(&project, "step-breakdown")
    };
    assert!(breakdown(2).contains("free") && breakdown(5).is_empty());
}
