//! Validation rules, defaults, overrides and scripts.

use std::thread;

use super::*;

const GROUP: &str = "costly.example.com";

fn ruled(fields: Value, rule: &str) -> Value {
    json!({"type": "object", "properties": fields, "x-kubernetes-validations": [{"rule": rule}]})
}

fn thing(namespace: &str, spec: Value) -> Value {
    object(&format!("{GROUP}/v1"), "Thing", namespace, &unique("thing"), json!({"spec": spec}))
}

#[test]
fn a_rule_is_too_dear_to_write_when_it_is_in_kubernetes() {
    let (hub, real) = (Capped::start(0), KubeApiserver::shared());
    let text = |most: Option<u64>| merged(json!({"type": "string"}), json!({"maxLength": most}));
    let list =
        |items: Value, most: Option<u64>| merged(json!({"type": "array", "items": items}), json!({"maxItems": most}));
    let (number, thrice) = (json!({"type": "integer"}), ".replace('a', self.x)".repeat(3));
    for (x, rule, is_accepted) in [
        (text(Some(300)), &*format!("self.x{thrice}.size() > 0"), false),
        (text(Some(300)), "self.x.replace('a', 'bb').contains('c')", true),
        (text(None), "self.x.matches('^[a-z]+$')", true),
        (text(None), "self.x.contains(self.x)", false),
        (list(number.clone(), None), "sets.contains(self.x, self.x)", false),
        (list(number.clone(), Some(3000)), "sets.contains(self.x, self.x)", true),
        (list(number.clone(), None), "self.x.all(n, n > 0)", true),
        (list(number.clone(), Some(1000)), "self.x.all(a, self.x.exists_one(b, a == b))", true),
        (list(number, Some(2000)), "self.x.all(a, self.x.exists_one(b, a == b))", false),
        (list(text(None), None), "self.x.all(s, s.matches('^a+$'))", false),
        (list(text(Some(63)), Some(1000)), "self.x.all(s, s.matches('^a+$'))", true),
        (list(ruled(json!({"s": text(None)}), "self.s.contains('a')"), None), "true", false),
        (list(ruled(json!({"s": text(None)}), "self.s.contains('a')"), Some(10)), "true", true),
    ] {
        let crd = definition(GROUP, ruled(json!({"x": x}), rule));
        for api in [&**hub, &**real] {
            let reply = api.send("POST", &format!("{}?dryRun=All", collection_of(&crd)), JSON, crd.to_string());
            assert_eq!(reply.code == 201, is_accepted, "{rule} on {x}: {:.400}", reply.text);
            assert!(
                is_accepted || reply.text.contains("estimated rule cost exceeds budget"),
                "{rule}: {:.400}",
                reply.text
            );
        }
    }
}

#[test]
fn a_rule_that_looks_cheap_is_stopped_when_it_runs() {
    let hub = Capped::start(1);
    // Nothing is known of what `dyn` returns.
    let rule = "has(self.s) ? dyn(self.s).replace('a', self.s).replace('a', self.s).replace('a', self.s) != ''
        : has(self.words) ? dyn(self.words).join(self.words[0]) != '' : sets.contains(dyn(self.numbers), self.numbers)";
    let list = |kind| json!({"type": "array", "items": {"type": kind}});
    let fields = json!({"s": {"type": "string"}, "words": list("string"), "numbers": list("integer")});
    establish(&hub, &definition(GROUP, ruled(fields, rule)));
    let words = Value::from_iter(["a".repeat(500_000)].into_iter().chain(vec![String::new(); 100_000]));
    let specs =
        [json!({"s": "a".repeat(300)}), json!({"words": words}), json!({"numbers": Vec::from_iter(0..150_000)})];
    thread::scope(|scope| {
        for spec in specs {
            scope.spawn(|| {
                assert!(try_create(&hub, &thing("busy", spec)).text.contains("ran out of their cost budget"))
            });
        }
        hub.serves_the_others();
        hub.create(&thing("quiet", json!({"s": "aaa"})));
    });
    assert!(hub.peak_mebibytes() < 500);
}

#[test]
fn defaults_that_multiply_are_refused_in_a_definition_and_in_an_object() {
    let hub = Capped::start(1);
    let nest = |levels| {
        (0..levels).fold(json!({"type": "string", "default": "a"}), |inner, _| {
            json!({"type": "array", "default": vec![json!({}); 10], "items": {"type": "object", "properties": {"x": inner}}})
        })
    };
    let reply = try_create(&hub, &definition(GROUP, nest(9)));
    assert!(reply.code == 422 && reply.text.contains("its defaults come to more than"), "{:.400}", reply.text);
    establish(&hub, &definition(GROUP, nest(4)));
    assert_eq!(try_create(&hub, &thing("busy", json!(vec![json!({}); 100_000]))).code, 413);
    hub.serves_the_others();
    assert!(hub.peak_mebibytes() < 500);
}

