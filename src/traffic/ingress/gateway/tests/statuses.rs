//! What is written, and when nothing is.

use super::*;
use crate::ingress::gateway::status::FEATURES;

#[tokio::test]
async fn a_gateway_that_asks_for_what_is_not_there_is_not_served() {
    let refused = |reason: &str| format!("Accepted:False:{reason} Programmed:False:Invalid");
    for (spec, wanted, answer) in [
        ("addresses: [{value: 192.0.2.1}]", String::new(), "web"),
        ("addresses: [{type: IPAddress}], allowedListeners: {namespaces: {from: None}}", String::new(), "web"),
        ("addresses: [{value: 192.0.2.1}, {value: 192.0.2.2}]", "Programmed:False:AddressNotUsable".into(), "web"),
        ("addresses: [{value: 192.0.2.2}]", "Programmed:False:AddressNotUsable".into(), "404"),
        ("addresses: [{type: Hostname}]", "Programmed:False:AddressNotAssigned".into(), "404"),
        ("addresses: [{type: NamedAddress, value: x}]", refused("UnsupportedAddress"), "404"),
        ("infrastructure: {parametersRef: {group: x, kind: K, name: z}}", refused("InvalidParameters"), "404"),
        ("infrastructure: {annotations: {internal: 'true'}}", refused("InvalidParameters"), "404"),
        ("allowedListeners: {namespaces: {from: All}}", refused("Invalid"), "404"),
        ("novelty: 1", refused("Invalid"), "404"),
        ("listeners: [{name: tcp, port: 80, protocol: TCP}]", refused("ListenersNotValid"), "404"),
    ] {
        let door = with(gateway("door", &["http HTTP 80 -"]), &format!("spec: {{{spec}}}"));
        let stage = Stage::new([door, route("web", "door", "", &["web"])]).await;
        println!("{spec}");
        stage.shows(&[&format!("door => {wanted}")]);
        stage.answers(&[&format!("a.test/ => {answer}")]);
    }
}

#[tokio::test]
async fn a_listener_lists_the_kinds_that_it_takes() {
    let kinds = |name: &str, kinds: &str| format!("{name} HTTP 80 {name}.test allowedRoutes: {{kinds: [{kinds}]}}");
    let listeners = [kinds("all", ""), kinds("calls", "{kind: GRPCRoute}, {kind: TCPRoute}"), "tcp TCP 80 -".into()];
    let door = gateway("door", &listeners.each_ref().map(String::as_str));
    let stage = Stage::new([door, route("web", "door#calls", "", &["web"])]).await;
    let status = stage.status("door");
    let kinds = |at: usize| {
        Vec::from_iter(status["listeners"][at].items(&["supportedKinds"]).iter().map(|it| it.text(&["kind"])))
    };
    assert_eq!([0, 1, 2].map(kinds), [vec!["HTTPRoute", "GRPCRoute"], vec!["GRPCRoute"], vec![]]);
    stage.shows(&["door#calls => ResolvedRefs:False:InvalidRouteKinds"]);
    stage.says(&["web => NotAllowedByListeners ResolvedRefs"]);
}

#[tokio::test]
async fn replicas_add_their_addresses_and_then_agree() {
    let stage = Stage::new([gateway("door", &["http HTTP 80 -"])]).await;
    let verdict = &stage.verdicts.gateways[0];
    let [one, two] = ["192.0.2.1", "door.example.com"].map(|address| [Address::published(address)]);
    let theirs = json!({"type": "x.example/Billed", "status": "True", "reason": "Paid", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let first = GatewayStatus::of(&json!({"status": {"conditions": [theirs]}}));
    let both = first.after(verdict, &one).after(verdict, &two);
    assert!(both.after(verdict, &one) == both && both.after(verdict, &two) == both);
    let addresses =
        json!([{"type": "IPAddress", "value": "192.0.2.1"}, {"type": "Hostname", "value": "door.example.com"}]);
    assert_eq!((&json!(both)["addresses"], &json!(both)["conditions"][0]), (&addresses, &theirs));
    assert_eq!(json!(both.without(&two))["addresses"], json!([addresses[0]]));
}

#[tokio::test]
async fn only_our_own_entries_are_written_and_only_once() {
    let sibling =
        json!({"kind": "GatewayClass", "metadata": {"name": "inner"}, "spec": {"controllerName": CONTROLLER}});
    let inner = with(gateway("inner", &["http HTTP 80 -"]), "spec: {gatewayClassName: inner}");
    let mut web =
        with(route("web", "door", "", &["web"]), "spec: {parentRefs: [{name: door, port: 80}, {name: inner}]}");
    let stage = Stage::new([sibling, inner, gateway("door", &["http HTTP 80 -"]), web.clone()]).await;
    let (entries, siblings) = (&stage.verdicts.routes[0].1, &stage.verdicts.siblings);
    let entry = |controller: &str, name: &str| json!({"controllerName": controller, "parentRef": {"name": name}});
    let kept = [entry("x.example/other", "door"), entry(CONTROLLER, "inner")];
    web["status"] = json!({"parents": [entry(CONTROLLER, "gone"), kept[0], kept[1]]});
    let has_news =
        |route: &Value, generation| PARENTS.news(&PARENTS.shown(route), entries, generation, siblings).is_some();
    assert!(has_news(&web, 1));

    web["status"] = PARENTS.patch(&web, entries, 1, siblings);
    let [first, second, ours] = web.items(&["status", "parents"]) else { panic!("{web}") };
    assert_eq!([first, second], kept.each_ref());
    assert_eq!(ours["parentRef"], json!({"group": GROUP, "kind": "Gateway", "name": "door", "port": 80}));
    assert!(!has_news(&web, 1) && has_news(&web, 2));

    let long_ago = json!("2020-01-01T00:00:00Z");
    web["status"]["parents"][2]["conditions"][0]["lastTransitionTime"] = long_ago.clone();
    let condition = &PARENTS.patch(&web, entries, 2, siblings)["parents"][2]["conditions"][0];
    assert_eq!((&condition["lastTransitionTime"], &condition["observedGeneration"]), (&long_ago, &json!(2)));

    web["status"]["parents"] = vec![kept[0].clone(); 32].into();
    assert!(!has_news(&web, 1), "a full list has no room to write in");
}

#[test]
fn the_manual_has_every_feature_that_the_class_claims() {
    let manual = include_str!("../../../../../docs/gateway.md");
    assert!(FEATURES.is_sorted());
    assert_eq!(FEATURES.iter().find(|feature| !manual.contains(&format!("`{feature}`"))), None);
}
