//! Tenants, against real members.

use super::*;

fn member_of(hub: &Hub, namespace: &str) -> Api {
    let config = scratch("team").join("kubeconfig");
    hub.flotilla(&["kubeconfig", "--user", "dev", "-n", namespace, "--out", config.to_str().unwrap()]).ok();
    let api = Api::new(&config);
    eventually("the role holds", || api.kubectl(&words("auth can-i list pods")).success);
    api
}

#[test]
fn no_route_leads_from_one_tenant_to_the_others_clusters_secrets_pods_or_traffic() {
    let (s, bank) = (Scene::new(Backend::Embedded), unique("bank"));
    let (ours, theirs) = (&s.members[0], &s.members[1]);
    s.hub.flotilla(&words(&format!("tenant shop --namespaces {} -C cluster-1,cluster-2 --group devs", s.ns))).ok();
    s.hub.flotilla(&words(&format!("tenant bank --namespaces {bank} -C cluster-2 --reserve --quota pods=9"))).ok();
    leaves(theirs, &namespace(&s.ns));
    arrives(theirs, &namespace(&bank), |_| true);
    let in_bank = |object: Value| merged(object, json!({"metadata": {"namespace": bank}}));
    let vault = s.object("v1", "Secret", "vault", json!({"stringData": {"pin": "1234"}}));
    let (ledger, vault, till) = (in_bank(s.deployment("ledger", 1)), in_bank(vault), in_bank(s.service("ledger")));
    let policy = in_bank(s.policy("all", &[&ledger, &vault, &till], json!({})));
    warnings(&member_of(&s.hub, &bank), &[&policy, &ledger, &vault, &till]);
    arrives(theirs, &ledger, |it| it["status"]["readyReplicas"] == 1);

    // By a policy, with its dependencies and its Service.
    let (dev, settings, service) = (member_of(&s.hub, &s.ns), s.config_map("settings"), s.service("web"));
    let mut web = s.deployment("web", 1);
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
    let greedy = json!({"propagateDeps": true, "placement": {"clusterTolerations": [{"operator": "Exists"}]}});
    let greedy = s.policy("web", &[&web], merged(on(&["cluster-1", "cluster-2"]), greedy));
    let both = json!([{"name": "cluster-1"}, {"name": "cluster-2"}]);
    let spec = json!({"spec": {"types": ["CrossCluster"], "providerClusters": both, "consumerClusters": both}});
    let multi = s.object("networking.karmada.io/v1alpha1", "MultiClusterService", "web", spec);
    has(
        &warnings(&dev, &[&settings, &web, &service, &greedy, &multi]),
        "cluster cluster-2 is reserved for the tenant bank",
    );
    [&web, &settings, &service].iter().for_each(|object| drop(arrives(ours, object, |_| true)));
    let explained = flotilla(&["explain", "deploy/web", "--kubeconfig", dev.kubeconfig.to_str().unwrap()]).ok();
    has(&explained, "is reserved for the tenant bank");

    // By a binding of their own making, if they had the right to.
    let by_hand = s.hub.create(&s.config_map("by-hand"));
    let resource = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": s.ns, "name": "by-hand"});
    let binding = merged(s.binding(&by_hand), json!({"spec": {"resource": resource, "clusters": both}}));
    assert_eq!(dev.send("POST", &collection_of(&binding), JSON, binding.to_string()).code, 403);
    s.hub.create(&binding);
    arrives(ours, &by_hand, |_| true);
    arrives(&s.hub, &binding, |it| condition(it, "Rendered")["reason"] == "NotAllowed");

    // By asking.
    let pod = s.hub.kubectl(&["get", "pods", "-n", &bank, "-o", "jsonpath={.items[0].metadata.name}"]).ok();
    let selector = json!({"apiVersion": "v1", "kind": "Secret", "namespace": bank, "name": "vault"});
    let thief = s.policy("thief", &[], json!({"resourceSelectors": [selector]}));
    let tenant = "/apis/policy.flotilla.io/v1alpha1/tenants/bank";
    for (method, path, body) in [
        ("GET", path_of(&vault), Value::Null),
        ("GET", format!("/api/v1/namespaces/{bank}/pods"), Value::Null),
        ("POST", format!("/api/v1/namespaces/{bank}/pods/{pod}/exec"), Value::Null),
        ("GET", format!("/api/v1/namespaces/{}/pods/{pod}/log", s.ns), Value::Null),
        ("GET", format!("{CLUSTERS}/cluster-2/proxy{}", path_of(&vault)), Value::Null),
        ("GET", format!("/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy{}", path_of(&vault)), Value::Null),
        ("GET", "/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-cluster-2/works".into(), Value::Null),
        ("GET", format!("/apis/view.flotilla.io/v1alpha1/namespaces/{bank}/copies"), Value::Null),
        ("POST", collection_of(&thief), thief.clone()),
        ("PUT", path_of(&namespace(&s.ns)), namespace(&s.ns)),
        ("DELETE", tenant.into(), Value::Null),
    ] {
        let reply = dev.send(method, &path, JSON, if body.is_null() { String::new() } else { body.to_string() });
        assert!((400..500).contains(&reply.code), "{method} {path}: {reply:?}");
    }
    let works = |cluster: &str, namespace: &str| {
        let all = s.hub.get(&format!("/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-{cluster}/works")).unwrap();
        all["items"].to_string().matches(namespace).count()
    };
    s.hub.holds("neither has anything in the other's cluster", || {
        works("cluster-2", &s.ns) + works("cluster-1", &bank) == 0
    });
}

