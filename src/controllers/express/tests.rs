//! All the loops on an in-memory store, with a paused clock and no agents.

use std::collections::BTreeSet;

use flotilla_api::json::Json;
use flotilla_api::karmada::identity::Identity;
use flotilla_api::karmada::quota::CHARGED;
use flotilla_api::karmada::work::{WARNED, WorkStatus};
use flotilla_api::key::ObjectKey;
use flotilla_api::well_known::{
    BINDINGS, CLUSTERS, DEPLOYMENTS, EVENTS, FEDERATED_QUOTAS, OVERRIDES, POLICIES, execution_namespace,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::testing::Running;

const MEMBERS: [&str; 3] = ["a", "b", "c"];

async fn hub() -> Running {
    let hub = Running::start(crate::run).await;
    for name in MEMBERS {
        let apis = json!([{"groupVersion": "apps/v1", "resources": [{"name": "deployments", "kind": "Deployment"}]}]);
        let cluster = json!({"spec": {"syncMode": "Push"}, "status": {"apiEnablements": apis}});
        hub.insert(&CLUSTERS.key("", name), cluster).await.unwrap();
    }
    let spec = json!({"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "placement": {}});
    hub.insert(&POLICIES.key("default", "all"), json!({"spec": spec})).await.unwrap();
    hub.settle().await;
    hub
}

async fn deploy(hub: &Running) {
    let pod = json!({"spec": {"containers": [{"name": "web", "image": "web"}]}});
    hub.insert(&DEPLOYMENTS.key("default", "web"), json!({"spec": {"replicas": 1, "template": pod}})).await.unwrap();
}

fn work(cluster: &str) -> ObjectKey {
    let name = Identity { group: "apps", kind: "Deployment", namespace: "default", name: "web" }.work_name();
    WORKS.key(&execution_namespace(cluster), &name)
}

fn binding() -> ObjectKey {
    BINDINGS.key("default", "web-deployment")
}

/// The kinds of the objects that each commit from now on writes, by their first letters.
fn commits(hub: &Running) -> (impl Fn() -> String + use<>, Observer) {
    let (log, cache) = (Arc::new(Mutex::new(String::new())), hub.cache().clone());
    let written = log.clone();
    let observer = hub.cache().observe_from(&[], move |change| {
        let is_first = cache.observed().0 + 1 == change.revision.0;
        written.lock().extend([if is_first { " " } else { "" }, &change.key().collection.as_str()[..1]]);
    });
    (move || std::mem::take(&mut *log.lock()).trim().into(), observer)
}

#[tokio::test(start_paused = true)]
async fn a_binding_its_placement_and_its_works_share_a_commit_and_nothing_follows() {
    let hub = hub().await;
    let (commits, _observer) = commits(&hub);
    deploy(&hub).await;
    hub.settle().await;
    assert_eq!(commits(), "d rwwwd");
    let template = hub.cache().get(&DEPLOYMENTS.key("default", "web")).unwrap();
    hub.edit(&template, |web| web.set(&["spec", "replicas"], 2)).await.unwrap();
    hub.settle().await;
    assert_eq!(commits(), "d rwww");

    // The loops themselves find nothing to add.
    hub.context.pipeline.scheduler.add(binding());
    hub.context.pipeline.renderer.add(binding());
    hub.settle().await;
    assert_eq!(commits(), "");
}

#[tokio::test(start_paused = true)]
async fn what_arrives_while_a_binding_is_on_its_way_is_not_missed() {
    let overriders = json!({"labelsOverrider": [{"operator": "add", "value": {"late": "yes"}}]});
    let is_overridden: fn(&Running) -> bool = |hub| {
        let work = hub.cache().get(&work("a")).unwrap().value();
        work["spec"]["workload"]["manifests"][0].label("late").is_some()
    };
    let is_charged: fn(&Running) -> bool = |hub| hub.cache().get(&binding()).unwrap().annotation(CHARGED).is_some();
    for (collection, spec, has_effect) in [
        (OVERRIDES, json!({"overrideRules": [{"overriders": overriders}]}), is_overridden),
        (FEDERATED_QUOTAS, json!({"overall": {"pods": "9"}}), is_charged),
    ] {
        for head_start in 0..6 {
            let hub = hub().await;
            let late = async {
                for _ in 0..head_start {
                    tokio::task::yield_now().await;
                }
                hub.insert(&collection.key("default", "late"), json!({"spec": spec})).await.unwrap();
            };
            tokio::join!(deploy(&hub), late);
            hub.settle().await;
            assert!(has_effect(&hub), "{collection}, {head_start} steps behind the template");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn reports_that_come_together_reach_the_binding_together_and_a_lone_one_at_once() {
    let hub = hub().await;
    deploy(&hub).await;
    hub.settle().await;
    let (commits, _observer) = commits(&hub);
    let report = async |cluster: &str, health: &str, ready: i64| {
        let applied = json!({"type": "Applied", "status": "True", "observedGeneration": 1});
        let copy: Value = json!({"health": health, "status": {"replicas": 1, "readyReplicas": ready}});
        let status: WorkStatus =
            serde_json::from_value(json!({"conditions": [applied], "manifestStatuses": [copy]})).unwrap();
        crate::report(&hub.context, &hub.cache().get(&work(cluster)).unwrap(), status).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    };
    let bindings_in = |commits: String| commits.matches('r').count();
    for cluster in MEMBERS {
        report(cluster, "Unhealthy", 0).await;
    }
    assert_eq!(bindings_in(commits()), 1, "once the last is applied, and with no wait");
    hub.settle().await;
    assert_eq!(commits(), "");

    report("a", "Healthy", 1).await;
    assert!(commits().split(' ').any(|commit| commit.starts_with('w') && commit.contains('r')));
    report("b", "Healthy", 1).await;
    assert_eq!(bindings_in(commits()), 0, "while the third is awaited");
    hub.settle().await;
    assert_eq!(bindings_in(commits()), 1, "though the third stays silent");
}

#[tokio::test(start_paused = true)]
async fn every_warning_of_a_lone_report_becomes_an_event() {
    let hub = hub().await;
    deploy(&hub).await;
    hub.settle().await;
    let report = async |conditions: Value| {
        let status = serde_json::from_value(json!({"conditions": conditions})).unwrap();
        crate::report(&hub.context, &hub.cache().get(&work("a")).unwrap(), status).await.unwrap();
        hub.settle().await;
    };
    report(json!([{"type": "Applied", "status": "True", "observedGeneration": 1}])).await;
    let conditions = json!([
        {"type": "Applied", "status": "False", "observedGeneration": 1, "message": "no room"},
        {"type": WARNED, "status": "True", "observedGeneration": 1, "message": "deprecated"},
    ]);
    report(conditions).await;
    let events = hub.cache().snapshot(&EVENTS);
    let reasons = BTreeSet::from_iter(events.range(None, None).map(|event| event.value().text(&["reason"]).to_owned()));
    assert_eq!(reasons, ["MemberWarning", "SyncFailed"].map(String::from).into());
}

#[tokio::test(start_paused = true)]
async fn an_application_that_was_placed_in_passing_fails_over() {
    let hub = hub().await;
    let terms = |policy: &mut Value| {
        let one = json!([{"spreadByField": "cluster", "minGroups": 1, "maxGroups": 1}]);
        policy.set(&["spec", "placement", "spreadConstraints"], one);
        policy.set(&["spec", "propagateDeps"], true);
        policy.set(&["spec", "failover", "application"], json!({"decisionConditions": {"tolerationSeconds": 0}}));
    };
    hub.edit(&hub.cache().get(&POLICIES.key("default", "all")).unwrap(), terms).await.unwrap();
    hub.settle().await;
    deploy(&hub).await;
    hub.settle().await;
    let works = || Vec::from_iter(MEMBERS.into_iter().filter_map(|cluster| hub.cache().get(&work(cluster))));
    let [first] = &works()[..] else { panic!("it is not in one cluster") };
    let applied = json!({"type": "Applied", "status": "True", "observedGeneration": 1});
    let status =
        json!({"conditions": [applied], "manifestStatuses": [{"health": "Unhealthy", "status": {"replicas": 1}}]});
    crate::report(&hub.context, first, serde_json::from_value(status).unwrap()).await.unwrap();
    hub.settle().await;
    assert_eq!(works().len(), 2);
}
