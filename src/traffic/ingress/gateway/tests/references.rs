//! Back ends, certificates, grants and policies.

use super::*;
use crate::ingress::routes::Protocol;

fn grant(name: &str, from: &str, to: &str) -> Value {
    let from = format!("{{group: gateway.networking.k8s.io, kind: {from}, namespace: a}}");
    object("ReferenceGrant", name, &format!("from: [{from}], to: [{{{to}}}]"))
}

fn sending(name: &str, backends: &str) -> Value {
    route(name, "door", &format!("{name}.test"), &[&format!("- backendRefs: [{backends}]")])
}

#[tokio::test]
async fn a_back_end_that_is_missing_or_not_granted_answers_for_its_share() {
    let import = "group: multicluster.x-k8s.io, kind: ServiceImport";
    let stage = Stage::new([
        gateway("door", &["http HTTP 80 -"]),
        grant("b/one", "HTTPRoute", "group: '', kind: Service, name: web"),
        grant("c/all", "HTTPRoute", "group: '', kind: Service"),
        grant("d/kind", "GRPCRoute", "group: '', kind: Service"),
        grant("d/secrets", "HTTPRoute", "group: '', kind: Secret"),
        object("ServiceImport", "far", "ports: [{name: http, port: 8000, appProtocol: kubernetes.io/h2c}]"),
        sending("granted", "{name: web, namespace: b, port: 80}, {name: db, namespace: c, port: 80}"),
        sending("partly", "{name: web, namespace: b, port: 80}, {name: db, namespace: b, port: 80}"),
        sending("other", "{name: missing, namespace: d, port: 80}"),
        sending(
            "missing",
            "{name: missing, port: 80}, {name: web, port: 99}, {name: web}, {name: idle, port: 80, weight: 0}",
        ),
        sending("kind", "{group: x.example, kind: Bucket, name: web}"),
        sending("none", ""),
        sending("import", &format!("{{{import}, name: far, port: 8000}}, {{{import}, name: web, port: 80}}")),
    ])
    .await;
    stage.answers(&[
        "granted.test/ => web db",
        "partly.test/ => web 500",
        "other.test/ => 500",
        "missing.test/ => 500 500 500",
        "kind.test/ => 500",
        "none.test/ => 500",
        "import.test/ => far 500",
    ]);
    stage.says(&[
        "granted => Accepted ResolvedRefs",
        "partly => Accepted RefNotPermitted",
        "other => Accepted RefNotPermitted",
        "missing => Accepted BackendNotFound",
        "kind => Accepted InvalidKind",
        "none => Accepted ResolvedRefs",
        "import => Accepted BackendNotFound",
    ]);
    assert!(stage.find("import.test/").unwrap().choices[0].hop.as_ref().is_ok_and(|it| it.protocol == Protocol::Http2));
}

#[tokio::test]
async fn a_listener_that_lacks_something_says_so_and_serves_nothing() {
    let unresolved = |reason: &str| format!("Programmed:False:Invalid ResolvedRefs:False:{reason}");
    let refused = |reason: &str| format!("Accepted:False:{reason} Programmed:False:Invalid");
    let no_ca = |reason: &str| format!("{} ResolvedRefs:False:{reason}", refused("NoValidCACertificate"));
    let secret = |reference: &str| format!("HTTPS 443 a.test tls: {{certificateRefs: [{reference}]}}");
    let checks = |validation: &str| format!("tls: {{frontend: {{default: {{validation: {{{validation}}}}}}}}}");
    let ca = |reference: &str| checks(&format!("caCertificateRefs: [{{group: '', {reference}}}]"));
    let https = || String::from("HTTPS 443 a.test");
    for (listener, more, wanted) in [
        (secret("{name: good, namespace: b}"), String::new(), String::new()),
        (secret("{name: good, namespace: c}"), String::new(), unresolved("RefNotPermitted")),
        (secret("{name: absent}"), String::new(), unresolved("InvalidCertificateRef")),
        (secret("{name: broken}"), String::new(), unresolved("InvalidCertificateRef")),
        (secret("{name: good, kind: Vault}"), String::new(), unresolved("InvalidCertificateRef")),
        (secret(""), String::new(), unresolved("InvalidCertificateRef")),
        ("HTTPS 443 a.test tls: {mode: Passthrough}".into(), String::new(), refused("UnsupportedValue")),
        (
            "HTTPS 443 a.test tls: {options: {x.example/ciphers: few}}".into(),
            String::new(),
            refused("UnsupportedValue"),
        ),
        ("HTTPS 443 a.test novelty: 1".into(), String::new(), refused("UnsupportedValue")),
        ("HTTPS 80 a.test".into(), String::new(), refused("PortUnavailable")),
        ("TLS 443 a.test".into(), String::new(), refused("UnsupportedProtocol")),
        (https(), ca("kind: ConfigMap, name: good"), String::new()),
        (https(), ca("kind: ConfigMap, name: broken"), no_ca("InvalidCACertificateRef")),
        (https(), ca("kind: Service, name: good"), no_ca("InvalidCACertificateKind")),
        (https(), ca("kind: ConfigMap, name: good, namespace: b"), no_ca("RefNotPermitted")),
        (https(), checks("mode: AllowInsecureFallback"), refused("UnsupportedValue")),
    ] {
        let door = gateway("door", &[&format!("it {listener}"), "plain HTTP 80 a.test"]);
        let secrets = grant("b/secrets", "Gateway", "group: '', kind: Secret");
        let stage =
            Stage::new([with(door, &format!("spec: {{{more}}}")), secrets, route("web", "door", "", &["web"])]).await;
        println!("{listener} {more}");
        stage.shows(&[&format!("door#it => {wanted}"), "door#plain => "]);
        stage.answers(&[
            "a.test/ => web",
            if wanted.is_empty() { "a.test>a.test/ => web" } else { "a.test>a.test/ => 404" },
        ]);
        assert_eq!(stage.table.certificate(HTTPS, "a.test").is_some(), wanted.is_empty());
        assert_eq!(stage.table.client_check(HTTPS, "a.test").is_some(), wanted.is_empty() && !more.is_empty());
        assert!(stage.table.client_check(HTTP, "a.test").is_none());
    }
}

