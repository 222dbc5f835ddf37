//! The planner's promises, over random fleets and random histories of edits, commands, moves and failures.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api::karmada::portion::Portion;
use flotilla_api::karmada::rollout::{OTHERS, Phase, Rollout, RolloutStatus, Stage, State};
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Facts, Plan, Report, Site, plan};

const DEADLINE: i32 = 100;

/// A hub with its members. Only `status` passes from one plan to the next, and as JSON, so each is a restart.
#[derive(Clone, Debug)]
struct World {
    terms: Rollout,
    status: RolloutStatus,
    revision: i64,
    is_edit: bool,
    /// Whether the revision changes the template, and so the copy of any cluster that is placed later.
    is_for_all: bool,
    now: i64,
    members: Vec<Member>,
    /// The revisions that never become healthy.
    bad: BTreeSet<i64>,
}

#[derive(Clone, Debug, Default)]
struct Member {
    stage: usize,
    is_placed: bool,
    is_sick: bool,
    is_affected: bool,
    runs: i64,
    /// The approvals that it has stood behind since the last revision that was complete or undone.
    gates: BTreeSet<String>,
    healthy_since: Option<i64>,
}

#[derive(Clone, Debug)]
enum Event {
    /// `spares` has a bit for each member whose copy is to be the stable one.
    Edit {
        is_bad: bool,
        spares: u8,
    },
    Deliver(usize),
    DeliverAll,
    Sicken(usize),
    Move(usize),
    Wait(i64),
    Pause,
    Resume,
    Approve(usize),
    Undo,
    /// Moves a member to a stage.
    Relabel(usize, usize),
    /// Turns a stage's `requireApproval` on or off.
    Regate(usize),
    /// A new revision with no edit, as when an interpreter changes.
    Reinterpret,
}

impl World {
    /// Each stage is its limit, its soak and whether it needs approval. Every member runs revision 1.
    fn new(stages: &[(i32, i32, bool)], members: &[usize]) -> Self {
        let stage = |(index, &(limit, soak_seconds, require_approval))| Stage {
            name: format!("s{index}"),
            max_in_flight: Some(Portion::Count(limit)),
            soak_seconds,
            require_approval,
            ..Stage::default()
        };
        let member =
            |stage: &usize| Member { stage: *stage.min(&stages.len()), is_placed: true, runs: 1, ..Member::default() };
        let stages = stages.iter().enumerate().map(stage).collect();
        let mut world = Self {
            terms: Rollout { stages, progress_deadline_seconds: Some(DEADLINE), ..Rollout::default() },
            status: RolloutStatus::default(),
            revision: 1,
            is_edit: true,
            is_for_all: false,
            now: 1000,
            members: members.iter().map(member).collect(),
            bad: BTreeSet::new(),
        };
        world.status = world.plan(0).status;
        assert_eq!(world.status.phase, Phase::Complete);
        world
    }

    fn stage_name(&self, index: usize) -> &str {
        self.terms.stages.get(index).map_or(OTHERS, |stage| &stage.name)
    }

    fn is_healthy(&self, member: &Member) -> bool {
        member.runs == self.revision && !member.is_sick && !self.bad.contains(&member.runs)
    }

    fn placed(&self) -> impl Iterator<Item = (String, &Member)> {
        self.members.iter().enumerate().filter(|(_, one)| one.is_placed).map(|(index, one)| (format!("c{index}"), one))
    }

