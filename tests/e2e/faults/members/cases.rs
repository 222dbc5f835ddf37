//! One function for each fault. It inflicts the fault, checks what is special about it, and ends it.

use std::time::{Duration, Instant};

use http::header::AUTHORIZATION;
use parking_lot::Mutex;
use rand::prelude::*;
use serde_json::{Value, json};

use super::checkers::{PATIENCE, has_a_retry, waits_as_asked, writes_nothing};
use super::rig::{Mode, Rig};
use crate::faults::meddler::{After, Answer, Before, Call, OnEvent};
use crate::faults::sized;
use crate::harness::scene::namespace;
use crate::harness::{Api, JSON, KubeApiserver, eventually_within, lasts};

impl Rig {
    /// Changes things while the fault lasts, and has the healthy member follow each time. The long run outlasts the
    /// 30 s that a request may take.
    fn endure(&mut self) {
        let (mark, ends) = (self.faulty.meddler.mark(), Instant::now() + Duration::from_secs(sized(0, 35)));
        loop {
            self.churn();
            self.converges(&self.healthy, PATIENCE).unwrap();
            eventually_within(PATIENCE, "the fault is felt", || self.faulty.meddler.mark() > mark);
            // The faulty member's agent cannot come to rest. That the healthy one has followed is the barrier.
            lasts("no copy is lost", || self.lost_nothing(&self.faulty));
            if Instant::now() >= ends {
                return;
            }
        }
    }

    /// A die for hooks, which gives a number below 100.
    fn die(&mut self) -> impl Fn() -> u64 + Send + Sync + use<> {
        let random = Mutex::new(StdRng::from_rng(&mut self.random));
        move || random.lock().random_range(0..100)
    }

    fn is_told(&self, advice: &str) {
        eventually_within(PATIENCE, &format!("the Cluster says: {advice}"), || {
            let ready = self.condition_of(&self.faulty, "Ready");
            let says_so = ready["status"] == "False" && ready["message"].as_str().unwrap().contains(advice);
            if says_so { Ok(()) } else { Err(ready) }
        });
    }
}

pub fn slow(rig: &mut Rig) {
    let die = rig.die();
    rig.faulty.meddler.before(move |_| Before::Delay(Duration::from_millis(100 + die() * sized(4, 30))));
    rig.endure();
    rig.converges(&rig.faulty, PATIENCE).unwrap();
}

/// Half of the requests arrive in the end, long after later ones were made.
pub fn hanging(rig: &mut Rig) {
    let die = rig.die();
    rig.faulty.meddler.before(move |_| if die() < 50 { Before::Hang } else { Before::Hold });
    rig.faulty.meddler.on_event(|_, _| OnEvent::Hold);
    rig.endure();
}

/// Errors, writes whose reply is lost, and watches that repeat themselves or end.
pub fn failing(rig: &mut Rig) {
    let [first, second, third] = [(); 3].map(|()| rig.die());
    let meddler = &rig.faulty.meddler;
    meddler.before(
        move |_| if first() < 40 { Before::Answer(Answer::status(500, "InternalError")) } else { Before::Pass },
    );
    meddler.after(move |_, _| if second() < 30 { After::Lose } else { After::Pass });
    meddler.on_event(move |_, _| match third() {
        0..20 => OnEvent::End,
        20..50 => OnEvent::Repeat,
        _ => OnEvent::Pass,
    });
    rig.endure();
}

/// A gateway that has lost its route says 404 to all. That must not pass for the copies being gone.
pub fn unrouted(rig: &mut Rig) {
    rig.faulty.meddler.before(|_| Before::Answer(Answer::new(404, &json!("no route"))));
    rig.endure();
}

pub fn throttling(rig: &mut Rig) {
    let (meddler, retry_after) = (rig.faulty.meddler.clone(), Duration::from_secs(1));
    meddler.before(|call| refuse(call, Answer::new(429, &json!("Too many requests")).with("retry-after", "1")));
    let mark = meddler.mark();
    rig.endure();
    rig.looks_alive().unwrap();
    eventually_within(PATIENCE, "it is called throttled", || {
        rig.condition_of(&rig.faulty, "Throttled")["status"] == "True"
    });
    eventually_within(PATIENCE, "a copy is tried again", || has_a_retry(&meddler.log_since(mark)));
    waits_as_asked(&meddler.log_since(mark), retry_after).unwrap();
    if rig.mode == Mode::Push {
        let metrics = rig.hub.send("GET", "/metrics", JSON, "").text;
        for name in ["flotilla_member_rate_limit", "flotilla_member_throttled_total"] {
            let has = |cluster: &str| metrics.contains(&format!("{name}{{cluster=\"{cluster}\"}}"));
            assert!(has(&rig.faulty.cluster) && !has(&rig.healthy.cluster), "{name}: {metrics}");
        }
    }
}

