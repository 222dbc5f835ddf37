//! `install`: puts a bundle in place, and starts what is not running.
//!
//! Unless it is told to, it restarts nothing, so it is safe on all nodes at once. A file in the data directory is never replaced: the node
//! has renewed its certificates since, and the bundle's are the older.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::files::{self, EXECUTABLE, PRIVATE, PUBLIC, under};
use super::{
    CLUSTER_FILE, CONFIG_DIR, Cluster, DATA_DIR, ETCD_CONFIG, ETCD_DATA_DIR, ETCD_PROGRAM, PROGRAM, UNIT_DIR, etcd,
    keys, preflight, services, settings,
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
    /// Its etcd joins a running one, even if that cannot be seen from here.
    pub joins: bool,
    pub restarts: bool,
}

#[derive(Default)]
pub struct Outcome {
    pub node: String,
    pub created: Vec<PathBuf>,
    pub replaced: Vec<PathBuf>,
    pub has_joined: bool,
    pub has_restarted: bool,
    pub warnings: Vec<&'static str>,
}

impl Install {
    pub async fn run(&self) -> Result<Outcome> {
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
        let program = cluster.runs_etcd.then(|| self.find_etcd()).transpose()?;
        let mut texts = self.texts(&root, program.as_deref())?;

        let mut outcome = Outcome { node: node.name.clone(), ..Outcome::default() };
        let (etcd_keys, etcd_data, is_live) =
            (bundled.join("pki/etcd"), under(&root, ETCD_DATA_DIR), self.root.is_none());
        let entry = etcd::Entry {
            cluster: &cluster,
            node,
            keys: &etcd_keys,
            data_dir: &etcd_data,
            is_live,
            is_told: self.joins,
        };
        outcome.has_joined = cluster.runs_etcd && entry.prepare().await?;
        for (_, text) in texts.iter_mut().filter(|(path, _)| outcome.has_joined && *path == under(&root, ETCD_CONFIG)) {
            *text = text.replace("initial-cluster-state: new", "initial-cluster-state: existing");
        }
        let parent = data_dir.parent().unwrap_or(&root);
        files::make_directory(parent, PUBLIC).with_context(|| format!("cannot create {}", parent.display()))?;
        let is_established = earlier.is_some();
        // The identity first, so that the next run can finish one that was cut short.
        for name in [keys::IDENTITY.into()].into_iter().chain(files::list(&bundled)?) {
            // What a rotation has left in an older bundle would bring a voided key back.
            let is_leftover = is_established && keys::OF_A_ROTATION.iter().any(|file| name.ends_with(file));
            if !data_dir.join(&name).exists() && !is_leftover {
                outcome.put(data_dir.join(&name), &files::read(&bundled.join(name))?, PRIVATE)?;
            }
        }
        let (path, program) = (under(&root, PROGRAM), files::read(&env::current_exe()?)?);
        if is_live && earlier.is_some() && files::read_if_there(&path)?.is_some_and(|old| old != program) {
            services::note_change(&path, &[], &[])?;
        }
        outcome.put(path, &program, EXECUTABLE)?;
        for (path, text) in &texts {
            if let Some(old) = files::read_if_there(path)?.filter(|old| old != text.as_bytes()) {
                files::put(&path.with_added_extension("old"), &old, PUBLIC)?;
                if is_live {
                    services::note_change(path, &old, text.as_bytes())?;
                }
            }
            outcome.put(path.clone(), text.as_bytes(), PUBLIC)?;
        }
        if is_live {
            services::start(&cluster)?;
            outcome.has_restarted = self.restarts && services::restart(&cluster, node).await?;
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
        if self.root.is_none() && self.etcd.is_none() {
            etcd::fetch()?;
        }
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
                let path = under(root, dir).join(&name);
                let text = settings::merged(&name.to_string_lossy(), text, files::read_if_there(&path)?.as_deref())?;
                texts.push((path, text));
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

impl Outcome {
    fn put(&mut self, path: PathBuf, content: &[u8], mode: u32) -> Result<()> {
        let list = if path.exists() { &mut self.replaced } else { &mut self.created };
        if files::put(&path, content, mode)? {
            list.push(path);
        }
        Ok(())
    }
}
