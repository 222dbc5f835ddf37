//! Compiles etcd's API with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/etcd.proto");
    let descriptors = protox::compile(["etcd.proto"], ["../../proto"])?;
    Ok(tonic_prost_build::configure().bytes(".etcdserverpb").compile_fds(descriptors)?)
}
