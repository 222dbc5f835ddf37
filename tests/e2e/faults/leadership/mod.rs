//! A leader is paused past its lease with writes on their way to etcd and to a real member. Its successor moves on.
//! Then those writes arrive, and the old leader wakes with its cache as it was.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use regex::bytes::Regex;
use serde_json::{Value, json};

use super::meddler::{Before, Call, Meddler};
use super::store::{etcd_revision, replica};
use super::{report, sized};
use crate::harness::scene::{arrives, leaves, merged, namespace};
use crate::harness::{Cable, Etcd, Fault, Hub, Members, Trap, eventually, eventually_within, lasts, path_of, unique};

const LEADER_KEY: &str = "/flotilla/leader";

/// What the old leader did.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    WroteOnTheHub,
    RolledBack,
    Deleted,
    Created,
}

#[derive(Clone, Copy, PartialEq)]
enum Twist {
    None,
    /// The planted bug: what the writes are conditional on is taken out of them on the way.
    Unfenced,
    /// A create is on its way to the member too.
    LateCreate,
}

/// Two replicas, and a member that gets every ConfigMap of one namespace.
struct Stage {
    replicas: [Hub; 2],
    to_etcd: [Cable; 2],
    to_member: Meddler,
    etcd: Etcd,
    members: Members,
    ns: String,
}

#[test]
fn a_leader_that_wakes_after_its_lease_changes_nothing() {
    let (stage, pauses) = (Stage::new(), sized(1, 3));
    for _ in 0..pauses {
        assert_eq!(stage.pause_the_leader(&unique("r"), Twist::None), []);
    }
    report("leadership", format_args!("{pauses} pauses, each with 3 writes on their way"));
}

#[test]
fn writes_without_their_conditions_are_caught() {
    // On a busy machine, the leader may take a write back before it is paused.
    let stage = Stage::new();
    eventually_within(Duration::from_secs(120), "each harm is seen", || {
        let harms = stage.pause_the_leader(&unique("r"), Twist::Unfenced);
        if harms == [Harm::WroteOnTheHub, Harm::RolledBack, Harm::Deleted] { Ok(()) } else { Err(harms) }
    });
}

/// The limit: Kubernetes cannot make a create conditional on anything but the name being free.
#[test]
fn a_create_that_was_on_its_way_leaves_a_copy_which_its_template_takes_over() {
    let stage = Stage::new();
    let round = eventually_within(Duration::from_secs(120), "the copy is made again", || {
        let round = unique("r");
        let harms = stage.pause_the_leader(&round, Twist::LateCreate);
        if harms == [Harm::Created] { Ok(round) } else { Err(harms) }
    });
    let late = stage.replicas[0].create(&stage.map(&round, "late", "back"));
    arrives(&stage.members[0], &late, |copy| copy["data"]["a"] == "back");
}

