//! Compiles the estimator's API with protox, so that building needs no `protoc`. Beside the code it leaves
//! `estimator.bin`, the descriptor set that gRPC reflection serves.

use std::path::Path;

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/estimator.proto");
    let descriptors = protox::compile(["estimator.proto"], ["../../proto"])?;
    std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("estimator.bin"), descriptors.encode_to_vec())?;
    Ok(tonic_prost_build::configure().compile_fds(descriptors)?)
}
