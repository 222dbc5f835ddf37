//! Leaves a copy's replica count to the member's autoscaler, whatever the kind.
//!
//! An autoscaler writes through the `scale` subresource, and so leaves its name and the field's path in
//! `managedFields`. That trace outlives the autoscaler, so it yields whenever the hub asks for a new count.

use flotilla_api::json::Json;
use flotilla_api::karmada::work::AT_LEAST;
use flotilla_api::time;
use flotilla_api::well_known::RETAIN_REPLICAS;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::ownership;

/// The annotation on a manifest whose HorizontalPodAutoscaler goes to the same cluster. It holds the template's
/// count, [`NO_COUNT`] or [`LEFT_OVER`].
pub const AUTOSCALED: &str = "flotilla.io/autoscaled";
/// The template leaves its count out.
pub const NO_COUNT: &str = "unset";
/// And its autoscaler has gone. The copy keeps the count that it was left with, until the template has one.
pub const LEFT_OVER: &str = "left-over";
/// On a copy that an autoscaler has scaled, the count that the hub asked for at the time.
const HUB_REPLICAS: &str = "flotilla.io/hub-replicas";
/// On a copy, when its autoscaler went. A write of that one's may still be on its way, and is undone.
const LEFT: &str = "flotilla.io/autoscaler-left";
/// An autoscaler reads its metrics before it writes, and a slow adapter can take this long.
const LAST_WRITE: SignedDuration = SignedDuration::from_secs(60);
/// On a copy that has taken over an autoscaler's replicas, `ASKED/RUNNING`. It runs so many until the hub asks for
/// another count, or an autoscaler here does.
const CARRIED: &str = "flotilla.io/carried-replicas";
/// In a reflected status, `true` if the copy's count is not the hub's.
const REFLECTED: &str = "autoscaled";

/// Whether a manifest leaves its count to the member.
pub fn is_autoscaled(manifest: &Value) -> bool {
    manifest.label(RETAIN_REPLICAS).map_or(manifest.annotation(AUTOSCALED).is_some(), |value| value == "true")
}

/// Whether an autoscaler or a move has, or has had, a say in the count of a manifest or a copy.
pub fn has_a_trace(object: &Value) -> bool {
    object.label(RETAIN_REPLICAS).is_some()
        || [AUTOSCALED, AT_LEAST, CARRIED, HUB_REPLICAS].iter().any(|mark| object.annotation(mark).is_some())
        || ownership::other_managers(object).any(is_autoscaler)
}

pub fn reflect(status: &mut Value, live: &Value) {
    if ownership::other_managers(live).any(is_autoscaler) || live.annotation(CARRIED).is_some() {
        status.set(&[REFLECTED], true);
    }
}

pub fn unreflect(status: &mut Value) {
    status.unset(&[REFLECTED]);
}

pub fn is_reflected(status: &Value) -> bool {
    status[REFLECTED] == true
}

pub fn prepare(desired: &mut Value, path: &[&str]) {
    if let Some(asked) = desired.at(path).as_i64() {
        raise(desired, path, asked, None);
    }
}

/// To what a move needs now, or to what one has left it with.
fn raise(desired: &mut Value, path: &[&str], asked: i64, carried: Option<&str>) {
    let least = desired.annotation(AT_LEAST).or(carried).and_then(|count| count.parse::<i64>().ok());
    if let Some(least) = least.filter(|least| asked != 0 && desired.at(path).as_i64() < Some(*least)) {
        desired.set(path, least);
        desired.set(&["metadata", "annotations", CARRIED], format!("{asked}/{least}"));
    }
}

pub fn retain(desired: &mut Value, live: &Value, usual_path: &[&str], now: Timestamp) {
    let scaled = ownership::other_managers(live).filter(|entry| is_autoscaler(entry)).find_map(ownership::only_field);
    let path = scaled.as_deref().unwrap_or(usual_path);
    let (Some(asked), Some(running)) = (desired.at(path).as_i64(), live.at(path).as_i64()) else { return };
    let is_new_count = live.annotation(HUB_REPLICAS).is_some_and(|count| count != asked.to_string());
    let case = Case {
        asked,
        running,
        wanted: desired.annotation(AUTOSCALED),
        before: live.annotation(AUTOSCALED),
        label: desired.label(RETAIN_REPLICAS),
        is_scaled: scaled.is_some(),
        is_moved: scaled.is_some() && running != asked && !is_new_count,
        left: live.annotation(LEFT).and_then(time::parse).filter(|left| now.duration_since(*left) <= LAST_WRITE),
    };
    let (stays, marks) = (case.count_stays(), case.marks(now));
    for (mark, value) in marks.into_iter().filter(|(_, value)| value.is_some()) {
        desired.set(&["metadata", "annotations", mark], value);
    }
    if stays {
        desired.set(path, running);
    }
    let carried = live.annotation(CARRIED).and_then(|text| text.strip_prefix(&format!("{asked}/")));
    let is_ours = scaled.is_none() && !is_autoscaled(desired);
    raise(desired, path, asked, carried.filter(|_| is_ours));
}

