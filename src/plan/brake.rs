//! Holds removals that nobody asked for one by one, when together they would take much of a cluster or of the fleet.
//!
//! It holds only the old copies: their replacements start all the same. Once it holds, time alone never releases it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use flotilla_api::karmada::removal::{Hold, Kept, Reason, Standing};
use flotilla_api::time;
use jiff::Timestamp;

use crate::MemberCopy;
use crate::removal::{Verdict, kept};

/// For so long a copy that has gone still counts, so that a slow loss adds up too.
const WINDOW: Duration = Duration::from_secs(600);
/// One edit reaches its bindings one by one. The first waits this long for the others to be counted.
pub const SETTLE: Duration = Duration::from_secs(1);
/// So does undoing it, and the last must not be removed for being few.
const CALM: Duration = Duration::from_secs(10);
/// For each workload of the minimum, so many objects of any kind.
const OBJECTS_A_WORKLOAD: usize = 4;

/// It holds only above both.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub share: f64,
    /// In workloads.
    pub minimum: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { share: 0.25, minimum: 25 }
    }
}

/// Copies that bindings have made, or some of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub workloads: usize,
    /// The workloads included.
    pub objects: usize,
}

/// What there is now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizes {
    pub cluster: Count,
    pub fleet: Count,
}

/// One copy, with the removal planner's verdict.
pub struct Case<'a> {
    pub cluster: &'a str,
    pub work: &'a str,
    pub copy: &'a MemberCopy,
    pub standing: &'a Standing,
    pub verdict: Verdict,
}

/// Its times are those of a clock that never jumps.
#[derive(Clone, Debug, Default)]
pub struct Brake {
    limits: Limits,
    clusters: BTreeMap<String, Tally>,
    fleet: Sums,
}

#[derive(Clone, Debug, Default)]
struct Tally {
    /// By the name of the Work.
    entries: HashMap<String, Entry>,
    sums: Sums,
    engaged: Option<Engaged>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    counted: Count,
    /// Those of them that have gone.
    gone: Count,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    is_workload: bool,
    has_gone: bool,
    /// When it was first to leave, or when it went.
    at: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Engaged {
    /// When a copy was last wanted again, or approved.
    relieved: Option<Duration>,
}

impl Brake {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// The verdict to act on. None means that it is to be asked again after [`SETTLE`].
    pub fn judge(&mut self, case: Case, sizes: Sizes, (now, uptime): (Timestamp, Duration)) -> Option<Verdict> {
        let Case { cluster, work, copy, .. } = case;
        let Some(reason) = unasked(&case) else {
            self.forget(cluster, work, uptime);
            return Some(case.verdict);
        };
        let earlier = self.take(cluster, work).filter(|entry| !entry.has_gone);
        let entry = earlier.unwrap_or(Entry { is_workload: copy.share.is_some(), has_gone: false, at: uptime });
        self.put(cluster, work, entry);
        // A new leader learns from the Works what was held.
        let was_held = earlier.is_none() && copy.kept.as_ref().is_some_and(|kept| kept.hold == Hold::Brake);
        let is_over = self.is_over(cluster, sizes);
        let tally = self.clusters.entry(cluster.into()).or_default();
        if was_held || is_over {
            tally.engaged.get_or_insert(Engaged { relieved: None });
        }
        match case.verdict {
            // A copy that the brake holds keeps its traffic too.
            Verdict::Remove(_) | Verdict::Keep(Kept { hold: Hold::Traffic, .. }) if tally.engaged.is_some() => {
                let message = format!("too much would leave {cluster} at once");
                Some(Verdict::Keep(kept(copy, reason, Hold::Brake, message, now)))
            }
            Verdict::Remove(_) if self.is_large(sizes.fleet) && uptime < entry.at + SETTLE => None,
            Verdict::Remove(_) => {
                self.take(cluster, work);
                self.put(cluster, work, Entry { has_gone: true, at: uptime, ..entry });
                Some(case.verdict)
            }
            other => Some(other),
        }
    }

    /// A copy is wanted again, or someone has asked for it to go.
    pub fn forget(&mut self, cluster: &str, work: &str, uptime: Duration) {
        if self.take(cluster, work).is_some()
            && let Some(engaged) = self.clusters.get_mut(cluster).and_then(|tally| tally.engaged.as_mut())
        {
            engaged.relieved = Some(uptime);
        }
    }

