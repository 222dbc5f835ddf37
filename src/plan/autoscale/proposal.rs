//! The count that one metric asks for, by the algorithm of Kubernetes' HorizontalPodAutoscaler.
//!
//! A pod that has no sample, or is still starting, is given whichever value argues against a change.

use flotilla_api::karmada::autoscaling::{Amount, Behavior, Combine, ScalingRules, Source, TargetType};
use flotilla_api::quantity::Quantity;
use jiff::{SignedDuration, Timestamp};

use super::{Spread, divide_up};

const TOLERANCE: f64 = 0.1;
/// For so long after its start, a pod's CPU may be that of warming up.
const WARM_UP: SignedDuration = SignedDuration::from_mins(5);
/// A pod whose readiness last changed within this of its start has never been ready.
const FIRST_READINESS: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    Pending,
    #[default]
    Running,
    /// It has failed, or is being deleted.
    Gone,
}

/// Amounts are in thousandths, here and below.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pod {
    pub phase: Phase,
    pub started: Option<Timestamp>,
    /// Whether it is ready, and since when it has or has not been.
    pub readiness: Option<(bool, Timestamp)>,
    /// Of the metric's resource.
    pub request: Option<i64>,
    pub sample: Option<Sample>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub value: i64,
    /// When the time that it covers began.
    pub since: Timestamp,
}

pub enum Reading {
    /// Of a Resource, ContainerResource or Pods metric.
    Pods(Vec<Pod>),
    /// Of an Object or External metric. `ready` counts pods.
    Whole { value: i64, ready: usize },
}

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    /// The template's.
    pub count: i32,
    pub spread: Spread,
    pub behavior: Option<&'a Behavior>,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub struct Proposal {
    pub count: i32,
    pub current: Amount,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unusable {
    #[error("no ready pod has a sample")]
    NoSamples,
    #[error("a container has no request for this resource: give it one, or use an averageValue")]
    NoRequest,
    #[error("it has no target above zero")]
    NoTarget,
}

/// One value from each member's.
pub fn combine(how: Combine, values: impl Iterator<Item = i64>) -> Option<i64> {
    values.reduce(match how {
        Combine::Sum => i64::saturating_add,
        Combine::Max => i64::max,
    })
}

pub fn propose(source: &Source, reading: &Reading, scene: Scene) -> Result<Proposal, Unusable> {
    match reading {
        Reading::Pods(pods) => of_pods(source, pods, scene),
        Reading::Whole { value, ready } => of_whole(&source.target, *value, *ready, scene),
    }
}

fn of_whole(target: &Amount, value: i64, ready: usize, scene: Scene) -> Result<Proposal, Unusable> {
    let is_average = target.value.is_none() || target.kind == TargetType::AverageValue;
    if let Some(each) = positive(target.average_value).filter(|_| is_average) {
        let pods = scene.spread.pods(scene.count).max(1);
        let needed = value as f64 / each;
        let count = match scene.tolerates(needed / f64::from(pods)) {
            true => scene.count,
            false => divide_up(round_up(needed), scene.spread.copies()),
        };
        let average_value = quantity((value as f64 / f64::from(pods)).ceil());
        return Ok(Proposal { count, current: Amount { average_value, ..Amount::default() } });
    }
    let ratio = value as f64 / positive(target.value).ok_or(Unusable::NoTarget)?;
    let count = if scene.tolerates(ratio) || ready == 0 { scene.count } else { scene.count_for(ratio, ready) };
    Ok(Proposal { count, current: Amount { value: quantity(value as f64), ..Amount::default() } })
}

/// What some pods use and request.
#[derive(Clone, Copy, Default)]
struct Load {
    pods: usize,
    used: f64,
    requested: f64,
}

impl Load {
    fn with(self, other: Self) -> Self {
        Self { pods: self.pods + other.pods, used: self.used + other.used, requested: self.requested + other.requested }
    }

