use flotilla_api::karmada::autoscaling::{Combine, CronFederatedHpa, FederatedHpaSpec, Source};
use flotilla_api::karmada::placement::Strategy;
use jiff::Timestamp;
use rand::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::cron::Setting;
use super::*;

const WHOLE: Spread = Spread::Divided { unheard: 0 };
const HOUR: i64 = 3600;

/// Seconds after a midnight.
fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(20_000 * 24 * HOUR + seconds).unwrap()
}

fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn seeds() -> impl Iterator<Item = (u64, StdRng)> {
    let count = std::env::var("FLOTILLA_SEEDS").map_or(300, |count| count.parse().unwrap());
    (0..count).map(|seed| (seed, StdRng::seed_from_u64(seed)))
}

/// An old, ready pod that requests 100.
fn using(value: i64) -> Pod {
    let (started, sample) = (Some(at(-HOUR)), Some(Sample { value, since: at(-30) }));
    Pod { phase: Phase::Running, started, readiness: Some((true, at(-HOUR))), request: Some(100), sample }
}

fn by_cpu(pods: &[Pod], count: i32, spread: Spread) -> Result<i32, Unusable> {
    let source: Source = typed(json!({"name": "cpu", "target": {"averageUtilization": 50}}));
    Ok(propose(&source, &Reading::Pods(pods.into()), Scene { count, spread, behavior: None, now: at(0) })?.count)
}

#[test]
fn pods_that_are_missing_or_starting_argue_against_a_change() {
    let missing = Pod { sample: None, ..using(0) };
    let pending = Pod { phase: Phase::Pending, ..missing };
    let warming = Pod { started: Some(at(-60)), readiness: Some((true, at(-10))), ..using(900) };
    let never_ready = Pod { readiness: Some((false, at(-HOUR))), ..using(900) };
    let was_ready = Pod { readiness: Some((false, at(-60))), ..using(300) };
    for (case, pods, expected) in [
        ("double", vec![using(100); 3], Ok(6)),
        ("half", vec![using(25); 4], Ok(2)),
        ("tolerated", vec![using(55); 10], Ok(10)),
        ("just beyond", vec![using(56); 10], Ok(12)),
        ("missing is idle on the way up", vec![using(200), missing], Ok(4)),
        ("missing is full on the way down", vec![using(0), using(0), using(0), missing], Ok(2)),
        ("a guess does not turn up into down", vec![using(60), missing, missing], Ok(3)),
        ("nor down into up", vec![using(40), missing], Ok(2)),
        ("pending is idle on the way up", vec![using(100), pending], Ok(2)),
        ("warming up", vec![using(100), warming], Ok(2)),
        ("never ready", vec![using(100), never_ready], Ok(2)),
        ("unready under load", vec![using(100), was_ready], Ok(8)),
        ("deleted", vec![using(150), Pod { phase: Phase::Gone, ..using(900) }], Ok(3)),
        ("no samples", vec![missing, pending], Err(Unusable::NoSamples)),
        ("no request", vec![using(1), Pod { request: None, ..using(1) }], Err(Unusable::NoRequest)),
    ] {
        assert_eq!(by_cpu(&pods, pods.len() as i32, WHOLE), expected, "{case}");
    }
}

#[test]
fn the_pods_of_copies_and_of_silent_members_are_counted_once() {
    assert_eq!(by_cpu(&[using(100); 6], 2, Spread::Duplicated { copies: 3, heard: 3 }), Ok(4));
    assert_eq!(by_cpu(&[using(100); 4], 2, Spread::Duplicated { copies: 3, heard: 2 }), Ok(4));
    assert_eq!(by_cpu(&[using(100); 2], 5, Spread::Divided { unheard: 3 }), Ok(7));
    assert_eq!([Combine::Max, Combine::Sum].map(|how| combine(how, [30, 29].into_iter())), [Some(30), Some(59)]);
}

#[test]
fn a_value_for_the_whole_fleet_meets_its_target_or_its_tolerance() {
    let strict = typed(json!({"scaleUp": {"tolerance": "0.01"}}));
    for (target, value, spread, behavior, expected) in [
        (json!({"averageValue": 10}), 95, WHOLE, None, 10),
        (json!({"averageValue": 10}), 95, Spread::Divided { unheard: 2 }, None, 10),
        (json!({"averageValue": 10}), 95, Spread::Duplicated { copies: 3, heard: 1 }, None, 4),
        (json!({"averageValue": 10}), 42, WHOLE, None, 4),
        (json!({"averageValue": 10}), 42, WHOLE, Some(&strict), 5),
        (json!({"averageValue": 10}), -5, WHOLE, None, 0),
        (json!({"averageValue": "1m"}), i64::MAX / 1000, WHOLE, None, i32::MAX),
        (json!({"value": 10}), 20, WHOLE, None, 6),
    ] {
        let (source, reading) = (typed(json!({"target": target})), Reading::Whole { value: value * 1000, ready: 3 });
        let proposal = propose(&source, &reading, Scene { count: 4, spread, behavior, now: at(0) });
        assert_eq!(proposal.unwrap().count, expected, "{target} {value} {spread:?}");
    }
}