#[tokio::test]
async fn a_policy_gives_tls_or_closes_its_back_end() {
    let policy = |name: &str, target: &str, validation: &str| {
        let spec = format!(
            "targetRefs: [{{group: '', kind: Service, {target}}}], validation: {{hostname: b.test, {validation}}}"
        );
        object("BackendTLSPolicy", name, &spec)
    };
    let ca = |kind: &str, name: &str| format!("caCertificateRefs: [{{group: '', kind: {kind}, name: {name}}}]");
    let backends =
        ["web, port: 80", "web, port: 81", "bad, port: 80", "odd, port: 80", "own, port: 80", "plain, port: 80"];
    let without_identity = "spec: {tls: {backend: {clientCertificateRef: {name: absent}}}}";
    let stage = Stage::new([
        gateway("door", &["http HTTP 80 -"]),
        with(gateway("anonymous", &["http HTTP 9000 -"]), without_identity),
        with(
            sending("all", &backends.map(|it| format!("{{name: {it}}}")).join(", ")),
            "spec: {parentRefs: [{name: door}]}",
        ),
        route(
            "second",
            "anonymous",
            "second.test",
            &["- backendRefs: [{name: own, port: 81}, {name: plain, port: 80}]"],
        ),
        policy("first", "name: web", &ca("ConfigMap", "good")),
        policy("later", "name: web", &ca("ConfigMap", "good")),
        policy("port", "name: web, sectionName: other", &ca("ConfigMap", "absent")),
        policy("typo", "name: web, sectionName: htp", &ca("ConfigMap", "good")),
        policy("kind", "name: bad", &ca("Vault", "good")),
        policy("unknown", "name: odd", "wellKnownCACertificates: x.example/ours"),
        policy("both", "name: own", &ca("ConfigMap", "good")),
        policy("unused", "name: elsewhere", &ca("ConfigMap", "good")),
    ])
    .await;
    stage.answers(&["all.test/ => web 500 500 500 own plain", "second.test:9000/ => 500 plain"]);
    let route = stage.find("all.test/").unwrap();
    let has_tls = route.choices.iter().flat_map(|choice| &choice.hop).map(|hop| hop.tls.is_some());
    assert_eq!(Vec::from_iter(has_tls), [true, true, false]);
    stage.says(&[
        "first => Accepted ResolvedRefs",
        "later => Conflicted ResolvedRefs",
        "port => NoValidCACertificate InvalidCACertificateRef",
        "typo => TargetNotFound ResolvedRefs",
        "kind => NoValidCACertificate InvalidKind",
        "unknown => Invalid ResolvedRefs",
        "both => Accepted ResolvedRefs Accepted ResolvedRefs",
        "unused => ",
    ]);
    stage.shows(&["anonymous => ResolvedRefs:False:InvalidClientCertificateRef"]);
}
