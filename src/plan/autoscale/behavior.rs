//! From what the metrics ask to what is done: an autoscaler's bounds, stabilization windows and policies.
//!
//! Its [`History`] is not stored. A new one assumes the worst of the past, so a new leader may act later than the old
//! one would have, and never sooner.

use flotilla_api::karmada::autoscaling::{FederatedHpaSpec, PolicyType, ScalingPolicy, ScalingRules, SelectPolicy};
use jiff::{SignedDuration, Timestamp};

use super::divide_up;

const DOWN_WINDOW: i32 = 300;
/// The longest window, which is longer than any policy's period.
const REMEMBERED: i32 = 3600;

#[derive(Clone, Debug)]
pub struct History {
    advised: Vec<(Timestamp, i32)>,
    /// Replicas that were added, or taken away.
    changes: Vec<(Timestamp, i32)>,
    /// When more may last have been needed than anyone could see.
    doubted: Timestamp,
    /// The last change before this history began, whose size is not known.
    earlier_change: Option<Timestamp>,
}

/// What all the metrics together ask for.
#[derive(Clone, Copy, Debug)]
pub struct Advice {
    /// The highest of their counts.
    pub count: Option<i32>,
    /// Whether every member was heard on every metric.
    pub is_complete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Decision {
    pub count: i32,
    pub hold: Option<Hold>,
    pub limit: Option<Limit>,
}

/// Why the advice is not taken yet. The names are the reasons in a status.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    ScaleUpStabilized,
    ScaleDownStabilized,
    MetricsIncomplete,
}

/// Why it is taken only in part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    TooFewReplicas,
    TooManyReplicas,
    ScaleUpLimit,
    ScaleDownLimit,
}

impl History {
    pub fn new(count: i32, last_scaled: Option<Timestamp>, now: Timestamp) -> Self {
        // A stored time has lost its fraction of a second.
        let earlier_change = last_scaled.and_then(|at| at.checked_add(SignedDuration::from_secs(1)).ok());
        Self { advised: vec![(now, count)], changes: Vec::new(), doubted: now, earlier_change }
    }

    /// To be called once a decision has been written.
    pub fn note_change(&mut self, from: i32, to: i32, now: Timestamp) {
        self.changes.push((now, to - from));
    }

    pub fn last_change(&self) -> Option<Timestamp> {
        self.changes.last().map(|(at, _)| *at)
    }
}

/// `count` is the template's, and each of its replicas makes `copies` pods.
pub fn decide(
    spec: &FederatedHpaSpec,
    count: i32,
    copies: i32,
    advice: Advice,
    history: &mut History,
    now: Timestamp,
) -> Decision {
    history.advised.retain(|(at, _)| is_within(*at, REMEMBERED, now));
    history.changes.retain(|(at, _)| is_within(*at, REMEMBERED, now));
    let (stable, hold) = stabilize(spec, count, advice, history, now);

    // Where no count meets both bounds the upper one wins, but no copy is emptied.
    let most = (spec.max_replicas / copies).max(1);
    let least = divide_up(spec.min_replicas.unwrap_or(1), copies).clamp(1, most);
    let pace = Pace { count, copies, history, now };
    let (lowest, highest) = match &spec.behavior {
        _ if !(least..=most).contains(&count) => (count.clamp(least, most), count.clamp(least, most)),
        Some(behavior) => (pace.furthest(&behavior.scale_down, -1), pace.furthest(&behavior.scale_up, 1)),
        None => (0, count.saturating_mul(2).max(divide_up(4, copies))),
    };
    let decided = stable.clamp(lowest, highest).clamp(least, most);
    let limit = match decided {
        _ if decided == stable => None,
        _ if decided < stable => Some(if decided == most { Limit::TooManyReplicas } else { Limit::ScaleUpLimit }),
        _ => Some(if decided == least { Limit::TooFewReplicas } else { Limit::ScaleDownLimit }),
    };
    Decision { count: decided, hold, limit }
}

fn stabilize(
    spec: &FederatedHpaSpec,
    count: i32,
    advice: Advice,
    history: &mut History,
    now: Timestamp,
) -> (i32, Option<Hold>) {
    let behavior = spec.behavior.as_ref();
    let up_window = behavior.and_then(|it| it.scale_up.stabilization_window_seconds).unwrap_or(0);
    let down_window = behavior.and_then(|it| it.scale_down.stabilization_window_seconds).unwrap_or(DOWN_WINDOW);
    if !advice.is_complete || advice.count.is_none() {
        history.doubted = now;
    }
    let Some(advised) = advice.count else { return (count, None) };
    let recent = |window| history.advised.iter().filter(move |(at, _)| is_within(*at, window, now)).map(|it| it.1);
    let (stable, hold) = if advised >= count {
        (recent(up_window).fold(advised, i32::min).max(count), Hold::ScaleUpStabilized)
    } else if !advice.is_complete {
        (count, Hold::MetricsIncomplete)
    } else if is_within(history.doubted, down_window, now) {
        (count, Hold::ScaleDownStabilized)
    } else {
        (recent(down_window).fold(advised, i32::max).min(count), Hold::ScaleDownStabilized)
    };
    // Of a run of the same advice, only the last matters to a window.
    history.advised.pop_if(|(_, last)| *last == advised);
    history.advised.push((now, advised));
    (stable, (stable != advised).then_some(hold))
}

struct Pace<'a> {
    count: i32,
    copies: i32,
    history: &'a History,
    now: Timestamp,
}

impl Pace<'_> {
    /// The count that the policies allow in the direction `sign`.
    fn furthest(&self, rules: &ScalingRules, sign: i64) -> i32 {
        let steps = rules.policies.iter().map(|policy| self.step(policy, sign));
        let step = match rules.select_policy {
            SelectPolicy::Disabled => Some(0),
            SelectPolicy::Min => steps.min(),
            SelectPolicy::Max | SelectPolicy::Unset => steps.max(),
        };
        (i64::from(self.count) + sign * step.unwrap_or(i32::MAX.into())).clamp(0, i32::MAX.into()) as i32
    }

    /// How many more replicas one policy lets come or go in its period.
    fn step(&self, policy: &ScalingPolicy, sign: i64) -> i64 {
        let is_recent = |at| is_within(at, policy.period_seconds, self.now);
        if self.history.earlier_change.is_some_and(is_recent) {
            return 0;
        }
        let changed: i64 = self.history.changes.iter().filter(|it| is_recent(it.0)).map(|it| i64::from(it.1)).sum();
        let start = (i64::from(self.count) - changed).clamp(0, i32::MAX.into());
        let allowed = match policy.kind {
            PolicyType::Percent => (start * i64::from(policy.value) + 99) / 100,
            // Copies move together, so the smallest step is one pod in each.
            PolicyType::Pods | PolicyType::Unset => (policy.value / self.copies).max(1).into(),
        };
        (allowed - sign * changed).max(0)
    }
}

fn is_within(at: Timestamp, seconds: i32, now: Timestamp) -> bool {
    seconds > 0 && now.duration_since(at) < SignedDuration::from_secs(seconds.into())
}
