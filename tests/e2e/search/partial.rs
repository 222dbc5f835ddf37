//! What is said while a member hangs, or is dead.

use std::net::TcpListener;

use super::*;
use crate::harness::Process;

fn lacks(bookmark: &Value) -> &Value {
    &bookmark["object"]["metadata"]["annotations"]["flotilla.io/missing-clusters"]
}

#[test]
fn an_answer_without_a_member_says_so_and_nothing_is_deleted_on_its_word() {
    let mut f = Fleet::new(Backend::Embedded);
    f.register(&["ConfigMap"], &[]);
    let (second, hung) = (format!("{CLUSTERS}/cluster-2"), TcpListener::bind("127.0.0.1:0").unwrap());
    let spec = f.hub.get(&second).unwrap()["spec"].take();
    f.hub.patch(&second, &json!({"spec": {"apiEndpoint": format!("https://{}", hung.local_addr().unwrap())}}));
    let reply = ask(&f.hub, &f.maps(CACHE));
    assert_eq!(identities(&reply.body), Fleet::ALL[..2]);
    assert!(warnings(&reply).contains("partial answer, without cluster cluster-2"), "{reply:?}");
    assert_eq!(reply.body["metadata"]["missingClusters"][0]["name"], "cluster-2");

    // A watch from a partial list brings the rest once the member is back.
    drop(hung);
    let from = format!("{}&resourceVersion={}", f.maps(PROXY), version(&reply.body));
    let mut events = f.hub.watch(&format!("{from}&allowWatchBookmarks=true"));
    assert_eq!(lacks(&events.next().unwrap()), "cluster-2");
    f.hub.patch(&second, &json!({"spec": spec}));
    assert_eq!([(); 2].map(|()| change(&mut events).0), ["ADDED cluster-2/both", "ADDED cluster-2/two"]);

    let mut plain = f.hub.watch(&from);
    let config = f.hub.kubeconfig.to_str().unwrap();
    let line = ["get", "cm", "-w", "-n", &f.ns, "--kubeconfig", config];
    let mut command = Process::start(env!("CARGO_BIN_EXE_flotilla"), line);
    command.wait_until(|command| command.log().contains("two"));
    f.0.members[1].stop();
    assert!(events.any(|event| lacks(&event) == "cluster-2"));
    assert_eq!(plain.find(|event| event["type"] == "ERROR").unwrap()["object"]["code"], 503);
    command.wait_until(|command| command.log().contains("partial, without cluster cluster-2"));
    f.add(0, "late");
    assert_eq!(change(&mut events).0, "ADDED cluster-1/late");
    command.wait_until(|command| columns(&command.log(), &[0, 1]).contains(&"late cluster-1".into()));

    let kubectl = f.global(&["get", "cm", "one"]);
    assert!(kubectl.stderr.contains("Warning: partial answer") && kubectl.ok().contains("cluster-1"));
    assert_eq!(ask(&f.hub, &f.map(PROXY, "two")).code, 503);
    assert!(f.global(&["delete", "cm", "both"]).err().contains("another cluster may have this name too"));
    assert!(f.members[0].get(&f.map("", "both")).is_some());

    let get = f.command("get cm -l set --no-headers");
    assert_eq!(columns(&get.stdout, &[0, 1]), ["both cluster-1", "late cluster-1", "one cluster-1"]);
    assert!(get.err().contains("the answer is partial: it lacks cluster-2"));
    assert!(f.command("describe cm two").err().contains("the answer is partial"));
    f.command("get cm --clusters cluster-1").ok();
    assert!(f.command("get cm --clusters cluster-2").err().contains("cannot reach cluster cluster-2"));
    assert!(f.command("exec cm/both -- date").err().contains("choose with --cluster"));
}
