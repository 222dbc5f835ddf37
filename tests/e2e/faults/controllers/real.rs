//! The same flows with the binary and real members, one in push mode and one in pull mode.
//!
//! A process is killed after a write to a member whose reply it never gets, and every watch has faults. Each flow must
//! end as it does in the model, which thereby is checked too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use flotilla_api::json::Json;
use flotilla_api::well_known::{IMPERSONATOR_ROLE, ON_UNJOIN};
use flotilla_client::{self as client, Client, collection_path};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::flows::{Action, MEMBERS, STORY};
use super::history::{self, Copies, Event};
use super::state::State;
use super::sweep::REFERENCES;
use crate::faults::meddler::{After, Answer, Before, Meddler, OnEvent};
use crate::faults::{choices, report, seed, sized};
use crate::harness::scene::CLUSTERS;
use crate::harness::{Api, Backend, Hub, Members, Process, PullAgent, block_on, eventually_within, path_of, scratch};

const PUSHED: usize = 0;
const PULLED: usize = 1;
const DEFAULTS: [&str; 13] = [
    "/defaultMode",
    "/dnsPolicy",
    "/imagePullPolicy",
    "/maxSurge",
    "/maxUnavailable",
    "/progressDeadlineSeconds",
    "/restartPolicy",
    "/revisionHistoryLimit",
    "/schedulerName",
    "/strategy/type",
    "/terminationGracePeriodSeconds",
    "/terminationMessagePath",
    "/terminationMessagePolicy",
];

struct Faults {
    dice: StdRng,
    /// How many more writes to members get their reply.
    writes_left: Option<u32>,
    /// The member whose writer is as good as dead: it reaches that member no more.
    doomed: Option<usize>,
    is_down: [bool; 2],
    kills: usize,
    watch_faults: usize,
}

struct Rig {
    hub: Hub,
    members: Members,
    meddlers: [Meddler; 2],
    /// With the meddler between it and the hub.
    agent: Option<(Process, Meddler)>,
    faults: Arc<Mutex<Faults>>,
}

#[test]
fn real_members_end_each_flow_as_the_model_does_though_processes_are_killed() {
    let (flows, mut rig) = (STORY.flows(), Rig::start());
    let log = Arc::<Mutex<BTreeMap<u64, Event>>>::default();
    let _recorders = [PUSHED, PULLED].map(|member| record(member, &rig.members[member], &log));
    let (mut dice, mut ends) = (choices(0), Vec::new());
    for (flow, reference) in flows.iter().zip(REFERENCES.iter()) {
        // The `join` command writes through the same meddler, and is not the one to be killed.
        let crashes = !ends.is_empty() && dice.random_bool(sized(0.25, 1.0));
        rig.faults.lock().writes_left = crashes.then(|| dice.random_range(0..reference.member_writes.max(1)) as u32);
        flow.actions.iter().for_each(|action| rig.act(action));
        let what = format!("{} ends as in the model (seed {})", flow.name, seed());
        ends.push(eventually_within(Duration::from_secs(120), &what, || {
            rig.restart_the_doomed();
            // A look is dear, and the processes need the time.
            sleep(Duration::from_millis(100));
            let log = log.lock().clone();
            let copies = history::replay(Copies::new(), &Vec::from_iter(log.values().cloned()));
            // The model's members fill in no defaults.
            let is_default = |place: &str| DEFAULTS.iter().any(|it| place.ends_with(it)) && !reference.state.has(place);
            let matters = |place: &str| is_comparable(place) && !is_default(place);
            let differences = rig.state(copies).differences(&reference.state, matters);
            if differences.is_empty() { Ok(log.keys().last().copied().unwrap_or(0)) } else { Err(differences) }
        }));
    }

    let (mut log, mut copies) = (log.lock().clone(), Copies::new());
    let changes = log.len();
    for (flow, end) in flows.iter().zip(ends) {
        let events = Vec::from_iter(log.extract_if(..=end, |_, _| true).map(|(_, event)| event));
        let harms = history::check(flow, &copies, &events);
        assert!(harms.is_empty(), "{} (seed {}): {harms:#?}", flow.name, seed());
        copies = history::replay(copies, &events);
        assert_eq!(history::outline(&copies), flow.copies, "{}", flow.name);
    }
    let Faults { kills, watch_faults, .. } = *rig.faults.lock();
    let figures = format!("{} flows, {changes} changes in members, {kills} kills", flows.len());
    report("real members", format!("{figures}, {watch_faults} watch faults"));
}

