//! Compiles `proto/` with protox, so that building needs no `protoc`. Beside the code of each
//! `NAME.proto` it leaves `NAME.bin`, the descriptor set that gRPC reflection serves.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let files = proto_files(Path::new("proto"))?;
    for file in &files {
        let name = file.file_name().ok_or("a proto file has no name")?;
        let descriptors = protox::compile([file], ["proto"])?;
        fs::write(out.join(name).with_extension("bin"), descriptors.encode_to_vec())?;
    }
    tonic_prost_build::configure().bytes(".etcdserverpb").compile_fds(protox::compile(&files, ["proto"])?)?;
    Ok(())
}

fn proto_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(proto_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "proto") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
