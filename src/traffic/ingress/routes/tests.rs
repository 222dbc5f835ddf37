use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;
use crate::backends::{Group, Policy, Target};

struct Everywhere;

impl Sources for Everywhere {
    fn groups(&self, target: &Target) -> Result<Vec<Group>, String> {
        let group = |cluster: &str| Group { cluster: cluster.into(), weight: 1, standby: false, addresses: Vec::new() };
        if target.service == "missing" { Err("no such Service".into()) } else { Ok(vec![group("a"), group("b")]) }
    }

    fn unknown_clusters(&self, policy: &Policy) -> BTreeSet<String> {
        policy.standby.iter().filter(|name| !["a", "b"].contains(&name.as_str())).cloned().collect()
    }

    fn certificate(&self, _: &str, _: &str) -> (Option<Arc<CertifiedKey>>, Option<String>) {
        (None, None)
    }

    fn route(&mut self, ingress: &str) -> Route {
        let second = Duration::from_secs(1);
        let settings = Settings { timeout: second, connect_timeout: second, ..Settings::default() };
        Route::new(ingress.into(), Arc::new(Counts::new(1)), &settings)
    }
}

fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

/// Each rule is `HOST TYPE PATH SERVICE`. Names sort as ages do.
fn ingress(name: &str, rules: &[&str], more: Value) -> Arc<Value> {
    let rule = |rule: &&str| {
        let words: Vec<_> = rule.split(' ').collect();
        json!({"host": words[0], "http": {"paths": [{"pathType": words[1], "path": words[2], "backend": backend(words[3])}]}})
    };
    let mut ingress = json!({"metadata": {"name": name}, "spec": {"rules": Vec::from_iter(rules.iter().map(rule))}});
    json_patch::merge(&mut ingress, &more);
    Arc::new(ingress)
}

fn service<'a>(table: &'a Table, url: &str) -> &'a str {
    let (host, path) = url.split_at(url.find('/').unwrap());
    let Some(route) = table.find(host, path) else { return "404" };
    table.routes[route].backend.id.as_ref().map_or("503", |(_, target)| &target.service)
}

fn reasons(report: &Report) -> Vec<&str> {
    report.warnings.iter().map(|(reason, _)| *reason).collect()
}

#[test]
fn hosts_and_paths_match_as_kubernetes_says() {
    let rules = [
        "a.test Prefix /web/ web",
        "a.test Exact /web exact",
        "a.test Prefix /web/api api",
        "a.test Exact /dir/ dir",
        "a.test Prefix /gone missing",
        "*.test Prefix / wild",
        " ImplementationSpecific /any any",
    ];
    let older = ingress("1", &rules, json!({}));
    let newer = ingress("2", &["a.test Prefix /web thief", "a.test Prefix /own own"], json!({}));
    let (table, reports) = build(vec![newer, older], &mut Everywhere);
    for (url, wanted) in [
        ("a.test/web", "exact"),
        ("a.test/web/", "web"),
        ("a.test/web/apiary", "web"),
        ("a.test/web/api/1", "api"),
        ("a.test/website", "404"),
        ("a.test/dir", "404"),
        ("a.test/dir/", "dir"),
        ("a.test/gone", "503"),
        ("a.test/own", "own"),
        ("b.test/web", "wild"),
        ("c.b.test/web", "404"),
        ("test/any/thing", "any"),
    ] {
        assert_eq!(service(&table, url), wanted, "{url}");
    }
    assert_eq!((reasons(&reports[0]), reasons(&reports[1])), (vec!["BackendUnusable"], vec!["Conflict"]));
}

#[test]
fn a_default_back_end_serves_its_own_hosts_first() {
    let with_rules = ingress("1", &["a.test Prefix /web web"], json!({"spec": {"defaultBackend": backend("own")}}));
    let without = ingress("2", &[], json!({"spec": {"defaultBackend": backend("all")}}));
    let (alone, both) =
        (build(vec![with_rules.clone()], &mut Everywhere).0, build(vec![with_rules, without], &mut Everywhere).0);
    assert_eq!(
        [service(&alone, "b.test/"), service(&both, "a.test/"), service(&both, "b.test/")],
        ["own", "own", "all"]
    );
}

#[test]
fn a_cluster_that_has_not_joined_is_reported() {
    for (standby, expected) in [("a", ""), ("a,nroth", "UnknownCluster")] {
        let more = json!({"metadata": {"annotations": {"flotilla.io/standby-clusters": standby}}});
        let (table, reports) = build(vec![ingress("1", &["a.test Prefix / web"], more)], &mut Everywhere);
        assert_eq!((service(&table, "a.test/"), reasons(&reports[0]).concat().as_str()), ("web", expected));
    }
}

