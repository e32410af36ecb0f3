//! Generates the messages of `onnx.proto`, without protoc.

use protobuf_codegen::{Codegen, Customize};

fn main() {
    println!("cargo::rerun-if-changed=onnx.proto");
    Codegen::new()
        .pure()
        .include(".")
        .input("onnx.proto")
        .customize(Customize::default().tokio_bytes(true).lite_runtime(true))
        .cargo_out_dir("schema")
        .run_from_script();
}
