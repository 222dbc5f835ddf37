//! A search shows what the caller could read through the cluster proxies, and nothing more.

use super::*;
use crate::harness::path_of;

fn grant(hub: &Api, user: &str, group: &str, resources: &[&str], names: &[&str]) -> Value {
    let (name, rbac) = (unique("search"), "rbac.authorization.k8s.io/v1");
    let rule = json!({"apiGroups": [group], "resources": resources, "resourceNames": names, "verbs": ["get"]});
    hub.create(&json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": {"name": name}, "rules": [rule]}));
    hub.create(&json!({
        "apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": user}],
    }))
}

#[test]
fn a_search_lends_no_rights() {
    let (f, name) = (Fleet::new(Backend::Embedded), unique("ann"));
    f.register(&["ConfigMap", "Secret"], &[]);
    let ann = f.hub.with_header("Impersonate-User", &name);
    let refusal = |method, path: &str| {
        let reply = ann.send(method, path, JSON, "");
        assert_eq!(reply.code, 403, "{path}: {}", reply.text);
        reply.text
    };
    for member in f.members.iter() {
        member.kubectl(&["-n", &f.ns, "create", "rolebinding", &name, "--clusterrole=view", "--user", &name]).ok();
    }
    assert!(refusal("GET", &f.maps(CACHE)).contains("search/api"));
    assert!(refusal("GET", &f.maps(PROXY)).contains("proxying/proxy"));
    for prefix in [CACHE, PROXY] {
        assert_eq!(ask(&ann, &format!("{prefix}//api/v1/configmaps")).code, 404);
    }

    grant(&f.hub, &name, "search.karmada.io", &["search/api", "proxying/proxy"], &[]);
    assert!(refusal("GET", &f.maps(CACHE)).contains("clusters/proxy"));
    // What no registry selects is the hub's, under the hub's RBAC.
    assert!(refusal("GET", &format!("{PROXY}/apis/work.karmada.io/v1alpha1/works")).contains("cannot list resource"));
    assert!(refusal("GET", &format!("{PROXY}/backup")).contains("cannot get path"));

    let to_first = grant(&f.hub, &name, "cluster.karmada.io", &["clusters/proxy"], &["cluster-1"]);
    let reply = eventually("the member lets her in", || Some(ask(&ann, &f.maps(PROXY))).filter(|it| it.code == 200));
    assert_eq!(identities(&reply.body), Fleet::ALL[..2]);
    assert!(warnings(&reply).contains("partial") && !format!("{reply:?}").contains("cluster-2"), "{reply:?}");
    assert_eq!(ask(&ann, &f.map(PROXY, "two")).code, 404);
    assert!(refusal("GET", &format!("{CACHE}/api/v1/secrets")).contains("secrets is forbidden"));
    refusal("DELETE", &f.map(PROXY, "one"));
    let upgrading = ann.with_header("Connection", "Upgrade").with_header("Upgrade", "websocket");
    assert!(ask(&upgrading, &format!("{}/exec", f.map(PROXY, "one"))).text.contains("cannot create resource"));

    let get = |more: &str| f.command(&format!("get cm -l set -o name --as {name}{more}"));
    assert!(get("").err().contains("name the clusters"));
    assert_eq!(get(" --clusters cluster-1").ok(), "configmap/both\nconfigmap/one\n");
    assert!(get(" --clusters cluster-1,cluster-2").err().contains("partial: it lacks cluster-2"));

    let mut events = ann.watch(&f.maps(PROXY));
    f.hub.delete(&path_of(&to_first));
    assert_eq!(events.find(|event| event["type"] == "ERROR").unwrap()["object"]["code"], 403);
}
