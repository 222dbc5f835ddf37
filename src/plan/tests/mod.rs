//! A seeded simulation. A user edits, drains, unjoins and restores, members fail, and the clock jumps, while the
//! planners take their turns in a random order. Each rule is checked at each step, against what the members really
//! hold. A planted bug hides one fact from a planner, or ignores one of its answers.

mod apps;
mod hub;
mod members;
mod user;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use flotilla_api::karmada::binding::ResourceBinding;
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::removal::{Hold, Reason};
use jiff::Timestamp;
use rand::prelude::*;

use self::apps::{APPS, App};
use self::members::Member;
use crate::brake::Brake;
use crate::world::World;

const CLUSTERS: [&str; 3] = ["a", "b", "c"];
const SEEDS: u64 = 600;
const STEPS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    NoMatchRemovesNothing,
    LastWorkingCopyStays,
    ReadyReplicasHold,
    ApplicationMovesAsOne,
    DataStays,
    ForeignObjectsStay,
    OrphansRunOn,
    FinishedStaysFinished,
    NeverTwice,
    StableRevisionKeepsItsConfig,
    RestoreChangesNothing,
    TimersSurvive,
}

const RULES: [Rule; 12] = {
    use Rule::*;
    [
        NoMatchRemovesNothing,
        LastWorkingCopyStays,
        ReadyReplicasHold,
        ApplicationMovesAsOne,
        DataStays,
        ForeignObjectsStay,
        OrphansRunOn,
        FinishedStaysFinished,
        NeverTwice,
        StableRevisionKeepsItsConfig,
        RestoreChangesNothing,
        TimersSurvive,
    ]
};

/// What a backup holds.
#[derive(Clone)]
struct Hub {
    world: World,
    clusters: BTreeMap<String, Cluster>,
    bindings: BTreeMap<App, ResourceBinding>,
    templates: BTreeSet<App>,
    /// Whether `web` has a second revision, which only the first cluster is sent.
    is_rolling_out: bool,
}

struct Sim {
    random: StdRng,
    /// The rule that a bug has been planted against.
    planted: Option<Rule>,
    hub: Hub,
    brake: Brake,
    uptime: Duration,
    backup: Option<Hub>,
    members: BTreeMap<&'static str, Member>,
    witness: Witness,
    story: Vec<String>,
    broken: Option<(Rule, String)>,
}

/// What the checks remember, apart from all that the planners see.
#[derive(Default)]
struct Witness {
    /// By the user, since the last restore.
    deleted: BTreeSet<App>,
    /// The ready replicas from before the move that is under way, unless a fault has taken some since.
    ready: BTreeMap<App, i32>,
    unhealthy_since: BTreeMap<String, Timestamp>,
    /// The clusters that the Job had been sent to when it first finished.
    finished_in: Option<BTreeSet<String>>,
    may_leave_volumes: bool,
    /// Then a person has answered for what runs where.
    was_restored: bool,
    unapproved: BTreeSet<String>,
    /// To take such a copy up again is to answer for whoever else uses it.
    released: BTreeSet<(String, App)>,
    removals: Vec<Reason>,
}

impl Sim {
    fn run(seed: u64, planted: Option<Rule>) -> Self {
        let mut sim = Self::new(seed, planted);
        sim.settle();
        for _ in 0..STEPS {
            sim.act();
            for _ in 0..*[0, 3, 30, 90].choose(&mut sim.random).unwrap() {
                sim.turn();
            }
            if sim.broken.is_some() {
                break;
            }
        }
        sim
    }

    fn turn(&mut self) {
        let (app, cluster) = (*APPS.choose(&mut self.random).unwrap(), self.any_cluster());
        match self.random.random_range(0..8) {
            0..3 => self.schedule(app),
            3..6 => self.render(app),
            6 => self.run_agent(cluster),
            _ => self.run_pods(cluster),
        }
    }

    /// Gives everything its turns until nothing changes.
    fn settle(&mut self) {
        for _ in 0..40 {
            let before = self.fingerprint();
            for app in APPS {
                self.schedule(app);
                self.render(app);
            }
            for cluster in CLUSTERS {
                self.run_agent(cluster);
                self.run_pods(cluster);
            }
            if self.fingerprint() == before {
                return;
            }
        }
        panic!("it never comes to rest:\n{}", self.story.join("\n"));
    }

    fn fingerprint(&self) -> impl PartialEq + use<> {
        let works = Vec::from_iter(self.hub.world.works().map(|(.., work)| work.clone()));
        (works, self.hub.bindings.clone(), self.members.clone(), self.hub.clusters.len())
    }

    fn any_cluster(&mut self) -> &'static str {
        CLUSTERS.choose(&mut self.random).unwrap()
    }

    fn is_planted(&self, rule: Rule) -> bool {
        self.planted == Some(rule)
    }

    fn check(&mut self, rule: Rule, holds: bool, what: impl FnOnce() -> String) {
        if !holds && self.broken.is_none() {
            self.broken = Some((rule, format!("{}\n{}", self.story.join("\n"), what())));
        }
    }
}

#[test]
fn no_story_breaks_a_rule_and_each_comes_to_rest() {
    let mut reasons = Vec::new();
    for seed in 0..std::env::var("FLOTILLA_SEEDS").map_or(SEEDS, |count| count.parse().unwrap()) {
        let mut sim = Sim::run(seed, None);
        for _ in 0..4 {
            sim.mend_everything();
            sim.settle();
        }
        if let Some((rule, story)) = &sim.broken {
            panic!("seed {seed} breaks {rule:?}:\n{story}");
        }
        let has_a_place =
            |name: &str| sim.hub.bindings.iter().any(|(app, it)| app.work_name() == name && !it.is_unschedulable());
        let mut kept = sim.hub.world.works().filter_map(|(cluster, name, work)| Some((cluster, name, work.kept()?)));
        let stuck = kept.find(|(_, name, kept)| match kept.hold {
            Hold::Replacement => has_a_place(name),
            hold => matches!(hold, Hold::Rebinding | Hold::Brake | Hold::Restored),
        });
        assert_eq!(stuck, None, "seed {seed}:\n{}", sim.story.join("\n"));
        let leaving = sim.hub.clusters.values().find(|cluster| cluster.metadata.deletion_timestamp.is_some());
        assert_eq!(leaving.map(|cluster| &cluster.metadata.name), None, "seed {seed}:\n{}", sim.story.join("\n"));
        reasons.extend(sim.witness.removals.iter().copied());
    }
    use Reason::*;
    for reason in [TemplateDeleted, OrphanDeleted, Moved, Evicted, Drained, FailedBack, NoLongerNeeded, Unjoined] {
        assert!(reasons.iter().filter(|seen| **seen == reason).count() >= 10, "the stories have too few of {reason}");
    }
}

#[test]
fn a_bug_that_is_planted_against_any_rule_is_caught() {
    for rule in RULES {
        let is_caught = |seed| Sim::run(seed, Some(rule)).broken.is_some_and(|(broken, _)| broken == rule);
        assert!((0..SEEDS).any(is_caught), "{rule:?}");
    }
}
