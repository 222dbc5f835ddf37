use flotilla_api::well_known::{CLUSTER_ROLES, CONFIG_MAPS};
use serde_json::Value;

use super::*;
use crate::testing::Running;

const HOLD: &str = "example.com/hold";

fn reference(owner: &Object) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "name": owner.key.name, "uid": owner.meta.uid, "blockOwnerDeletion": true})
}

async fn create(hub: &Running, name: &str, owners: &[Value]) -> Arc<Object> {
    let created = hub.insert(&CONFIG_MAPS.key("default", name), json!({"metadata": {"ownerReferences": owners}})).await;
    created.unwrap()
}

/// The names of the ConfigMaps, once all is done: `name<owner` for each reference, and `!` while being deleted.
async fn left(hub: &Running) -> String {
    hub.settle().await;
    let describe = |map: &Arc<Object>| {
        let owners: String = map.meta.owner_references.iter().flat_map(|owner| ["<", &owner.name]).collect();
        format!("{}{owners}{}", map.key.name, if map.is_deleting() { "!" } else { "" })
    };
    hub.cache().snapshot(&CONFIG_MAPS).range(None, None).map(describe).collect::<Vec<_>>().join(" ")
}

#[tokio::test(start_paused = true)]
async fn each_policy_reaches_down_a_chain_as_far_as_it_should() {
    for (propagation, while_held, in_the_end) in [
        (Propagation::Background, "c<b! other shared<other", "other shared<other"),
        (Propagation::Foreground, "a! b<a! c<b! other shared<other", "other shared<other"),
        (Propagation::Orphan, "b c<b other shared<other", "b c<b other shared<other"),
    ] {
        let hub = Running::start(run).await;
        let (a, other) = (create(&hub, "a", &[]).await, create(&hub, "other", &[]).await);
        let b = create(&hub, "b", &[reference(&a)]).await;
        let c = hub.set_finalizer(&create(&hub, "c", &[reference(&b)]).await, HOLD, true).await.unwrap();
        create(&hub, "shared", &[reference(&a), reference(&other)]).await;
        hub.remove_with(&a, propagation).await.unwrap();
        assert_eq!(left(&hub).await, while_held, "{propagation:?}");
        hub.set_finalizer(&hub.cache().get(&c.key).unwrap(), HOLD, false).await.unwrap();
        assert_eq!(left(&hub).await, in_the_end, "{propagation:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_namesake_of_the_owner_keeps_nothing() {
    let hub = Running::start(run).await;
    let mut former = reference(&*create(&hub, "a", &[]).await);
    former["uid"] = "another".into();
    create(&hub, "b", &[former]).await;
    assert_eq!(left(&hub).await, "a");
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_cannot_be_looked_up_is_never_taken_as_gone() {
    let hub = Running::start(run).await;
    let absent = |api_version, kind| json!({"apiVersion": api_version, "kind": kind, "name": "x", "uid": "1"});
    create(&hub, "kind", &[absent("example.com/v1", "Widget")]).await;
    create(&hub, "version", &[absent("apps/v1beta1", "Deployment")]).await;
    let role = json!({"metadata": {"ownerReferences": [absent("v1", "ConfigMap")]}});
    let role = hub.insert(&CLUSTER_ROLES.key("", "owned-from-a-namespace"), role).await.unwrap();
    tokio::time::sleep(3 * UNKNOWN_OWNER_RECHECK).await;
    assert_eq!(left(&hub).await, "kind<x version<x");
    assert_eq!(hub.cache().revision(), role.revision);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_was_seen_to_go_is_gone_even_if_its_kind_is_not_served() {
    let hub = Running::start(run).await;
    let a = create(&hub, "a", &[]).await;
    let mut unserved = reference(&a);
    unserved["apiVersion"] = "v0".into();
    create(&hub, "b", &[unserved]).await;
    hub.remove(&a).await.unwrap();
    assert_eq!(left(&hub).await, "");
}

#[tokio::test(start_paused = true)]
async fn a_cycle_does_not_hold_up_a_foreground_deletion() {
    for length in 1..=3 {
        let hub = Running::start(run).await;
        let first = create(&hub, "0", &[]).await;
        let mut last = first.clone();
        for number in 1..length {
            last = create(&hub, &number.to_string(), &[reference(&last)]).await;
        }
        let close = |map: &mut Value| map.set(&["metadata", "ownerReferences"], vec![reference(&last)]);
        hub.remove_with(&hub.edit(&first, close).await.unwrap(), Propagation::Foreground).await.unwrap();
        assert_eq!(left(&hub).await, "", "a cycle of {length}");
    }
}

#[tokio::test(start_paused = true)]
async fn deletions_begun_while_no_collector_ran_are_finished() {
    let hub = Running::start(|_| std::future::pending()).await;
    for (name, propagation) in
        [("a", Propagation::Background), ("b", Propagation::Foreground), ("c", Propagation::Orphan)]
    {
        let owner = create(&hub, name, &[]).await;
        create(&hub, &format!("of-{name}"), &[reference(&owner)]).await;
        hub.remove_with(&owner, propagation).await.unwrap();
    }
    tokio::spawn(run(hub.context.clone()));
    assert_eq!(left(&hub).await, "of-c");
}