impl Stage {
    fn new() -> Self {
        let (members, etcd, ns) = (Members::lease(), Etcd::start(&[]), unique("shop"));
        let (to_etcd, to_member) = ([(); 2].map(|()| Cable::to(&etcd.url)), Meddler::start(&members[0]));
        let hub = replica(None, &[&to_etcd[0].url], &[]);
        let second = replica(Some(&hub), &[&to_etcd[1].url], &[]);
        to_member.join(&hub, &members[0].name);
        hub.create(&namespace(&ns));
        hub.create(&json!({
            "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
            "metadata": {"name": "all", "namespace": ns},
            "spec": {"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "placement": {}},
        }));
        Self { replicas: [hub, second], to_etcd, to_member, etcd, members, ns }
    }

    fn map(&self, round: &str, role: &str, value: &str) -> Value {
        let metadata = json!({"name": format!("{round}-{role}"), "namespace": self.ns});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": value}})
    }

    fn pause_the_leader(&self, round: &str, twist: Twist) -> Vec<Harm> {
        let (hub, member) = (&self.replicas[0], &self.members[0]);
        let [updated, reborn, doomed, ghost] =
            ["updated", "reborn", "doomed", "ghost"].map(|it| self.map(round, it, "1"));
        let late = self.map(round, "late", "1");
        for map in [&updated, &reborn, &doomed] {
            arrives(member, &hub.create(map), |_| true);
        }

        let late = (twist == Twist::LateCreate).then_some(&late);
        let (mark, targets) = (self.to_member.mark(), Vec::from_iter([&updated, &reborn].into_iter().chain(late)));
        self.hold_the_next_write_to(&targets, twist);
        hub.patch(&path_of(&updated), &json!({"data": {"a": "stale"}}));
        hub.delete(&path_of(&reborn));
        late.into_iter().for_each(|late| drop(hub.create(late)));
        let held = || {
            let log = self.to_member.log_since(mark);
            let first = |map: &&Value| log.iter().find(|it| writes(&it.call, map)).map(|it| it.code);
            targets.iter().map(first).collect::<Option<Vec<_>>>()
        };
        eventually("the writes to the member are held", held);
        let (old, to_etcd) =
            self.catch_a_write_to_etcd(&ghost, if twist == Twist::Unfenced { strip_fence } else { |_| () });
        self.replicas[old].process.signal("STOP");
        self.to_etcd[old].fail(Fault::Silent);

        let (sleeper, hub) = (&self.replicas[old], &self.replicas[1 - old]);
        hub.patch(&path_of(&updated), &json!({"data": {"a": "newer"}}));
        arrives(member, &updated, |copy| copy["data"]["a"] == "newer");
        leaves(member, &reborn);
        arrives(member, &hub.create(&reborn), |_| true);
        for map in [&doomed, &ghost].into_iter().chain(late) {
            arrives(member, map, |_| true);
            hub.delete(&path_of(map));
            leaves(member, map);
        }
        // With a leader that never writes, whatever changes from here on is the old leader's doing.
        self.etcd.etcdctl(&["put", LEADER_KEY, "nobody"]).ok();
        eventually("the successor steps down", || !leads(hub));
        let (revision, copies) = (etcd_revision(&self.etcd), self.copies());

        to_etcd.released.cancel();
        self.to_member.heal();
        eventually("the member answers", || held().unwrap().iter().all(Option::is_some));
        sleeper.process.signal("CONT");
        eventually("the old leader steps down", || !leads(sleeper));
        lasts("it stays down", || !leads(sleeper));
        self.to_etcd[old].mend();
        eventually("it serves again", || sleeper.is_ready());

        let now = self.copies();
        let harms = [
            (Harm::WroteOnTheHub, etcd_revision(&self.etcd) != revision),
            (Harm::RolledBack, copies.iter().any(|(name, was)| now.get(name).is_some_and(|is| is != was))),
            (Harm::Deleted, copies.keys().any(|name| !now.contains_key(name))),
            (Harm::Created, now.keys().any(|name| !copies.contains_key(name))),
        ];
        self.etcd.etcdctl(&["del", LEADER_KEY]).ok();
        harms.into_iter().filter(|(_, happened)| *happened).map(|(harm, _)| harm).collect()
    }

    fn hold_the_next_write_to(&self, maps: &[&Value], twist: Twist) {
        let awaited = Mutex::new(Vec::from_iter(maps.iter().copied().cloned()));
        self.to_member.before(move |call| {
            if awaited.lock().extract_if(.., |map| writes(call, map)).next().is_none() {
                return Before::Pass;
            }
            if twist == Twist::Unfenced {
                let conditions = json!({"preconditions": null, "metadata": {"uid": null, "resourceVersion": null}});
                call.set_json(&merged(call.json(), conditions));
            }
            Before::Hold
        });
    }

    /// Creates a template, and holds back the creation of its binding. Returns which replica sent that.
    fn catch_a_write_to_etcd(&self, template: &Value, edit: fn(&mut [u8])) -> (usize, Arc<Trap>) {
        let key =
            format!("resourcebindings.work.karmada.io/{}/{}", self.ns, template["metadata"]["name"].as_str().unwrap());
        let traps = self.to_etcd.each_ref().map(|cable| cable.trap(&key, edit));
        self.replicas[0].create(template);
        let leader =
            eventually("the write to etcd is held", || traps.iter().position(|trap| trap.sprung.is_cancelled()));
        traps[1 - leader].released.cancel();
        (leader, traps[leader].clone())
    }

    /// The member's ConfigMaps, by name.
    fn copies(&self) -> BTreeMap<String, Value> {
        let list = self.members[0].get(&format!("/api/v1/namespaces/{}/configmaps", self.ns)).unwrap();
        list["items"].as_array().unwrap().iter().map(|map| (map["metadata"]["name"].to_string(), map.clone())).collect()
    }
}

fn writes(call: &Call, map: &Value) -> bool {
    call.is_write() && (call.path == path_of(map) || call.json()["metadata"]["name"] == map["metadata"]["name"])
}

/// From the metrics, which need no etcd.
fn leads(replica: &Hub) -> bool {
    let metrics = replica.send("GET", "/metrics", "", "").text;
    let gauge = metrics.lines().find_map(|line| line.strip_prefix("flotilla_leader "));
    gauge.unwrap_or_else(|| panic!("no gauge in {metrics}")) == "1"
}

/// Gives each comparison of the leader key in a transaction a field number that etcd ignores.
fn strip_fence(request: &mut [u8]) {
    let pattern = Regex::new(&format!(r"(?s-u)\x0a.\x10\x02\x1a.{LEADER_KEY}\x30")).unwrap();
    for tag in Vec::from_iter(pattern.find_iter(request).map(|found| found.start())) {
        request[tag] = (15 << 3) | 2;
    }
}