fn spec(behavior: Value) -> FederatedHpaSpec {
    typed(json!({"minReplicas": 4, "maxReplicas": 40, "behavior": behavior}))
}

/// One decision, written.
fn step(spec: &FederatedHpaSpec, count: i32, copies: i32, advice: Advice, history: &mut History, now: i64) -> i32 {
    let decided = decide(spec, count, copies, advice, history, at(now)).count;
    if decided != count {
        history.note_change(count, decided, at(now));
    }
    decided
}

#[test]
fn bounds_windows_and_policies_shape_a_run_of_advice() {
    let policy = |kind, value| json!({"type": kind, "value": value, "periodSeconds": 120});
    let both = json!([policy("Pods", 4), policy("Percent", 10)]);
    let down =
        |select| json!({"scaleDown": {"stabilizationWindowSeconds": 0, "selectPolicy": select, "policies": both}});
    let window = |side: &str| json!({side: {"stabilizationWindowSeconds": 100}});
    // A minute apart. A negative advice is incomplete.
    for (behavior, copies, start, advised, expected) in [
        (json!(null), 1, 5, [99, 99, 99, 99], [10, 20, 40, 40]),
        (json!(null), 1, 9, [1, 1, 1, 1], [9, 9, 9, 9]),
        (json!(null), 1, 90, [-1, -1, -1, -1], [40, 40, 40, 40]),
        (json!(null), 3, 1, [1, 99, 99, 99], [2, 4, 8, 13]),
        (window("scaleDown"), 1, 20, [10, 12, 5, 1], [20, 20, 12, 5]),
        (window("scaleDown"), 1, 20, [5, -5, 5, 5], [20, 20, 20, 5]),
        (window("scaleDown"), 1, 20, [-5, -30, -5, -5], [20, 30, 30, 30]),
        (window("scaleUp"), 1, 5, [30, 20, 25, 25], [5, 5, 20, 25]),
        (down("Max"), 1, 20, [1, 1, 1, 1], [16, 16, 12, 12]),
        (down("Min"), 1, 20, [1, 1, 1, 1], [18, 18, 16, 16]),
        (down("Max"), 2, 10, [1, 1, 1, 1], [8, 8, 6, 6]),
        (down("Disabled"), 1, 20, [1, 1, 1, 1], [20, 20, 20, 20]),
        (json!({"scaleUp": {"policies": [policy("Percent", 50)]}}), 1, 5, [6, 99, 99, 99], [6, 8, 9, 12]),
    ] {
        let (spec, mut history, mut count) = (spec(behavior), History::new(start, None, at(0)), start);
        let counts = [0, 1, 2, 3].map(|minute| {
            let advised: i32 = advised[minute];
            let advice = Advice { count: Some(advised.abs()), is_complete: advised > 0 };
            count = step(&spec, count, copies, advice, &mut history, minute as i64 * 60);
            count
        });
        assert_eq!(counts, expected, "{:?} {advised:?}", spec.behavior);
    }
}

#[test]
fn neither_silence_nor_a_new_leader_lets_a_count_fall_sooner_or_faster() {
    let mut falls = 0;
    for (seed, mut rng) in seeds() {
        let (window, period, pods) = (rng.random_range(0..120), rng.random_range(1..120), rng.random_range(3..9));
        let policies = [json!({"type": "Pods", "value": pods, "periodSeconds": period})];
        let spec = spec(json!({"scaleDown": {"stabilizationWindowSeconds": window, "policies": policies}}));
        let (copies, mut count, mut last_scaled) = (rng.random_range(1..4), 10, None);
        let mut history = History::new(count, None, at(0));
        let mut past = Vec::<(i64, Advice, i32)>::new();
        for now in (0..100).map(|turn| turn * 15) {
            if rng.random_bool(0.05) {
                history = History::new(count, last_scaled, at(now));
            }
            let advice = Advice { count: Some(rng.random_range(0..30)), is_complete: rng.random_bool(0.95) };
            past.push((now, advice, count));
            let decided = step(&spec, count, copies, advice, &mut history, now);
            assert!((4..=40).contains(&(decided * copies)), "seed {seed}");
            if decided < count {
                falls += 1;
                let mut held = past.iter().filter(|(then, ..)| now - then < window.max(1));
                assert!(held.all(|(_, it, _)| it.is_complete && it.count <= Some(decided)), "seed {seed} at {now}");
                let (.., start) = past.iter().find(|(then, ..)| now - then < period).unwrap();
                assert!((start - decided) * copies <= pods, "seed {seed} at {now}");
            }
            last_scaled = history.last_change().or(last_scaled);
            count = decided;
        }
    }
    assert!(falls > 100, "{falls}");
}

