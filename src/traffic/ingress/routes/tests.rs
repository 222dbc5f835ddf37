use std::time::Duration;

use flotilla_api::traffic::hosts::Owners;
use serde_json::{Value, json};

use super::*;
use crate::ingress::meters::Meters;
use crate::ingress::status::Findings;
use crate::ingress::{Settings, Snapshot};

fn build(ingresses: Vec<Arc<Value>>) -> (Table, Vec<Report>) {
    let second = Duration::from_secs(1);
    let settings = Settings { timeout: second, connect_timeout: second, threads: 1, ..Settings::default() };
    let mut stock = Stock::new(settings.into(), Meters::new(1));
    let all = Vec::from_iter(ingresses.iter().map(|it| Arc::new(Compiled::new(Spec::read(it).into(), &mut stock))));
    assemble(all.iter().collect(), &Owners::of(all.iter().flat_map(|it| it.spec.claims())))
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
    let request = &Request::new("GET", "http://a/", false, &[]).unwrap();
    let Ok(route) = table.find(&Asked { port: 80, server_name: None, host, path, request }) else { return "404" };
    route.hop(0).map_or("503", |hop| &hop.backend.destination.target().unwrap().service)
}

fn reasons(report: &Report) -> Vec<&'static str> {
    let snapshot = Snapshot { clusters: ["a".into(), "b".into()].into(), ..Snapshot::default() };
    Findings::of(report, &snapshot).warnings.iter().map(|(reason, _)| *reason).collect()
}

fn nginx(annotations: &[(&str, &str)]) -> Value {
    let named = annotations.iter().map(|(name, value)| (format!("nginx.ingress.kubernetes.io/{name}"), *value));
    json!({"metadata": {"namespace": "shop", "annotations": Value::from_iter(named)}})
}

#[test]
fn hosts_and_paths_match_as_kubernetes_says() {
    let rules = [
        "a.test Prefix /web/ web",
        "a.test Exact /web exact",
        "a.test Prefix /web/api api",
        "a.test Exact /dir/ dir",
        "*.test Prefix / wild",
        " ImplementationSpecific /any any",
    ];
    let older = ingress("1", &rules, json!({}));
    let newer = ingress("2", &["a.test Prefix /web thief", "a.test Prefix /own own"], json!({}));
    let (table, reports) = build(vec![newer, older]);
    for (url, wanted) in [
        ("a.test/web", "exact"),
        ("a.test/web/", "web"),
        ("a.test/web/apiary", "web"),
        ("a.test/web/api/1", "api"),
        ("a.test/website", "404"),
        ("a.test/dir", "404"),
        ("a.test/dir/", "dir"),
        ("a.test/own", "own"),
        ("b.test/web", "wild"),
        ("c.b.test/web", "404"),
        ("test/any/thing", "any"),
    ] {
        assert_eq!(service(&table, url), wanted, "{url}");
    }
    assert_eq!((reasons(&reports[0]), reasons(&reports[1])), (vec![], vec!["Conflict"]));
}

#[test]
fn a_default_back_end_serves_its_own_hosts_first() {
    let with_rules = ingress("1", &["a.test Prefix /web web"], json!({"spec": {"defaultBackend": backend("own")}}));
    let without = ingress("2", &[], json!({"spec": {"defaultBackend": backend("all")}}));
    let (alone, both) = (build(vec![with_rules.clone()]).0, build(vec![with_rules, without]).0);
    assert_eq!(
        [service(&alone, "b.test/"), service(&both, "a.test/"), service(&both, "b.test/")],
        ["own", "own", "all"]
    );
}

#[test]
fn a_cluster_that_has_not_joined_is_reported() {
    for (standby, expected) in [("a", ""), ("a,nroth", "UnknownCluster")] {
        let more = json!({"metadata": {"annotations": {"flotilla.io/standby-clusters": standby}}});
        let (table, reports) = build(vec![ingress("1", &["a.test Prefix / web"], more)]);
        assert_eq!((service(&table, "a.test/"), reasons(&reports[0]).concat().as_str()), ("web", expected));
    }
}

