//! A member that Karmada has joined too. A hub stands in for the member, since these tests change its RBAC.

use super::*;
use crate::harness::JSON;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const ROLE: &str = "karmada-controller-manager:karmada-east";
const SECRETS: &str = "/api/v1/namespaces/karmada-cluster/secrets";

/// The accounts under Karmada's names, as karmadactl makes them and as an earlier `flotilla join` did.
fn karmadas_names() -> Vec<Value> {
    let mut objects = Vec::new();
    for name in ["karmada-east", "karmada-impersonator"] {
        let metadata = json!({"namespace": "karmada-cluster", "name": name, "labels": {"karmada.io/system": "true"}});
        objects.push(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
        let metadata = merged(metadata, json!({"annotations": {"kubernetes.io/service-account.name": name}}));
        let kind = "kubernetes.io/service-account-token";
        objects.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind}));
    }
    let rules =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}, {"nonResourceURLs": ["*"], "verbs": ["get"]}]);
    objects.push(json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": ROLE}, "rules": rules}));
    objects.push(binding(ROLE, "karmada-east"));
    objects
}

fn binding(role: &str, account: &str) -> Value {
    json!({
        "apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": {"name": role},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "namespace": "karmada-cluster", "name": account}],
    })
}

fn make_accounts(member: &Api, manager: &str) {
    for object in karmadas_names() {
        let path = format!("{}?fieldManager={manager}", path_of(&object));
        member.send("PATCH", &path, "application/apply-patch+yaml", object.to_string()).ok();
    }
}

/// What a running Karmada sends to each member.
fn karmada_runs(member: &Api) {
    let marks = json!({"metadata": {"annotations": {"work.karmada.io/namespace": "karmada-es-east"}}});
    member.create(&merged(binding("karmada-impersonator", "karmada-impersonator"), marks));
}

fn accounts_left(member: &Api) -> usize {
    karmadas_names().iter().filter_map(|object| member.get(&path_of(object))).count()
}

