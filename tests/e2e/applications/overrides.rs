//! Override policies, as they come, change, fail and go.

use serde_json::json;

use super::*;
use crate::harness::{Backend, Hub, JSON, collection_of};

#[test]
fn an_override_that_comes_late_is_applied_and_follows_its_clusters_labels() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 1);
    s.propagate(&[&web], json!({}));
    fully_applied(&s, &web);
    let overriders = json!({
        "imageOverrider": [{"component": "Registry", "operator": "replace", "value": "${cluster.labels.site:-any}.example.com"}],
        "labelsOverrider": [{"operator": "add", "value": {"cluster": "${cluster.name}"}}],
    });
    let mirror = overriding(&s, "mirror", &web, "cluster-2", overriders);
    s.hub.create(&merged(mirror.clone(), json!({"metadata": {"annotations": {"flotilla.io/variables": "true"}}})));
    let copy = arrives(&s.members[1], &web, |copy| image(copy) == "any.example.com/nginx:1.27");
    assert_eq!(copy["metadata"]["labels"]["cluster"], "cluster-2");
    assert_eq!(image(&s.members[0].get(&path_of(&web)).unwrap()), "nginx:1.27");
    let works = s.hub.kubectl(&["get", "works", "-n", "karmada-es-cluster-2", "-oyaml"]).ok();
    assert!(works.contains("policy.karmada.io/applied-overrides"), "{works}");

    s.hub.patch(&format!("{CLUSTERS}/cluster-2"), &json!({"metadata": {"labels": {"site": "oslo"}}}));
    arrives(&s.members[1], &web, |copy| image(copy) == "oslo.example.com/nginx:1.27");
    s.hub.delete(&path_of(&mirror));
    arrives(&s.members[1], &web, |copy| image(copy) == "nginx:1.27" && copy["metadata"]["labels"]["cluster"].is_null());
}

#[test]
fn a_cluster_override_with_no_selector_reaches_every_template_and_namespace() {
    let s = Scene::new(Backend::Embedded);
    let conf = s.config_map("conf");
    s.propagate(&[&conf], json!({}));
    fully_applied(&s, &conf);
    let spec = json!({"overriders": {"labelsOverrider": [{"operator": "add", "value": {"fleet": "blue"}}]}});
    s.hub.create(&json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterOverridePolicy", "metadata": {"name": "all"}, "spec": spec}));
    for object in [&conf, &namespace(&s.ns)] {
        arrives(&s.members[0], object, |copy| copy["metadata"]["labels"]["fleet"] == "blue");
    }
}

#[test]
fn a_failing_override_holds_its_work_at_the_last_good_state_and_says_why() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 1);
    let policy = s.propagate(&[&web], json!({}));
    fully_applied(&s, &web);
    let broken = s.hub.create(&overriding(&s, "broken", &web, "cluster-2", plaintext("replace", "/spec/nothing", 1)));
    let why = "cluster cluster-2: OverridePolicy broken, rule 0: plaintext[0]: /spec/nothing is not there to replace";
    arrives(&s.hub, &s.binding(&web), |binding| condition(binding, "Rendered")["message"] == why);
    assert_eq!(warning(&s, &web, "ApplyOverridePolicyFailed"), why);

    s.hub.patch(&path_of(&web), &with_image("nginx:1.28"));
    arrives(&s.members[0], &web, |copy| image(copy) == "nginx:1.28");
    s.hub.patch(&path_of(&policy), &json!({"spec": {"preserveResourcesOnDeletion": true}}));
    eventually("the held Work still takes its policy's terms", || {
        s.hub
            .kubectl(&["get", "works", "-n", "karmada-es-cluster-2", "-oyaml"])
            .ok()
            .contains("preserveResourcesOnDeletion: true")
    });
    assert_eq!(image(&s.members[1].get(&path_of(&web)).unwrap()), "nginx:1.27");

    let mended = overriding(&s, "broken", &web, "cluster-2", plaintext("replace", "/spec/replicas", 2));
    s.hub.patch(&path_of(&broken), &mended);
    arrives(&s.members[1], &web, |copy| image(copy) == "nginx:1.28" && copy["spec"]["replicas"] == 2);
    arrives(&s.hub, &s.binding(&web), |binding| condition(binding, "Rendered").is_null());
}

#[test]
fn nothing_is_sent_before_the_overrides_that_a_policy_depends_on() {
    let s = Scene::new(Backend::Embedded);
    let web = s.deployment("web", 2);
    s.propagate(&[&web], json!({"dependentOverrides": ["smaller"]}));
    arrives(&s.hub, &s.binding(&web), |binding| condition(binding, "Rendered")["reason"] == "DependentOverrideMissing");
    s.hub.create(&overriding(&s, "smaller", &web, "cluster-1", plaintext("replace", "/spec/replicas", 1)));
    let first = events_beside(&s.members[0], &web).next().unwrap()["object"].take();
    assert_eq!((&first["spec"]["replicas"], &first["metadata"]["generation"]), (&json!(1), &json!(1)));
}

#[test]
fn deleting_an_override_with_its_policy_or_its_template_starts_no_pods() {
    let s = Scene::new(Backend::Embedded);
    let [orphan, doomed, control] = ["orphan", "doomed", "control"].map(|name| s.deployment(name, 2));
    let off = [&orphan, &doomed, &control].map(|template| {
        let name = template["metadata"]["name"].as_str().unwrap();
        s.hub.create(&overriding(&s, name, template, "cluster-1", plaintext("replace", "/spec/replicas", 0)))
    });
    let policy = s.propagate(&[&orphan], json!({}));
    s.propagate(&[&doomed, &control], json!({}));
    [&orphan, &doomed, &control].into_iter().for_each(|template| s.replicas_become(template, [Some(0), Some(2)]));
    let mut events = events_beside(&s.members[0], &orphan);

    for object in [&off[0], &policy, &off[1], &doomed, &off[2]] {
        s.hub.delete(&path_of(object));
    }
    let first_started = events.find(|event| event["object"]["spec"]["replicas"] != 0).unwrap();
    assert_eq!(first_started["object"]["metadata"]["name"], "control");
    leaves(&s.members[0], &doomed);
    s.hub.holds("the orphan stays off", || s.members[0].get(&path_of(&orphan)).unwrap()["spec"]["replicas"] == 0);
}

#[test]
fn a_mistaken_variable_is_refused_at_once() {
    let hub = Hub::start();
    let metadata = json!({"name": "o", "namespace": "default", "annotations": {"flotilla.io/variables": "true"}});
    let spec = json!({"overriders": plaintext("add", "/data/a", "${cluster.nmae}")});
    let policy = json!({"apiVersion": "policy.karmada.io/v1alpha1", "kind": "OverridePolicy", "metadata": metadata, "spec": spec});
    let reply = hub.send("POST", &collection_of(&policy), JSON, policy.to_string());
    assert!(reply.code == 403 && reply.text.contains("${cluster.nmae} is unknown"), "{reply:?}");
}
