//! Percentages, failure budgets, automatic undo and windows, over fleets of up to a thousand sites.

use flotilla_api::karmada::rollout::{Phase, Rollout, RolloutStatus, Setback};
use flotilla_api::karmada::window;
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, from_value, json};

use super::{Facts, Plan, Report, Site, plan};

const HOUR: i64 = 3600;
const PAST_DEADLINE: i64 = 601;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Is {
    Fine,
    /// The new revision never becomes healthy there.
    Broken,
    Down,
    Gone,
}

/// Site `n` is `n % 12` hours ahead of UTC. It is midnight there, and revision 2 is about to replace revision 1.
struct Fleet {
    terms: Rollout,
    status: RolloutStatus,
    sites: Vec<Is>,
    /// How many of them, from the first on, are in the stage `canary`. The rest are in `prod`.
    canaries: usize,
    revision: i64,
    now: i64,
    wake: Option<i64>,
    undo_obstacle: Option<&'static str>,
}

impl Fleet {
    fn new(sites: Vec<Is>, canaries: usize, prod: Value, rest: Value) -> Self {
        let mut terms = json!({"stages": [{"name": "canary"}, prod]});
        terms["stages"][1]["name"] = "prod".into();
        json_patch::merge(&mut terms, &rest);
        let mut fleet = Self {
            terms: from_value(terms).unwrap(),
            status: RolloutStatus::default(),
            sites,
            canaries,
            revision: 1,
            now: 24 * HOUR,
            wake: None,
            undo_obstacle: None,
        };
        fleet.status = fleet.plan(&fleet.status, &[]).status;
        assert_eq!(fleet.status.phase, Phase::Complete);
        fleet.revision = 2;
        fleet
    }

    fn plan(&self, status: &RolloutStatus, running: &[usize]) -> Plan {
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(self.now);
        let opening = |hours: usize| {
            let zone = flotilla_api::time::zone(&format!("Etc/GMT-{hours}")).unwrap();
            window::opening(&self.terms.windows, &zone, now)
        };
        let openings = Vec::from_iter((0..12).filter(|_| !self.terms.windows.is_empty()).map(opening));
        let site = |(n, is): (usize, &Is)| Site {
            traffic: Default::default(),
            name: format!("{n:04}"),
            stage: if n < self.canaries { "canary" } else { "prod" }.into(),
            is_affected: self.revision > 1,
            obstacle: (*is == Is::Down).then(|| "it is down".into()),
            is_down: *is == Is::Down,
            window: openings.get(n % 12).copied().map(Ok),
            report: match is {
                Is::Fine if running.binary_search(&n).is_ok() => Report::Healthy,
                _ => Report::NotHealthy("it is sick".into()),
            },
        };
        let sites = Vec::from_iter(self.sites.iter().enumerate().filter(|(_, is)| **is != Is::Gone).map(site));
        let facts = Facts {
            terms: &self.terms,
            revision: self.revision,
            is_edit: true,
            sites: &sites,
            exposed: &[],
            undo_obstacle: self.undo_obstacle,
            now,
            leading_since: Timestamp::UNIX_EPOCH,
        };
        plan(from_value(json!(status)).unwrap(), &facts)
    }

    fn updated(&self) -> Vec<usize> {
        let updated = self.status.clusters.iter().filter(|one| one.revision == 2);
        updated.map(|one| one.name.parse().unwrap()).collect()
    }

    /// The sites run what the last turn gave them. Returns how many have the new revision afterwards.
    fn turn(&mut self, seconds: i64) -> usize {
        self.now += seconds;
        let running = self.updated();
        let Plan { status, wake } = self.plan(&self.status, &running);
        assert_eq!(self.plan(&status, &running).status, status, "planning again changed it");
        self.status = status;
        self.wake = wake.map(|wake| wake.as_second() - self.now);
        assert!(self.wake.is_none_or(|wait| wait > 0));
        self.updated().len()
    }

    /// Takes turns, as the hub's timer would, until time alone changes nothing.
    fn settle(&mut self) -> Phase {
        loop {
            let before = self.status.clone();
            self.turn(0);
            match self.wake {
                _ if self.status != before => {}
                Some(wait) => self.now += wait,
                None => return self.status.phase,
            }
        }
    }
}

fn sites(runs: &[(usize, Is)]) -> Vec<Is> {
    runs.iter().flat_map(|(count, is)| vec![*is; *count]).collect()
}