    /// A Work has gone by some other way. One that the brake let through goes on counting.
    pub fn vanished(&mut self, cluster: &str, work: &str, uptime: Duration) {
        let entry = self.clusters.get(cluster).and_then(|tally| tally.entries.get(work));
        if entry.is_some_and(|entry| !entry.has_gone) {
            self.forget(cluster, work, uptime);
        }
    }

    /// Lets time pass, and releases the clusters in which there is no longer reason to hold.
    pub fn tick(&mut self, sizes: impl Fn(&str) -> Sizes, uptime: Duration) {
        for cluster in Vec::from_iter(self.clusters.keys().cloned()) {
            let Tally { entries, sums, engaged } = &self.clusters[&cluster];
            let is_calm = engaged.is_some_and(|engaged| engaged.relieved.is_some_and(|at| uptime >= at + CALM));
            // With nothing left to hold, what went before has been seen by whoever relieved it.
            let is_moot = engaged.is_some() && sums.counted == sums.gone;
            let is_stale =
                |entry: &Entry| entry.has_gone && (is_moot || engaged.is_none() && uptime >= entry.at + WINDOW);
            let stale =
                Vec::from_iter(entries.iter().filter(|(_, entry)| is_stale(entry)).map(|(work, _)| work.clone()));
            for work in stale {
                self.take(&cluster, &work);
            }
            let is_released = is_calm && !self.is_over(&cluster, sizes(&cluster));
            match self.clusters.get_mut(&cluster) {
                Some(tally) if tally.entries.is_empty() => drop(self.clusters.remove(&cluster)),
                Some(tally) if is_released => tally.engaged = None,
                _ => {}
            }
        }
    }

    /// The clusters in which it holds.
    pub fn engaged(&self) -> impl Iterator<Item = &str> {
        self.clusters.iter().filter(|(_, tally)| tally.engaged.is_some()).map(|(name, _)| name.as_str())
    }

    pub fn is_idle(&self) -> bool {
        self.clusters.is_empty()
    }

    fn is_over(&self, cluster: &str, sizes: Sizes) -> bool {
        let own = self.clusters.get(cluster).map(|tally| tally.sums).unwrap_or_default();
        let exceeds = |Sums { counted, gone }: Sums, present: Count| {
            let Limits { share, minimum } = self.limits;
            let over =
                |part: usize, whole: usize, least: usize| part > least && part as f64 > whole.max(part) as f64 * share;
            over(counted.workloads, present.workloads + gone.workloads, minimum)
                || over(counted.objects, present.objects + gone.objects, minimum.saturating_mul(OBJECTS_A_WORKLOAD))
        };
        exceeds(own, sizes.cluster) || exceeds(self.fleet, sizes.fleet)
    }

    /// Whether there is enough for it ever to hold.
    fn is_large(&self, fleet: Count) -> bool {
        let Limits { share, minimum } = self.limits;
        share < 1.0 && (fleet.workloads > minimum || fleet.objects > minimum.saturating_mul(OBJECTS_A_WORKLOAD))
    }

    fn put(&mut self, cluster: &str, work: &str, entry: Entry) {
        let tally = self.clusters.entry(cluster.into()).or_default();
        tally.entries.insert(work.into(), entry);
        tally.sums.add(entry, 1);
        self.fleet.add(entry, 1);
    }

    fn take(&mut self, cluster: &str, work: &str) -> Option<Entry> {
        let tally = self.clusters.get_mut(cluster)?;
        let entry = tally.entries.remove(work)?;
        tally.sums.add(entry, -1);
        self.fleet.add(entry, -1);
        Some(entry)
    }
}

impl Sums {
    fn add(&mut self, entry: Entry, change: isize) {
        self.counted.add(entry.is_workload, change);
        if entry.has_gone {
            self.gone.add(entry.is_workload, change);
        }
    }
}

impl Count {
    pub fn add(&mut self, is_workload: bool, change: isize) {
        self.objects = self.objects.saturating_add_signed(change);
        if is_workload {
            self.workloads = self.workloads.saturating_add_signed(change);
        }
    }
}

/// Whether a reason can stand for removals that nobody asked for one by one.
pub fn is_sweeping(reason: Reason) -> bool {
    matches!(reason, Reason::Moved | Reason::Evicted | Reason::Unplaced)
}

/// The reason, if the copy is to leave and the brake has a say in that.
fn unasked(Case { copy, standing, verdict, .. }: &Case) -> Option<Reason> {
    let reason = match verdict {
        Verdict::Remove(removal) => removal.reason,
        Verdict::Keep(kept) if kept.hold != Hold::Volume && kept.hold != Hold::Orphaned => kept.reason,
        _ => return None,
    };
    let is_outage = reason == Reason::Evicted && (standing.is_down || !copy.works());
    let since = copy.kept.as_ref().and_then(|kept| time::parse(&kept.since));
    let is_approved = since.zip(standing.approved_until).is_some_and(|(since, until)| since <= until);
    (is_sweeping(reason) && !is_outage && !is_approved).then_some(reason)
}

#[cfg(test)]
mod tests {
    use flotilla_api::karmada::removal::{Fate, Removal};

