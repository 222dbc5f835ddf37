//! A pull agent, and its registration, with a hub that is busy.

use std::fs;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::faults::meddler::{Answer, Before, Meddler};
use crate::harness::scene::{CLUSTERS, arrives, namespace};
use crate::harness::{Api, Hub, PullAgent, eventually, scratch};

/// Returns the file with the credential.
fn register(hub: &Hub, member: &Api) -> std::path::PathBuf {
    let credential = scratch("agent").join("credential");
    let command = hub.flotilla(&["token", "create", "--cluster-name=edge"]).ok();
    PullAgent::register(&command, member, &["--credential", credential.to_str().unwrap()]).ok();
    credential
}

#[test]
fn a_hub_that_throttles_the_heartbeat_is_not_taken_to_be_away() {
    let (hub, member) = (Hub::start(), Hub::start());
    let meddler = Meddler::for_agent(&hub, &register(&hub, &member));
    let refusals = Mutex::new(0..2);
    meddler.before(move |call| match call.path.contains("/leases/") && refusals.lock().next().is_some() {
        true => Before::Answer(Answer::status(429, "TooManyRequests")),
        false => Before::Pass,
    });
    let agent = PullAgent::run(&hub, "edge", &member, &["--credential", meddler.kubeconfig.to_str().unwrap()]);
    arrives(&member, &hub.create(&namespace("shop")), |_| true);
    assert!(hub.get("/apis/coordination.k8s.io/v1/namespaces/karmada-cluster/leases/edge").is_some());
    eventually("its tunnel is open", || agent.log().contains("the tunnel to the hub is open"));
    assert!(!agent.log().contains("TooManyRequests"), "{}", agent.log());
}

#[test]
fn a_write_to_the_cluster_while_it_is_registered_again_does_not_waste_the_token() {
    let (hub, member) = (Hub::start(), Hub::start());
    register(&hub, &member);
    // A webhook runs between the hub's read of the Cluster and its write. This one writes there, once in the trial
    // and once after the token is spent.
    let (webhook, api, races) = (Meddler::start(&hub), Api::clone(&hub), Mutex::new(vec![false, true]));
    webhook.before(move |call| {
        let review = call.json();
        let is_registration =
            review["request"]["userInfo"]["username"].as_str().unwrap().starts_with("system:bootstrap:");
        let race =
            races.lock().pop_if(|is_trial| is_registration && *is_trial == (review["request"]["dryRun"] == true));
        if let Some(is_trial) = race {
            api.patch(
                &format!("{CLUSTERS}/edge"),
                &json!({"metadata": {"labels": {format!("trial-{is_trial}"): "raced"}}}),
            );
        }
        let response = json!({"uid": review["request"]["uid"], "allowed": true});
        Before::Answer(Answer::new(
            200,
            &json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}),
        ))
    });
    let kubeconfig: Value = serde_json::from_slice(&fs::read(&webhook.kubeconfig).unwrap()).unwrap();
    hub.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "race"},
        "webhooks": [{
            "name": "race.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 30,
            "clientConfig": {"url": webhook.url, "caBundle": kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"]},
            "rules": [{"operations": ["UPDATE"], "apiGroups": ["cluster.karmada.io"], "apiVersions": ["*"], "resources": ["clusters"]}],
        }],
    }));

    let credential = register(&hub, &member);
    let cluster = Api::new(&credential).get(&format!("{CLUSTERS}/edge")).unwrap();
    assert_eq!(cluster["metadata"]["labels"], json!({"trial-true": "raced", "trial-false": "raced"}));
}
