//! `install`: puts a bundle in place, and starts what is not running.
//!
//! It restarts nothing, so it is safe on all nodes at once. A file in the data directory is never replaced: the node
//! has renewed its certificates since, and the bundle's are the older.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::files::{self, EXECUTABLE, PRIVATE, PUBLIC, under};
use super::{
    CLUSTER_FILE, CONFIG_DIR, Cluster, DATA_DIR, ETCD_CONFIG, ETCD_PROGRAM, PROGRAM, UNIT_DIR, USER, keys, preflight,
};

/// The units' sandbox hides these.
const HIDDEN: [&str; 4] = ["/home", "/root", "/tmp", "/var/tmp"];
const KEY_FILES: [&str; 4] =
    ["pki/ca.key", "pki/front-proxy-ca.key", "pki/apiserver.crt", flotilla_store::ENCRYPTION_FILE];

pub struct Install {
    pub bundle: PathBuf,
    /// Goes before every path, in the files too. The user and systemd are then left alone.
    pub root: Option<PathBuf>,
    pub etcd: Option<PathBuf>,
    /// The node's etcd member has been added to a running cluster.
    pub joins: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub node: String,
    pub created: Vec<PathBuf>,
    pub replaced: Vec<PathBuf>,
    pub warnings: Vec<&'static str>,
}

impl Install {
    pub fn run(&self) -> Result<Outcome> {
        let cluster = Cluster::load(&under(&self.bundle, CLUSTER_FILE));
        let cluster = cluster.context("give the directory that init named after this node")?;
        let node = cluster.own_node().context("the bundle does not say whose it is: run init again")?;
        let root = std::path::absolute(self.root.as_deref().unwrap_or("/".as_ref()))?;
        self.check_machine()?;
        let earlier = Cluster::load(&under(&root, CLUSTER_FILE)).ok();
        let ours = earlier.iter().filter_map(|earlier| Some(earlier.sockets(earlier.own_node()?))).flatten();
        preflight::ports(&cluster, node, &Vec::from_iter(ours.map(|(_, address)| address)))?;
        let (bundled, data_dir) = (under(&self.bundle, DATA_DIR), under(&root, DATA_DIR));
        preflight::data_dir(&data_dir, &bundled)?;
        for name in KEY_FILES.into_iter().chain(cluster.runs_etcd.then_some("pki/etcd/member.key")) {
            ensure!(bundled.join(name).exists(), "the bundle has no {name}: copy it again");
        }
        preflight::clock(&bundled, Timestamp::now())?;
        let etcd = cluster.runs_etcd.then(|| self.find_etcd()).transpose()?;
        let texts = self.texts(&root, etcd.as_deref())?;

        let mut outcome = Outcome { node: node.name.clone(), ..Outcome::default() };
        let parent = data_dir.parent().unwrap_or(&root);
        files::make_directory(parent, PUBLIC).with_context(|| format!("cannot create {}", parent.display()))?;
        // The identity first, so that the next run can finish one that was cut short.
        for name in [keys::IDENTITY.into()].into_iter().chain(files::list(&bundled)?) {
            if !data_dir.join(&name).exists() {
                outcome.put(data_dir.join(&name), &files::read(&bundled.join(name))?, PRIVATE)?;
            }
        }
        outcome.put(under(&root, PROGRAM), &files::read(&env::current_exe()?)?, EXECUTABLE)?;
        for (path, text) in &texts {
            if let Some(old) = files::read_if_there(path)?.filter(|old| old != text.as_bytes()) {
                files::put(&path.with_added_extension("old"), &old, PUBLIC)?;
            }
            outcome.put(path.clone(), text.as_bytes(), PUBLIC)?;
        }
        if self.root.is_none() {
            start(&cluster)?;
            if !preflight::is_clock_synchronized() {
                outcome.warnings.push("the clock is not synchronized: run `timedatectl set-ntp true`");
            }
        }
        Ok(outcome)
    }

    fn check_machine(&self) -> Result<()> {
        if self.root.is_none() {
            ensure!(sd_notify::booted()?, "this machine does not run systemd: give --root to write only the files");
            ensure!(rustix::process::geteuid().is_root(), "only root can install services: use sudo");
        }
        Ok(())
    }

    fn find_etcd(&self) -> Result<PathBuf> {
        let etcd = preflight::etcd(self.etcd.as_deref())?;
        let real = fs::canonicalize(&etcd)?;
        let is_hidden = HIDDEN.iter().any(|dir| etcd.starts_with(dir) || real.starts_with(dir));
        ensure!(
            self.root.is_some() || !is_hidden,
            "the service could not see {}: copy it to {ETCD_PROGRAM}",
            real.display()
        );
        Ok(etcd)
    }

    /// The config files and units, fitted to this machine.
    fn texts(&self, root: &Path, etcd: Option<&Path>) -> Result<Vec<(PathBuf, String)>> {
        let mut texts = Vec::new();
        for dir in [CONFIG_DIR, UNIT_DIR] {
            for name in files::list(&under(&self.bundle, dir))? {
                let bytes = files::read(&under(&self.bundle, dir).join(&name))?;
                let mut text = String::from_utf8_lossy(&bytes).into_owned();
                for path in [CONFIG_DIR, DATA_DIR, PROGRAM] {
                    text = text.replace(path, plain(&under(root, path))?);
                }
                if let Some(etcd) = etcd {
                    text = text.replace(ETCD_PROGRAM, plain(etcd)?);
                }
                if self.joins && Path::new(dir).join(&name) == Path::new(ETCD_CONFIG) {
                    text = text.replace("initial-cluster-state: new", "initial-cluster-state: existing");
                }
                texts.push((under(root, dir).join(name), text));
            }
        }
        Ok(texts)
    }
}

/// A path that reads the same in YAML and in a unit, with no quoting.
fn plain(path: &Path) -> Result<&str> {
    let text = path.to_str().filter(|text| text.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c)));
    text.with_context(|| format!("{} must hold only letters, digits and /._-+", path.display()))
}

fn start(cluster: &Cluster) -> Result<()> {
    if run("id", &[USER]).is_err() {
        run("useradd", &["--system", "--user-group", "--home-dir", DATA_DIR, "--shell", "/usr/sbin/nologin", USER])?;
    }
    run("chown", &["-R", "-h", &format!("{USER}:"), DATA_DIR])?;
    let mut units = vec!["flotilla-proxy.service", "flotilla.service"];
    units.extend(cluster.runs_etcd.then_some("flotilla-etcd.service"));
    run("systemctl", &["daemon-reload"])?;
    run("systemctl", &[&["enable"], &units[..]].concat())?;
    // The first node's etcd is not ready until the second is installed.
    run("systemctl", &[&["start", "--no-block"], &units[..]].concat())
}

fn run(program: &str, args: &[&str]) -> Result<()> {
    let output = Command::new(program).args(args).output().with_context(|| format!("cannot run {program}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program} {}` failed: {}", args.join(" "), said.trim());
    Ok(())
}

impl Outcome {
    fn put(&mut self, path: PathBuf, content: &[u8], mode: u32) -> Result<()> {
        let list = if path.exists() { &mut self.replaced } else { &mut self.created };
        if files::put(&path, content, mode)? {
            list.push(path);
        }
        Ok(())
    }
}