/// What a manifest and its copy say about the count.
struct Case<'a> {
    asked: i64,
    running: i64,
    /// [`AUTOSCALED`] in the manifest, and on the copy.
    wanted: Option<&'a str>,
    before: Option<&'a str>,
    /// The manifest's [`RETAIN_REPLICAS`].
    label: Option<&'a str>,
    /// An autoscaler has left its trace.
    is_scaled: bool,
    /// It has also changed the count, since the hub last did.
    is_moved: bool,
    /// When the hub's autoscaler went, if its last write may still come.
    left: Option<Timestamp>,
}

impl Case<'_> {
    fn count_stays(&self) -> bool {
        match self.label {
            Some(label) => label == "true",
            // At zero an HPA is off, so only the hub can take a workload there or bring it back.
            None if is_count_due(self.wanted, self.before) || self.asked == 0 => false,
            None => self.wanted.is_some() && self.running != 0 || self.is_moved && self.left.is_none(),
        }
    }

    /// What the copy must remember for the next look.
    fn marks(&self, now: Timestamp) -> [(&'static str, Option<String>); 3] {
        let is_wanted = self.wanted.is_some();
        // Under the label the count cannot apply yet, so the copy goes on saying that it is due.
        let due = self.before.filter(|_| !is_wanted && self.label == Some("true"));
        let still_left = self.left.filter(|_| !self.is_moved);
        let left = self.before.map(|_| now).or(still_left).filter(|_| !is_wanted && self.label.is_none());
        // An apply of the count that already runs leaves the trace, so the next count must be known for a new one.
        let is_followed = left.is_some() || self.is_scaled && (!is_wanted || self.running == 0);
        [
            (AUTOSCALED, due.map(str::to_owned)),
            (LEFT, left.map(time::format)),
            (HUB_REPLICAS, is_followed.then(|| self.asked.to_string())),
        ]
    }
}

/// Whether the autoscaler has gone, or someone has set a count on the hub. As in one cluster, that count applies once, and
/// an autoscaler goes on from there.
fn is_count_due(now: Option<&str>, before: Option<&str>) -> bool {
    match (before, now.map(str::parse::<i64>)) {
        (Some(_), None) => true,
        (Some(NO_COUNT | LEFT_OVER), Some(Ok(now))) => now != 1,
        (Some(before), Some(Ok(now))) => before.parse().is_ok_and(|before: i64| before != now),
        (None, _) | (_, Some(Err(_))) => false,
    }
}

