//! `flotilla get`, `describe`, `logs` and `exec`.

use super::*;
use crate::harness::{MERGE, Process, StreamingPod, path_of};

#[test]
fn get_has_kubectls_habits_and_a_cluster_column() {
    let f = Fleet::new(Backend::Embedded);
    let get = |line: &str| f.command(&format!("get {line}"));
    let table = get(&format!("cm -A -l set={}", f.ns)).ok();
    assert_eq!(
        columns(&table, &[0, 1, 2, 3])[..2],
        ["NAMESPACE NAME CLUSTER DATA".into(), format!("{} both cluster-1 1", f.ns)]
    );
    assert_eq!(table.lines().count(), 5);
    assert_eq!(columns(&get("configmap/both --no-headers").ok(), &[1]), ["cluster-1", "cluster-2"]);
    assert_eq!(get("cm -l set --clusters cluster-2 -o name").ok(), "configmap/both\nconfigmap/two\n");
    assert_eq!(identities(&serde_json::from_str(&get("cm -l set -o json").ok()).unwrap()), Fleet::ALL);
    assert_eq!(identity(&serde_json::from_str(&get("cm two -o json").ok()).unwrap()), "cluster-2/two");
    assert!(get("cm two -o yaml").ok().contains(&format!("{SOURCE}: cluster-2")));
    assert!(get("no -o wide").ok().contains("INTERNAL-IP") && !get("no").ok().contains("INTERNAL-IP"));
    let kinds = get("cm/one sa/default -C cluster-1").ok();
    assert_eq!(columns(&kinds, &[0]), ["NAME", "configmap/one", "", "NAME", "serviceaccount/default"]);
    assert!(get("all").stderr.contains(&format!("No resources found in {} namespace", f.ns)));

    assert_eq!(columns(&get("clusters").ok(), &[0, 2]), ["NAME MODE", "cluster-1 Push", "cluster-2 Push"]);
    f.hub.create(&f.config_map("both"));
    assert_eq!(columns(&get("cm both -s all --no-headers").ok(), &[1]), ["Karmada", "cluster-1", "cluster-2"]);
    for (line, says) in [
        ("cm none", "configmaps \"none\" not found"),
        ("cm --clusters east", "choose among cluster-1, cluster-2"),
        ("cm both -A", "use -n"),
        ("cm -l =", "cluster cluster-1:"),
        ("clusters --clusters cluster-1", "read from the hub"),
        ("cm ..", "not the name of an object"),
        ("gizmos", "no cluster has a resource type"),
    ] {
        let error = get(line).err();
        assert!(error.contains(says), "{line}: {error}");
    }

    assert!(f.hub.flotilla(&["get", "cm", "-n", "a/b"]).err().contains("not the name of a namespace"));

    // A kind that one member has, and the hub does not.
    let group = format!("{}.example.com", f.ns);
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let definition = f.members[1].create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("gadgets.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"plural": "gadgets", "kind": "Gadget", "shortNames": ["gd"]},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    }));
    let gadget = f.object(&format!("{group}/v1"), "Gadget", "g", json!({}));
    eventually("it is served", || f.members[1].kubectl_with_input(&["apply", "-f", "-"], &gadget.to_string()).success);
    assert_eq!(columns(&get("gd").ok(), &[0, 1]), ["NAME CLUSTER", "g cluster-2"]);
    f.hub.create(&registry(json!({"resourceSelectors": [{"apiVersion": gadget["apiVersion"], "kind": "Gadget"}]})));
    let path = format!("{CACHE}/apis/{group}/v1/gadgets");
    let reply = eventually("the hub knows the kind", || Some(ask(&f.hub, &path)).filter(|reply| reply.code == 200));
    assert_eq!((identities(&reply.body), warnings(&reply)), (vec!["cluster-2/g".to_owned()], String::new()));
    f.members[1].delete(&path_of(&definition));
}

#[test]
fn describe_logs_and_exec_reach_one_members_object() {
    let f = Fleet::new(Backend::Embedded);
    let pod = StreamingPod::start(&f.members[1], &f.ns);
    let (name, path) = (&pod.name, format!("/api/v1/namespaces/{}/pods/{}", f.ns, pod.name));
    let labelled = f.members[1].send("PATCH", &path, MERGE, r#"{"metadata": {"labels": {"app": "web"}}}"#).ok();
    let about = json!({"kind": "Pod", "name": name, "namespace": f.ns, "uid": labelled["metadata"]["uid"]});
    let event = json!({"involvedObject": about, "type": "Warning", "reason": "Pulled", "message": "it took long"});
    f.members[1].create(&f.object("v1", "Event", "pulled", event));
    let text = f.command(&format!("describe pod {name} --cluster cluster-2")).ok();
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    for part in ["Cluster: cluster-2", "Labels: app=web", "- image: nginx:1.27", "Warning Pulled", "it took long"] {
        assert!(words.contains(part), "{part} is not in {text}");
    }
    assert!(f.command(&format!("describe pod {name} --cluster cluster-1")).err().contains("not found"));
    f.members[0].apply(&f.object("v1", "Secret", "key", json!({"stringData": {"password": "s3cret"}})).to_string());
    let secret = f.command("describe secret/key").ok();
    assert!(
        secret.contains("password: 6 bytes") && !secret.contains("s3cret") && !secret.contains("czNjcmV0"),
        "{secret}"
    );

    assert_eq!(f.command(&format!("logs {name} --tail 5")).ok(), StreamingPod::LOG);
    f.members.iter().for_each(|member| drop(member.create(&f.service("web"))));
    assert!(f.command("logs svc/web").err().contains("cluster-1, cluster-2: choose one with --cluster"));
    assert_eq!(f.command("logs svc/web --cluster cluster-2").ok(), StreamingPod::LOG);
    assert!(f.command("logs svc/web --cluster cluster-1").err().contains("has no pods in cluster-1"));
    assert!(f.command(&format!("logs {name} -c other")).err().contains("container other is not valid"));

    assert_eq!(f.command(&format!("exec {name} --cluster cluster-2 -- echo a&b")).ok(), "echo a%26b\n");
    assert!(f.command(&format!("exec {name} -- false")).err().contains("exit code 3"));
    let input = "0123456789abcde\n".repeat(50_000);
    assert!(f.command_with_input(&format!("exec -i {name} -- cat"), &input).ok() == input);

    // `script` gives it a terminal, and the pod echoes the size that it is told.
    let (binary, config) = (env!("CARGO_BIN_EXE_flotilla"), f.hub.kubeconfig.display());
    let line = format!("stty cols 91 rows 33; '{binary}' exec -it {name} -n {} --kubeconfig '{config}' -- cat", f.ns);
    let mut terminal = Process::start("script", ["-qfc", &line, "/dev/null"]);
    terminal.wait_until(|terminal| terminal.log().contains(r#""Width":91,"Height":33"#));
}