    fn average(self) -> f64 {
        (self.used / self.pods as f64).trunc()
    }

    /// In whole percent, as the status shows it.
    fn utilization(self) -> f64 {
        (self.used * 100.0 / self.requested).trunc()
    }
}

fn of_pods(source: &Source, pods: &[Pod], scene: Scene) -> Result<Proposal, Unusable> {
    let each = positive(source.target.average_value);
    let percent = source.target.average_utilization.filter(|percent| *percent > 0).map(f64::from);
    let target = each.or(percent).ok_or(Unusable::NoTarget)?;
    let [mut measured, mut missing, mut starting] = [Load::default(); 3];
    for pod in pods.iter().filter(|pod| pod.phase != Phase::Gone) {
        let requested = pod.request.or(each.map(|_| 0)).ok_or(Unusable::NoRequest)? as f64;
        let (group, used) = match pod.sample {
            _ if pod.phase == Phase::Pending => (&mut starting, 0),
            None => (&mut missing, 0),
            Some(sample) if source.name == "cpu" && is_warming_up(pod, sample, scene.now) => (&mut starting, 0),
            Some(sample) => (&mut measured, sample.value),
        };
        *group = group.with(Load { pods: 1, used: used as f64, requested });
    }
    if measured.pods == 0 {
        return Err(Unusable::NoSamples);
    } else if each.is_none() && measured.requested <= 0.0 {
        return Err(Unusable::NoRequest);
    }
    let current = Amount {
        average_value: quantity(measured.average()),
        average_utilization: each.is_none().then(|| measured.utilization() as i32),
        ..Amount::default()
    };
    let ratio_of = |load: Load| if each.is_some() { load.average() } else { load.utilization() } / target;
    let first = ratio_of(measured);
    let assumed = if first > 1.0 {
        measured.with(missing).with(starting)
    } else {
        let full = each.map_or(missing.requested * target.max(100.0) / 100.0, |each| each * missing.pods as f64);
        measured.with(Load { used: full, ..missing })
    };
    let ratio = ratio_of(assumed);
    let count = scene.count_for(ratio, assumed.pods);
    let is_guess = assumed.pods > measured.pods;
    let is_backwards =
        if first > 1.0 { ratio < 1.0 || count < scene.count } else { ratio > 1.0 || count > scene.count };
    let stays = scene.tolerates(ratio) || first == 1.0 || is_guess && is_backwards;
    Ok(Proposal { count: if stays { scene.count } else { count }, current })
}

fn is_warming_up(pod: &Pod, sample: Sample, now: Timestamp) -> bool {
    let Some((started, (is_ready, changed))) = pod.started.zip(pod.readiness) else { return true };
    if now.duration_since(started) < WARM_UP {
        !is_ready || sample.since < changed
    } else {
        !is_ready && changed.duration_since(started) < FIRST_READINESS
    }
}

impl Scene<'_> {
    fn tolerates(self, ratio: f64) -> bool {
        let of = |rules: Option<&ScalingRules>| rules.and_then(|it| it.tolerance).map_or(TOLERANCE, Quantity::as_float);
        let down = of(self.behavior.map(|it| &it.scale_down));
        let up = of(self.behavior.map(|it| &it.scale_up));
        (1.0 - down..=1.0 + up).contains(&ratio)
    }

    fn count_for(self, ratio: f64, pods: usize) -> i32 {
        self.spread.count_for_heard(round_up(ratio * pods as f64))
    }
}

/// 1.1 × 50 is a little over 55 in binary, and must not become 56.
fn round_up(pods: f64) -> i32 {
    (pods - 1e-9).ceil().max(0.0) as i32
}

fn positive(amount: Option<Quantity>) -> Option<f64> {
    amount.map(Quantity::millis).filter(|millis| *millis > 0).map(|millis| millis as f64)
}

fn quantity(millis: f64) -> Option<Quantity> {
    Some(Quantity::from_millis(millis as i128))
}