#[test]
fn the_longest_pattern_or_prefix_wins_and_others_paths_keep_their_meaning() {
    let patterns = [
        "a.test ImplementationSpecific /api(/|$)(.*) api",
        "a.test Prefix /v[0-9]+ versions",
        "a.test Prefix /plain plain",
    ];
    let others = [
        "a.test Prefix / root",
        "a.test Prefix /api/v1/internal internal",
        "a.test Exact /v1 exact",
        "a.test Prefix /a.* dots",
    ];
    let broken = ["a.test ImplementationSpecific /admin/(?!open) admin"];
    let (table, reports) = build(vec![
        ingress("1", &patterns, nginx(&[("use-regex", "true")])),
        ingress("2", &others, nginx(&[])),
        ingress("3", &broken, nginx(&[("use-regex", "true")])),
    ]);
    for (path, wanted) in [
        ("/API/x", "api"),
        ("/apiary", "root"),
        ("/api/v1/internal/x", "internal"),
        ("/v1", "exact"),
        ("/v12x", "versions"),
        ("/plainer", "root"),
        ("/abc", "root"),
        ("/admin/x", "503"),
    ] {
        assert_eq!(service(&table, &format!("a.test{path}")), wanted, "{path}");
    }
    assert_eq!(Vec::from_iter(reports.iter().flat_map(reasons)), ["InvalidPath"]);
}

#[test]
fn each_annotation_is_obeyed_or_reported() {
    let built = |annotations: &[(&str, &str)]| {
        let mut more = nginx(annotations);
        more["spec"] = json!({"tls": [{"hosts": ["*.test"]}]});
        let (table, reports) = build(vec![ingress("1", &["a.test Prefix / web"], more)]);
        (table.routes[0].clone(), reasons(&reports[0]).concat())
    };
    assert_eq!(built(&[("proxy-body-size", "8M")]).0.max_body, 8 << 20);
    assert_eq!(built(&[("proxy-body-size", "0")]).0.max_body, u64::MAX);
    assert_eq!(built(&[("proxy-read-timeout", "90")]).0.timeout.as_secs(), 90);
    assert_eq!(
        ["true", "false"].map(|value| built(&[("ssl-redirect", value)]).0.plain),
        [Plain::Redirected, Plain::Served]
    );
    assert_eq!(built(&[("proxy-send-timeout", "30"), ("proxy-read-timeout", "9")]).0.timeout.as_secs(), 30);
    assert!(built(&[("rewrite-target", "/")]).0.rules.as_ref().unwrap().edits.path.is_none());
    assert!(built(&[("enable-cors", "true"), ("cors-allow-origin", "a.test")]).0.rules.is_none());
    let (invalid, unsupported, https) = ("InvalidAnnotation", "UnsupportedAnnotation", ("backend-protocol", "HTTPS"));
    let cases: [(&[_], _, _); 25] = [
        (&[("backend-protocol", "GRPC")], "", true),
        (&[("backend-protocol", "FCGI")], invalid, false),
        (&[https, ("proxy-ssl-verify", "off")], "", true),
        (&[https, ("proxy-ssl-secret", "other/ca"), ("proxy-ssl-verify", "off")], invalid, false),
        (&[https, ("proxy-ssl-secret", "shop/missing")], "CertificateUnusable", false),
        (&[("proxy-ssl-secret", "shop/ca")], unsupported, false),
        (&[("proxy-read-timeout", "99999999999999999")], invalid, true),
        (&[("proxy-buffer-size", "8k")], unsupported, true),
        (&[("canary", "false")], unsupported, true),
        (&[("rewrite-target", "/$host")], invalid, false),
        (&[("rewrite-target", "https://b.test/")], invalid, false),
        (&[("configuration-snippet", "deny all;")], unsupported, false),
        (&[("force-ssl-redirect", "yes")], invalid, false),
        (&[("invented-tomorrow", "true")], unsupported, false),
        (&[("auth-url", "http://auth.shop.svc.cluster.local:4180/check")], "", true),
        (&[("auth-url", "http://192.0.2.1/check")], invalid, false),
        (&[("auth-url", "https://$http_x_host/check")], invalid, false),
        (&[("auth-signin", "https://a.test/start")], unsupported, false),
        (&[("whitelist-source-range", "10.0.0.0/8, ::1")], "", true),
        (&[("whitelist-source-range", "10.0.0.0/33")], invalid, false),
        (&[("whitelist-source-range", "")], invalid, false),
        (&[("whitelist-source-range", "10.0.0.0/8"), ("allowlist-source-range", "0.0.0.0/0")], invalid, false),
        (&[("limit-rps", "many")], invalid, false),
        (&[("upstream-vhost", "a\r\nB: c")], invalid, false),
        (&[("session-cookie-name", "route")], unsupported, true),
    ];
    for (annotations, reason, is_open) in cases {
        let (route, found) = built(annotations);
        assert_eq!((found.as_str(), route.hop(0).is_ok()), (reason, is_open), "{annotations:?}");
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
        assert_eq!(service(&build(vec![guarded]).0, "a.test/"), wanted, "{key}");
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
        assert_eq!(service(&build(vec![owner, other]).0, url), wanted, "{own} {guests} {theirs} {year} {url}");
    }
    let refused = of("1", "late", "a.test Prefix / late", json!({"flotilla.io/hosts-since": "{}"}));
    assert_eq!(reasons(&build(vec![refused]).1[0]), ["Conflict"]);
}