    use super::*;

    /// A cluster of 200 working workloads, in a fleet of 1,000.
    struct Bench {
        brake: Brake,
        standing: Standing,
        kept: HashMap<usize, Kept>,
        gone: usize,
        uptime: Duration,
    }

    impl Bench {
        fn new() -> Self {
            let (standing, kept, uptime) = Default::default();
            Self { brake: Brake::default(), standing, kept, gone: 0, uptime }
        }

        fn sizes(&self) -> Sizes {
            let count = |all: usize| Count { workloads: all - self.gone, objects: all - self.gone };
            Sizes { cluster: count(200), fleet: count(1000) }
        }

        /// Asks for each of `works`, and again after the time to settle. Returns how many went.
        fn remove(&mut self, works: std::ops::Range<usize>, reason: Reason) -> usize {
            let (mut left, before) = (Vec::from_iter(works), self.gone);
            for _ in 0..2 {
                left.retain(|work| {
                    let kept = self.kept.get(work).cloned();
                    let copy = &MemberCopy { share: Some(1), is_reported: true, kept, ..MemberCopy::default() };
                    let (verdict, sizes) = (Verdict::Remove(Removal { reason, fate: Fate::Delete }), self.sizes());
                    let case = Case { cluster: "a", work: &work.to_string(), copy, standing: &self.standing, verdict };
                    match self.brake.judge(case, sizes, (Timestamp::UNIX_EPOCH, self.uptime)) {
                        Some(Verdict::Keep(kept)) => drop(self.kept.insert(*work, kept)),
                        Some(_) => self.gone += 1,
                        None => return true,
                    }
                    false
                });
                self.wait(SETTLE);
            }
            self.gone - before
        }

        fn wait(&mut self, time: Duration) {
            self.uptime += time;
            let sizes = self.sizes();
            self.brake.tick(|_| sizes, self.uptime);
        }
    }

    #[test]
    fn it_holds_only_a_large_share_that_nobody_asked_for() {
        for (count, reason, is_down, gone) in [
            (50, Reason::Moved, false, 50),
            (51, Reason::Moved, false, 0),
            (200, Reason::Evicted, false, 0),
            (200, Reason::Evicted, true, 200),
            (200, Reason::Drained, false, 200),
            (200, Reason::TemplateDeleted, false, 200),
        ] {
            let mut bench = Bench::new();
            bench.standing.is_down = is_down;
            assert_eq!(bench.remove(0..count, reason), gone, "{count} {reason}");
        }
    }

    #[test]
    fn a_slow_loss_adds_up_within_the_window() {
        for (pause, gone) in [(WINDOW / 2, 0), (WINDOW, 30)] {
            let mut bench = Bench::new();
            assert_eq!(bench.remove(0..30, Reason::Moved), 30);
            bench.wait(pause);
            assert_eq!(bench.remove(30..60, Reason::Moved), gone);
        }
    }

    #[test]
    fn neither_time_nor_a_restart_releases_it_but_approval_does() {
        let mut bench = Bench::new();
        bench.remove(0..30, Reason::Moved);
        bench.remove(30..60, Reason::Moved);
        bench.wait(WINDOW * 9);
        assert_eq!(bench.remove(30..60, Reason::Moved), 0);
        bench.brake = Brake::default();
        assert_eq!(bench.remove(30..60, Reason::Moved), 0);
        bench.wait(WINDOW * 9);
        bench.standing.approved_until = Some(Timestamp::UNIX_EPOCH);
        assert_eq!(bench.remove(30..60, Reason::Moved), 30);
        assert!(bench.brake.is_idle());
    }

    #[test]
    fn the_last_to_hear_of_an_undo_are_not_removed_for_being_few() {
        let mut bench = Bench::new();
        bench.remove(0..200, Reason::Moved);
        (0..195).for_each(|work| bench.brake.forget("a", &work.to_string(), bench.uptime));
        assert_eq!(bench.remove(195..200, Reason::Moved), 0);
        bench.wait(CALM);
        assert_eq!(bench.remove(195..200, Reason::Moved), 5, "these were meant");
    }
}