/// All but `/readyz`, which priority and fairness exempts.
pub fn refuse(call: &Call, refusal: Answer) -> Before {
    Before::Answer(if call.path == "/readyz" { Answer::new(200, &json!("ok")) } else { refusal })
}

/// Watches expire, and so does every list before its second page.
pub fn compacting(rig: &mut Rig) {
    let (die, meddler) = (rig.die(), rig.faulty.meddler.clone());
    let is_copies = |call: &Call| call.path == "/api/v1/configmaps";
    meddler.before(move |call| {
        if is_copies(call) {
            call.query = call.query.replace("limit=100", "limit=2");
        }
        if call.parameter("continue").is_some() { Before::Answer(Answer::status(410, "Expired")) } else { Before::Pass }
    });
    let (ns, is_first) = (rig.ns.clone(), Mutex::new(true));
    meddler.on_event(move |_, event| {
        let is_ours = event["object"]["metadata"]["namespace"] == *ns;
        if is_ours && (std::mem::take(&mut *is_first.lock()) || die() < 20) { OnEvent::Expire } else { OnEvent::Pass }
    });
    rig.endure();
    rig.converges(&rig.faulty, PATIENCE).unwrap();
    eventually_within(PATIENCE, "a page has expired", || {
        meddler.log().iter().any(|one| one.call.parameter("continue").is_some())
    });
    rig.tamper(&rig.any_name());
    rig.converges(&rig.faulty, PATIENCE).unwrap();
}

pub fn expired_credential(rig: &mut Rig) {
    let meddler = rig.faulty.meddler.clone();
    let old = meddler.log().pop().unwrap().call.headers.get(AUTHORIZATION).cloned();
    meddler.before(move |call| match call.headers.get(AUTHORIZATION) == old.as_ref() {
        true => Before::Answer(Answer::status(401, "Unauthorized")),
        false => Before::Pass,
    });
    rig.endure();
    rig.is_told("the member refuses the credential");
    if rig.mode == Mode::Push {
        let secret = format!("/api/v1/namespaces/default/secrets/{}", rig.faulty.cluster);
        rig.hub.patch(&secret, &json!({"data": {"token": rig.faulty.new_token()}}));
        rig.converges(&rig.faulty, PATIENCE).unwrap();
    }
}

pub fn replaced(rig: &mut Rig) {
    replace(rig, |rig| rig.faulty.meddler.cut());
}

/// The agent's connections stay open, and only a watch that ends gives it away.
pub fn replaced_behind_a_gateway(rig: &mut Rig) {
    replace(rig, |rig| {
        let (meddler, ns) = (rig.faulty.meddler.clone(), rig.ns.clone());
        let mark = meddler.mark();
        meddler.on_event(
            move |_, event| if event["object"]["metadata"]["namespace"] == *ns { OnEvent::End } else { OnEvent::Pass },
        );
        rig.tamper(&rig.any_name());
        let has_asked =
            || meddler.log_since(mark).iter().any(|one| one.call.path.ends_with("/kube-system") && one.code.is_some());
        eventually_within(PATIENCE, "the agent asks who is there", has_asked);
    });
}

fn replace(rig: &mut Rig, sign: fn(&mut Rig)) {
    let (stranger, mark) = hand_to_a_stranger(rig);
    let before = rig.held_by(stranger);
    sign(rig);
    rig.endure();
    rig.is_told("unjoin with --force, then join it");
    writes_nothing(&rig.faulty.meddler.log_since(mark)).unwrap();
    assert_eq!(rig.held_by(stranger), before);
    rig.faulty.meddler.switch_to(&rig.faulty.api);
    rig.faulty.meddler.cut();
}

/// The worst stranger: it has the same CA, takes any credential, and holds clones of our copies, marks and all.
pub fn hand_to_a_stranger(rig: &Rig) -> (&'static Api, usize) {
    let (stranger, meddler): (&Api, _) = (KubeApiserver::shared(), &rig.faulty.meddler);
    stranger.create(&namespace(&rig.ns));
    for mut copy in rig.held_by(&rig.faulty.api).into_values() {
        let unset = json!({"resourceVersion": Value::Null, "uid": Value::Null});
        json_patch::merge(&mut copy, &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": unset}));
        stranger.create(&copy);
    }
    meddler.before(|call| {
        call.headers.remove(AUTHORIZATION);
        Before::Pass
    });
    let mark = meddler.mark();
    meddler.switch_to(stranger);
    (stranger, mark)
}