    fn plan(&self, leading_since: i64) -> Plan {
        let site = |(name, member): (String, &Member)| Site {
            name,
            stage: self.stage_name(member.stage).into(),
            is_affected: member.is_affected,
            report: if self.is_healthy(member) { Report::Healthy } else { Report::Unapplied },
            ..Site::default()
        };
        let at = |seconds| Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds);
        let sites = Vec::from_iter(self.placed().map(site));
        let (now, leading_since) = (at(self.now), at(leading_since));
        let stored = serde_json::from_value(serde_json::json!(self.status)).unwrap();
        let Self { terms, revision, is_edit, .. } = self;
        let exposed = Vec::from_iter(terms.all_stages().into_iter().map(|it| it.name).filter(|_| self.is_for_all));
        let (revision, is_edit) = (*revision, *is_edit);
        plan(
            stored,
            &Facts {
                terms,
                revision,
                is_edit,
                sites: &sites,
                exposed: &exposed,
                undo_obstacle: None,
                now,
                leading_since,
            },
        )
    }

    fn happen(&mut self, event: &Event) {
        let count = self.members.len();
        match *event {
            Event::Edit { is_bad, spares } => {
                self.members.iter_mut().enumerate().for_each(|(index, one)| one.is_affected = spares >> index & 1 == 0);
                self.revision += 1;
                (self.is_edit, self.is_for_all) = (true, spares == 0);
                self.bad.extend(is_bad.then_some(self.revision));
            }
            Event::Deliver(index) => {
                let sent = self.status.cluster(&format!("c{}", index % count));
                self.members[index % count].runs = sent.map_or(0, |cluster| cluster.revision);
            }
            Event::DeliverAll => (0..count).for_each(|index| self.happen(&Event::Deliver(index))),
            Event::Sicken(index) => self.members[index % count].is_sick ^= true,
            Event::Move(index) => {
                let member = &mut self.members[index % count];
                (member.is_placed, member.runs) = (!member.is_placed, 0);
            }
            Event::Wait(seconds) => self.now += seconds,
            Event::Pause => self.status.pause(),
            Event::Resume => self.status.resume(),
            Event::Approve(stage) => self.status.approve(&format!("s{stage}")),
            Event::Undo => drop(self.status.undo()),
            Event::Relabel(index, stage) => self.members[index % count].stage = stage.min(self.terms.stages.len()),
            Event::Regate(stage) => {
                let stage = stage % self.terms.stages.len();
                self.terms.stages[stage].require_approval ^= true;
            }
            Event::Reinterpret => {
                self.happen(&Event::Edit { is_bad: self.bad.contains(&self.revision), spares: 0 });
                self.is_edit = false;
            }
        }
        for index in 0..count {
            let is_healthy = self.is_healthy(&self.members[index]);
            let since = &mut self.members[index].healthy_since;
            *since = is_healthy.then(|| since.unwrap_or(self.now));
        }
    }

    /// Returns the revision of each placed cluster afterwards.
    fn after(&mut self, events: &[Event]) -> Vec<i64> {
        for event in events {
            self.happen(event);
            self.turn();
        }
        self.status.clusters.iter().map(|cluster| cluster.revision).collect()
    }

    /// Plans, and checks the plan against what the members really do.
    fn turn(&mut self) {
        let (before, Plan { status, wake }) = (self.status.clone(), self.plan(0));
        self.status = status.clone();
        assert_eq!(self.plan(0).status, status, "planning again changed it");
        assert!(wake.is_none_or(|wake| wake.as_second() > self.now));
        assert!(status.phase != Phase::Soaking || wake.is_some());
        assert!(!self.bad.contains(&status.stable_revision));
        assert_eq!(status.clusters.len(), self.placed().count());

        let is_same_revision = before.revision == status.revision;
        let is_approved = |gate: &String| is_same_revision && before.approved_stages.contains(gate);
        let stages = self.terms.all_stages();
        if self.is_for_all && status.is_complete() && !(is_same_revision && before.is_complete()) {
            assert!(stages.iter().all(|stage| !stage.require_approval || is_approved(&stage.name)));
        }
        for member in self.members.iter_mut().filter(|member| member.is_placed) {
            let gate = stages[..=member.stage].iter().rfind(|stage| stage.require_approval);
            member.gates.extend(gate.map(|gate| gate.name.clone()));
        }
        // A member that is relabelled may keep its stage for a while.
        let stage_of = |name: &str| {
            let cluster = status.cluster(name).unwrap();
            stages.iter().position(|stage| stage.name == cluster.stage).unwrap()
        };
        let had = |name: &str| before.cluster(name).map_or(before.stable_revision, |cluster| cluster.revision);
        let has: BTreeMap<_, _> = status.clusters.iter().map(|one| (one.name.clone(), one.revision)).collect();
        for (name, member) in self.placed().filter(|(name, _)| has[name] != had(name)) {
            assert_eq!(has[&name], self.revision, "{name} moved to something other than the new revision");
            assert!(!before.paused && (!is_same_revision || before.failure.is_empty() && !before.undone));
            if !member.is_affected {
                continue;
            }
            assert!(member.gates.iter().all(is_approved), "{name} passed one of {:?}", member.gates);
            let (own, stage) = (stage_of(&name), &stages[stage_of(&name)]);
            for (other, earlier) in self.placed().filter(|(other, it)| stage_of(other) < own && it.is_affected) {
                assert!(has[&other] == self.revision && self.is_healthy(earlier), "{name} overtook {other}");
                let (soak, passed) = (stages[stage_of(&other)].soak_seconds, &before.passed_stages);
                let had_passed = is_same_revision && passed.iter().any(|it| it == self.stage_name(stage_of(&other)));
                assert!(
                    had_passed || self.now - earlier.healthy_since.unwrap() >= soak.into(),
                    "{other} has not soaked"
                );
            }
            let peers = self.placed().filter(|(other, _)| stage_of(other) == own && has[other] == self.revision);
            let in_flight = peers.filter(|(_, peer)| peer.is_affected && !self.is_healthy(peer)).count();
            assert!(in_flight <= stage.in_flight_limit(self.members.len()), "{in_flight} are in flight");
        }
        assert!(!status.undone || has.values().all(|revision| *revision == status.stable_revision));
        if status.is_complete() || status.undone {
            self.members.iter_mut().for_each(|member| member.gates.clear());
        }
    }
}

