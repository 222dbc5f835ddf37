//! ValidatingAdmissionPolicies, beside a real kube-apiserver.

use rand::prelude::*;

use super::*;

const API: &str = "admissionregistration.k8s.io/v1";
const EXPRESSIONS: [&str; 17] = [
    "true",
    "!has(oldObject.data) || has(object.metadata.labels)",
    "object.data.size() < 2",
    "object.data.a == '1'",
    "!has(object.data) || object.data.all(key, value, value != 'x')",
    "oldObject == null || object == null || object.?data == oldObject.?data",
    "request.operation != 'DELETE' && !request.dryRun || request.name.endsWith('a')",
    "namespaceObject.metadata.labels.tier == 'gold' && object.metadata.namespace == request.namespace",
    "variables.count <= 1",
    "variables.first == '1' || variables.count == 0",
    "params == null || int(params.data.most) >= variables.count",
    "authorizer.requestResource.check('create').allowed() && object.metadata.name != 'b'",
    "authorizer.serviceAccount('default', 'nobody').group('').resource('secrets').namespace('default').name('a').check('get').allowed()",
    "!authorizer.serviceAccount('a', 'b').path('/metrics').check('get').allowed()",
    "quantity(object.data.a).isLessThan(quantity('1500m')) && semver('1.2.3').major() == 1",
    "request.resource.resource == 'configmaps' && request.kind.kind == 'ConfigMap' && 'system:masters' in request.userInfo.groups",
    "sets.contains(['a', 'b'], object.?data.orValue({}).map(key, key)) && cidr('10.0.0.0/8').containsIP('10.0.0.1')",
];

fn pair(name: &str, policy: Value, binding: Value) -> [Value; 2] {
    let binding = merged(json!({"policyName": name, "validationActions": ["Deny"]}), binding);
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        .map(|(kind, spec)| json!({"apiVersion": API, "kind": kind, "metadata": {"name": name}, "spec": spec}))
}

fn rule(operations: &[&str], resource: &str) -> Value {
    json!({"operations": operations, "apiGroups": [""], "apiVersions": ["v1"], "resources": [resource]})
}

/// `what` is an operation and a resource of the core group.
pub fn enforce(api: &Api, name: &str, what: &str, expression: &str) {
    let rules = json!({"resourceRules": [rule(&words(what)[..1], words(what)[1])]});
    let objects =
        pair(name, json!({"matchConstraints": rules, "validations": [{"expression": expression}]}), json!({}));
    warnings(api, &[&objects[0], &objects[1]]);
}

/// A policy and a binding that concern only one namespace.
fn generate(random: &mut StdRng, namespace: &str) -> [Value; 2] {
    let mut pick = |all: Value| all.as_array().unwrap().choose(random).unwrap().clone();
    let mut validation = || {
        let said = pick(json!([
            {}, {"message": "not so"}, {"reason": "Forbidden"}, {"messageExpression": "'has ' + string(variables.count)"},
            {"message": "fallback", "messageExpression": "string(object.data.missing)"},
        ]));
        merged(json!({"expression": pick(json!(EXPRESSIONS))}), said)
    };
    let validations = [validation(), validation()];
    let operations = pick(json!([["*"], ["CREATE"], ["CREATE", "UPDATE"], ["UPDATE", "DELETE"]]));
    let only_b = merged(rule(&["*"], "configmaps"), json!({"resourceNames": ["b"]}));
    let policy = json!({
        "failurePolicy": pick(json!(["Fail", "Ignore"])), "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {
            "resourceRules": [merged(rule(&[], "configmaps"), json!({"operations": operations}))],
            "excludeResourceRules": pick(json!([[], [], [only_b]])),
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        },
        "matchConditions": pick(json!([[], [], [{"name": "a", "expression": "request.name != 'c'"}], [{"name": "a", "expression": "object.data.a == '1'"}]])),
        "variables": [
            {"name": "count", "expression": "object == null ? 0 : object.?data.orValue({}).size()"},
            {"name": "first", "expression": "object.data.a"},
        ],
        "validations": validations,
    });
    let params = pick(
        json!([{"name": "one"}, {"name": "one"}, {"selector": {"matchLabels": {"is": "limit"}}}, {"name": "absent"}]),
    );
    let params =
        merged(params, json!({"namespace": "default", "parameterNotFoundAction": pick(json!(["Allow", "Deny"]))}));
    let binding = json!({
        "validationActions": pick(json!([["Deny"], ["Deny", "Audit"], ["Warn"], ["Audit"]])), "paramRef": params,
        "matchResources": pick(json!([{}, {}, {"objectSelector": {"matchLabels": {"checked": "yes"}}}, {"resourceRules": [only_b]}])),
    });
    pair(namespace, policy, binding)
}