/// What the model has as real members and the binary do.
fn is_comparable(place: &str) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| place.contains(part));
    // Of a real member, only the story's own objects are recorded.
    if has(&["/customresourcedefinitions/"]) {
        false
    } else if !place.starts_with("hub ") {
        has(&[" /metadata/name", history::APPLIED])
            || has(&["/deployments/"]) && has(&[" /spec/", " /metadata/labels/"])
    } else if has(&[CLUSTERS]) {
        has(&[" /metadata/name", " /spec/taints/"])
    } else if has(&["/resourcebindings/"]) {
        has(&[" /spec/", " /status/rollout/", "/health", "/applied"]) && !has(&["/message", " /metadata/"])
    } else {
        has(&["/works/"]) && has(&[" /metadata/name", " /metadata/deletionTimestamp"]) && !has(&[IMPERSONATOR_ROLE])
    }
}

impl Rig {
    fn start() -> Self {
        let flags = ["--cluster-failure-threshold=1s", "--cluster-success-threshold=1s"];
        let (members, hub) = (Members::lease(), Hub::start_with(Backend::Embedded, &flags));
        let faults = Faults {
            dice: choices(1),
            writes_left: None,
            doomed: None,
            is_down: [false; 2],
            kills: 0,
            watch_faults: 0,
        };
        let faults = Arc::new(Mutex::new(faults));
        let meddlers = [PUSHED, PULLED].map(|member| {
            let (meddler, before, after) = (Meddler::start(&members[member]), faults.clone(), faults.clone());
            meddler.before(move |_| {
                let faults = before.lock();
                let is_cut_off = faults.is_down[member] || faults.doomed == Some(member);
                if is_cut_off { Before::Answer(Answer::status(503, "ServiceUnavailable")) } else { Before::Pass }
            });
            meddler.after(move |call, answer| {
                let mut faults = after.lock();
                let Some(left) = faults.writes_left.filter(|_| call.is_write() && answer.code < 300) else {
                    return After::Pass;
                };
                faults.writes_left = left.checked_sub(1);
                if left > 0 {
                    return After::Pass;
                }
                faults.doomed = Some(member);
                After::Lose
            });
            spoil_watches(&meddler, faults.clone());
            meddler
        });
        Self { hub, members, meddlers, agent: None, faults }
    }

    fn act(&mut self, action: &Action) {
        let hub = &self.hub;
        let steer = |command, web: &Value| {
            hub.flotilla(&["rollout", command, "-n", web.namespace(), &format!("deployment/{}", web.name())]).ok();
        };
        match action {
            Action::Apply(object) if hub.get(&path_of(object)).is_some() => drop(hub.patch(&path_of(object), object)),
            Action::Apply(object) => drop(hub.create(object)),
            Action::Delete(object) => drop(hub.delete(&path_of(object))),
            Action::Approve(web) => steer("approve", web),
            Action::Undo(web) => steer("undo", web),
            Action::Join(PUSHED) => self.meddlers[PUSHED].join(hub, MEMBERS[PUSHED]),
            Action::Join(_) => self.start_agent(),
            Action::Unjoin { member, keeps_workloads } => {
                let (path, wish) = (format!("{CLUSTERS}/{}", MEMBERS[*member]), "keep-workloads");
                hub.patch(&path, &json!({"metadata": {"annotations": {ON_UNJOIN: keeps_workloads.then_some(wish)}}}));
                hub.delete(&path);
            }
            Action::Reachable(member, is_reachable) => {
                let mut faults = self.faults.lock();
                faults.is_down[*member] = !is_reachable;
                // A new process checks its member at once, where the old one would take ten seconds.
                faults.doomed = faults.doomed.or(Some(*member).filter(|_| !is_reachable));
                self.meddlers[*member].cut();
            }
        }
    }

