//! Sends each request to a hub and to a real kube-apiserver, and notes where the replies differ.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use flotilla_api::json::Json;
use regex::Regex;
use serde_json::{Value, json};

use crate::harness::{Api, Hub, JSON, KubeApiserver, Reply, path_of};

/// These plugins serve the running of pods, which on a hub is left to the members.
const NO_POD_ADMISSION: &str = "--disable-admission-plugins=ServiceAccount,DefaultTolerationSeconds,Priority,LimitRanger,\
                                ResourceQuota,StorageObjectInUseProtection,PersistentVolumeClaimResize";

/// Where Kubernetes names a field that the stored object does not have, and what a hub says instead.
const MISSPELT: [(&str, &str); 5] = [
    ("downwarAPI", "downwardAPI"),
    ("metadata.taints", "spec.taints"),
    ("spec.LoadBalancer", "spec.loadBalancer"),
    ("downwardAPI.fieldRef", "downwardAPI.items[0].fieldRef"),
    ("reportingController", "reportingComponent"),
];

pub struct Pair {
    pub namespace: &'static str,
    /// The hub's client, then the real server's.
    pub servers: [Api; 2],
    /// Whether a request may be wrong in many ways, so that two refusals need share only one faulty field.
    pub has_many_faults: bool,
    _hub: Hub,
    /// Each server's last resourceVersion for each UID.
    versions: RefCell<HashMap<String, String>>,
    requests: Cell<usize>,
    differences: RefCell<Vec<String>>,
}

impl Pair {
    pub fn start(namespace: &'static str) -> Self {
        static REAL: LazyLock<KubeApiserver> = LazyLock::new(|| KubeApiserver::start(&[NO_POD_ADMISSION]));
        let hub = Hub::start();
        let servers = [Api::clone(&hub), Api::clone(&REAL)];
        for server in &servers {
            server.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}));
        }
        Self {
            namespace,
            servers,
            has_many_faults: false,
            _hub: hub,
            versions: <_>::default(),
            requests: <_>::default(),
            differences: <_>::default(),
        }
    }

    pub fn samples(&self) -> Vec<Value> {
        serde_saphyr::from_str(&include_str!("samples.yaml").replace("$NS", self.namespace)).unwrap()
    }

    /// Returns the reply that both gave, or `None` if they differ.
    pub fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Option<Value> {
        let text = if body.is_null() { String::new() } else { body.to_string() };
        self.exchange(&format!("{method} {path} {content_type} {text}"), |server| {
            server.send(method, path, content_type, &*text)
        })
    }

    /// A `PUT` of `object`, with each server's current resourceVersion.
    pub fn replace(&self, what: &str, path: &str, object: &Value) -> Option<Value> {
        self.exchange(&format!("PUT {path} {what}"), |server| {
            let (mut object, live) = (object.clone(), server.get(&path_of(object)).unwrap());
            object.set(&["metadata", "resourceVersion"], live["metadata"]["resourceVersion"].clone());
            server.send("PUT", path, JSON, object.to_string())
        })
    }

    pub fn get_as(&self, path: &str, form: &str) -> Option<Value> {
        let accept = format!("{JSON};as={form};v=v1;g=meta.k8s.io");
        self.exchange(&format!("GET {path} as {form}"), |server| {
            let mut reply = server.with_header("accept", &accept).send("GET", path, JSON, "");
            // Kubernetes gives an IPAddress a cell that has no column.
            if path.contains("/ipaddresses") {
                for row in reply.body.items_mut(&["rows"]) {
                    row["cells"].as_array_mut().unwrap().truncate(2);
                }
            }
            reply
        })
    }

    /// For a request that depends on the server that it goes to.
    pub fn exchange(&self, what: &str, send: impl Fn(&Api) -> Reply) -> Option<Value> {
        self.requests.set(self.requests.get() + 1);
        let [ours, real] = self.servers.each_ref().map(send);
        let messages = [&ours, &real].map(|reply| reply.body.text(&["message"]).to_owned());
        let [ours, real] = [ours, real].map(|reply| self.view(reply));
        if self.is_allowed(&ours, &real) {
            return Some(ours);
        }
        let Some(difference) = difference(&ours, &real, "") else { return Some(ours) };
        let [our_message, real_message] = messages;
        self.differences
            .borrow_mut()
            .push(format!("{what:.900}\n  {difference:.900}\n  hub: {our_message:.300}\n  real: {real_message:.400}"));
        None
    }

    /// The ways in which the replies may differ.
    fn is_allowed(&self, ours: &Value, real: &Value) -> bool {
        // Kubernetes answers some malformed requests with 500. A hub says that the client is at fault.
        let is_blamed_on_client = real["code"] == 500 && (ours["code"] == 400 || ours["code"] == 422);
        // Kubernetes at times stores a new version in which nothing has changed.
        let spares_a_write =
            real["isNewVersion"] == true && (&ours["code"], &ours["body"]) == (&real["code"], &real["body"]);
        // A hub may name fewer of the faulty fields.
        let (faults, is_known) = (ours.items(&["fields"]), |field| real.items(&["fields"]).contains(field));
        let names_known_faults = faults.iter().any(is_known) && (self.has_many_faults || faults.iter().all(is_known));
        is_blamed_on_client || spares_a_write || (ours["code"] == 422 && real["code"] == 422 && names_known_faults)
    }

    /// Fails the test if any replies differed.
    pub fn finish(self) {
        let (differences, requests) = (self.differences.take(), self.requests.get());
        assert!(
            differences.is_empty(),
            "{} of {requests} replies differ:\n{}",
            differences.len(),
            differences.join("\n")
        );
        println!("{requests} replies agree");
    }

    /// What is compared of a reply. Messages are not.
    fn view(&self, Reply { code, mut body, .. }: Reply) -> Value {
        if code >= 300 {
            let causes = body.items(&["details", "causes"]).iter();
            let respelt =
                |field: &str| MISSPELT.iter().fold(field.to_owned(), |field, (real, ours)| field.replace(real, ours));
            let fields: BTreeSet<_> = causes.filter_map(|cause| cause["field"].as_str()).map(respelt).collect();
            return json!({"code": code, "reason": body["reason"], "fields": fields});
        }
        let [uid, version] = ["uid", "resourceVersion"].map(|field| body.text(&["metadata", field]).to_owned());
        let is_live = !uid.is_empty() && body["metadata"]["deletionTimestamp"].is_null();
        let is_new_version = is_live && self.versions.borrow_mut().insert(uid, version.clone()) != Some(version);
        tidy(&mut body);
        json!({"code": code, "isNewVersion": is_new_version, "body": body})
    }
}

