//! ingress-nginx's annotations at work: who gets in, where a request goes, and what an error page says.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::origin::{Origin, Wire};
use super::{Ingress, VERSIONS, annotated, dead_end, expose, nginx, put, route, warns};
use crate::harness::scene::merged;
use crate::harness::{Hub, eventually, path_of};

fn with_pattern(mut ingress: Value) -> Value {
    ingress["spec"]["rules"][0]["http"]["paths"][0]["pathType"] = "ImplementationSpecific".into();
    ingress
}

/// The value of a header in what `curl --include` printed.
fn header<'a>(answer: &'a str, name: &str) -> &'a str {
    let mut lines = answer.lines().filter_map(|line| line.split_once(": "));
    lines.find(|(own, _)| own.eq_ignore_ascii_case(name)).unwrap_or_default().1
}

#[test]
fn requests_are_rewritten_redirected_and_kept_to_their_endpoints() {
    let (hub, origins) = (Hub::start(), ["one", "two", "three"].map(Origin::start));
    let slices =
        [("east", 0), ("east", 1), ("west", 2)].map(|(name, at)| expose(&hub, "web", name, origins[at].address));
    let serve = |name: &str, path: &str, annotations: &[(&str, &str)]| {
        put(&hub, &with_pattern(nginx(route(name, &format!("{name}.test{path}"), "web"), annotations)));
    };
    serve(
        "api",
        "/api(/|$)(.*)",
        &[("rewrite-target", "/$2"), ("upstream-vhost", "inner"), ("x-forwarded-prefix", "/api")],
    );
    serve("moved", "/", &[("permanent-redirect", "https://new.test$request_uri"), ("app-root", "/app")]);
    serve(
        "cors",
        "/",
        &[("enable-cors", "true"), ("cors-allow-origin", "https://*.shop.test"), ("cors-max-age", "60")],
    );
    serve("sticky", "/", &[("affinity", "cookie"), ("session-cookie-name", "route"), ("session-cookie-max-age", "99")]);
    serve("hashed", "/", &[("upstream-hash-by", "$http_x_user")]);
    let [ingress, replica] = [(); 2].map(|()| Ingress::start(&hub, &["--access-log=off"]));

    for version in VERSIONS {
        let get = |args: &[&str]| ingress.curl(&[&[version, "--include"], args].concat()).ok();
        assert!(get(&["http://api.test/API/where/a%20b?c=d"]).ends_with("\n/where/a%20b?c=d"));
        let seen = get(&["-HX-Forwarded-Prefix: /evil", "http://api.test/api/headers"]);
        assert!(
            seen.contains("\nhost=\"inner\"") && seen.contains("prefix=\"/api\"") && !seen.contains("evil"),
            "{seen}"
        );
        assert_eq!(header(&get(&["http://moved.test/a?b"]), "location"), "https://new.test/a?b");
        assert_eq!(header(&get(&["http://moved.test/"]), "location"), "http://moved.test/app");

        let hits = || origins.iter().map(|origin| origin.hits.load(Relaxed)).sum::<usize>();
        let (before, own) = (hits(), "-HOrigin: https://a.shop.test");
        let preflight = get(&["-XOPTIONS", own, "-HAccess-Control-Request-Method: PUT", "http://cors.test/"]);
        assert!(preflight.contains(" 204") && hits() == before, "{preflight}");
        assert_eq!(header(&preflight, "access-control-max-age"), "60");
        for (origin, wanted) in [(own, "https://a.shop.test"), ("-HOrigin: https://shop.test.evil", "")] {
            let answer = get(&[origin, "http://cors.test/"]);
            assert_eq!([header(&answer, "access-control-allow-origin"), header(&answer, "vary")], [wanted, "Origin"]);
        }
    }

    let by_user = |user: usize| {
        let get = |door: &Ingress| {
            Wire::open(door.http)
                .send(&format!("GET / HTTP/1.1\r\nHost: hashed.test\r\nX-User: {user}\r\n\r\n"))
                .response()
        };
        assert_eq!(get(&ingress), get(&replica));
        get(&ingress).1
    };
    assert_eq!(BTreeSet::from_iter((0..60).map(by_user)).len(), 3);

    let visit = |door: &Ingress, cookie: &str| {
        let answer = door.curl(&["--include", &format!("-HCookie: a=1; {cookie}"), "http://sticky.test/"]).ok();
        (header(&answer, "set-cookie").to_owned(), answer.lines().last().unwrap().to_owned())
    };
    let (set, first) = visit(&ingress, "route=stale");
    let (cookie, attributes) = set.split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/; HttpOnly; Max-Age=99");
    for door in [&ingress, &replica].repeat(3) {
        assert_eq!(visit(door, cookie), (String::new(), first.clone()));
    }
    hub.delete(&path_of(&slices[["one", "two", "three"].iter().position(|name| *name == first).unwrap()]));
    let (set, next) = eventually("it moves", || Some(visit(&ingress, cookie)).filter(|(set, _)| !set.is_empty()));
    assert_ne!(next, first);
    assert_eq!(visit(&ingress, set.split_once(';').unwrap().0).1, next);
}