/// `kubectl scale` uses the subresource too, but that is an edit by hand.
fn is_autoscaler(entry: &Value) -> bool {
    entry["subresource"] == "scale" && !entry.text(&["manager"]).starts_with("kubectl")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;
    const REPLICAS: [&str; 2] = ["spec", "replicas"];

    /// A copy, and who owns its count as a member records it.
    struct Member {
        live: Value,
        manifest: Value,
        now: Timestamp,
        trace: Option<Value>,
    }

    impl Member {
        fn new() -> Self {
            let manifest = json!({"spec": {"replicas": 3}});
            Self { live: manifest.clone(), manifest, now: NOW, trace: None }
        }

        fn count(&self) -> i64 {
            self.live.at(&REPLICAS).as_i64().unwrap()
        }

        fn send(&mut self, asked: i64, has_autoscaler: bool, is_labelled: bool) -> i64 {
            self.manifest = json!({"spec": {"replicas": asked}});
            self.manifest.set(&["metadata", "annotations", AUTOSCALED], has_autoscaler.then(|| asked.to_string()));
            self.manifest.set(&["metadata", "labels", RETAIN_REPLICAS], is_labelled.then_some("true"));
            self.look()
        }

        fn scale(&mut self, count: i64, seconds_later: i64) -> i64 {
            self.now += SignedDuration::from_secs(seconds_later);
            let fields = json!({"f:spec": {"f:replicas": {}}});
            self.trace = Some(json!({"manager": "hpa", "subresource": "scale", "fieldsV1": fields}));
            self.live.set(&REPLICAS, count);
            self.look()
        }

        fn look(&mut self) -> i64 {
            self.live.set(&["metadata", "managedFields"], Value::from_iter(self.trace.clone()));
            let mut desired = self.manifest.clone();
            retain(&mut desired, &self.live, &REPLICAS, self.now);
            self.trace.take_if(|_| desired.at(&REPLICAS) != self.live.at(&REPLICAS));
            self.live = desired;
            self.count()
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_hubs_count_applies_whatever_came_before(
            steps in prop::collection::vec((0..4i64, any::<[bool; 4]>()), 0..8),
            last in 0..4i64,
        ) {
            let (mut member, mut asked, mut is_due) = (Member::new(), 3, false);
            for (count, [is_scaled, has_autoscaler, is_labelled, looks_again]) in steps {
                let runs = if is_scaled {
                    member.scale(count, 25)
                } else {
                    (asked, is_due) = (count, has_autoscaler || is_due && is_labelled);
                    member.send(count, has_autoscaler, is_labelled)
                };
                prop_assert!(!looks_again || member.look() == runs, "a second look changed the count");
            }
            let runs = member.send(last, false, false);
            prop_assert!(runs == last || !is_due && last == asked, "{runs} run");
        }
    }

    #[test]
    fn the_last_write_of_a_deleted_autoscaler_is_undone_and_a_new_autoscalers_stays() {
        for (at, is_rescaled, expected) in [(1, false, 3), (1, true, 2), (61, false, 7)] {
            let mut member = Member::new();
            member.send(3, true, false);
            assert_eq!([member.scale(5, 0), member.send(3, false, false)], [5, 3]);
            if is_rescaled {
                member.send(2, false, false);
            }
            assert_eq!([member.scale(7, at), member.scale(8, at)], [expected, 8], "{at} {is_rescaled}");
        }
    }

    #[test]
    fn an_autoscalers_count_stays_until_the_hub_asks_for_another() {
        let hpa = ("kube-controller-manager", "scale");
        for ((manager, subresource), label, before, asked, expected) in [
            (hpa, None, None, 2, 7),
            (hpa, None, Some("2"), 2, 7),
            (hpa, None, Some("2"), 3, 3),
            (hpa, None, None, 0, 0),
            (hpa, Some("false"), None, 2, 2),
            (hpa, Some("true"), Some("2"), 3, 7),
            (("kubectl", "scale"), None, None, 2, 2),
            (("helm", ""), None, None, 2, 2),
            (("helm", ""), Some("true"), None, 2, 7),
        ] {
            let entry = json!({"manager": manager, "subresource": subresource, "fieldsV1": {"f:spec": {"f:size": {}}}});
            let mut live = json!({"metadata": {"managedFields": [entry]}, "spec": {"size": 7}});
            live.set(&["metadata", "annotations", HUB_REPLICAS], before);
            let mut desired = json!({"spec": {"size": asked}});
            desired.set(&["metadata", "labels", RETAIN_REPLICAS], label);
            retain(&mut desired, &live, &["spec", "size"], NOW);
            assert_eq!(desired["spec"]["size"], expected, "{manager} {label:?} {before:?} {asked}");
        }
    }

    #[test]
    fn beside_the_hubs_own_autoscaler_its_count_applies_when_it_is_set_or_the_autoscaler_goes() {
        for (before, now, expected) in [
            (Some("3"), Some("3"), 7),
            (Some("2"), Some("3"), 3),
            (Some(NO_COUNT), Some("3"), 3),
            (Some("2"), Some(NO_COUNT), 7),
            (Some(NO_COUNT), Some("1"), 7),
            (Some(NO_COUNT), Some(LEFT_OVER), 7),
            (Some(LEFT_OVER), None, 3),
            (Some("true"), Some("3"), 7),
            (None, Some("3"), 7),
            (Some("3"), None, 3),
        ] {
            let entry = json!({"manager": "hpa", "subresource": "scale", "fieldsV1": {"f:spec": {"f:replicas": {}}}});
            let mut live = json!({"metadata": {"managedFields": [entry]}, "spec": {"replicas": 7}});
            let mut desired = json!({"spec": {"replicas": 3}});
            live.set(&["metadata", "annotations", AUTOSCALED], before);
            desired.set(&["metadata", "annotations", AUTOSCALED], now);
            retain(&mut desired, &live, &REPLICAS, NOW);
            assert_eq!(desired["spec"]["replicas"], expected, "{before:?} {now:?}");
        }
    }

    #[test]
    fn replicas_that_were_taken_over_stay_until_the_hub_asks_for_another_count() {
        let path = ["spec", "replicas"];
        let manifest = |asked: i64, least: Option<&str>| {
            let mut manifest = json!({"spec": {"replicas": asked}});
            manifest.set(&["metadata", "annotations", AT_LEAST], least);
            manifest
        };
        let mut live = manifest(4, Some("9"));
        prepare(&mut live, &path);
        for (asked, least, expected) in [(4, Some("9"), 9), (4, None, 9), (4, None, 9), (5, None, 5), (4, None, 4)] {
            let mut desired = manifest(asked, least);
            retain(&mut desired, &live, &path, NOW);
            assert_eq!(desired["spec"]["replicas"], expected, "{asked} {least:?}");
            live = desired;
        }
    }
}