    fn start_agent(&mut self) {
        let (name, credential) = (MEMBERS[PULLED], scratch("agent").join("credential"));
        let command = self.hub.flotilla(&["token", "create", "--cluster-name", name]).ok();
        PullAgent::register(&command, &self.members[PULLED], &["--credential", credential.to_str().unwrap()]).ok();
        let link = Meddler::for_agent(&self.hub, &credential);
        spoil_watches(&link, self.faults.clone());
        let (member, flags) = (Api::new(&self.meddlers[PULLED].kubeconfig), link.kubeconfig.to_str().unwrap());
        self.agent = Some((PullAgent::run(&self.hub, name, &member, &["--credential", flags]), link));
    }

    fn restart_the_doomed(&mut self) {
        let Some(member) = self.faults.lock().doomed else { return };
        let agent = self.agent.as_mut().filter(|_| member == PULLED).map(|(process, _)| process);
        let is_the_hub = agent.is_none();
        let process = agent.unwrap_or(&mut self.hub.process);
        process.kill();
        {
            let mut faults = self.faults.lock();
            (faults.doomed, faults.kills) = (None, faults.kills + 1);
        }
        if is_the_hub { self.hub.restart() } else { process.restart() }
    }

    fn state(&self, copies: Copies) -> State {
        let mut state = State::default();
        copies.into_iter().for_each(|((member, _), copy)| state.add(MEMBERS[member], copy));
        for path in
            [CLUSTERS, "/apis/work.karmada.io/v1alpha2/resourcebindings", "/apis/work.karmada.io/v1alpha1/works"]
        {
            let list = self.hub.get(path).unwrap();
            list.items(&["items"]).iter().for_each(|object| state.add("hub", object.clone()));
        }
        state
    }
}

fn spoil_watches(meddler: &Meddler, faults: Arc<Mutex<Faults>>) {
    meddler.on_event(move |call, _| {
        if call.path.ends_with("/pods") {
            return OnEvent::Pass;
        }
        let roll = faults.lock().dice.random_range(0..100);
        faults.lock().watch_faults += usize::from(roll < 25);
        match roll {
            0..3 => return OnEvent::Expire,
            3..15 => return OnEvent::Repeat,
            15..25 => sleep(Duration::from_millis(200)),
            _ => {}
        }
        OnEvent::Pass
    });
}

/// Follows the story's objects in a member. Both members are on one etcd, so their versions are in one order.
fn record(member: usize, api: &Api, log: &Arc<Mutex<BTreeMap<u64, Event>>>) -> [AbortOnDropHandle<()>; 3] {
    let config = flotilla_client::load_config(Some(&api.kubeconfig), None).unwrap();
    let client = block_on(async { Client::new(config) }).unwrap();
    [("v1", "namespaces"), ("v1", "configmaps"), ("apps/v1", "deployments")].map(|(api_version, plural)| {
        let (mut follow, log) = (client.follow(&collection_path(api_version, plural, "")), log.clone());
        block_on(async { while !matches!(follow.next().await, client::Event::Synced) {} });
        let recording = async move {
            loop {
                let (json, is_gone) = match follow.next().await {
                    client::Event::Present(json) => (json, false),
                    client::Event::Gone(json) => (json, true),
                    client::Event::Failed(_) => continue,
                    // The flow that misses its events will fail.
                    _ => return eprintln!("the history of {plural} in {} has a gap", MEMBERS[member]),
                };
                let object: Value = serde_json::from_slice(&json).unwrap();
                if [&STORY.shop, &STORY.yard].iter().any(|ours| [object.namespace(), object.name()].contains(&&***ours))
                {
                    let version = object.text(&["metadata", "resourceVersion"]).parse().unwrap();
                    log.lock().insert(version, Event { member, object, is_gone });
                }
            }
        };
        let (task,) = block_on(async { (tokio::spawn(recording),) });
        AbortOnDropHandle::new(task)
    })
}
