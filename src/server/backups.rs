//! Scheduled backups. Every replica keeps its own, so that they outlast the loss of a node.
//!
//! The schedule is read from the files, so restarts neither put a backup off nor push the older ones out.

use std::fs::{self, DirBuilder};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use flotilla_store::{Backup, Store};
use prometheus_client::metrics::gauge::Gauge;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

const PREFIX: &str = "scheduled-";
const SUFFIX: &str = ".backup";
const RETRY: Duration = Duration::from_mins(10);
/// A backup stops unless this much stays free, and its own size again. The store may be on the same disk.
const SPARE_BYTES: u64 = 256 << 20;

static FAILED: LazyLock<Gauge> =
    LazyLock::new(|| flotilla_metrics::register("flotilla_backup_failed", "Whether the last scheduled backup failed"));

#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// Zero means never.
    pub interval: Duration,
    /// `backups` in the data directory, unless it is given.
    pub directory: Option<PathBuf>,
    pub keep: usize,
}

/// Runs until it is dropped.
pub async fn run(store: Store, Schedule { interval, directory, keep }: Schedule, data_dir: PathBuf) {
    let directory = directory.unwrap_or_else(|| data_dir.join("backups"));
    if interval.is_zero() {
        return;
    }
    FAILED.set(0);
    loop {
        // The key that signs tokens is as old as the hub.
        let last = existing(&directory).pop().unwrap_or_else(|| data_dir.join("pki/sa.key"));
        let age = fs::metadata(last).and_then(|it| it.modified()).map(|time| SystemTime::now().duration_since(time));
        sleep(interval.saturating_sub(age.ok().and_then(Result::ok).unwrap_or_default())).await;
        let outcome = take(&store, directory.clone(), keep).await;
        FAILED.set(outcome.is_err().into());
        match outcome {
            Ok(file) => tracing::info!(file = %file.display(), "saved a backup"),
            Err(error) => {
                tracing::error!(directory = %directory.display(), error = format!("{error:#}"), "cannot save a backup");
                sleep(RETRY.min(interval)).await;
            }
        }
    }
}

async fn take(store: &Store, directory: PathBuf, keep: usize) -> Result<PathBuf> {
    let chunks = store.backup().await?;
    let save = move || {
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        // Under one name, so that what a crash has left is found again.
        let (unchecked, mut written) = (directory.join("unchecked"), 0);
        flotilla_files::remove_drafts(&unchecked)?;
        flotilla_files::replace(&unchecked, flotilla_files::PRIVATE, |mut file| {
            for chunk in chunks {
                let disk = rustix::fs::fstatvfs(file)?;
                written += chunk.len() as u64;
                ensure!(disk.f_bavail * disk.f_frsize > SPARE_BYTES + written, "the disk has too little room");
                file.write_all(&chunk)?;
            }
            Ok(())
        })?;
        Backup::verify(&unchecked).context("it does not read back")?;
        let file = directory.join(format!("{PREFIX}{}{SUFFIX}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ")));
        fs::rename(&unchecked, &file)?;
        flotilla_files::sync_entry(&file)?;
        let older = existing(&directory).into_iter().filter(|other| *other != file);
        older.rev().skip(keep.saturating_sub(1)).try_for_each(fs::remove_file)?;
        Ok(file)
    };
    spawn_blocking(save).await?
}

/// Oldest first. Other files in the directory are none of ours.
fn existing(directory: &Path) -> Vec<PathBuf> {
    let is_ours = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut files =
        Vec::from_iter(entries.filter(|it| it.file_name().to_str().is_some_and(is_ours)).map(|it| it.path()));
    files.sort();
    files
}