fn worlds() -> impl Strategy<Value = World> {
    let stage = (1..4, prop_oneof![Just(0), 1..60], prop::bool::weighted(0.3));
    (prop::collection::vec(stage, 1..4), prop::collection::vec(0..4usize, 1..7))
        .prop_map(|(stages, members)| World::new(&stages, &members))
}

fn histories() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        2 => prop::bool::weighted(0.3).prop_map(|is_bad| Event::Edit { is_bad, spares: 0 }),
        1 => any::<u8>().prop_map(|spares| Event::Edit { is_bad: false, spares }),
        6 => (0..6usize).prop_map(Event::Deliver),
        6 => Just(Event::DeliverAll),
        1 => (0..6usize).prop_map(Event::Sicken),
        2 => (0..6usize).prop_map(Event::Move),
        5 => (1..70i64).prop_map(Event::Wait),
        1 => Just(Event::Pause),
        4 => Just(Event::Resume),
        4 => (0..3usize).prop_map(Event::Approve),
        1 => Just(Event::Undo),
        3 => (0..6usize, 0..4usize).prop_map(|(member, stage)| Event::Relabel(member, stage)),
        2 => (0..3usize).prop_map(Event::Regate),
        1 => Just(Event::Reinterpret),
    ];
    prop::collection::vec(event, 0..60)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn no_history_breaks_a_gate_and_a_good_revision_always_gets_through(mut world in worlds(), history in histories()) {
        world.after(&history);
        world.members.iter_mut().for_each(|member| (member.is_sick, member.is_placed) = (false, true));
        world.after(&[GOOD, Event::Resume]);
        world.after(&[0, 1, 2].map(Event::Approve));
        for _ in 0..=world.members.len() {
            world.after(&[Event::DeliverAll, Event::Wait(61)]);
        }
        prop_assert_eq!((world.status.phase, world.status.stable_revision), (Phase::Complete, world.revision));
    }
}

const BAD: Event = Event::Edit { is_bad: true, spares: 0 };
const GOOD: Event = Event::Edit { is_bad: false, spares: 0 };