#[test]
fn a_long_name_and_a_long_value_are_not_repeated_for_each_default_and_each_fault() {
    let hub = Capped::start(1);
    let list = |fields| json!({"type": "array", "items": {"type": "object", "properties": fields}});
    let groups =
        list(json!({"name": {"type": "string"}, "items": list(json!({"a": {"type": "integer", "default": 0}}))}));
    let picky = json!({"type": "string", "allOf": vec![json!({"pattern": "^b"}); 2000]});
    establish(&hub, &definition(GROUP, json!({"type": "object", "properties": {"groups": groups, "picky": picky}})));
    hub.create(&thing(
        "busy",
        json!({"groups": [{"name": "n".repeat(500_000), "items": vec![json!({"a": 0}); 50_000]}]}),
    ));
    let reply = try_create(&hub, &thing("busy", json!({"picky": "a".repeat(1_000_000)})));
    assert!(reply.code == 422 && reply.text.len() < 2_000_000, "{} {}", reply.code, reply.text.len());
    assert!(hub.peak_mebibytes() < 500);
}

#[test]
fn slow_overrides_hold_up_nobody_and_end_with_their_template() {
    let mut hub = Capped::start(60);
    let document = String::from_iter((0..8000).map(|index| format!("key-{index}: a value of it\n")));
    let map = object("v1", "ConfigMap", "busy", "large", json!({"data": {"config.yaml": document}}));
    let edit = |value: &str| {
        let step = json!({"operator": "add", "subPath": "/added", "value": value});
        json!({"overriders": {"fieldOverrider": [{"fieldPath": "/data/config.yaml", "yaml": [step]}]}})
    };
    let policy = hub.create(&overriding("o", json!([edit("same")])));
    let binding = hub.send_to(&map, 60);
    eventually("every cluster has it", || hub.works_of(&map).len() == 60);

    hub.patch(&path_of(&policy), &json!({"spec": {"overrideRules": vec![edit("same"); 2000]}}));
    hub.serves_the_others();
    let held = eventually_within(std::time::Duration::from_secs(180), "they are refused", || {
        Some(condition(&hub.get(&path_of(&binding))?, "Rendered").clone()).filter(|it| !it.is_null())
    });
    assert!(held["message"].as_str().unwrap().contains("may process 16 MiB"), "{held}");

    // No two clusters share this result, so it would take many minutes.
    let opt_in = json!({"annotations": {flotilla_api::karmada::variables::OPT_IN: "true"}});
    let rules = json!({"overrideRules": vec![edit("${cluster.name}"); 30]});
    hub.patch(&path_of(&policy), &json!({"metadata": opt_in, "spec": rules}));
    hub.serves_the_others();
    hub.delete(&path_of(&binding));
    leaves(&hub, &binding);
    hub.send_to(&merged(map, json!({"metadata": {"name": "another"}})), 60);
    hub.serves_the_others();
    assert!(hub.hub.process.terminate().success());
}

#[test]
fn a_script_that_hangs_on_one_object_fails_no_other() {
    let hub = Capped::start(0);
    let script = "function GetReplicas(it) while it.metadata.name == 'slow' do end return 7 end";
    let spec = json!({"target": {"apiVersion": "v1", "kind": "ConfigMap"}, "customizations": {"replicaResource": {"luaScript": script}}});
    let head = json!({"apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization"});
    hub.create(&merged(head, json!({"metadata": {"name": "maps"}, "spec": spec})));
    for namespace in ["busy", "quiet"] {
        let spec = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "ConfigMap"}], "placement": {}});
        hub.create(&object("policy.karmada.io/v1alpha1", "PropagationPolicy", namespace, "all", json!({"spec": spec})));
    }
    hub.create(&object("v1", "ConfigMap", "busy", "slow", json!({})));
    assert!(hub.warning("busy", "ApplyPolicyFailed").contains("ran for more than"));
    for namespace in ["quiet", "busy"] {
        let map = hub.create(&object("v1", "ConfigMap", namespace, "quick", json!({})));
        arrives(&hub, &hub.binding(&map, 0), |binding| binding["spec"]["replicas"] == 7);
    }
    let events = hub.get("/api/v1/events").unwrap()["items"].take();
    let failures = events.as_array().unwrap().iter().filter(|event| event["reason"] == "ApplyPolicyFailed");
    assert_eq!(Vec::from_iter(failures.map(|event| &event["involvedObject"]["name"])), ["slow"]);
}