fn nights() -> Value {
    json!({"windows": [{"start": "02:00", "end": "04:00"}]})
}

#[test]
fn a_thousand_sites_go_a_tenth_at_a_time() {
    let mut fleet = Fleet::new(vec![Is::Fine; 1001], 1, json!({"maxInFlight": "10%"}), json!({}));
    let waves = Vec::from_iter((0..11).map(|_| fleet.turn(1)));
    assert_eq!(waves, Vec::from_iter((0..11).map(|wave| 1 + 100 * wave)));
    assert_eq!((fleet.turn(1), fleet.status.phase), (1001, Phase::Complete));
    assert_eq!(Fleet::new(vec![Is::Fine; 5], 0, json!({"maxInFlight": "10%"}), json!({})).turn(1), 1);
}

#[test]
fn a_stage_passes_within_its_budget_and_never_without_a_healthy_cluster() {
    use Is::{Broken, Down, Fine};
    for (fleet, budget, phase, updated) in [
        (&[(2, Broken), (18, Fine)][..], json!("10%"), Phase::Complete, 20),
        (&[(3, Broken), (17, Fine)], json!("10%"), Phase::Failed, 3),
        (&[(1, Broken), (8, Fine)], json!("10%"), Phase::Failed, 1),
        (&[(1, Broken), (1, Down), (3, Fine)], json!(2), Phase::Complete, 5),
        (&[(1, Broken), (2, Down), (3, Fine)], json!(2), Phase::Progressing, 4),
        (&[(1, Down), (3, Fine)], json!(null), Phase::Progressing, 3),
        (&[(3, Broken)], json!(5), Phase::Failed, 3),
        (&[(1, Broken), (1, Down)], json!(5), Phase::Progressing, 1),
    ] {
        let mut run = Fleet::new(sites(fleet), 0, json!({"maxFailures": budget}), json!({}));
        assert_eq!((run.settle(), run.updated().len()), (phase, updated), "{fleet:?} {budget}");
        assert_eq!(run.status.message.ends_with("though 2 did not prove it"), phase == Phase::Complete);
    }
}

#[test]
fn a_failed_cluster_that_is_failed_over_gives_none_of_the_budget_back() {
    let mut fleet = Fleet::new(sites(&[(2, Is::Broken), (3, Is::Fine)]), 0, json!({"maxFailures": 1}), json!({}));
    fleet.turn(0);
    fleet.sites[0] = Is::Gone;
    assert_eq!((fleet.turn(1), fleet.status.phase), (1, Phase::Progressing));
    assert_eq!(fleet.settle(), Phase::Failed);
    assert!(fleet.status.message.starts_with("2 clusters of stage prod have failed, and 1 may"));
    fleet.status.resume();
    assert_eq!(fleet.settle(), Phase::Complete);
}

#[test]
fn a_revision_undoes_itself_only_on_evidence_and_only_if_the_way_back_is_safe() {
    type Twist = fn(&mut Fleet);
    let blip: Twist = |fleet| {
        fleet.sites[0] = Is::Down;
        fleet.turn(590);
        fleet.sites[0] = Is::Broken;
    };
    let twists: [(Twist, Phase, &str); 7] = [
        (|_| {}, Phase::Undone, "to run 1, since 0000 was not healthy within 600 s"),
        (|fleet| fleet.terms.auto_undo = false, Phase::Failed, "0000 was not healthy"),
        (|fleet| fleet.sites[0] = Is::Down, Phase::Failed, "says nothing against the revision"),
        (|fleet| fleet.sites[0] = Is::Gone, Phase::Failed, "says nothing against the revision"),
        (blip, Phase::Failed, "says nothing against the revision"),
        (|fleet| fleet.status.pause(), Phase::Failed, "since it is paused"),
        (|fleet| fleet.undo_obstacle = Some("its Secret is gone"), Phase::Failed, "since its Secret is gone"),
    ];
    for (twist, phase, words) in twists {
        let mut fleet = Fleet::new(vec![Is::Broken, Is::Fine], 1, json!({}), json!({"autoUndo": true}));
        fleet.turn(0);
        twist(&mut fleet);
        fleet.turn(PAST_DEADLINE);
        assert!(fleet.status.phase == phase && fleet.status.message.contains(words), "{:?}", fleet.status);
        assert!(phase != Phase::Undone || fleet.updated().is_empty());
    }
}

