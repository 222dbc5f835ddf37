//! A member that was joined with `flotilla join`.

use serde_json::json;

use super::{Door, RBAC};
use crate::harness::scene::CLUSTERS;
use crate::harness::*;

#[test]
fn kubectl_works_in_a_joined_member_as_the_caller() {
    let (members, hub) = (Members::lease(), Hub::start());
    hub.join(&members[0]);
    let door = Door { hub: &hub, cluster: "cluster-1" };
    door.wait_until_open();
    door.carries_writes_and_watches(&members[0]);
    door.carries_logs_exec_and_port_forward(&members[0]);
    door.needs_rights_on_both_sides(&members[0]);

    let pod = StreamingPod::start(&members[0], "default");
    let mut following = Process::start("env", door.kubectl_line(true, &["logs", "-f", &pod.name]));
    following.wait_until(|following| following.log() == StreamingPod::LOG);
    hub.process.signal("TERM");
    eventually("a log that is cut short is an error", || following.log().contains("error: "));
}

#[test]
fn the_impersonator_follows_the_hubs_grants_and_goes_with_the_cluster() {
    let (hub, member) = (Hub::start(), Hub::start());
    let in_member = ["--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()];
    hub.flotilla(&[&["join", "east"], &in_member[..]].concat()).ok();
    let role = format!("/apis/{RBAC}/clusterroles/flotilla-impersonator");
    let users_become = |wanted: &[&str]| {
        eventually("the role names them", || {
            member.get(&role).is_some_and(|role| role["rules"][0]["resourceNames"] == json!(wanted))
        });
    };
    Door { hub: &hub, cluster: "west" }.grant(&["get"], json!({"kind": "User", "name": "bob"}));
    let binding = Door { hub: &hub, cluster: "east" }.grant(&["get"], json!({"kind": "User", "name": "ann"}));
    users_become(&["ann", "system:admin"]);
    hub.delete(&path_of(&binding));
    users_become(&["system:admin"]);

    let other = Hub::start();
    for name in ["east-impersonator", "impersonator"] {
        let refusal = hub.flotilla(&["join", name, "--cluster-kubeconfig", other.kubeconfig.to_str().unwrap()]).err();
        assert!(refusal.contains("choose another name"), "{refusal}");
    }

    let cluster = format!("{CLUSTERS}/east");
    hub.patch(&cluster, &json!({"spec": {"impersonatorSecretRef": null}}));
    let closed = hub.send("GET", &format!("{cluster}/proxy/api"), JSON, "");
    assert!(closed.code == 503 && closed.text.contains("join the cluster again"), "{closed:?}");
    eventually("the role is withdrawn", || member.get(&role).is_none());
    hub.flotilla(&[&["join", "east"], &in_member[..]].concat()).ok();
    users_become(&["system:admin"]);

    hub.flotilla(&[&["unjoin", "east", "--keep-workloads"], &in_member[..]].concat()).ok();
    let left =
        member.kubectl(&["get", "-A", "-oname", "serviceaccounts,secrets,clusterroles,clusterrolebindings"]).ok();
    assert!(!left.contains("impersonator"), "{left}");
    eventually("the token is gone", || {
        hub.get("/api/v1/namespaces/flotilla-cluster/secrets/east-impersonator").is_none()
    });
}
