//! A pull member, whose API server the hub never dials.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::Door;
use crate::harness::scene::CLUSTERS;
use crate::harness::*;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/karmada-system/leases/tunnel-edge";

#[test]
fn every_replica_reaches_a_member_whose_agent_knows_only_a_balancer() {
    let (members, first, copy) = (Members::lease(), Hub::start_with(Backend::Etcd, &[]), scratch("replica"));
    let keys = ["pki", "encryption.yaml"].map(|name| first.data_dir.join(name));
    run(Command::new("cp").arg("-a").args(keys).arg(&copy), "").ok();
    let mut replicas = [Hub::start_in(copy, first.flags.clone()), first];
    let address = |replica: &Hub| replica.url().replace("https://", "");

    let (port, config) = (free_port(), scratch("balancer").join("proxy.yaml"));
    let servers = replicas.each_ref().map(|replica| json!({"address": address(replica)}));
    let listener = json!({"name": "api", "listen": format!("127.0.0.1:{port}"), "pool": "replicas"});
    fs::write(
        &config,
        json!({"listeners": [listener], "pools": [{"name": "replicas", "servers": servers}]}).to_string(),
    )
    .unwrap();
    let mut balancer = Process::start(env!("CARGO_BIN_EXE_flotilla"), ["proxy", "--config", config.to_str().unwrap()]);
    balancer.wait_until(|_| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());

    let (server, credential) = (format!("--server=https://127.0.0.1:{port}"), scratch("agent").join("credential"));
    let command = replicas[0].flotilla(&["token", "create", "--cluster-name=edge", &server]).ok();
    let flags = ["--credential", credential.to_str().unwrap()];
    PullAgent::register(&command, &members[0], &flags).ok();
    let mut agent = PullAgent::run(&replicas[0], "edge", &members[0], &flags);

    let lease = eventually("a replica holds the tunnel", || replicas[0].get(LEASE));
    replicas.sort_by_key(|replica| lease["spec"]["holderIdentity"] != address(replica));
    let [holder, other] = &mut replicas;
    Door { hub: holder, cluster: "edge" }.wait_until_open();
    let door = Door { hub: other, cluster: "edge" };
    door.wait_until_open();
    door.carries_writes_and_watches(&members[0]);
    door.carries_logs_exec_and_port_forward(&members[0]);
    door.needs_rights_on_both_sides(&members[0]);
    assert_eq!(other.get(LEASE).unwrap(), lease, "a steady tunnel writes nothing");
    other.delete(LEASE);
    door.wait_until_open();

    holder.process.kill();
    door.wait_until_open();
    holder.restart();
    Door { hub: holder, cluster: "edge" }.wait_until_open();

    agent.kill();
    for replica in &replicas {
        eventually("it says why", || {
            let reply = replica.send("GET", &format!("{CLUSTERS}/edge/proxy/api"), JSON, "");
            if reply.code == 503 && reply.text.contains("agent is not connected") { Ok(()) } else { Err(reply) }
        });
    }
}

#[test]
fn only_a_clusters_own_agent_holds_its_tunnel_and_only_while_it_is_registered() {
    let (hub, mut members) = (Hub::start(), [Hub::start(), Hub::start()]);
    let edge = PullAgent::start(&hub, "edge", &members[0]);
    let other = PullAgent::start(&hub, "other", &members[1]);
    let door = Door { hub: &hub, cluster: "edge" };
    door.wait_until_open();

    let (edge_api, tunnel) = (Api::new(&edge.credential), format!("{CLUSTERS}/edge/tunnel"));
    let as_agent =
        hub.with_header("Impersonate-User", "flotilla:agent:edge").with_header("Impersonate-Group", "system:masters");
    hub.kubectl(&["create", "clusterrolebinding", "ann", "--clusterrole=cluster-admin", "--user=ann"]).ok();
    for (who, caller, path) in [
        ("another agent", Api::new(&other.credential), &*tunnel),
        ("the administrator", Api::clone(&hub), &*tunnel),
        ("the administrator, as the agent", as_agent, &*tunnel),
        ("the agent, as a replica", edge_api.clone(), "/flotilla/tunnels/edge"),
        ("a user with every role, as a replica", hub.with_header("Impersonate-User", "ann"), "/flotilla/tunnels/edge"),
        ("another agent, as a user", Api::new(&other.credential), &*door.path("/api")),
    ] {
        let upgrading = caller.with_header("Connection", "Upgrade").with_header("Upgrade", "flotilla-tunnel/1");
        assert_eq!(upgrading.send("POST", path, JSON, "").code, 403, "{who}");
    }
    assert_eq!(edge_api.send("POST", &tunnel, JSON, "").code, 400, "it asks for no upgrade");

    members[1].process.kill();
    eventually("the agent says that its member is down", || {
        hub.send("GET", &format!("{CLUSTERS}/other/proxy/api"), JSON, "")
            .text
            .contains("agent cannot reach its cluster")
    });

    let mut events = hub.watch(&door.path("/api/v1/namespaces/default/limitranges"));
    hub.patch(&format!("{CLUSTERS}/edge"), &json!({"metadata": {"annotations": {"flotilla.io/registration": "new"}}}));
    eventually("the tunnel is closed", || hub.send("GET", &door.path("/api"), JSON, "").code == 503);
    let ended = std::thread::spawn(move || events.next());
    eventually("the streams on it end too", || ended.is_finished());
}

#[test]
fn a_tunnel_counts_against_the_limit_on_connections() {
    let (hub, member) = (Hub::start(), Hub::start());
    let _edge = PullAgent::start(&hub, "edge", &member);
    Door { hub: &hub, cluster: "edge" }.wait_until_open();
    let own_end = format!("sport = :{}", hub.url().rsplit(':').next().unwrap());
    eventually("the hub counts every connection that the kernel does", || {
        let metrics = hub.send("GET", "/metrics", JSON, "").text;
        let gauges = metrics.lines().filter(|line| line.starts_with("flotilla_connections{"));
        let counted: usize = gauges.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum();
        let open = run(Command::new("ss").args(["-Htn", "state", "established", &own_end]), "").ok();
        if counted == open.lines().count() { Ok(()) } else { Err((counted, open)) }
    });
}
