//! ONNX models: loading, shape inference, every pass, drawing and saving.
#![no_main]

use hotfuse_onnx::{Choice, Model, PASSES, Unwatched};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(mut model) = Model::from_bytes(bytes) else {
        return;
    };
    if bytes.len().is_multiple_of(3) && model.raise_opset(23).is_err() {
        return;
    }
    let choice = Choice {
        is_for_ascend: bytes.len().is_multiple_of(2),
        level: 4,
        ..Choice::default()
    };
    let passes: Vec<_> = PASSES
        .iter()
        .filter(|pass| choice.decide(pass, model.opset()).runs())
        .collect();
    if model.tune(&passes, &Unwatched).is_ok() {
        model.sketch(&[]).svg("");
        model.to_bytes().ok();
    }
});
