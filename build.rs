//! Has the linker put the functions that run side by side, as `.cargo/code-order.ld` lists them.
//!
//! Linux maps code in blocks of 64 KiB, so one function that runs makes all its neighbours resident. Most of an idle
//! process's memory would be code that never ran. A pattern that has gone stale only costs memory.

use std::env::var;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=.cargo/code-order.ld");
    let has = |name: &str, value: &str| var(name).is_ok_and(|own| own == value);
    // The patterns are for the names that .cargo/config.toml asks for. Other flags may choose another linker.
    let is_as_traced = has("TARGET", "x86_64-unknown-linux-gnu")
        && has("PROFILE", "release")
        && has("CARGO_ENCODED_RUSTFLAGS", "-C\x1fsymbol-mangling-version=v0")
        && var("RUSTC_LINKER").is_err();
    if is_as_traced && let Some(lld) = toolchains_lld() {
        println!("cargo::rustc-link-arg-bins=-B{}", lld.display());
        println!("cargo::rustc-link-arg-bins=-fuse-ld=lld");
        println!("cargo::rustc-link-arg-bins=-T{}/.cargo/code-order.ld", env!("CARGO_MANIFEST_DIR"));
    }
}

/// Its folder. A distribution's toolchain may lack it, and GNU ld takes minutes over so many patterns.
fn toolchains_lld() -> Option<PathBuf> {
    let printed = Command::new(var("RUSTC").ok()?).args(["--print", "target-libdir"]).output().ok()?.stdout;
    let folder = Path::new(str::from_utf8(&printed).ok()?.trim_end()).with_file_name("bin/gcc-ld");
    folder.join("ld.lld").exists().then_some(folder)
}
