//! Other programs that a benchmark runs, and ends.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};

/// Dropping it is `kill -9`.
pub struct Running(pub Child);

impl Running {
    /// Runs it in `dir`, with its output added to the file `log` there.
    pub fn start(command: &mut Command, dir: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(dir.join("log"))?;
        let child = command.current_dir(dir).stdout(log.try_clone()?).stderr(log).spawn();
        Ok(Self(child.with_context(|| format!("cannot run {}", command.get_program().display()))?))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// The one on `PATH`. Returns its URL too, once it listens.
pub fn etcd(dir: &Path, flags: &[&str]) -> Result<(Running, String)> {
    let port = free_port()?;
    let [url, peer] = [port, free_port()?].map(|port| format!("http://127.0.0.1:{port}"));
    let mut command = Command::new("etcd");
    command.args(flags).args([
        format!("--data-dir=etcd-{port}"),
        format!("--listen-client-urls={url}"),
        format!("--advertise-client-urls={url}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
    ]);
    let running = Running::start(&mut command, dir)?;
    let listens = |_| TcpStream::connect(("127.0.0.1", port)).is_ok();
    let pause = |_: &u32| thread::sleep(Duration::from_millis(10));
    (0..3000).inspect(pause).any(listens).then_some((running, url)).context("etcd did not start")
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}