#[test]
fn guards_let_in_only_whom_they_should_and_pages_say_why() {
    let (hub, origin, guard) = (Hub::start(), Origin::start("ok"), Origin::start("guard"));
    expose(&hub, "web", "east", origin.address);
    expose(&hub, "guard", "west", guard.address);
    expose(&hub, "dead", "east", dead_end());
    let unexported = json!({"name": "hidden", "namespace": "default"});
    put(
        &hub,
        &json!({"apiVersion": "v1", "kind": "Service", "metadata": unexported, "spec": {"ports": [{"port": 81}]}}),
    );
    let serve = |name: &str, service: &str, annotations: &[(&str, &str)]| {
        put(&hub, &nginx(route(name, &format!("{name}.test/"), service), annotations));
    };
    serve(
        "office",
        "web",
        &[("whitelist-source-range", "192.0.2.0/24,2001:db8::/32"), ("denylist-source-range", "192.0.2.13")],
    );
    serve("metered", "web", &[("limit-rpm", "1"), ("limit-burst-multiplier", "2"), ("limit-whitelist", "192.0.2.9")]);
    serve("single", "web", &[("limit-connections", "1")]);
    let check = ("auth-url", "http://guard.default.svc.cluster.local:81/check");
    serve("staff", "web", &[check, ("auth-response-headers", "X-User, X-Role")]);
    serve("sso", "web", &[("auth-url", "https://$host/oauth2/check"), ("auth-signin", "https://$host/oauth2/start")]);
    let oauth = route("oauth", "sso.test/oauth2/(.*)", "guard");
    put(&hub, &with_pattern(nginx(oauth, &[("rewrite-target", "/$1")])));
    serve("circle", "web", &[("auth-url", "https://$host/check")]);
    for service in ["dead", "hidden", "missing"] {
        serve(service, service, &[]);
    }
    serve("snippet", "web", &[("server-snippet", "deny all;")]);
    hub.kubectl(&["create", "namespace", "blog"]).ok();
    put(&hub, &merged(nginx(route("blog", "blog.test/", "web"), &[check]), json!({"metadata": {"namespace": "blog"}})));
    let ingress = Ingress::start(&hub, &["--access-log=off", "--proxy-protocol", "--trusted-proxy=127.0.0.2/32"]);
    let slow = ["dead", "hidden"].map(|name| {
        let mut wire = Wire::open(ingress.http);
        wire.send(&format!("GET / HTTP/1.1\r\nHost: {name}.test\r\n\r\n"));
        wire
    });

    let from = |client: &str, host: &str, more: &str| {
        let header = format!("PROXY TCP4 {client} 192.0.2.200 5000 80\r\n");
        let (start, rest) = header.split_at(9);
        let mut wire = Wire::open_from([127, 0, 0, 2], ingress.http);
        wire.send(start).send(&format!("{rest}GET /headers HTTP/1.1\r\nHost: {host}\r\n{more}\r\n")).response()
    };
    assert!(from("192.0.2.7", "office.test", "").1.contains("x-real-ip=\"192.0.2.7\""));
    assert_eq!(from("192.0.2.13", "office.test", "").0, 403);
    assert_eq!(from("198.51.100.1", "office.test", "X-Forwarded-For: 192.0.2.7\r\n").0, 403);
    let forged = "PROXY TCP4 192.0.2.7 192.0.2.200 5000 80\r\nGET / HTTP/1.1\r\nHost: office.test\r\n\r\n";
    assert_eq!(Wire::open(ingress.http).send(forged).response().0, 400);
    assert!(ingress.curl(&["--interface", "127.0.0.2", "--haproxy-protocol", "http://single.test/"]).ok() == "ok");
    assert!(!ingress.curl(&["--interface", "127.0.0.2", "http://single.test/"]).success);

    let statuses = |client: &str| [(); 4].map(|()| from(client, "metered.test", "").0);
    assert_eq!(
        ["192.0.2.1", "192.0.2.2", "192.0.2.9"].map(statuses),
        [[200, 200, 200, 429], [200, 200, 200, 429], [200; 4]]
    );
    let mut busy = Wire::open(ingress.http);
    busy.send("POST /echo HTTP/1.1\r\nHost: single.test\r\nContent-Length: 2\r\n\r\n1").until("\r\n\r\n1");
    assert_eq!(Wire::open(ingress.http).get("single.test/").0, 429);
    busy.send("2").until("2");
    eventually("its place is free", || Wire::open(ingress.http).get("single.test/").0 == 200);

    for version in VERSIONS {
        let get = |args: &[&str]| ingress.curl(&[&[version, "--include"], args].concat()).ok();
        let before = origin.hits.load(Relaxed);
        assert_eq!(header(&get(&["http://staff.test/"]), "www-authenticate"), "Bearer");
        assert!(get(&["-HAuthorization: 403", "http://staff.test/"]).contains("has refused you"));
        assert!(get(&["-HAuthorization: 302", "http://staff.test/"]).contains("service failed: it answered 302"));
        assert!(get(&["http://circle.test/"]).contains("its own route asks for authentication too"));
        let location = "https://sso.test/oauth2/start?rd=http://sso.test%2Fa%3Fb%3D1%26c";
        assert_eq!(header(&get(&["http://sso.test/a?b=1&c"]), "location"), location);
        assert_eq!(origin.hits.load(Relaxed), before);

        let seen = get(&["-HAuthorization: 200", "-HX-User: root", "-HX_Role: root", "http://staff.test/headers?a"]);
        assert!(seen.contains("x-user=\"GET http://staff.test/headers?a\"") && !seen.contains("root"), "{seen}");
        assert_eq!(header(&seen, "set-cookie"), "session=fresh");
        assert!(get(&["-HAuthorization: 200", "-dbody", "http://sso.test/echo"]).ends_with("\r\n\r\nbody"));
    }

    warns(&hub, "BackendUnusable", "no Service default/guard with the annotation flotilla.io/auth-for: blog");
    let blog = || Wire::open(ingress.http).get("blog.test/");
    assert!(blog().1.contains("not open to this namespace"));
    hub.patch(
        "/api/v1/namespaces/default/services/guard",
        &annotated(json!({}), json!({"flotilla.io/auth-for": "blog"})),
    );
    eventually("the guard is asked", || blog().0 == 401);

    let page = |url: &str| Wire::open(ingress.http).get(url);
    assert_eq!(page("missing.test/"), (503, "this route's Service does not exist\n".into()));
    assert!(page("snippet.test/").1.contains("nginx.ingress.kubernetes.io/server-snippet is not supported"));
    let [dead, hidden] = slow.map(|mut wire| wire.response());
    assert_eq!(dead, (502, "the endpoint refused the connection\n".into()));
    assert!(hidden.0 == 503 && hidden.1.contains("may not be exported"), "{hidden:?}");
}
