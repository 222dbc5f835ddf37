//! Admission webhooks, each scenario on a kind of its own.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::mock::{Mock, reply};
use super::{as_in_kubernetes, define, version, widget, widgets};
use crate::harness::{Api, Hub, JSON, MERGE, Reply, collection_of, eventually, path_of, unique};

as_in_kubernetes!(
    mutations_run_in_order_and_again_if_asked,
    a_refusal_and_its_warning_reach_the_client,
    selectors_and_conditions_decide_who_is_asked,
    the_failure_policy_covers_silence_and_strangers,
    a_webhook_sees_its_own_version_and_the_scale,
);

/// A kind in two versions, and a webhook server that does what the path of its URL says.
struct Scene<'a> {
    api: &'a Api,
    group: String,
    server: Mock,
}

impl<'a> Scene<'a> {
    fn new(api: &'a Api) -> Self {
        let group = format!("{}.example.com", unique("hook"));
        let spec = json!({"type": "object", "properties": {"trail": {"type": "string", "default": ""}, "replicas": {"type": "integer"}}});
        let mut v1 = version("v1", true, spec.clone());
        v1["subresources"] =
            json!({"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}});
        define(api, &widgets(&group, json!([v1, version("v2", false, spec)])));
        Self { api, group, server: Mock::start(None, |head, review| act(head.uri.path(), review)) }
    }

    /// A webhook for every write to the kind, with `settings` laid over it.
    fn hook(&self, path: &str, settings: Value) -> Value {
        let mut hook = json!({
            "name": format!("{}.{}", unique("hook"), self.group), "clientConfig": self.server.at(path),
            "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": self.rules("*", "widgets"),
        });
        json_patch::merge(&mut hook, &settings);
        hook
    }

    fn rules(&self, version: &str, resource: &str) -> Value {
        json!([{"operations": ["*"], "apiGroups": [self.group], "apiVersions": [version], "resources": [resource]}])
    }

    /// Replaces the scene's `Mutating` or `Validating` webhooks.
    fn install(&self, kind: &str, hooks: &[Value]) {
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": self.group}, "webhooks": hooks,
        });
        if self.api.send("PATCH", &path_of(&configuration), MERGE, configuration.to_string()).code == 404 {
            self.api.create(&configuration);
        }
    }

    fn widget(&self, name: &str) -> Value {
        widget(&format!("{}/v1", self.group), name, json!({}))
    }

    /// A dry run, which can be repeated until the webhooks are in force.
    fn try_create(&self, object: &Value) -> Reply {
        self.api.send("POST", &format!("{}?dryRun=All", collection_of(object)), JSON, object.to_string())
    }
}