#[test]
fn each_annotation_is_obeyed_or_reported() {
    let built = |name: &str, value: &str| {
        let more = json!({
            "metadata": {"annotations": {format!("nginx.ingress.kubernetes.io/{name}"): value, "team": "shop"}},
            "spec": {"tls": [{"hosts": ["*.test"]}]}, "status": {"trafficBlockClusters": ["a"]},
        });
        let (table, reports) = build(vec![ingress("1", &["a.test Prefix / web"], more)], &mut Everywhere);
        (table.routes[0].clone(), reasons(&reports[0]).concat())
    };
    assert_eq!(built("proxy-body-size", "8M").0.max_body, 8 << 20);
    assert_eq!(built("proxy-body-size", "0").0.max_body, u64::MAX);
    assert_eq!(built("proxy-read-timeout", "90").0.timeout.as_secs(), 90);
    assert_eq!(["true", "false"].map(|value| built("ssl-redirect", value).0.needs_tls), [true, false]);
    for (name, value, reason, clusters) in [
        ("backend-protocol", "GRPC", "", 1),
        ("backend-protocol", "HTTPS", "InvalidAnnotation", 0),
        ("proxy-read-timeout", "99999999999999999", "InvalidAnnotation", 1),
        ("proxy-buffer-size", "8k", "UnsupportedAnnotation", 1),
        ("use-regex", "false", "UnsupportedAnnotation", 1),
        ("rewrite-target", "/", "UnsupportedAnnotation", 0),
        ("configuration-snippet", "deny all;", "UnsupportedAnnotation", 0),
        ("force-ssl-redirect", "yes", "InvalidAnnotation", 0),
        ("invented-tomorrow", "true", "UnsupportedAnnotation", 0),
        ("auth-url", "http://auth", "UnsupportedAnnotation", 0),
        ("whitelist-source-range", "10.0.0.0/8", "UnsupportedAnnotation", 0),
    ] {
        let (route, found) = built(name, value);
        assert_eq!((found.as_str(), route.backend.groups.len()), (reason, clusters), "{name}");
    }
}

#[test]
fn another_controllers_access_control_closes_the_routes_too() {
    for (key, wanted) in [
        ("nginx.org/basic-auth-secret", "503"),
        ("nginx.com/jwt-key", "503"),
        ("haproxy.org/allow-list", "503"),
        ("haproxy.org/deny-list", "503"),
        ("haproxy.org/whitelist", "503"),
        ("traefik.ingress.kubernetes.io/router.middlewares", "503"),
        ("konghq.com/plugins", "503"),
        ("alb.ingress.kubernetes.io/inbound-cidrs", "503"),
        ("k8s.apisix.apache.org/plugin-config-name", "503"),
        ("acme.cert-manager.io/http01-ingress-class", "web"),
        ("haproxy.org/check", "web"),
    ] {
        let guarded = ingress("1", &["a.test Prefix / web"], json!({"metadata": {"annotations": {key: "x"}}}));
        assert_eq!(service(&build(vec![guarded], &mut Everywhere).0, "a.test/"), wanted, "{key}");
    }
}

#[test]
fn a_host_is_for_the_namespace_that_had_it_first_and_for_its_guests() {
    let since = |host: &str, year: u32| json!({host: format!("{year}-01-01T00:00:00Z")}).to_string();
    let of = |name, namespace: &str, rule: &str, annotations: Value| {
        let more = json!({"metadata": {"namespace": namespace, "annotations": annotations}, "spec": {"defaultBackend": (name == "1").then(|| backend("late"))}});
        ingress(name, &[rule], more)
    };
    // The other namespace's object is the older one.
    for (own, guests, theirs, year, url, wanted) in [
        ("a.test", "", "a.test", 2002, "a.test/web/login", "own"),
        ("a.test", "", "a.test", 2002, "a.test/else", "404"),
        ("a.test", "x,late", "a.test", 2002, "a.test/web/login", "late"),
        ("a.test", "*", "a.test", 2002, "a.test/web/login", "late"),
        ("*.test", "", "a.test", 2002, "a.test/web/login", "own"),
        ("*.test", "", "a.test", 2000, "a.test/web/login", "late"),
        ("a.test", "", "*.test", 2002, "a.test/else", "404"),
        ("a.test", "", "*.test", 2002, "b.test/web/login", "late"),
        ("a.test", "", "", 2000, "a.test/web/login", "own"),
        ("a.test", "", "b.test", 2000, "a.test/else", "404"),
    ] {
        let annotations = json!({"flotilla.io/hosts-since": since(own, 2001), "flotilla.io/share-hosts-with": guests});
        let owner = of("2", "own", &format!("{own} Prefix /web own"), annotations);
        let other = of(
            "1",
            "late",
            &format!("{theirs} Prefix /web/login late"),
            json!({"flotilla.io/hosts-since": since(theirs, year)}),
        );
        assert_eq!(
            service(&build(vec![owner, other], &mut Everywhere).0, url),
            wanted,
            "{own} {guests} {theirs} {year} {url}"
        );
    }
    let refused = of("1", "late", "a.test Prefix / late", json!({"flotilla.io/hosts-since": "{}"}));
    assert_eq!(reasons(&build(vec![refused], &mut Everywhere).1[0]), ["Conflict"]);
}

#[test]
fn a_members_ingress_gets_only_hosts_that_were_named() {
    let more = json!({"metadata": {"annotations": {"flotilla.io/via": "Ingress"}}, "spec": {"defaultBackend": backend("web")}});
    let (table, reports) =
        build(vec![ingress("1", &["a.test Prefix / web", "*.test Prefix / web"], more)], &mut Everywhere);
    assert_eq!(["a.test/", "b.test/", "c.example/"].map(|url| service(&table, url)), ["web", "503", "404"]);
    assert_eq!(reasons(&reports[0]), ["HostNotNamed"]);
}
