//! The usual `process_*` metrics, read from `/proc` at each scrape. Systems without it get none.

use std::fs;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use super::register;

/// Linux reports times in hundredths of a second, whatever the kernel's own rate.
const TICKS_PER_SECOND: i64 = 100;

type Reading = fn() -> Option<i64>;

static CPU: LazyLock<Counter<f64, AtomicU64>> =
    LazyLock::new(|| register("process_cpu_seconds", "User and system CPU time spent"));

static GAUGES: LazyLock<[(Gauge, Reading); 5]> = LazyLock::new(|| {
    let gauge = |name, help, reading: Reading| (register(name, help), reading);
    [
        gauge("process_resident_memory_bytes", "Resident memory", || Some(1024 * line("/proc/self/status", "VmRSS:")?)),
        gauge("process_threads", "Threads", || line("/proc/self/status", "Threads:")),
        gauge("process_open_fds", "Open file descriptors", || {
            fs::read_dir("/proc/self/fd").ok()?.count().try_into().ok()
        }),
        gauge("process_max_fds", "The limit on open file descriptors", || line("/proc/self/limits", "Max open files")),
        gauge("process_start_time_seconds", "When the process started, in Unix time", || {
            Some(line("/proc/stat", "btime")? + stat(22)? / TICKS_PER_SECOND)
        }),
    ]
});

pub fn refresh() {
    let (Some(user), Some(system)) = (stat(14), stat(15)) else { return };
    CPU.inner().store(((user + system) as f64 / TICKS_PER_SECOND as f64).to_bits(), Relaxed);
    for (gauge, reading) in &*GAUGES {
        gauge.set(reading().unwrap_or_default());
    }
}

/// A field of `/proc/self/stat`, numbered as in proc(5). The second is the name, which may hold spaces.
fn stat(field: usize) -> Option<i64> {
    fs::read_to_string("/proc/self/stat").ok()?.rsplit_once(')')?.1.split_whitespace().nth(field - 3)?.parse().ok()
}

/// The first number on the line that starts with `label`.
fn line(path: &str, label: &str) -> Option<i64> {
    let text = fs::read_to_string(path).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