fn act(path: &str, review: &Value) -> Option<Value> {
    let patch = |path, value| {
        let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
        reply(review, json!({"allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)}))
    };
    match path.split('/').collect::<Vec<_>>()[1..] {
        ["append", letter] => {
            patch("/spec/trail", json!(format!("{}{letter}", review["request"]["object"]["spec"]["trail"].as_str()?)))
        }
        ["cap"] => patch("/spec/replicas", json!(2)),
        ["deny"] => reply(
            review,
            json!({"allowed": false, "status": {"code": 403, "message": "not today"}, "warnings": ["try tomorrow"]}),
        ),
        _ => None,
    }
}

fn mutations_run_in_order_and_again_if_asked(api: &Api) {
    let scene = Scene::new(api);
    let again = json!({"reinvocationPolicy": "IfNeeded"});
    scene.install(
        "Mutating",
        &[scene.hook("/append/a", json!({})), scene.hook("/append/b", again), scene.hook("/append/c", json!({}))],
    );
    eventually("all three have had their turns", || {
        scene.try_create(&scene.widget("w")).body["spec"]["trail"] == "abcb"
    });

    let (_, review) = scene.server.take_seen().pop().unwrap();
    let request = &review["request"];
    assert_eq!(
        json!([request["operation"], request["dryRun"], request["name"], request["namespace"]]),
        json!(["CREATE", true, "w", "default"])
    );
    assert!(request["userInfo"]["groups"].as_array().unwrap().contains(&json!("system:masters")));
    assert_eq!(api.create(&scene.widget("w"))["spec"]["trail"], "abcb");
}

fn a_refusal_and_its_warning_reach_the_client(api: &Api) {
    let scene = Scene::new(api);
    let kept = api.create(&scene.widget("kept"));
    scene.install("Validating", &[scene.hook("/deny", json!({}))]);
    eventually("it refuses", || scene.try_create(&scene.widget("w")).code == 403);

    let said = api.kubectl(&["delete", &format!("widgets.{}", scene.group), "kept"]).err();
    assert!(said.contains("denied the request: not today") && said.contains("Warning: try tomorrow"), "{said}");
    let (_, review) = scene.server.take_seen().pop().unwrap();
    assert_eq!((&review["request"]["object"], &review["request"]["oldObject"]["spec"]), (&Value::Null, &kept["spec"]));
    assert_eq!(api.get(&path_of(&kept)).unwrap()["metadata"], kept["metadata"]);
}

fn selectors_and_conditions_decide_who_is_asked(api: &Api) {
    let scene = Scene::new(api);
    let condition =
        json!([{"name": "named", "expression": "object.metadata.name == 'c' && request.operation == 'CREATE'"}]);
    scene.install(
        "Mutating",
        &[
            scene.hook(
                "/append/n",
                json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-public"}}}),
            ),
            scene.hook("/append/o", json!({"objectSelector": {"matchLabels": {"pick": "me"}}})),
            scene.hook("/append/c", json!({"matchConditions": condition})),
        ],
    );
    let trail = |metadata: Value| {
        let mut object = scene.widget("w");
        json_patch::merge(&mut object["metadata"], &metadata);
        scene.try_create(&object).ok()["spec"]["trail"].clone()
    };
    eventually("they are in force", || trail(json!({"name": "c"})) == "c");
    assert_eq!(
        [json!({}), json!({"namespace": "kube-public"}), json!({"labels": {"pick": "me"}})].map(trail),
        ["", "n", "o"]
    );
}

fn the_failure_policy_covers_silence_and_strangers(api: &Api) {
    let scene = Scene::new(api);
    let stranger = Mock::start(None, |_, _| None);
    for (path, mut settings) in [
        ("/silent", json!({"timeoutSeconds": 1})),
        ("/deny", json!({"clientConfig": {"caBundle": stranger.ca_bundle}})),
    ] {
        scene.install("Validating", &[scene.hook(path, settings.clone())]);
        let failure = eventually("it fails closed", || {
            Some(scene.try_create(&scene.widget("w"))).filter(|reply| reply.code == 500)
        });
        assert!(failure.text.contains("failed calling webhook"), "{failure:?}");

        settings["failurePolicy"] = json!("Ignore");
        scene.install("Validating", &[scene.hook(path, settings)]);
        eventually("it fails open", || scene.try_create(&scene.widget("w")).code == 201);
    }
    assert!(
        scene.server.take_seen().iter().all(|(head, _)| head.uri.path() == "/silent"),
        "a stranger was told of a write"
    );
}

fn a_webhook_sees_its_own_version_and_the_scale(api: &Api) {
    let scene = Scene::new(api);
    scene.install(
        "Mutating",
        &[
            scene.hook("/append/x", json!({"rules": scene.rules("v2", "widgets"), "matchPolicy": "Exact"})),
            scene.hook("/append/e", json!({"rules": scene.rules("v2", "widgets")})),
            scene.hook("/cap", json!({"rules": scene.rules("v1", "widgets/scale")})),
        ],
    );
    let mut object = scene.widget("w");
    object["spec"]["replicas"] = json!(1);
    eventually("the equivalent one is asked", || scene.try_create(&object).body["spec"]["trail"] == "e");
    let (_, review) = scene.server.take_seen().pop().unwrap();
    assert_eq!(review["request"]["object"]["apiVersion"], format!("{}/v2", scene.group));
    assert_eq!(review["request"]["requestKind"]["version"], "v1");

    api.create(&object);
    assert_eq!(
        api.patch(&format!("{}/scale", path_of(&object)), &json!({"spec": {"replicas": 9}}))["spec"]["replicas"],
        2
    );
    assert_eq!(scene.server.take_seen().pop().unwrap().1["request"]["object"]["kind"], "Scale");
}

#[test]
fn a_webhook_behind_a_service_guards_built_in_kinds_but_not_its_own_removal() {
    let hub = Hub::start();
    let scene = Scene::new(&hub);
    let spec = json!({"type": "ExternalName", "externalName": "localhost"});
    hub.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "mock", "namespace": "default"}, "spec": spec}));
    let service = json!({"name": "mock", "namespace": "default", "port": scene.server.port, "path": "/deny"});
    let everything = json!([{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]}]);
    scene.install(
        "Validating",
        &[scene.hook("", json!({"clientConfig": {"url": null, "service": service}, "rules": everything}))],
    );

    assert!(hub.kubectl(&["create", "deployment", "web", "--image=web"]).err().contains("not today"));
    hub.kubectl(&["delete", "validatingwebhookconfiguration", &scene.group]).ok();
    hub.kubectl(&["create", "deployment", "web", "--image=web"]).ok();
}