#[test]
fn a_cluster_waits_for_its_own_window_but_an_undo_does_not() {
    let mut terms = nights();
    terms["autoUndo"] = true.into();
    let mut fleet = Fleet::new(vec![Is::Broken, Is::Fine], 0, json!({"maxInFlight": 9}), terms);
    assert_eq!((fleet.turn(0), fleet.status.phase, fleet.wake), (0, Phase::AwaitingWindow, Some(HOUR)));
    assert_eq!(fleet.status.message, "stage prod waits for the window of 0001, which opens at 1970-01-02T01:00:00Z");
    assert_eq!(fleet.status.clusters[0].window_opens_at.as_deref(), Some("1970-01-02T02:00:00Z"));
    assert_eq!((fleet.turn(HOUR), fleet.updated()), (1, vec![1]));
    assert_eq!(fleet.turn(3 * HOUR - 1), 2);
    assert_eq!((fleet.turn(PAST_DEADLINE), fleet.status.phase), (0, Phase::Undone));
    assert_eq!(Fleet::new(vec![Is::Fine], 0, json!({"ignoreWindows": true}), nights()).turn(0), 1);
}

#[test]
fn a_cluster_that_was_passed_over_still_waits_for_its_window_when_it_returns() {
    let mut fleet = Fleet::new(vec![Is::Down, Is::Fine], 0, json!({"maxFailures": 1}), nights());
    fleet.turn(HOUR);
    assert_eq!((fleet.turn(HOUR), fleet.status.phase), (1, Phase::Progressing));
    assert_eq!(fleet.status.passed_stages, ["prod"]);
    fleet.sites[0] = Is::Fine;
    assert_eq!((fleet.turn(10 * HOUR), fleet.status.phase), (1, Phase::AwaitingWindow));
    assert_eq!(fleet.settle(), Phase::Complete);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 150, ..ProptestConfig::default() })]

    #[test]
    fn no_history_passes_a_limit_a_budget_or_a_window(
        size in 2..14usize,
        (limit, budget) in (1..100usize, 0..100usize),
        (has_windows, auto_undo) in any::<(bool, bool)>(),
        history in prop::collection::vec(
            (0..14usize, prop::sample::select(vec![Is::Fine, Is::Fine, Is::Fine, Is::Broken, Is::Down]), 0..2 * HOUR),
            1..40,
        ),
    ) {
        let mut terms = if has_windows { nights() } else { json!({}) };
        terms["autoUndo"] = auto_undo.into();
        let prod = json!({"maxInFlight": format!("{limit}%"), "maxFailures": format!("{budget}%")});
        let (limit, budget) = ((size * limit / 100).max(1), size * budget / 100);
        let mut fleet = Fleet::new(vec![Is::Fine; size], 0, prod, terms);
        let mut ever_broken = std::collections::BTreeSet::new();
        for (site, is, seconds) in history {
            fleet.sites[site % size] = is;
            ever_broken.extend((is == Is::Broken).then_some(site % size));
            let before = fleet.updated();
            fleet.turn(seconds);
            let started = Vec::from_iter(fleet.updated().into_iter().filter(|site| !before.contains(site)));
            for site in started.iter().filter(|_| has_windows) {
                prop_assert!((2..4).contains(&((fleet.now / HOUR + *site as i64 % 12) % 24)), "{} started by day", site);
            }
            let healthy = before.iter().filter(|site| fleet.sites[**site] == Is::Fine).count();
            let given_up = fleet.status.clusters.iter().filter(|one| one.setback.is_some()).count();
            match fleet.status.phase {
                Phase::Complete => {
                    prop_assert!(healthy >= 1 && size - healthy <= budget);
                    break;
                }
                Phase::Undone => prop_assert!(auto_undo && ever_broken.len() > budget && fleet.updated().is_empty()),
                Phase::Failed => prop_assert!(started.is_empty()),
                _ => prop_assert!(given_up <= budget),
            }
            prop_assert!(started.is_empty() || fleet.updated().len() - healthy - given_up <= limit);
            let mut refuting = fleet.status.clusters.iter().filter(|one| one.setback == Some(Setback::Unhealthy));
            prop_assert!(refuting.all(|one| ever_broken.contains(&one.name.parse().unwrap())));
        }
    }
}
