//! A host is for the namespace that had it first.

use super::origin::Origin;
use super::*;
use crate::harness::scene::namespace;

#[test]
fn another_namespace_gets_a_host_only_from_its_owner() {
    let hub = Hub::start();
    let (ingress, origin) = (Ingress::start(&hub, &[]), Origin::start("ours"));
    expose(&hub, "web", "east", origin.address);
    hub.create(&namespace("other"));
    // Their Service is missing, so their routes answer 503.
    let theirs = |url: &str| merged(route("old", url, "web"), json!({"metadata": {"namespace": "other"}}));
    let apply = |object: &Value| hub.kubectl_with_input(&["apply", "-f", "-"], &object.to_string()).stderr;
    assert_eq!(apply(&theirs("other.test/")), "");
    let ours = route("web", "shop.test/", "web");
    assert_eq!(apply(&ours), "");
    ingress.answers("shop.test/login", "200");

    let forged = json!({"flotilla.io/hosts-since": r#"{"shop.test":"2001-01-01T00:00:00Z"}"#});
    let warning = apply(&annotated(theirs("shop.test/login"), forged));
    assert!(warning.contains("the host shop.test belongs to the namespace default"), "{warning}");
    warns(&hub, "Conflict", "belongs to the namespace default");
    ingress.answers("shop.test/login", "200");

    // Nor does it fall to them while the owner installs anew.
    hub.delete(&path_of(&ours));
    ingress.answers("shop.test/login", "404");
    assert_eq!(apply(&ours), "");
    ingress.answers("shop.test/login", "200");

    apply(&annotated(ours.clone(), json!({"flotilla.io/share-hosts-with": "other"})));
    ingress.answers("shop.test/login", "503");
    ingress.answers("shop.test/", "200");
    apply(&ours);
    ingress.answers("shop.test/login", "200");

    let warning = apply(&annotated(ours, json!({"nginx.ingress.kubernetes.io/configuration-snippet": "deny all;"})));
    assert!(warning.contains("configuration-snippet is not supported, so every route answers 503"), "{warning}");
    ingress.answers("shop.test/", "503");

    let reports = |line| {
        let page = || {
            crate::harness::plain_http("GET", &format!("http://127.0.0.1:{}/metrics", ingress.metrics), &[], "").text
        };
        eventually(line, || page().contains(line));
    };
    reports("flotilla_ingress_hub_up 1");
    hub.flotilla(&["kubeconfig", "--user=ingress", "--namespace=karmada-system", "--revoke"]).ok();
    reports("flotilla_ingress_hub_up 0");
}