#[test]
fn a_steady_load_brings_the_count_to_rest() {
    for (seed, mut rng) in seeds() {
        let (load, copies, mut count) = (rng.random_range(0..3000), rng.random_range(1..4), rng.random_range(1..50));
        let (spec, mut history, mut counts) = (spec(json!(null)), History::new(count, None, at(0)), Vec::new());
        for minute in 0..40 {
            let pods = vec![using(load / i64::from(count * copies)); (count * copies) as usize];
            let advised = by_cpu(&pods, count, Spread::Duplicated { copies, heard: copies }).ok();
            count = step(&spec, count, copies, Advice { count: advised, is_complete: true }, &mut history, minute * 60);
            counts.push(count);
        }
        assert!(counts[25..].iter().all(|earlier| *earlier == count), "seed {seed}: {counts:?}");
        assert!(load / i64::from(count * copies) <= 55 || count == 40 / copies, "seed {seed}: {counts:?}");
    }
}

fn timetable(rules: Value) -> CronFederatedHpa {
    typed(json!({"metadata": {"generation": 1, "creationTimestamp": at(0)}, "spec": {"rules": rules}}))
}

#[test]
fn a_rule_fires_once_unless_it_is_suspended_edited_or_impossible() {
    let rule = json!({"name": "day", "schedule": "0 9 * * *", "timeZone": "Asia/Tokyo", "targetMinReplicas": 5});
    let (mut cron, bounds) = (timetable(json!([rule])), |least, most| Setting::Bounds { least, most });
    let early = cron::plan(&cron, Ok(bounds(1, 9)), at(HOUR));
    assert_eq!((early.setting, early.next), (None, Some(at(24 * HOUR))));
    cron.status = early.status;

    let late = |cron: &CronFederatedHpa, target| cron::plan(cron, target, at(50 * HOUR));
    let fired = late(&cron, Ok(bounds(1, 9)));
    assert_eq!((fired.setting, fired.fired.len()), (Some(bounds(5, 9)), 1));
    assert_eq!(fired.status.execution_histories[0].successful_executions[0].schedule_time, at(48 * HOUR).to_string());
    for target in [Ok(bounds(1, 4)), Err("no such object".into())] {
        let failed = late(&cron, target);
        assert_eq!((failed.setting, failed.status.execution_histories[0].failed_executions.len()), (None, 1));
    }
    let [mut suspended, mut edited] = [cron.clone(), cron];
    suspended.spec.rules[0].suspend = Some(true);
    edited.spec.rules[0].schedule = "0 10 * * *".into();
    for (cron, next) in [(suspended, None), (edited, Some(at(73 * HOUR)))] {
        let plan = late(&cron, Ok(bounds(1, 9)));
        assert_eq!((plan.setting, plan.next), (None, next));
    }
}

#[test]
fn after_any_outage_the_target_is_as_if_no_firing_had_been_missed() {
    for (seed, mut rng) in seeds() {
        let every = [(); 3].map(|()| [2, 3, 5, 6, 15, 20][rng.random_range(0..6)]);
        let rule = |n: usize| json!({"name": n.to_string(), "schedule": format!("*/{} * * * *", every[n]), "targetReplicas": n});
        let (mut cron, mut setting, mut now) = (timetable(json!([0, 1, 2].map(rule))), Setting::Count(9), 0);
        for _ in 0..10 {
            now += rng.random_range(1..1000);
            let plan = cron::plan(&cron, Ok(setting), at(now));
            setting = plan.setting.unwrap_or(setting);
            cron.status = plan.status;
            let last = (0..3).map(|n| (now / 60 / every[n] * every[n], n)).filter(|(minute, _)| *minute > 0).max();
            assert_eq!(setting, Setting::Count(last.map_or(9, |(_, n)| n as i32)), "seed {seed} at {now}");
            let again = cron::plan(&cron, Ok(setting), at(now));
            assert_eq!((again.setting, &again.status), (None, &cron.status), "seed {seed}");
            assert!(cron.status.execution_histories.iter().all(|it| it.successful_executions.len() <= 3));
        }
    }
}

#[test]
fn a_template_follows_its_copies_but_not_into_silence_or_out_of_a_cluster() {
    use Strategy::{Aggregated, Duplicated, StaticWeight};
    for (count, strategy, parts, has_leavers, expected) in [
        (4, StaticWeight, [(2, Some(3)), (2, Some(3))], false, Some(6)),
        (10, StaticWeight, [(5, Some(3)), (5, Some(3))], false, Some(6)),
        (6, StaticWeight, [(3, Some(5)), (3, Some(1))], false, None),
        (6, StaticWeight, [(3, Some(3)), (3, None)], false, None),
        (6, StaticWeight, [(3, Some(8)), (3, None)], false, Some(8)),
        (6, StaticWeight, [(3, Some(1)), (3, Some(1))], true, None),
        (9, StaticWeight, [(3, Some(1)), (3, Some(1))], false, None),
        (20, StaticWeight, [(18, Some(1)), (2, Some(1))], false, Some(10)),
        (10, Aggregated, [(7, Some(2)), (3, Some(2))], false, Some(8)),
        (0, StaticWeight, [(0, Some(2)), (0, Some(2))], false, None),
        (4, Duplicated, [(2, Some(3)), (2, Some(3))], false, None),
    ] {
        let parts = parts.map(|(share, reported)| sync::Part { share, reported });
        assert_eq!(sync::total(count, strategy, &parts, has_leavers), expected, "{count} {parts:?}");
    }
}