#[test]
fn a_members_ingress_gets_only_hosts_that_were_named() {
    let more = json!({"metadata": {"annotations": {"flotilla.io/via": "Ingress"}}, "spec": {"defaultBackend": backend("web")}});
    let (table, reports) = build(vec![ingress("1", &["a.test Prefix / web", "*.test Prefix / web"], more)]);
    assert_eq!(["a.test/", "b.test/", "c.example/"].map(|url| service(&table, url)), ["web", "503", "404"]);
    assert_eq!(reasons(&reports[0]), ["HostNotNamed"]);
}

#[test]
fn a_members_ingress_is_not_asked_for_another_host() {
    let mut more = nginx(&[("upstream-vhost", "private.test")]);
    more["metadata"]["annotations"]["flotilla.io/via"] = "Ingress".into();
    assert_eq!(service(&build(vec![ingress("1", &["a.test Prefix / web"], more)]).0, "a.test/"), "503");
}

#[test]
fn an_owner_loses_no_host_by_sharing_its_wildcard_or_by_giving_it_no_rule() {
    let of = |name: &str, namespace: &str, rules: &[&str], spec: Value| {
        let (born, annotations) =
            (format!("200{name}-01-01T00:00:00Z"), json!({"flotilla.io/share-hosts-with": "blog"}));
        let metadata = json!({"namespace": namespace, "creationTimestamp": born, "annotations": annotations});
        ingress(name, rules, json!({"metadata": metadata, "spec": spec}))
    };
    let (table, _) = build(vec![
        of("1", "shop", &["*.shop.test Prefix / wild"], json!({"tls": [{"hosts": ["www.test"]}]})),
        of("2", "blog", &["a.shop.test Prefix /blog blog"], json!({})),
        of("3", "shop", &["a.shop.test Prefix /cart cart"], json!({})),
        of("4", "other", &[" Prefix / any"], json!({})),
    ]);
    let urls = ["a.shop.test/blog", "a.shop.test/cart", "www.test/", "else.test/"];
    assert_eq!(urls.map(|url| service(&table, url)), ["blog", "cart", "404", "any"]);
}

#[test]
fn a_default_back_end_that_checks_clients_for_no_host_is_told_that_it_is_not_served() {
    let mut more = nginx(&[("auth-tls-secret", "ca")]);
    more["spec"] = json!({"rules": null, "defaultBackend": backend("web")});
    let (table, reports) = build(vec![ingress("1", &[], more)]);
    assert_eq!(service(&table, "a.test/"), "404");
    assert!(reports[0].conflicts.iter().any(|why| why.contains("names no host")), "{:?}", reports[0].conflicts);
}
