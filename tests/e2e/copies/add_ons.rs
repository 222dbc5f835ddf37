//! What a chart brings for the members passes through the hub without acting on it.

use super::*;

#[test]
fn a_webhook_that_is_sent_to_members_does_not_act_on_the_hub_and_no_tenant_can_make_it_so() {
    let s = Scene { members: Members::lease(), hub: Hub::start(), ns: "default".into() };
    let checker =
        s.object("v1", "Service", "checker", json!({"spec": {"type": "ExternalName", "externalName": "localhost"}}));
    let rules =
        json!([{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}]);
    let port = free_port();
    let by_service = webhook_configuration(json!({"rules": rules, "clientConfig": {"service": {"port": port}}}));
    let url = json!({"service": null, "url": format!("https://127.0.0.1:{port}")});
    let by_url = webhook_configuration(json!({"rules": rules, "clientConfig": url}));
    let is_guarded = || {
        let conf = s.config_map("probe");
        s.hub.send("POST", &format!("{}?dryRun=All", collection_of(&conf)), JSON, conf.to_string()).code == 500
    };
    let annotate = |hooks: &Value, word: Value| {
        let patch = json!({"metadata": {"annotations": {"flotilla.io/acts-on-hub": word}}});
        s.hub.send("PATCH", &path_of(hooks), MERGE, patch.to_string()).code
    };

    s.hub.create(&checker);
    s.hub.create(&by_service);
    s.hub.create(&s.policy("tenants", &[&checker, &by_service], json!({})));
    arrives(&s.hub, &s.binding(&checker), |_| true);
    assert!(is_guarded());

    let policy = s.hub.create(&cluster_policy(&s, &[&by_service, &by_url], json!({})));
    assert!(!is_guarded());
    assert_eq!((annotate(&by_service, "yes".into()), annotate(&by_service, "true".into())), (422, 200));
    assert!(is_guarded());
    annotate(&by_service, Value::Null);

    s.hub.create(&by_url);
    assert!(is_guarded());
    annotate(&by_url, "false".into());
    assert!(!is_guarded());

    arrives(&s.hub, &by_service, |hooks| hooks["metadata"]["labels"].is_object());
    s.hub.delete(&path_of(&policy));
    s.hub.holds("its copies are still for the members", || !is_guarded());
}

#[test]
fn an_api_service_that_is_sent_to_members_leaves_the_hubs_discovery_whole() {
    let s = Scene { members: Members::lease(), hub: Hub::start(), ns: "default".into() };
    let spec = json!({
        "group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "service": {"name": "metrics", "namespace": "default"},
    });
    let service = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.metrics.example.com"}, "spec": spec,
    });
    s.hub.create(&cluster_policy(&s, &[&service], json!({})));
    s.hub.create(&service);
    arrives(&s.hub, &service, |service| condition(service, "Available")["reason"] == "ForMembers");
    assert!(!s.hub.kubectl(&["api-versions"]).ok().contains("metrics.example.com"));
    s.hub.kubectl(&["api-resources"]).ok();
}

#[test]
fn admission_policies_runtimes_flow_control_and_devices_travel() {
    let s = Scene::new(Backend::Embedded);
    let samples = include_str!("../differential/machinery.yaml").replace("$NS", &s.ns);
    let samples: Vec<Value> = serde_saphyr::from_str(&samples).unwrap();
    let templates = Vec::from_iter(samples.iter().filter(|sample| sample["kind"] != "ResourceClaimTemplate"));
    let claims = json!([{"name": "gpu", "resourceClaimTemplateName": "gpu"}]);
    let web = merged(s.deployment("web", 0), json!({"spec": {"template": {"spec": {"resourceClaims": claims}}}}));
    s.hub.create(&cluster_policy(&s, &templates, json!({})));
    s.propagate(&[&web], json!({"propagateDeps": true}));
    for sample in &samples {
        s.hub.create(sample);
        arrives(&s.members[0], sample, |_| true);
    }
    eventually("nothing differs", || s.hub.flotilla(&["diff", "-A"]).success);
    for sample in templates {
        s.hub.delete(&path_of(sample));
        s.members.iter().for_each(|member| leaves(member, sample));
    }
}