#[test]
fn narrowing_a_tenant_is_a_move_and_costs_no_last_copy() {
    let s = Scene::new(Backend::Embedded);
    let (web, pinned) = (s.deployment("web", 2), s.deployment("pinned", 1));
    s.propagate(&[&web], weighted([1, 1]));
    s.propagate(&[&pinned], on(&["cluster-2"]));
    s.replicas_become(&web, [Some(1), Some(1)]);
    arrives(&s.hub, &web, |it| it["status"]["readyReplicas"] == 2);
    let no_pods = s.forbid_pods(&s.members[0]);
    let spec = json!({"namespaces": {"labelSelector": {"matchLabels": {"team": "shop"}}}, "clusters": {"exclude": ["cluster-2"]}});
    let tenant = json!({"apiVersion": "policy.flotilla.io/v1alpha1", "kind": "Tenant", "metadata": {"name": "shop"}, "spec": spec});
    s.hub.create(&tenant);
    s.hub.kubectl(&["label", "namespace", &s.ns, "team=shop"]).ok();
    s.replicas_become(&web, [Some(2), Some(1)]);
    s.hub.holds("the old copy waits for its replacement", || s.members[1].get(&path_of(&web)));
    s.members[0].delete(&no_pods);
    s.kubectl(&words("set env deploy/web RETRY=1")).ok();
    s.replicas_become(&web, [Some(2), None]);

    // What has nowhere to go runs on as it is, but is no way in.
    let stuck = arrives(&s.hub, &s.binding(&pinned), |it| condition(it, "Scheduled")["status"] == "False");
    has(&stuck.to_string(), "is not among the clusters of the tenant shop");
    s.kubectl(&words("set image deploy/pinned main=other:1")).ok();
    s.hub.holds("it stays as it was", || {
        s.members[1].get(&path_of(&pinned)).is_some_and(|it| !it.to_string().contains("other:1"))
    });
    has(&s.kubectl(&words("exec deploy/pinned -- sh")).err(), "is not among the clusters of the tenant shop");
    s.hub.delete(&path_of(&tenant));
    arrives(&s.members[1], &pinned, |it| it.to_string().contains("other:1"));

    // A plain deletion of a Cluster closes the hub's account there.
    s.hub.kubectl(&words("delete cluster cluster-1")).ok();
    for path in [
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/flotilla-hub:flotilla-cluster-1",
        "/apis/rbac.authorization.k8s.io/v1/clusterroles/flotilla-hub:flotilla-cluster-1",
    ] {
        assert!(s.members[1].get(&path.replace("cluster-1", "cluster-2")).is_some());
        eventually("the account is gone", || s.members[0].get(path).is_none());
    }
}
