//! What filters, policies and listeners do to real requests.

use std::fs;
use std::process::Command;

use flotilla_api::mcs::IMPORT_ONLY;

use super::echo::Echo;
use super::*;
use crate::harness::{Pki, block_on, run};
use crate::ingress::origin::{Origin, Wire};
use crate::ingress::{dead_end, expose, expose_via};

const RULES: &str = "
{matches: [{path: {value: /edit}}], filters: [
  {type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: X-Set, value: new}], add: [{name: X-Add, value: two}], remove: [x-drop]}},
  {type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: X-Pod, value: hidden}], remove: [X-Private]}}],
 backendRefs: [{name: one, port: 81, filters: [{type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: X-Via, value: one}]}}]}]},
{matches: [{path: {value: /strip}}], backendRefs: [{name: one, port: 81}],
 filters: [{type: URLRewrite, urlRewrite: {hostname: inner.test, path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}]},
{matches: [{path: {value: /whole}}], backendRefs: [{name: one, port: 81, filters: [
  {type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: /new}}}]}]},
{matches: [{path: {value: /old/}}],
 filters: [{type: RequestRedirect, requestRedirect: {statusCode: 308, path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}]},
{matches: [{path: {value: /safe}}], filters: [{type: RequestRedirect, requestRedirect: {scheme: https, hostname: b.test}}]},
{matches: [{path: {value: /port}}], filters: [{type: RequestRedirect, requestRedirect: {port: 8083, statusCode: 303}}]},
{matches: [{path: {value: /cors}}], backendRefs: [{name: one, port: 81}],
 filters: [{type: CORS, cors: {allowOrigins: ['https://*.app.test'], allowMethods: ['*'], allowCredentials: true}}]},
{matches: [{path: {value: /mirror}}], backendRefs: [{name: one, port: 81}], filters: [
  {type: RequestMirror, requestMirror: {backendRef: {name: one, port: 81}, percent: 0}},
  {type: RequestMirror, requestMirror: {backendRef: {name: two, port: 81}}}]},
{matches: [{path: {value: /whole-time}}], backendRefs: [{name: one, port: 81}], timeouts: {request: 200ms}},
{matches: [{path: {value: /each-time}}], backendRefs: [{name: one, port: 81}], timeouts: {request: 0s, backendRequest: 200ms}},
{matches: [{path: {value: /split}}],
 backendRefs: [{name: one, port: 81, weight: 2}, {name: two, port: 81}, {name: absent, port: 81}, {name: h2, port: 81, weight: 0}]},
{matches: [{path: {value: /h2}}], backendRefs: [{name: h2, port: 81}]},
{matches: [{path: {value: /import}}], backendRefs: [{group: multicluster.x-k8s.io, kind: ServiceImport, name: far, port: 8000}]},
{matches: [{path: {value: /socket}}], backendRefs: [{name: sockets, port: 81}]}";

/// Fails unless the answer, with its head, has each of these, and none of those that start with `!`.
#[track_caller]
fn gives(ingress: &Ingress, args: &[&str], parts: &[&str]) {
    let answer = ingress.curl(&[&["--include"], args].concat()).ok().to_lowercase().replace('\r', "");
    for part in parts.iter().map(|part| part.to_lowercase()) {
        let is_right = part.strip_prefix('!').map_or_else(|| answer.contains(&part), |part| !answer.contains(part));
        assert!(is_right, "{args:?}: {part:?} in {answer}");
    }
}

#[test]
fn filters_and_back_ends_do_what_the_standard_says() {
    let (hub, one, two, sockets) =
        (Hub::start(), Echo::start("one", None), Echo::start("two", None), Origin::start(""));
    install(&hub);
    for (service, address) in
        [("one", one.address), ("two", two.address), ("h2", two.address), ("sockets", sockets.address)]
    {
        expose(&hub, service, "east", address);
    }
    let ports = json!([{"name": "http", "port": 81, "appProtocol": "kubernetes.io/h2c"}]);
    hub.patch("/api/v1/namespaces/default/services/h2", &json!({"spec": {"ports": ports}}));
    // As of an export that was made in the member.
    expose_via(&hub, "far", "west", &format!("{IMPORT_ONLY}Pods"), two.address);
    let import = object("ServiceImport", "far", "type: ClusterSetIP, ports: [{name: http, port: 8000}]");
    put(&hub, &merged(import, json!({"apiVersion": "multicluster.x-k8s.io/v1alpha1"})));
    let web = http_route("web", "a.test", RULES);
    [&class(), &gateway("door", "{name: http, port: 80, protocol: HTTP}"), &web]
        .into_iter()
        .for_each(|it| put(&hub, it));
    let ingress = Ingress::start(&hub, &[]);
    shows(&hub, &web, "/parents/0", "Accepted BackendNotFound");

    for version in ["--http1.1", "--http2-prior-knowledge"] {
        let gives = |args: &[&str], parts: &[&str]| gives(&ingress, &[&[version], args].concat(), parts);
        let request = ["> x-set: new", "!old", "> x-add: one", "> x-add: two", "!x-drop", "> x-via: one"];
        let edited = [&request[..], &["x-pod: hidden", "!x-pod: one", "!x-private"]].concat();
        gives(&["-HX-Set: old", "-HX-Add: one", "-HX-Drop: 1", "http://a.test/edit"], &edited);
        gives(&["http://a.test/strip/a%20b?c"], &["got GET /a%20b?c ", "> host: inner.test\n"]);
        gives(&["http://a.test/strip"], &["got GET / "]);
        gives(&["http://a.test/whole/x?y"], &["got GET /new?y ", "> host: a.test\n"]);
        gives(&["http://a.test/old/x?y"], &[" 308", "location: http://a.test/new/x?y\n"]);
        gives(&["http://a.test:8080/safe"], &[" 302", "location: https://b.test/safe\n"]);
        gives(&["http://a.test/port"], &[" 303", "location: http://a.test:8083/port\n"]);
        let allowed = ["access-control-allow-origin: https://x.y.app.test\n", "access-control-allow-credentials: true"];
        let preflight = [
            "-XOPTIONS",
            "-HAccess-Control-Request-Method: PUT",
            "-HOrigin: https://x.y.app.test",
            "http://a.test/cors",
        ];
        gives(&preflight, &[&allowed[..], &["allow-methods: PUT\n", "max-age: 5\n", "!one got"]].concat());
        gives(&preflight[2..], &[&allowed[..], &["one got"]].concat());
        gives(&["-HOrigin: https://other.test", "http://a.test/cors"], &["one got", "!access-control-allow"]);
        gives(&["http://a.test/whole-time/hang"], &[" 504"]);
        gives(&["http://a.test/each-time/hang"], &[" 504"]);
        gives(&["http://a.test/each-time"], &["one got"]);
        gives(&["-dbody", "http://a.test/h2"], &["two got POST /h2 HTTP/2.0", "\nbody"]);
        gives(&["http://a.test/import"], &["two got GET /import HTTP/1.1"]);
        gives(&["-dcopied", "http://a.test/mirror"], &["one got POST", "copied"]);
    }
    let copies =
        |echo: &Echo| echo.seen.lock().iter().filter(|it| it.contains("/mirror") && it.ends_with("copied")).count();
    eventually("the mirror has both copies", || copies(&two) == 2);
    assert_eq!(copies(&one), 2);

    let mut wire = Wire::open(ingress.http);
    let answers = Vec::from_iter((0..400).map(|_| wire.get("a.test/split")));
    let share =
        |start: &str| answers.iter().filter(|(status, body)| format!("{status} {body}").starts_with(start)).count();
    assert_eq!(["200 one", "200 two", "500"].map(|start| (share(start) + 50) / 100), [2, 1, 1]);
    let head = wire
        .send("GET /socket HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        .until("\r\n\r\n");
    assert!(head.starts_with("HTTP/1.1 101"), "{head}");
    assert_eq!(wire.send("ping!").until("!"), "ping!");
}

#[test]
fn tls_is_checked_on_both_sides_and_calls_pass() {
    let (hub, pki, stranger) = (Hub::start(), Pki::generate(), Pki::generate());
    install(&hub);
    let store = |kind: &str, name: &str, field: &str, files: &[(&str, &String)]| {
        let data = Value::from_iter(files.iter().map(|(key, path)| (*key, fs::read_to_string(path).unwrap())));
        put(
            &hub,
            &json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "default"}, field: data}),
        );
    };
    store("Secret", "own", "stringData", &[("tls.crt", &pki.cert), ("tls.key", &pki.key)]);
    store("Secret", "hidden", "stringData", &[("tls.crt", &pki.cert), ("tls.key", &pki.key)]);
    store("ConfigMap", "own", "data", &[("ca.crt", &pki.ca)]);
    hub.kubectl(&[
        "create",
        "role",
        "tls",
        "--verb=list,watch",
        "--resource=secrets,configmaps",
        "--resource-name=own",
    ])
    .ok();
    hub.kubectl(&["create", "rolebinding", "tls", "--role=tls", "--serviceaccount=karmada-system:ingress"]).ok();
    let (secure, grpc) = (Echo::start("secure", Some(&pki)), dead_end());
    let (_reporter, health) = tonic_health::server::health_reporter();
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    let server = tonic::transport::Server::builder().add_service(health).add_service(reflection.build_v1().unwrap());
    block_on(async { drop(tokio::spawn(server.serve(grpc))) });
    expose(&hub, "secure", "east", secure.address);
    expose(&hub, "grpc", "east", grpc);

    let listener = |name: &str, host: &str, secret: &str| {
        format!(
            "{{name: {name}, hostname: {host}, port: 443, protocol: HTTPS, tls: {{certificateRefs: [{{name: {secret}}}]}}}}"
        )
    };
    let listeners = [
        listener("web", "localhost", "own"),
        listener("calls", "calls.test", "own"),
        listener("shut", "shut.test", "hidden"),
    ];
    let door = merged(
        gateway("door", &listeners.join(", ")),
        json!({"spec": {"tls": {"backend": {"clientCertificateRef": {"name": "own"}}}}}),
    );
    let ca = "caCertificateRefs: [{group: '', kind: ConfigMap, name: own}]";
    let policy = |names: &str| {
        let spec = format!("targetRefs: [{{group: '', kind: Service, name: secure}}], validation: {{{ca}, {names}}}");
        object("BackendTLSPolicy", "secure", &spec)
    };
    let calls = "{backendRefs: [{name: grpc, port: 81}]},
        {matches: [{method: {service: grpc.health.v1.Health}, headers: [{name: team, value: absent}]}]}";
    let calls = merged(http_route("calls", "calls.test", calls), json!({"kind": "GRPCRoute"}));
    let web = http_route("web", "localhost", "{backendRefs: [{name: secure, port: 81}]}");
    [&class(), &door, &web, &calls, &policy("hostname: localhost")].into_iter().for_each(|it| put(&hub, it));
    let ingress = Ingress::start(&hub, &[]);

    let trusting = ["--cacert", &pki.ca, "https://localhost/"];
    gives(&ingress, &trusting, &["secure got GET /", "> x-forwarded-proto: https"]);
    gives(&ingress, &[&trusting[..], &["-HHost: calls.test"]].concat(), &[" 421"]);
    gives(&ingress, &[&trusting[..], &["-HHost: nobody.test"]].concat(), &[" 404"]);
    assert!(!ingress.curl(&["--insecure", "https://shut.test/"]).success);
    let shut = shows(&hub, &door, "/listeners/2", "Accepted Invalid InvalidCertificateRef NoConflicts");
    assert!(shut["status"]["listeners"][2].to_string().contains("Secret hidden: the ingress cannot read it"), "{shut}");
    let ancestor =
        shows(&hub, &policy("hostname: x"), "/ancestors/0", "Accepted ResolvedRefs")["status"]["ancestors"][0].take();
    assert_eq!(
        (&ancestor["ancestorRef"]["name"], &ancestor["ancestorRef"]["namespace"]),
        (&json!("door"), &json!("default"))
    );

    let check = |header: &str| {
        let mut grpcurl = Command::new("grpcurl");
        grpcurl.args(["-insecure", "-authority", "calls.test", "-rpc-header", header]);
        run(grpcurl.arg(format!("127.0.0.1:{}", ingress.https)).arg("grpc.health.v1.Health/Check"), "")
    };
    assert!(check("team: any").ok().contains("SERVING"));
    assert!(check("team: absent").err().contains("Unavailable"));

    let status_becomes = |wanted: &str, more: &[&str]| {
        let status = || ingress.curl(&[&trusting[..], &["-o/dev/null", "-w%{http_code}"], more].concat()).stdout;
        eventually(&format!("the status is {wanted}"), || Some(status()).filter(|it| it != wanted).map_or(Ok(()), Err));
    };
    put(&hub, &policy("hostname: wrong.test"));
    status_becomes("502", &[]);
    put(&hub, &policy("hostname: wrong.test, subjectAltNames: [{type: Hostname, hostname: localhost}]"));
    status_becomes("200", &[]);
    store("ConfigMap", "own", "data", &[("ca.crt", &stranger.ca)]);
    status_becomes("502", &[]);
    store("ConfigMap", "own", "data", &[("ca.crt", &pki.ca)]);
    status_becomes("200", &[]);

    let frontend: Value = serde_saphyr::from_str(&format!("default: {{validation: {{{ca}}}}}")).unwrap();
    put(&hub, &merged(door, json!({"spec": {"tls": {"frontend": frontend}}})));
    status_becomes("000", &[]);
    status_becomes("200", &["--cert", &pki.cert, "--key", &pki.key]);
    assert!(!ingress.curl(&[&trusting[..], &["--cert", &stranger.cert, "--key", &stranger.key]].concat()).success);
}
