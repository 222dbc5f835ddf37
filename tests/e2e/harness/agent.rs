//! `flotilla agent`, registered by the command that `flotilla token create` prints.

use std::path::PathBuf;

use super::scene::{CLUSTERS, condition};
use super::{Api, Hub, Output, Process, flotilla, scratch};

pub struct PullAgent {
    pub process: Process,
    /// A kubeconfig for the hub.
    pub credential: PathBuf,
}

impl PullAgent {
    /// Registers `member` as `name`, and waits until the hub calls it ready.
    #[track_caller]
    pub fn start(hub: &Hub, name: &str, member: &Api) -> Self {
        let credential = scratch("agent").join("credential");
        let command = hub.flotilla(&["token", "create", "--cluster-name", name]).ok();
        Self::register(&command, member, &["--credential", credential.to_str().unwrap()]).ok();
        let process = Self::run(hub, name, member, &["--credential", credential.to_str().unwrap()]);
        Self { process, credential }
    }

    /// Runs a printed `flotilla register` command for `member`, with more flags.
    #[track_caller]
    pub fn register(command: &str, member: &Api, flags: &[&str]) -> Output {
        let printed = Vec::from_iter(command.split_whitespace().skip(1));
        flotilla(&[&printed, flags, &["--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()]].concat())
    }

    /// Starts the agent of a registered member, and waits until the hub calls it ready.
    #[track_caller]
    pub fn run(hub: &Api, name: &str, member: &Api, flags: &[&str]) -> Process {
        let own = ["agent", "--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()];
        let mut process = Process::start(env!("CARGO_BIN_EXE_flotilla"), [&own, flags].concat());
        let cluster = || hub.get(&format!("{CLUSTERS}/{name}")).unwrap();
        process.wait_until(|_| condition(&cluster(), "Ready")["status"] == "True");
        process
    }
}
