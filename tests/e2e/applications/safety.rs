//! Mistakes and removals that must leave running workloads alone.

use serde_json::json;

use super::*;
use crate::harness::Backend;

fn uids(s: &Scene, template: &Value) -> [Option<Value>; 2] {
    [0, 1].map(|n| Some(s.members[n].get(&path_of(template))?["metadata"]["uid"].take()))
}

#[test]
fn a_policy_that_names_an_api_that_does_not_exist_deletes_nothing() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 1);
    let policy = s.propagate(&[&web], json!({}));
    fully_applied(&s, &web);
    let before = uids(&s, &web);
    let (unknown, mistyped) =
        (s.object("nowhere.io/v1", "Thing", "web", json!({})), merged(web.clone(), json!({"apiVersion": "apps/v9"})));
    let select = |templates: &[&Value]| {
        let selectors = s.policy("p", templates, json!({}))["spec"]["resourceSelectors"].take();
        s.hub.patch(&path_of(&policy), &json!({"spec": {"resourceSelectors": selectors}}));
    };
    select(&[&unknown, &web]);
    reapplied(&s, &web);
    select(&[&unknown, &mistyped]);
    arrives(&s.hub, &s.binding(&web), |binding| binding["metadata"]["labels"]["flotilla.io/orphaned"] == "true");
    s.hub.holds("the copies are the same", || uids(&s, &web) == before);
}

#[test]
fn deleting_a_policy_orphans_its_workloads_and_preserved_ones_outlive_their_templates() {
    let s = Scene::new(Backend::Embedded);
    let [orphan, preserved, plain] = ["orphan", "preserved", "plain"].map(|name| s.deployment(name, 1));
    let policy = s.propagate(&[&orphan], json!({}));
    s.propagate(&[&preserved], json!({"preserveResourcesOnDeletion": true}));
    s.propagate(&[&plain], json!({}));
    [&orphan, &preserved, &plain].into_iter().for_each(|template| drop(fully_applied(&s, template)));
    let before = [uids(&s, &orphan), uids(&s, &preserved)];
    [&policy, &preserved, &plain].into_iter().for_each(|object| drop(s.hub.delete(&path_of(object))));
    arrives(&s.hub, &s.binding(&orphan), |binding| binding["metadata"]["labels"]["flotilla.io/orphaned"] == "true");
    leaves(&s.hub, &s.binding(&preserved));
    s.members.iter().for_each(|member| leaves(member, &plain));
    s.hub.holds("the others run on", || [uids(&s, &orphan), uids(&s, &preserved)] == before);
}

#[test]
fn a_change_to_an_immutable_field_is_reported_in_the_members_words_and_replaces_nothing() {
    let s = Scene::new(Backend::Embedded);
    let db = workload(&s, "StatefulSet", "db");
    s.propagate(&[&db], json!({}));
    fully_applied(&s, &db);
    let before = uids(&s, &db);
    let change = overriding(&s, "rename", &db, "cluster-1", plaintext("add", "/spec/serviceName", "other"));
    s.hub.create(&change);
    let words = "updates to statefulset spec for fields other than";
    let refused = arrives(&s.hub, &s.binding(&db), |binding| {
        binding["status"]["aggregatedStatus"][0]["appliedMessage"].to_string().contains(words)
    });
    assert_eq!(condition(&refused, "FullyApplied")["status"], "False");
    let event = warning(&s, &db, "SyncFailed");
    assert!(event.contains("cluster-1") && event.contains(words), "{event}");
    let works =
        || s.hub.get("/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-cluster-1/works").unwrap()["items"].take();
    let (tries, reported) = (applies(&s.members[0]), works());
    crate::harness::eventually("it is tried again", || applies(&s.members[0]) > tries + 1);
    s.hub.holds("the same refusal is no news", || works() == reported);
    assert_eq!(uids(&s, &db), before);
}