/// Joins a member as the last release did, with the accounts that it has under Karmada's names.
fn join_with_karmadas_names(hub: &Hub, member: &Hub) {
    let mut spec = json!({"syncMode": "Push", "apiEndpoint": member.url(), "insecureSkipTLSVerification": true});
    spec["id"] = member.get("/api/v1/namespaces/kube-system").unwrap()["metadata"]["uid"].take();
    for (field, name, account) in
        [("secretRef", "east", "karmada-east"), ("impersonatorSecretRef", "east-impersonator", "karmada-impersonator")]
    {
        let token = eventually("it has a token", || {
            Some(member.get(&format!("{SECRETS}/{account}"))?["data"]["token"].take()).filter(Value::is_string)
        });
        spec[field] = json!({"namespace": "karmada-cluster", "name": name});
        hub.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": spec[field], "data": {"token": token}}));
    }
    let cluster = json!({"apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "east"}});
    let path = format!("{CLUSTERS}?fieldManager=flotilla-join");
    hub.send("POST", &path, JSON, merged(cluster, json!({"spec": spec})).to_string()).ok();
    hub.kubectl(&["wait", "cluster/east", "--for=condition=Ready"]).ok();
}

fn with_member(hub: &Hub, member: &Api, args: &[&str]) -> Output {
    hub.flotilla(&[args, &["--cluster-kubeconfig", member.kubeconfig.to_str().unwrap()]].concat())
}

#[test]
fn a_takeover_needs_its_own_account_and_the_end_of_karmadas_and_then_outlasts_karmadas_unjoin() {
    let (hub, member) = (Hub::start(), Hub::start());
    make_accounts(&member, "karmadactl");
    karmada_runs(&member);
    let marks = json!({"metadata": {"labels": {"karmada.io/managed": "true", "work.karmada.io/permanent-id": "07be"}}});
    member.create(&merged(namespace("shop"), marks));
    let metadata = json!({"namespace": "shop", "name": "conf"});
    let conf =
        member.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "1"}}));
    join_with_karmadas_names(&hub, &member);
    let migrate = || with_member(&hub, &member, &["migrate", "--from=east", "-n", "shop", "--yes"]);
    assert!(migrate().err().contains("with Karmada's account"));

    let shared = with_member(&hub, &member, &["join", "east", "--cluster-namespace=karmada-cluster"]).err();
    assert!(shared.contains("`karmadactl unjoin` deletes the namespace karmada-cluster"), "{shared}");
    let joined = with_member(&hub, &member, &["join", "east"]);
    let remedy = format!("kubectl delete clusterrolebinding {ROLE}");
    assert!(joined.success && joined.stderr.contains(&remedy), "{joined:?}");
    assert_eq!((accounts_left(&member), hub.get(&format!("{SECRETS}/east"))), (6, None));
    for refusal in [migrate(), with_member(&hub, &member, &["promote", "cm/conf", "-n", "shop", "-C", "east"])] {
        let refusal = refusal.err();
        assert!(refusal.contains("Karmada sent Namespace shop to east") && refusal.contains(&remedy), "{refusal}");
    }
    assert_eq!(hub.get(&path_of(&conf)), None);
    member.kubectl(&["delete", "clusterrolebinding", ROLE]).ok();
    migrate().ok();

    // What is left for `karmadactl unjoin` to delete.
    member.kubectl(&["delete", "clusterrole", ROLE]).ok();
    member.kubectl(&["delete", "serviceaccounts,secrets", "--all", "-n", "karmada-cluster"]).ok();
    assert_eq!(accounts_left(&member), 0);
    hub.patch(&path_of(&conf), &json!({"data": {"a": "2"}}));
    arrives(&member, &conf, |copy| copy["data"]["a"] == "2");
    let proxied = format!("{CLUSTERS}/east/proxy{}", path_of(&conf));
    eventually("the proxy works", || hub.send("GET", &proxied, JSON, "").code == 200);
}

#[test]
fn unjoin_closes_the_hubs_account_under_either_name_and_never_karmadas() {
    // Who made the accounts under Karmada's names, whether a Karmada has sent anything, and whether the hub uses them.
    for (maker, has_karmada, uses_them, left) in [
        ("flotilla-join", false, true, 0),
        ("flotilla-join", true, true, 6),
        ("karmadactl", false, true, 6),
        ("karmadactl", true, false, 6),
    ] {
        let (hub, member) = (Hub::start(), Hub::start());
        make_accounts(&member, maker);
        if has_karmada {
            karmada_runs(&member);
        }
        if uses_them {
            join_with_karmadas_names(&hub, &member);
        } else {
            with_member(&hub, &member, &["join", "east"]).ok();
        }
        let unjoined = with_member(&hub, &member, &["unjoin", "east"]);
        assert_eq!(unjoined.stderr.contains("Karmada may use"), uses_them && left > 0, "{unjoined:?}");
        unjoined.ok();
        assert_eq!(accounts_left(&member), left, "{maker} {has_karmada} {uses_them}");
        let all = member.kubectl(&["get", "-A", "serviceaccounts,secrets,clusterroles,clusterrolebindings"]).ok();
        assert!(!all.contains("flotilla-east") && !all.contains("flotilla-impersonator"), "{all}");
    }
}

#[test]
fn joining_again_moves_the_hub_off_karmadas_names() {
    let (hub, member) = (Hub::start(), Hub::start());
    make_accounts(&member, "flotilla-join");
    join_with_karmadas_names(&hub, &member);
    let joined = with_member(&hub, &member, &["join", "east"]);
    assert_eq!((&*joined.stdout, &*joined.stderr), ("cluster east is joined and ready\n", ""));
    assert_eq!(accounts_left(&member), 0);
    arrives(&member, &hub.create(&namespace("shop")), |_| true);
}
