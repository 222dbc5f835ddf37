//! What an agent carries over a time without its hub, and what it lets go of.

use serde_json::json;

use super::{config_map, shop};
use crate::harness::scene::*;
use crate::harness::*;

#[test]
fn a_job_that_finishes_and_is_cleared_away_while_the_hub_is_away_does_not_run_again() {
    let mut hub = shop(json!({"resourceSelectors": [{"apiVersion": "batch/v1", "kind": "Job"}]}));
    let member = Hub::start();
    let agent = PullAgent::start(&hub, "edge", &member);
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox"}]}});
    let job = hub.create(&json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once", "namespace": "shop"},
        "spec": {"template": pod},
    }));
    let (path, status) = (path_of(&job), format!("{}/status", path_of(&job)));
    arrives(&member, &job, |_| true);
    member.patch(&status, &json!({"status": {"active": 1}}));
    arrives(&hub, &job, |job| job["status"]["active"] == 1);

    hub.process.kill();
    eventually("the agent notices", || agent.process.log().contains("the hub is away"));
    let complete = json!([{"type": "Complete", "status": "True"}]);
    member.patch(&status, &json!({"status": {"active": null, "succeeded": 1, "conditions": complete}}));
    member.delete(&format!("{path}?propagationPolicy=Background"));
    lasts("it is not made again", || member.get(&path).is_none());

    hub.restart();
    arrives(&hub, &job, |job| job["status"]["succeeded"] == 1);
    hub.holds("nor once the hub is back", || member.get(&path).is_none());
}

#[test]
fn a_running_agent_moves_to_the_hub_that_replaces_its_own_and_deletes_nothing() {
    let (mut lost, member) = (shop(json!({})), Hub::start());
    let agent = PullAgent::start(&lost, "edge", &member);
    let old = arrives(&member, &lost.create(&config_map("old")), |_| true);
    lost.process.kill();

    let hub = shop(json!({}));
    std::fs::remove_file(&agent.credential).unwrap();
    let command = hub.flotilla(&["token", "create", "--cluster-name=edge"]).ok();
    PullAgent::register(&command, &member, &["--credential", agent.credential.to_str().unwrap()]).ok();
    arrives(&member, &hub.create(&config_map("new")), |_| true);
    assert_eq!(member.get(&path_of(&old)).unwrap(), old);
}