/// The words of an evaluation's error are each interpreter's own.
fn verdict(reply: Reply) -> (u16, Value, String, usize) {
    let message = reply.body["message"].as_str().unwrap_or_default();
    let is_broken = message.contains("resulted in error") || message.contains("match condition");
    let message = if is_broken { message.split("denied request").next().unwrap() } else { message };
    (reply.code, reply.body["reason"].clone(), message.into(), reply.headers.get_all("warning").iter().count().min(1))
}

#[test]
fn generated_policies_get_the_verdicts_of_a_kube_apiserver() {
    let (hub, kube, mut random) = (Hub::start(), KubeApiserver::start(&[]), StdRng::seed_from_u64(1));
    let servers = [&*hub, &*kube];
    let map = |namespace: &str, name: &str, labels: Value, data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name, "labels": labels}, "data": data});
    let namespaces = Vec::from_iter((0..60).map(|index| format!("case-{index}")));
    let mut objects = vec![
        map("default", "one", json!({"is": "limit"}), json!({"most": "1"})),
        map("default", "two", json!({"is": "limit"}), json!({"most": "2"})),
    ];
    for name in &namespaces {
        objects.push(merged(
            namespace(name),
            json!({"metadata": {"labels": {"tier": (["gold", "tin"].choose(&mut random))}}}),
        ));
        objects.extend(generate(&mut random, name));
    }
    for server in servers {
        warnings(server, &Vec::from_iter(&objects));
        enforce(server, "last", "CREATE secrets", "false");
        eventually("the policies are in force", || {
            !server.kubectl(&words("create secret generic a --dry-run=server")).success
        });
    }
    let (mut refused, mut differences) = (0, Vec::new());
    for (index, namespace) in namespaces.iter().enumerate() {
        for _ in 0..12 {
            let mut pick = |all: Value| all.as_array().unwrap().choose(&mut random).unwrap().clone();
            let data = pick(json!([null, {"a": "1"}, {"a": "2"}, {"a": "1", "b": "x"}, {"z": "1"}]));
            let object = map(
                namespace,
                pick(json!(["a", "b", "c"])).as_str().unwrap(),
                pick(json!([{}, {"checked": "yes"}])),
                data,
            );
            let (method, path, body) = match (kube.get(&path_of(&object)), random.random_ratio(1, 3)) {
                (None, _) => ("POST", collection_of(&object), object.to_string()),
                (Some(_), false) => ("PUT", path_of(&object), object.to_string()),
                (Some(_), true) => ("DELETE", path_of(&object), String::new()),
            };
            let [ours, theirs] = servers.map(|server| verdict(server.send(method, &path, JSON, &*body)));
            refused += usize::from(theirs.0 >= 400);
            if ours != theirs {
                differences.push(format!(
                    "{method} {object}\n{}\n{}\n{ours:?}\n{theirs:?}",
                    objects[3 + 3 * index]["spec"],
                    objects[4 + 3 * index]["spec"]
                ));
                break;
            }
        }
    }
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n\n"));
    assert!((60..600).contains(&refused), "{refused} were refused, so one verdict is hardly tried");
}
