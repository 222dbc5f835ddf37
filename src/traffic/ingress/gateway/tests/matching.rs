//! Which listener and which rule take a request.

use super::*;

fn matching(service: &str, matches: &str) -> String {
    format!("{service} matches: [{matches}]")
}

#[tokio::test]
async fn rules_are_tried_in_the_standards_order() {
    let rules = [
        matching("root", "{path: {value: /}}"),
        matching(
            "prefix",
            "{path: {value: /v2/}}, {headers: [{name: Version, value: two}, {name: version, value: x}]}",
        ),
        matching("longer", "{path: {type: PathPrefix, value: /v2/deep}}"),
        matching("exact", "{path: {type: Exact, value: /v2/deep}}, {path: {type: Exact, value: /caf%C3%A9}}"),
        matching("pattern", "{path: {type: RegularExpression, value: '/v2/deep(/[0-9]+)?'}}"),
        matching("query", "{queryParams: [{name: animal, value: blue whale}]}"),
        matching(
            "queries",
            "{queryParams: [{name: animal, value: blue whale}, {name: age, type: RegularExpression, value: '[0-9]'}]}",
        ),
        matching(
            "headers",
            "{headers: [{name: version, value: two}, {name: color, type: RegularExpression, value: r.d}]}",
        ),
        matching("method", "{method: PATCH}"),
        matching("second", "{path: {value: /v2}}"),
    ];
    let rules = Vec::from_iter(rules.iter().map(String::as_str));
    let stage = Stage::new([
        gateway("door", &["http HTTP 80 -"]),
        route("old", "door", "a.test", &rules),
        route("new", "door", "a.test", &[&matching("newer", "{path: {value: /v2}}, {path: {value: /own}}")]),
    ])
    .await;
    stage.answers(&[
        "a.test/ => root",
        "A.Test.:8080/ => root",
        "b.test/ => 404",
        "a.test:9000/ => 404",
        "a.test/v2 => prefix",
        "a.test/v2/x => prefix",
        "a.test/v2x => root",
        "a.test/V2 => root",
        "a.test/own => newer",
        "a.test/v2/deep => exact",
        "a.test//v2/%64eep?x => exact",
        "a.test/caf%c3%a9 => exact",
        "a.test/v2/deep/ => longer",
        "a.test/v2/deep/7 => pattern",
        "a.test/v2/deep/7x => longer",
        "a.test/ VERSION=two => prefix",
        "a.test/ version=Two => root",
        "a.test/ version=two color=red => headers",
        "a.test/ version=two color=reds => prefix",
        "a.test/?animal=blue+whale => query",
        "a.test/?x&animal=blue%20whale&animal=cat => query",
        "a.test/?Animal=blue+whale => root",
        "a.test/?age=1&animal=blue+whale => queries",
        "a.test/?age=1&animal=blue+whale version=two => prefix",
        "PATCH a.test/ version=two color=red => method",
        "PATCH a.test/v2 => prefix",
    ]);
}

#[tokio::test]
async fn a_request_has_one_listener_and_the_hosts_that_it_shares_with_a_route() {
    let listeners = [
        "any HTTP 80 -",
        "wide HTTP 80 *.a.test",
        "deep HTTP 80 *.x.a.test",
        "one HTTP 80 1.x.a.test",
        "far HTTP 9000 -",
    ];
    let all = "bar.test *.a.test *.x.a.test 1.x.a.test";
    let only = |name: &str| matching(name, &format!("{{path: {{value: /{name}}}}}"));
    let stage = Stage::new([
        gateway("door", &listeners),
        route("any", "door#any", all, &[&only("any")]),
        route("wide", "door#wide", all, &[&only("wide")]),
        route("deep", "door#deep", "", &[&only("deep")]),
        route("one", "door#one", "*.test", &[&only("one")]),
        route("narrow", "door#wide", "n.a.test other.test", &[&matching("narrow", "{method: GET}")]),
        route("apart", "door#wide", "a.test", &["apart"]),
        route("nowhere", "door#none", "", &["nowhere"]),
        with(
            route("far", "door", "", &["far"]),
            "spec: {parentRefs: [{name: door, port: 9000}, {name: door, sectionName: far}]}",
        ),
        with(
            route("astray", "door", "", &["astray"]),
            "spec: {parentRefs: [{name: door, port: 9000, sectionName: any}]}",
        ),
        with(
            route("mesh", "door", "", &["mesh"]),
            "spec: {parentRefs: [{group: '', kind: Service, name: door}, {name: theirs}]}",
        ),
    ])
    .await;
    stage.answers(&[
        "bar.test/any => any",
        "bar.test/wide => 404",
        "b.a.test/any => 404",
        "b.a.test/wide => wide",
        "c.b.a.test/wide => wide",
        "a.test/wide => 404",
        "2.x.a.test/wide => 404",
        "2.x.a.test/deep => deep",
        "1.x.a.test/deep => 404",
        "1.x.a.test/one => one",
        "n.a.test/wide => narrow",
        "POST n.a.test/wide => wide",
        "other.test/ => 404",
        "1.x.a.test:9000/one => far",
    ]);
    stage.says(&[
        "narrow => Accepted ResolvedRefs",
        "apart => NoMatchingListenerHostname ResolvedRefs",
        "nowhere => NoMatchingParent ResolvedRefs",
        "astray => NoMatchingParent ResolvedRefs",
        "far => Accepted ResolvedRefs Accepted ResolvedRefs",
        "mesh => ",
    ]);
    assert_eq!(stage.attached("door"), [1, 2, 1, 1, 1]);
}

