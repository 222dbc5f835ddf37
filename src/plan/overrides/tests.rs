use super::*;

fn policy(namespace: &str, name: &str, selector: Value, overriders: Value) -> OverridePolicy {
    let mut selectors = json!([{"apiVersion": "v1", "kind": "Pod"}]);
    json_patch::merge(&mut selectors[0], &selector);
    let metadata = json!({"namespace": namespace, "name": name});
    let spec = json!({"resourceSelectors": selectors, "overrideRules": [{"overriders": overriders}]});
    serde_json::from_value(json!({"kind": "OverridePolicy", "metadata": metadata, "spec": spec})).unwrap()
}

fn outcome(policies: &[OverridePolicy]) -> Result<Value, String> {
    let annotations = json!({"json": r#"{"a": [1]}"#, "yaml": "a:\n  b: 1\n", "two": "a: 1\n---\nb: 2\n"});
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": "shop", "name": "web", "labels": {"app": "web"}, "annotations": annotations},
        "spec": {"containers": [{"name": "main", "image": "nginx", "args": ["first"]}]}
    });
    let cluster = serde_json::from_value(json!({"metadata": {"name": "one"}})).unwrap();
    apply(&Vec::from_iter(policies), &cluster, &mut pod).map(|_| pod).map_err(|error| error.to_string())
}

fn add_argument(word: &str) -> Value {
    json!({"argsOverrider": [{"containerName": "main", "operator": "add", "value": [word]}]})
}

#[test]
fn policies_go_by_scope_then_closeness_then_name() {
    let policies = [
        ("shop", "a-name", json!({"name": "web"})),
        ("shop", "b-labels", json!({"labelSelector": {"matchLabels": {"app": "web"}}})),
        ("shop", "d", json!({})),
        ("shop", "c", json!({})),
        ("", "z-cluster", json!({"name": "web"})),
        ("shop", "another-name", json!({"name": "db"})),
        ("other", "another-namespace", json!({"namespace": "shop"})),
    ];
    let pod =
        outcome(&policies.map(|(namespace, name, selector)| policy(namespace, name, selector, add_argument(name))));
    let expected = json!(["first", "z-cluster", "c", "d", "b-labels", "a-name"]);
    assert_eq!(pod.unwrap()["spec"]["containers"][0]["args"], expected);
}

#[test]
fn each_overrider_changes_its_field_or_says_why_not() {
    let plain = |operator, path, value| json!({"plaintext": [{"operator": operator, "path": path, "value": value}]});
    let label = |operator| json!({"labelsOverrider": [{"operator": operator, "value": {"app": "x", "new": "y"}}]});
    let field = |name: &str, format: &str, path| {
        let steps = json!([{"operator": "add", "subPath": path, "value": 2}]);
        json!({"fieldOverrider": [{"fieldPath": format!("/metadata/annotations/{name}"), format: steps}]})
    };
    let arguments = "/spec/containers/0/args";
    for (overriders, expected) in [
        (label("add"), Ok(("/metadata/labels", json!({"app": "x", "new": "y"})))),
        (label("replace"), Ok(("/metadata/labels", json!({"app": "x"})))),
        (label("remove"), Ok(("/metadata/labels", json!({})))),
        (field("json", "json", "/a/-"), Ok(("/metadata/annotations/json", json!(r#"{"a":[1,2]}"#)))),
        (field("yaml", "yaml", "/a/c"), Ok(("/metadata/annotations/yaml", json!("a:\n  b: 1\n  c: 2\n")))),
        (
            field("two", "yaml", "/c"),
            Err("fieldOverrider[0]: /metadata/annotations/two does not hold one YAML document"),
        ),
        (plain("add", "/spec/containers/-1/args/-1", "last"), Ok((arguments, json!(["first", "last"])))),
        (plain("replace", "/spec/containers/0/args/-1", "only"), Ok((arguments, json!(["only"])))),
        (plain("replace", "/spec/nodeName", "n"), Err("plaintext[0]: /spec/nodeName is not there to replace")),
        (plain("add", "/spec/a/b", "n"), Err("plaintext[0]: /spec/a/b has no parent to add it to")),
        (plain("replace", "/kind", "Secret"), Err("an override may not change the API group, kind, name or namespace")),
        (
            plain("replace", "/metadata/namespace", "kube-system"),
            Err("an override may not change the API group, kind, name or namespace"),
        ),
    ] {
        let pod = outcome(&[policy("shop", "p", json!({}), overriders)]);
        match expected {
            Ok((path, value)) => assert_eq!(pod.unwrap().pointer(path), Some(&value)),
            Err(cause) => assert_eq!(pod, Err(format!("OverridePolicy p, rule 0: {cause}"))),
        }
    }
}

#[test]
fn variables_are_read_only_in_a_policy_that_opts_in() {
    let plain = policy("shop", "a", json!({}), add_argument("${cluster.name}"));
    let mut opted_in = policy("shop", "b", json!({}), add_argument("${cluster.name}"));
    opted_in.metadata.annotations.insert(variables::OPT_IN.into(), "true".into());
    let pod = outcome(&[plain, opted_in]).unwrap();
    assert_eq!(pod["spec"]["containers"][0]["args"], json!(["first", "${cluster.name}", "one"]));
}

#[test]
fn a_namespaces_override_is_relevant_if_a_cluster_wide_one_may_give_the_label_that_it_selects() {
    let selecting = |name, labels| policy("shop", name, json!({"labelSelector": {"matchLabels": labels}}), json!({}));
    let own = [selecting("given", json!({"app": "web", "a/tier": "1"})), selecting("other", json!({"app": "db"}))];
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "web", "labels": {"app": "web"}}});
    let at = |path| json!({"plaintext": [{"operator": "add", "path": path, "value": "1"}]});
    for (overriders, expected) in [
        (json!({"labelsOverrider": [{"operator": "add", "value": {"a/tier": "1"}}]}), "first given"),
        (at("/metadata/labels/a~1tier"), "first given"),
        (at("/metadata/labels"), "first given other"),
        (at("/spec/hostname"), "first"),
    ] {
        let found = relevant(&[&policy("", "first", json!({}), overriders), &own[0], &own[1]], &pod);
        assert_eq!(Vec::from_iter(found.iter().map(|policy| &*policy.metadata.name)).join(" "), expected);
    }
}