#[test]
fn a_failure_lasts_until_someone_resumes_even_if_the_cluster_recovers() {
    let mut world = World::new(&[(1, 0, false)], &[0, 1]);
    world.after(&[Event::Sicken(0), GOOD, Event::DeliverAll, Event::Wait(DEADLINE.into())]);
    assert_eq!(world.status.phase, Phase::Progressing);
    assert_eq!((world.after(&[Event::Wait(1), Event::Sicken(0)]), world.status.phase), (vec![2, 1], Phase::Failed));
    assert_eq!(world.after(&[Event::Resume]), [2, 2]);
}

#[test]
fn a_canary_that_is_evicted_fails_the_rollout_instead_of_emptying_its_stage() {
    let mut world = World::new(&[(1, 0, false)], &[0, 1]);
    assert_eq!((world.after(&[BAD, Event::DeliverAll, Event::Move(0)]), world.status.phase), (vec![1], Phase::Failed));
}

#[test]
fn a_stage_that_loses_its_clusters_still_needs_its_approval() {
    let mut world = World::new(&[(1, 0, false), (1, 0, true)], &[0, 1]);
    world.after(&[GOOD, Event::DeliverAll, Event::Move(1), GOOD, Event::DeliverAll]);
    assert_eq!((world.after(&[Event::Move(1)]), world.status.phase), (vec![3, 1], Phase::AwaitingApproval));
    assert_eq!((world.after(&[Event::Move(1), Event::Approve(1)]), world.status.phase), (vec![3], Phase::Complete));
}

#[test]
fn a_canary_that_leaves_before_it_could_start_fails_the_rollout_too() {
    let mut world = World::new(&[(1, 0, false)], &[0, 1]);
    let events = [Event::Pause, GOOD, Event::Move(0), Event::Resume];
    assert_eq!((world.after(&events), world.status.phase), (vec![1], Phase::Failed));
    assert_eq!(world.after(&[Event::Resume]), [2]);
}

#[test]
fn a_gate_with_no_cluster_to_change_still_stands_before_the_stages_that_have_none() {
    let spares_the_first = Event::Edit { is_bad: false, spares: 1 };
    for (members, edit) in [(&[1][..], GOOD), (&[2], GOOD), (&[0, 1], spares_the_first)] {
        let mut world = World::new(&[(1, 0, true), (1, 0, false)], members);
        assert_eq!((world.after(&[edit]).pop(), world.status.phase), (Some(1), Phase::AwaitingApproval));
        assert_eq!((world.status.stage.clone(), world.after(&[Event::Approve(0)]).pop()), ("s0".into(), Some(2)));
    }
}

#[test]
fn a_stage_that_has_no_cluster_needs_its_approval_before_the_revision_is_stable() {
    for (stages, members) in [([(1, 0, false), (1, 0, true)], [0]), ([(1, 0, true), (1, 0, false)], [2])] {
        let mut world = World::new(&stages, &members);
        world.after(&[GOOD, Event::DeliverAll]);
        assert_eq!((world.status.phase, world.status.stable_revision), (Phase::AwaitingApproval, 1));
        world.after(&[Event::Approve(0), Event::Approve(1), Event::DeliverAll]);
        assert_eq!(world.status.stable_revision, 2);
    }
    let mut world = World::new(&[(1, 0, true), (1, 0, true)], &[1]);
    assert_eq!(world.after(&[GOOD, Event::Approve(1)]), [1], "a later approval does not stand for it");
}

#[test]
fn no_label_and_no_edit_of_the_stages_takes_a_cluster_round_its_approval() {
    use Event::{Move, Regate, Relabel};
    let only_placed = Event::Edit { is_bad: false, spares: 1 << 7 };
    for detour in [
        vec![Relabel(1, 0)],
        vec![Relabel(1, 2)],
        vec![Regate(1)],
        vec![Move(1), Relabel(1, 0), Move(1)],
        vec![Relabel(1, 0), only_placed.clone()],
        vec![Regate(1), only_placed.clone()],
    ] {
        let mut world = World::new(&[(1, 0, false), (1, 0, true)], &[0, 1]);
        world.after(&[only_placed.clone(), Event::DeliverAll]);
        world.after(&detour);
        assert_eq!(world.after(&[Event::DeliverAll, Event::DeliverAll]), [world.revision, 1], "{detour:?}");
        assert_eq!((world.status.phase, &*world.status.stage), (Phase::AwaitingApproval, "s1"), "{detour:?}");
        world.after(&[Event::Approve(1), Event::DeliverAll]);
        assert_eq!(world.status.stable_revision, world.revision, "{detour:?}");
    }
}