#[tokio::test]
async fn a_request_on_another_listeners_connection_is_misdirected() {
    let listeners =
        ["any HTTPS 443 -", "two HTTPS 443 two.test", "wild HTTPS 443 *.w.test", "four HTTPS 443 four.w.test"];
    let stage = Stage::new([
        gateway("door", &listeners),
        route("any", "door#any", "one.test", &["any"]),
        route("two", "door#two", "", &["two"]),
        route("wild", "door#wild", "", &["wild"]),
        route("four", "door#four", "", &["four"]),
    ])
    .await;
    stage.answers(&[
        "one.test>one.test/ => any",
        ">one.test/ => any",
        "unknown.test>one.test/ => any",
        "one.test>unknown.test/ => 404",
        "one.test>two.test/ => 421",
        "two.test>two.test/ => two",
        "two.test>unknown.test/ => 421",
        "three.w.test>five.w.test/ => wild",
        "three.w.test>four.w.test/ => 421",
        "four.w.test>five.w.test/ => 421",
        "two.test/ => 404",
    ]);
    stage.shows(&["door => ", "door#two => OverlappingTLSConfig:True:OverlappingHostnames"]);
}

#[tokio::test]
async fn calls_match_by_service_method_and_headers() {
    let grpc = |name: &str, host: &str, rules: &[&str]| with(route(name, "door", host, rules), "kind: GRPCRoute");
    let rules = [
        matching("method", "{method: {method: Get}}"),
        matching("service", "{method: {service: shop.Cart}}"),
        matching("both", "{method: {service: shop.Cart, method: Get}}"),
        matching("header", "{method: {service: shop.Cart}, headers: [{name: v, value: '2'}]}"),
        matching("pattern", "{method: {type: RegularExpression, service: 'old\\..*'}}"),
        matching("missing", "{method: {service: gone.Away}}"),
    ];
    let stage = Stage::new([
        gateway("door", &["http HTTP 80 -"]),
        grpc("calls", "a.test", &Vec::from_iter(rules.iter().map(String::as_str))),
        grpc("all", "b.test", &["all"]),
        route("late", "door", "b.test", &["late"]),
    ])
    .await;
    stage.answers(&[
        "a.test/shop.Cart/Get v=2 => both",
        "a.test/shop.Cart/Put => service",
        "a.test/shop.Cart/Put v=2 => header",
        "a.test/shop.Carts/Get => method",
        "a.test/shop.Carts/Gets => 404",
        "a.test/old.Cart/Get => pattern",
        "a.test/gone.Away/Put => 503",
        "b.test/any.Thing/Do => all",
    ]);
    stage.says(&["calls => Accepted BackendNotFound", "late => NotAllowedByListeners ResolvedRefs"]);
}

#[tokio::test]
async fn a_rule_that_cannot_be_obeyed_refuses_its_own_requests() {
    let header = |edit: &str| format!("filters: [{{type: RequestHeaderModifier, requestHeaderModifier: {{{edit}}}}}]");
    let rewrite = "{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}";
    let redirect = "{type: RequestRedirect, requestRedirect: {scheme: https}}";
    let mirror = "{type: RequestMirror, requestMirror: {backendRef: {name: copy, port: 80}, percent: 101}}";
    for (fault, reason) in [
        ("filters: [{type: ExtensionRef, extensionRef: {group: x, kind: Guard, name: g}}]".into(), "UnsupportedValue"),
        ("filters: [{type: ExternalAuth, externalAuth: {}}]".into(), "UnsupportedValue"),
        ("filters: [{type: CORS, cors: {allowOrigins: [a.test]}}]".into(), "UnsupportedValue"),
        ("filters: [{type: URLRewrite}]".into(), "UnsupportedValue"),
        ("retry: {attempts: 2}".into(), "UnsupportedValue"),
        ("sessionPersistence: {type: Cookie}".into(), "UnsupportedValue"),
        ("timeouts: {request: soon}".into(), "UnsupportedValue"),
        ("backendRefs: [{name: web, port: 80, filters: [{type: CORS, cors: {}}]}]".into(), "UnsupportedValue"),
        (header("set: [{name: Content-Length, value: '1'}]"), "UnsupportedValue"),
        (header("add: [{name: a, value: \"1\\r\\nb: 2\"}]"), "UnsupportedValue"),
        (header("rename: []"), "UnsupportedValue"),
        (format!("filters: [{mirror}]"), "UnsupportedValue"),
        (format!("matches: [{{path: {{type: Exact, value: /x}}}}], filters: [{rewrite}]"), "UnsupportedValue"),
        ("matches: [{path: {value: /x}}, {path: {type: RegularExpression, value: '('}}]".into(), "UnsupportedValue"),
        (format!("filters: [{rewrite}, {rewrite}]"), "IncompatibleFilters"),
        (format!("backendRefs: [], filters: [{rewrite}, {redirect}]"), "IncompatibleFilters"),
        (format!("filters: [{redirect}]"), "IncompatibleFilters"),
    ] {
        let own_match = if fault.starts_with("matches") { "" } else { "matches: [{path: {value: /x}}], " };
        let rule = format!("web {own_match}{fault}");
        let routes = [route("partly", "door", "a.test", &["open", &rule]), route("wholly", "door", "b.test", &[&rule])];
        let stage = Stage::new([gateway("door", &["http HTTP 80 -"])].into_iter().chain(routes)).await;
        println!("{fault}");
        stage.answers(&["a.test/ => open", "a.test/x => 500", "b.test/x => 500"]);
        stage.says(&["partly => Accepted ResolvedRefs UnsupportedValue", &format!("wholly => {reason} ResolvedRefs")]);
        assert_eq!(stage.attached("door"), [1]);
    }
}