/// Blanks what differs from run to run.
fn tidy(value: &mut Value) {
    static VARYING: LazyLock<Regex> = LazyLock::new(|| {
        let (uid, time, age) =
            (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", r"\d{4}-\d\d-\d\dT[\d:]{8}Z", r"^(\d+m)?\d+s$");
        let (cluster_ip, node_port, generated_name) =
            (r"^10\.(9[6-9]|1[01]\d)\.\d+\.\d+$", r":3\d{4}/", r"^generated-\w{5}$");
        Regex::new(&[uid, time, age, cluster_ip, node_port, generated_name].join("|")).unwrap()
    });
    match value {
        Value::String(text) => *text = VARYING.replace_all(text, "*").into_owned(),
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => {
            fields.values_mut().for_each(tidy);
            for field in ["resourceVersion", "continue", "nodePort", "healthCheckNodePort", "description"] {
                fields.entry(field).and_modify(|value| *value = "*".into());
            }
            if value["kind"] == "PartialObjectMetadata" {
                value.unset(&["metadata", "annotations", "deprecated.daemonset.template.generation"]);
                value.unset_if_empty(&["metadata", "annotations"]);
            }
            for note in ["flotilla.io/allocated-node-ports", "flotilla.io/written-defaults"] {
                value.unset(&["annotations", note]);
            }
            value.unset_if_empty(&["annotations"]);
            // The order of managers follows the clock.
            let managers = value.items_mut(&["managedFields"]);
            managers.iter_mut().for_each(|entry| drop(entry.unset(&["time"])));
            managers.sort_by_key(|entry| {
                ["manager", "operation", "subresource"].map(|field| entry.text(&[field]).to_owned())
            });
            // A hub copies stored objects into a list as they are, with their type.
            for item in value.items_mut(&["items"]) {
                item.unset(&["apiVersion"]);
                item.unset(&["kind"]);
            }
        }
        _ => {}
    }
}

/// The first place where two values differ.
fn difference(ours: &Value, real: &Value, at: &str) -> Option<String> {
    match (ours, real) {
        _ if ours == real => None,
        (Value::Object(a), Value::Object(b)) if at.is_empty() && a["code"] != b["code"] => {
            Some(format!("hub {}, real {}", a["code"], b["code"]))
        }
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            a.keys().find_map(|key| difference(&a[key], &b[key], &format!("{at}/{key}")))
        }
        (Value::Object(a), Value::Object(b)) => {
            let only = |a: &serde_json::Map<_, _>, b: &serde_json::Map<_, _>| {
                Value::from_iter(a.clone().into_iter().filter(|(key, _)| !b.contains_key(key)))
            };
            Some(format!("{at}: only hub {}, only real {}", only(a, b), only(b, a)))
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).find_map(|index| difference(&a[index], &b[index], &format!("{at}/{index}")))
        }
        _ => Some(format!("{at}: hub {ours}, real {real}")),
    }
}
