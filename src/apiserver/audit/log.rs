//! The audit log's file, and its rotation. Rotated files are named as kube-apiserver names them.
//!
//! A line is written before its request goes on, and is never split between files. If it cannot be written, the
//! request still goes on, and the failure is counted.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use flotilla_metrics::register;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::AuditOptions;

const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";

static EVENTS: LazyLock<Counter> = LazyLock::new(|| register("apiserver_audit_event", "Audit events written"));
static ERRORS: LazyLock<Counter> = LazyLock::new(|| register("apiserver_audit_error", "Audit events that were lost"));

pub struct Log {
    options: AuditOptions,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// With its size. `None` after a failure, so that the next line opens it anew.
    file: Option<(File, u64)>,
    is_failing: bool,
}

impl Log {
    pub fn open(options: &AuditOptions) -> io::Result<Self> {
        LazyLock::force(&ERRORS);
        let log = Self { options: options.clone(), state: Mutex::default() };
        if !log.is_stdout() {
            log.state.lock().file = Some(log.open_file()?);
            log.prune(Timestamp::now())?;
        }
        Ok(log)
    }

    pub fn append(&self, line: &[u8]) {
        let mut state = self.state.lock();
        let written = if self.is_stdout() { io::stdout().write_all(line) } else { self.write(&mut state, line) };
        match &written {
            Ok(()) => EVENTS.inc(),
            Err(error) => {
                if !state.is_failing {
                    tracing::error!(path = %self.options.log_path.display(), %error, "audit events are being lost");
                }
                ERRORS.inc()
            }
        };
        state.is_failing = written.is_err();
    }

    fn write(&self, state: &mut State, line: &[u8]) -> io::Result<()> {
        let (mut file, mut size) = state.file.take().map_or_else(|| self.open_file(), Ok)?;
        if size > 0 && self.options.max_bytes > 0 && size + line.len() as u64 > self.options.max_bytes {
            self.rotate()?;
            (file, size) = self.open_file()?;
        }
        // Half a line would spoil the next one too.
        file.write_all(line).inspect_err(|_| drop(file.set_len(size)))?;
        state.file = Some((file, size + line.len() as u64));
        Ok(())
    }

    fn open_file(&self) -> io::Result<(File, u64)> {
        fs::create_dir_all(self.directory())?;
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&self.options.log_path)?;
        let size = file.metadata()?.len();
        Ok((file, size))
    }

    fn rotate(&self) -> io::Result<()> {
        let now = Timestamp::now();
        let tick = SignedDuration::from_millis(1);
        let after_the_last = self.backups()?.last().and_then(|(made, _)| made.checked_add(tick).ok());
        let (prefix, suffix) = self.backup_name();
        let name = format!("{prefix}{}{suffix}", after_the_last.unwrap_or(now).max(now).strftime(STAMP));
        fs::rename(&self.options.log_path, self.directory().join(name))?;
        if let Err(error) = self.prune(now) {
            tracing::warn!(%error, "cannot remove old audit logs");
        }
        Ok(())
    }

    fn prune(&self, now: Timestamp) -> io::Result<()> {
        let AuditOptions { max_backups, max_days, .. } = self.options;
        for (newer, (made, path)) in (0..).zip(self.backups()?.into_iter().rev()) {
            let is_old = max_days > 0 && now.duration_since(made).as_hours() >= 24 * i64::from(max_days);
            if is_old || max_backups > 0 && newer >= max_backups {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// The rotated files, oldest first.
    fn backups(&self) -> io::Result<Vec<(Timestamp, PathBuf)>> {
        let (prefix, suffix) = self.backup_name();
        let made = |name: &str| {
            let stamp = DateTime::strptime(STAMP, name.strip_prefix(&prefix)?.strip_suffix(&suffix)?).ok()?;
            TimeZone::UTC.to_timestamp(stamp).ok()
        };
        let entries = fs::read_dir(self.directory())?.flatten();
        let mut backups: Vec<_> =
            entries.filter_map(|entry| Some((made(entry.file_name().to_str()?)?, entry.path()))).collect();
        backups.sort();
        Ok(backups)
    }

    /// What stands before and after the time: `audit-` and `.log`.
    fn backup_name(&self) -> (String, String) {
        let path = &self.options.log_path;
        let suffix = path.extension().map(|extension| format!(".{}", extension.display()));
        (format!("{}-", path.file_stem().unwrap_or_default().display()), suffix.unwrap_or_default())
    }

    fn directory(&self) -> &Path {
        self.options.log_path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref())
    }

    fn is_stdout(&self) -> bool {
        self.options.log_path.as_os_str() == "-"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(directory: &Path, max_backups: u32, max_days: u32) -> Log {
        let log_path = directory.join("audit.log");
        Log::open(&AuditOptions { policy_file: PathBuf::new(), log_path, max_bytes: 4, max_backups, max_days }).unwrap()
    }

    fn contents(directory: &Path) -> Vec<String> {
        let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
    }

    #[test]
    fn rotation_keeps_lines_whole_and_in_order_and_drops_the_oldest_files() {
        let directory = tempfile::tempdir().unwrap();
        open(directory.path(), 3, 0).append(b"0\n");
        let log = open(directory.path(), 3, 0);
        for line in ["1\n", "2\n", "3\n", "longer\n", "4\n", "5\n", "6\n"] {
            log.append(line.as_bytes());
        }
        assert_eq!(contents(directory.path()), ["2\n3\n", "longer\n", "4\n5\n", "6\n"]);
    }

    #[test]
    fn only_our_own_files_expire() {
        let directory = tempfile::tempdir().unwrap();
        let name =
            |hours| format!("audit-{}.log", (Timestamp::now() - SignedDuration::from_hours(hours)).strftime(STAMP));
        for (name, content) in [(name(49), "old"), (name(47), "young"), ("audit-notes.log".into(), "foreign")] {
            fs::write(directory.path().join(name), content).unwrap();
        }
        open(directory.path(), 0, 2);
        assert_eq!(contents(directory.path()), ["young", "foreign", ""]);
    }
}
