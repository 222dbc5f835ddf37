//! Child processes, and the directories and ports that they use.
//!
//! Every child joins one process group. A shell waits on a pipe from this process, and when that
//! closes, even through `kill -9`, it kills the group and removes the scratch directory.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, thread};

use parking_lot::Mutex;

use super::{eventually, eventually_within};

const LOG_TAIL_LINES: usize = 40;

struct Sandbox {
    root: PathBuf,
    /// Leads the process group, and so keeps its ID reserved.
    anchor: Child,
    _reaper: Child,
}

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| {
    let root = tempfile::Builder::new().prefix("flotilla-test-").tempdir().unwrap().keep();
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", script, "sh"]).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    };
    let anchor = shell("read -r _").spawn().unwrap();
    let reap = r#"read -r _; kill -s KILL -- "-$1"; sleep 1; [ -n "$FLOTILLA_TEST_KEEP" ] || rm -rf "$2""#;
    let reaper = shell(reap).arg(anchor.id().to_string()).arg(&root).spawn().unwrap();
    Sandbox { root, anchor, _reaper: reaper }
});

/// `prefix` with a number that no other test gets, for names on shared servers.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}-{}", NEXT.fetch_add(1, Relaxed))
}

/// A new, empty directory.
pub fn scratch(name: &str) -> PathBuf {
    let path = SANDBOX.root.join(unique(name));
    fs::create_dir(&path).unwrap();
    path
}

/// A loopback port that stays ours across restarts: it lies below the ephemeral range, and holding
/// the UDP port of the same number keeps other test runs off it.
pub fn free_port() -> u16 {
    static HELD: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let reserve = |port| {
        let claim = UdpSocket::bind(("127.0.0.1", port)).ok()?;
        TcpListener::bind(("127.0.0.1", port)).ok()?;
        HELD.lock().push(claim);
        Some(port)
    };
    (23000..32000).find_map(reserve).expect("a free port")
}

/// A program in the background, with its output in a log. Dropping it kills it.
pub struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start<A: AsRef<OsStr>>(program: impl AsRef<Path>, args: impl IntoIterator<Item = A>) -> Self {
        let log = scratch("log").join(program.as_ref().file_name().unwrap());
        let file = File::create(&log).unwrap();
        let mut command = Command::new(program.as_ref());
        command.args(args).stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self { child: spawn(&mut command), command, log }
    }

    /// Waits for `is_ready`, and fails at once if the program ends first.
    #[track_caller]
    pub fn wait_until(&mut self, mut is_ready: impl FnMut(&Self) -> bool) {
        let what = format!("{} is ready", self.command.get_program().display());
        eventually_within(Duration::from_secs(180), &what, || {
            assert!(self.is_running(), "it ended before {what}");
            is_ready(self)
        });
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Sends `TERM`, `STOP`, `CONT`, `HUP` or the like.
    pub fn signal(&self, name: &str) {
        run(Command::new("sh").arg("-c").arg(format!("kill -s {name} {}", self.child.id())), "").ok();
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        eventually("the process ends", || self.child.try_wait().unwrap())
    }

    /// Kills the program if it runs, and starts it again.
    pub fn restart(&mut self) {
        self.kill();
        self.child = spawn(&mut self.command);
    }

    /// Everything that it has printed, in all of its runs.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    /// Prints the end of the log if the test is failing.
    pub fn report_on_failure(&self) {
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
            eprintln!("--- {} ---\n{tail}", self.log.display());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        self.report_on_failure();
    }
}

/// How a program ended.
#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Output {
    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success, "{} failed:\n{}{}", self.command, self.stdout, self.stderr);
        self.stdout
    }

    /// The standard error of a program that must have failed.
    #[track_caller]
    pub fn err(self) -> String {
        assert!(!self.success, "{} should have failed:\n{}{}", self.command, self.stdout, self.stderr);
        self.stderr
    }
}

/// Runs a program to its end, which must come within 90 seconds.
#[track_caller]
pub fn run(command: &mut Command, stdin: &str) -> Output {
    let directory = scratch("run");
    let [input, stdout, stderr] = ["stdin", "stdout", "stderr"].map(|name| directory.join(name));
    fs::write(&input, stdin).unwrap();
    command.stdin(File::open(input).unwrap());
    command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
    let mut child = spawn(command);
    let command = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
    let status = eventually_within(Duration::from_secs(90), &format!("{command} ends"), || child.try_wait().unwrap());
    let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
    Output { success: status.success(), stdout: read(stdout), stderr: read(stderr), command }
}

fn spawn(command: &mut Command) -> Child {
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().to_lowercase().ends_with("_proxy") {
            command.env_remove(name);
        }
    }
    // Keeps the developer's own kubeconfig, caches and data directory out of reach.
    for name in ["KUBECONFIG", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "HOME"] {
        if command.get_envs().all(|(set, _)| set != name) {
            command.env(name, SANDBOX.root.join(name.to_lowercase()));
        }
    }
    command.process_group(SANDBOX.anchor.id().try_into().unwrap()).spawn().unwrap_or_else(|error| {
        panic!(
            "cannot run {}: {error}; scripts/test gets the programs that tests need",
            command.get_program().display()
        )
    })
}
