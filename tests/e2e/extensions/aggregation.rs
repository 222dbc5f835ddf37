//! An APIService, in front of a server that believes only the front proxy.

use kube::config::Kubeconfig;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::mock::Mock;
use crate::harness::{Hub, JSON, block_on, eventually, path_of};

const GAUGES: &str = "/apis/metrics.example.com/v1/namespaces/default/gauges";

/// Starts the server as a real one would, from what the hub publishes, and registers it.
fn aggregate(hub: &Hub) -> (Mock, Value) {
    let published = hub.get("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication").unwrap();
    let server = Mock::start(published["data"]["requestheader-client-ca-file"].as_str(), |head, _| {
        Some(match head.uri.path() {
            "/apis/metrics.example.com/v1" => {
                json!({"kind": "APIResourceList", "groupVersion": "metrics.example.com/v1", "resources": [
                    {"name": "gauges", "kind": "Gauge", "namespaced": true, "verbs": ["list"], "shortNames": ["gg"]},
                ]})
            }
            _ => {
                json!({"apiVersion": "metrics.example.com/v1", "kind": "GaugeList", "items": [{"metadata": {"name": "oil"}}]})
            }
        })
    });
    let metadata = json!({"name": "mock", "namespace": "default", "labels": {"kubernetes.io/service-name": "mock"}});
    let spec = json!({"type": "ExternalName", "externalName": "localhost"});
    hub.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
    let registration = hub.create(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.metrics.example.com"},
        "spec": {
            "group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"name": "mock", "namespace": "default", "port": server.port}, "caBundle": server.ca_bundle,
        },
    }));
    hub.kubectl(&["wait", "--for=condition=Available", "apiservice/v1.metrics.example.com"]).ok();
    (server, registration)
}

#[test]
fn allowed_requests_are_passed_on_in_the_users_name() {
    let hub = Hub::start();
    let (server, _) = aggregate(&hub);
    assert_eq!(hub.kubectl(&["get", "gg", "-o=name"]).ok().trim(), "gauge.metrics.example.com/oil");
    assert_eq!(hub.get("/apis/metrics.example.com").unwrap()["preferredVersion"]["version"], "v1");

    hub.kubectl(&["create", "serviceaccount", "ann"]).ok();
    let token = hub.kubectl(&["create", "token", "ann"]).ok();
    let ann = hub.with_token(token.trim()).with_header("x-remote-group", "system:masters");
    server.take_seen();
    assert_eq!(ann.send("GET", GAUGES, JSON, "").code, 403);
    assert_eq!(ann.send("GET", "/apis/metrics.example.com/v1//namespaces/default/gauges", JSON, "").code, 404);

    hub.kubectl(&["create", "role", "reader", "--verb=list", "--resource=gauges.metrics.example.com"]).ok();
    hub.kubectl(&["create", "rolebinding", "reader", "--role=reader", "--serviceaccount=default:ann"]).ok();
    ann.get(&format!("{GAUGES}?limit=1")).unwrap();
    let asked: Vec<_> = server.take_seen().into_iter().filter(|(head, _)| head.uri.path().contains("gauges")).collect();
    let [(head, _)] = &asked[..] else { panic!("{asked:?}") };
    assert_eq!((head.uri.query(), head.headers.get("authorization")), (Some("limit=1"), None));
    assert_eq!(head.headers["x-remote-user"], "system:serviceaccount:default:ann");
    assert!(head.headers.get_all("x-remote-group").iter().all(|group| group != "system:masters"));
}

#[test]
fn an_upgraded_connection_is_joined_to_the_server() {
    let hub = Hub::start();
    let _running = aggregate(&hub);
    let echoed = block_on(async {
        let config =
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(&hub.kubeconfig)?, &Default::default()).await?;
        let request = http::Request::get(format!("{GAUGES}/oil/attach"))
            .header("connection", "upgrade")
            .header("upgrade", "echo");
        let response = kube::Client::try_from(config)?.send(request.body(Vec::new().into())?).await?;
        let mut stream = hyper_util::rt::TokioIo::new(hyper::upgrade::on(response).await?);
        stream.write_u32(42).await?;
        stream.flush().await?;
        anyhow::Ok(stream.read_u32().await?)
    });
    assert_eq!(echoed.unwrap(), 42);
}

#[test]
fn a_server_that_cannot_be_trusted_is_unavailable_and_holds_up_nothing_else() {
    let hub = Hub::start();
    let (_server, registration) = aggregate(&hub);
    let (path, stranger) = (path_of(&registration), Mock::start(None, |_, _| None));
    hub.patch(&path, &json!({"spec": {"caBundle": stranger.ca_bundle}}));
    hub.kubectl(&["wait", "--for=condition=Available=False", "apiservice/v1.metrics.example.com"]).ok();
    let refusal = hub.send("GET", GAUGES, JSON, "");
    assert!(refusal.code == 503 && refusal.text.contains("certificate"), "{refusal:?}");
    hub.kubectl(&["get", "namespaces"]).ok();

    hub.patch(&path, &json!({"spec": {"caBundle": null, "insecureSkipTLSVerify": true}}));
    eventually("it is back", || hub.send("GET", GAUGES, JSON, "").code == 200);
    hub.delete(&path);
    assert_eq!(hub.get(GAUGES), None);
}
