//! The two checkers: that a server bears a load, and that churn leaves nothing behind. Both read its own metrics.

use std::fmt;
use std::ops::Add;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::future::maybe_done;

use super::wire::Target;
use crate::harness::block_on;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
const PAUSE: Duration = Duration::from_millis(50);
/// Once a load is in place, so many readings in a row must set no new record.
const CALM_READINGS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub bytes: u64,
    pub tasks: u64,
    pub descriptors: u64,
}

/// Objects if, under `load`, the server takes more than is `allowed`, fails a health check, or refuses another namespace.
/// Returns the load's result, and the most that the server took.
pub async fn endure<T>(target: &Target, allowed: Usage, load: impl Future<Output = T>) -> Result<(T, Usage), String> {
    let before = Usage::of(target).await?;
    let (mut load, mut peak) = (pin!(maybe_done(load)), Usage::default());
    let mut check = async || {
        tokio::time::sleep(PAUSE).await;
        expect(target, "a health check", ["GET", "/readyz", ""], 200).await?;
        let path = "/api/v1/namespaces/kube-public/configmaps?dryRun=All";
        expect(target, "another namespace's write", ["POST", path, r#"{"metadata":{"name":"a"}}"#], 201).await?;
        let rise = Usage::of(target).await?.with(before, u64::saturating_sub);
        rise.within(allowed)?;
        let is_calm = rise.within(peak + Usage { bytes: MIB, ..Usage::default() }).is_ok();
        peak = peak.with(rise, u64::max);
        Ok::<_, String>(is_calm)
    };
    let mut calm = 0;
    while calm < CALM_READINGS {
        let is_in_place = load.as_mut().output_mut().is_some();
        let driving = async {
            load.as_mut().await;
            std::future::pending().await
        };
        let is_calm = tokio::select! {
            outcome = check() => outcome?,
            never = driving => never,
        };
        calm = if is_in_place && is_calm { calm + 1 } else { 0 };
    }
    Ok((load.take_output().unwrap(), peak))
}

/// Runs `round` again and again. Objects unless, within `patience` of the last, the server is back within `allowed` of the
/// most that it kept after any of the first third. Returns that level and the last.
pub fn stays_flat(
    target: &Target,
    rounds: u64,
    allowed: Usage,
    patience: Duration,
    mut round: impl FnMut(u64),
) -> Result<[Usage; 2], String> {
    let mut warm = Usage::default();
    for number in 0..rounds {
        round(number);
        if number < rounds / 3 {
            warm = warm.with(block_on(at_rest(target))?, u64::max);
        }
    }
    let ended = Instant::now();
    loop {
        let last = block_on(at_rest(target))?;
        match last.with(warm, u64::saturating_sub).within(allowed) {
            Err(_) if ended.elapsed() < patience => {}
            verdict => return verdict.map(|()| [warm, last]),
        }
    }
}

/// The least of a few readings, since what was just closed takes a moment to go.
async fn at_rest(target: &Target) -> Result<Usage, String> {
    let mut least = Usage::of(target).await?;
    for _ in 0..3 {
        tokio::time::sleep(PAUSE).await;
        least = least.with(Usage::of(target).await?, u64::min);
    }
    Ok(least)
}

async fn expect(target: &Target, what: &str, [method, path, body]: [&str; 3], code: u16) -> Result<String, String> {
    match target.ask(method, path, body).await {
        Ok((found, text)) if found == code => Ok(text),
        other => Err(format!("{what} failed: {other:?}")),
    }
}

pub fn metric(text: &str, series: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

impl Usage {
    async fn of(target: &Target) -> Result<Self, String> {
        let text = expect(target, "a scrape", ["GET", "/metrics", ""], 200).await?;
        let read = |series| metric(&text, series).ok_or_else(|| format!("{series} is missing"));
        Ok(Self {
            bytes: read("process_resident_memory_bytes")?,
            tasks: read("flotilla_tasks")?,
            descriptors: read("process_open_fds")?,
        })
    }

    fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            bytes: combine(self.bytes, other.bytes),
            tasks: combine(self.tasks, other.tasks),
            descriptors: combine(self.descriptors, other.descriptors),
        }
    }

    fn within(self, allowed: Self) -> Result<(), String> {
        let Self { bytes, tasks, descriptors } = self.with(allowed, u64::saturating_sub);
        let excess = [("memory", bytes), ("tasks", tasks), ("descriptors", descriptors)];
        let excess = excess.into_iter().find(|(_, excess)| *excess > 0);
        excess.map_or(Ok(()), |(what, _)| Err(format!("{what} grew: it took {self}, and may take {allowed}")))
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.with(other, u64::saturating_add)
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MiB, {} tasks and {} descriptors", self.bytes / MIB, self.tasks, self.descriptors)
    }
}
