//! A server of the three metrics APIs, behind APIServices in a real member. The members run no containers to measure,
//! so a test sets each metric's total, and the member's pods share it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::extensions::mock::Mock;
use crate::harness::scene::{arrives, condition};
use crate::harness::{Api, JSON, eventually, path_of};

/// In thousandths, by the metric's name.
type Totals = Mutex<HashMap<String, i64>>;

pub struct Adapter {
    member: Api,
    totals: Arc<Totals>,
    registrations: Vec<String>,
    _server: Mock,
}

impl Adapter {
    /// `apis` are such as `v1beta1.metrics.k8s.io`.
    pub fn start(member: &Api, namespace: &str, apis: &[&str]) -> Self {
        let (totals, api) = (Arc::<Totals>::default(), member.clone());
        let read = totals.clone();
        let server =
            Mock::start(None, move |head, _| Some(tokio::task::block_in_place(|| answer(&api, &read, &head.uri))));
        let (metadata, spec) = (
            json!({"name": "adapter", "namespace": namespace}),
            json!({"type": "ExternalName", "externalName": "localhost"}),
        );
        member.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
        let registrations = Vec::from_iter(apis.iter().map(|name| {
            let (version, group) = name.split_once('.').unwrap();
            json!({
                "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": name},
                "spec": {
                    "group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100,
                    "service": {"name": "adapter", "namespace": namespace, "port": server.port},
                    "insecureSkipTLSVerify": true,
                },
            })
        }));
        let paths = registrations.iter().map(path_of).collect();
        let adapter = Self { member: member.clone(), totals, registrations: paths, _server: server };
        for registration in &registrations {
            // Another test's CRD may have left one, which the member makes again afterwards.
            eventually("the APIService is ours", || match member.get(&path_of(registration)) {
                Some(old) => {
                    let mut new = registration.clone();
                    new["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"].clone();
                    member.send("PUT", &path_of(&new), JSON, new.to_string()).code == 200
                }
                None => member.create(registration).is_object(),
            });
            arrives(member, registration, |it| condition(it, "Available")["reason"] == "Passed");
        }
        adapter
    }

    pub fn set(&self, metric: &str, thousandths: i64) {
        self.totals.lock().insert(metric.into(), thousandths);
    }

    pub fn forget(&self, metric: &str) {
        self.totals.lock().remove(metric);
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        for path in &self.registrations {
            self.member.send("DELETE", path, JSON, "");
        }
    }
}

fn answer(member: &Api, totals: &Totals, uri: &http::Uri) -> Value {
    let query: HashMap<_, _> = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let parts = Vec::from_iter(uri.path().split('/').skip(1));
    let ["apis", group, version, "namespaces", namespace, ref rest @ ..] = parts[..] else {
        let served = uri.path().trim_start_matches("/apis/");
        return json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": served, "resources": []});
    };
    let total = |metric: &str| totals.lock().get(metric).copied();
    let shares = |metric: &str| {
        let selector = &query["labelSelector"];
        let pods = member.get(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector={selector}")).unwrap();
        let live =
            pods["items"].as_array().unwrap().iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let names = Vec::from_iter(live.map(|pod| pod["metadata"]["name"].clone()));
        let share = |name: &Value| Some((name.clone(), format!("{}m", total(metric)? / names.len() as i64)));
        Vec::from_iter(names.iter().filter_map(share))
    };
    let whole = |metric: &str| Vec::from_iter(total(metric).map(|total| json!({"value": format!("{total}m")})));
    let items = match (group, rest) {
        ("metrics.k8s.io", ["pods"]) => Vec::from_iter(shares("cpu").into_iter().map(|(name, cpu)| {
            let containers = [json!({"name": "main", "usage": {"cpu": cpu}})];
            json!({"metadata": {"name": name}, "timestamp": jiff::Timestamp::now(), "window": "15.02s", "containers": containers})
        })),
        ("custom.metrics.k8s.io", ["pods", "*" | "%2A", metric]) => {
            let item = |(name, value)| json!({"describedObject": {"kind": "Pod", "name": name}, "value": value});
            shares(metric).into_iter().map(item).collect()
        }
        ("custom.metrics.k8s.io", ["ingresses.networking.k8s.io", "front", metric]) => whole(metric),
        ("external.metrics.k8s.io", [metric]) if query["labelSelector"] == "topic=orders" => whole(metric),
        _ => Vec::new(),
    };
    json!({"apiVersion": format!("{group}/{version}"), "items": items})
}