#[test]
fn a_label_neither_jumps_a_soak_nor_ends_one() {
    for relabel in [Event::Relabel(1, 0), Event::Relabel(0, 1)] {
        let mut world = World::new(&[(2, 50, false), (2, 0, false)], &[0, 1]);
        assert_eq!(world.after(&[GOOD, Event::DeliverAll, relabel, Event::Wait(40)]), [2, 1]);
        assert_eq!(world.after(&[Event::Wait(11)]), [2, 2]);
    }
}

#[test]
fn a_revision_that_nobody_edited_leaves_an_undo_or_a_failure_in_force() {
    for (stop, phase, held) in [(Event::Undo, Phase::Undone, [1, 1]), (Event::Wait(101), Phase::Failed, [2, 1])] {
        let mut world = World::new(&[(1, 0, false)], &[0, 1]);
        assert_eq!((world.after(&[BAD, stop, Event::Reinterpret]), world.status.phase), (held.into(), phase));
        assert_eq!(world.after(&[GOOD]), [4, 1]);
    }
}

#[test]
fn a_relapse_starts_the_soak_again() {
    let mut world = World::new(&[(1, 50, false)], &[0, 1]);
    world.after(&[GOOD, Event::DeliverAll, Event::Wait(40), Event::Sicken(0), Event::Sicken(0)]);
    assert_eq!((world.after(&[Event::Wait(40)]), world.status.phase), (vec![2, 1], Phase::Soaking));
    assert_eq!(world.after(&[Event::Wait(11)]), [2, 2]);
}

#[test]
fn a_new_leader_goes_on_with_each_timer_once_it_has_listened() {
    // The soak ends after 51 s, and the deadline after 101 s.
    for (edit, phase, elapsed, wait) in [
        (GOOD, Phase::Soaking, 30, 21),
        (GOOD, Phase::Soaking, 500, 10),
        (BAD, Phase::Progressing, 80, 21),
        (BAD, Phase::Progressing, 500, 10),
    ] {
        let mut world = World::new(&[(1, 50, false)], &[0, 1]);
        world.after(&[edit, Event::DeliverAll]);
        world.now += elapsed;
        let plan = world.plan(world.now);
        assert_eq!((plan.status.phase, plan.wake.map(|wake| wake.as_second())), (phase, Some(world.now + wait)));
    }
}

#[test]
fn going_back_to_what_was_stable_waits_for_no_approval() {
    let mut world = World::new(&[(1, 0, true), (1, 0, true)], &[0, 1]);
    assert_eq!(world.after(&[BAD, Event::Approve(0), Event::DeliverAll]), [2, 1]);
    let revert = Event::Edit { is_bad: false, spares: u8::MAX };
    assert_eq!((world.after(&[revert]), world.status.clusters[1].state), (vec![3, 1], State::Unchanged));
    assert_eq!((world.after(&[Event::DeliverAll]), world.status.phase), (vec![3, 3], Phase::Complete));
}

#[test]
fn a_complete_rollout_can_be_undone_once_and_tried_again_in_stages() {
    let mut world = World::new(&[(1, 0, false)], &[0, 1]);
    assert!(!world.status.undo());
    assert_eq!(world.after(&[GOOD, Event::DeliverAll, Event::DeliverAll]), [2, 2]);
    assert_eq!(world.after(&[Event::Undo, Event::Undo, Event::DeliverAll]), [1, 1]);
    assert_eq!(world.after(&[Event::Pause, Event::Resume]), [1, 1]);
    assert_eq!(world.after(&[Event::Resume]), [2, 1]);
}
