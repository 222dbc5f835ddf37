//! The client by itself behind a meddler, where a whole agent would hide which of its guards has worked.

use std::sync::Arc;
use std::time::Duration;

use flotilla_client::{Client, Event, Follow, Identity, is_replaced, load_config};
use serde_json::json;

use crate::faults::meddler::{After, Answer, Before, Meddler, OnEvent};
use crate::harness::scene::namespace;
use crate::harness::{Hub, block_on, eventually};

const NAMESPACES: &str = "/api/v1/namespaces";

fn client(meddler: &Meddler, id: &str) -> Client {
    let identity = Arc::new(Identity::default());
    identity.expect(id);
    block_on(async {
        let config = load_config(Some(&meddler.kubeconfig), None).unwrap();
        Client::for_member(config, &Default::default(), identity).unwrap()
    })
}

fn next(follow: &mut Follow) -> Event {
    block_on(async { tokio::time::timeout(Duration::from_secs(60), follow.next()).await }).unwrap()
}

fn sync(follow: &mut Follow) {
    while !matches!(next(follow), Event::Synced) {}
}

#[test]
fn each_new_connection_is_checked_once_and_carries_nothing_to_a_stranger() {
    let (member, stranger) = (Hub::start(), Hub::start());
    let meddler = Meddler::start(&member);
    let id = member.get("/api/v1/namespaces/kube-system").unwrap()["metadata"]["uid"].take();
    let fresh = || client(&meddler, id.as_str().unwrap());
    let create = |client: &Client, name| block_on(client.create(NAMESPACES, &namespace(name)));
    let methods = |mark| Vec::from_iter(meddler.log_since(mark).into_iter().map(|one| one.call.method));

    let steady = fresh();
    create(&steady, "first").unwrap();
    assert_eq!(methods(0), ["GET", "POST"]);
    eventually("a connection is used again with no check", || {
        let mark = meddler.mark();
        block_on(steady.get(NAMESPACES)).unwrap();
        methods(mark).len() == 1
    });

    meddler.after(|_, answer| {
        *answer = answer.clone().with("connection", "close");
        After::Pass
    });
    create(&fresh(), "past-a-gateway-that-keeps-no-connection").unwrap();

    meddler.heal();
    meddler.switch_to(&stranger);
    let mark = meddler.mark();
    assert!(is_replaced(&create(&fresh(), "second").unwrap_err()));
    assert_eq!(methods(mark), ["GET"]);
}

#[test]
fn a_watch_that_ends_early_resumes_unless_the_server_has_gone_back() {
    let server = Hub::start();
    let meddler = Arc::new(Meddler::start(&server));
    let mut follow = client(&meddler, "").follow(NAMESPACES);
    let end_once = || {
        let is_first = parking_lot::Mutex::new(true);
        meddler.on_event(move |_, _| if std::mem::take(&mut *is_first.lock()) { OnEvent::End } else { OnEvent::Pass });
    };
    sync(&mut follow);
    end_once();
    server.create(&namespace("first"));
    assert!(matches!(next(&mut follow), Event::Present(_)));

    meddler.after(|_, answer| {
        answer.set_json(&json!({"metadata": {"resourceVersion": "1"}, "items": []}));
        After::Pass
    });
    end_once();
    server.create(&namespace("second"));
    assert!(matches!(next(&mut follow), Event::Listing));
}

#[test]
fn a_refused_list_waits_as_asked_and_a_refused_watch_costs_ever_fewer_lists() {
    let server = Hub::start();
    let meddler = Meddler::start(&server);
    let mut follow = client(&meddler, "").follow(NAMESPACES);
    meddler.before(|_| Before::Answer(Answer::new(429, &json!("Too many requests")).with("retry-after", "1")));
    assert!(matches!(next(&mut follow), Event::Failed(error) if error.code == 429));
    meddler.before(|call| if call.is_watch() { Before::Answer(Answer::status(410, "Expired")) } else { Before::Pass });
    (0..4).for_each(|_| sync(&mut follow));

    let lists = Vec::from_iter(meddler.log().into_iter().filter(|one| !one.call.is_watch()).map(|one| one.arrived));
    let gaps = Vec::from_iter(lists.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()));
    assert!(gaps.len() == 4 && gaps.iter().zip([1000, 100, 200, 400]).all(|(gap, least)| *gap >= least), "{gaps:?}");
}
