use flotilla_api::traffic::rules::{Cors, Dialect, Location, PathEdit};
use flotilla_api::traffic::template::{Pattern, Template};
use httparse::Header;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::ingress::message::{Changes, Refusal};
use crate::ingress::routes::Matched;

/// What `make` gives for a URL, or the status of its refusal.
fn outcome(url: &str, make: impl Fn(&Facts) -> Result<String, Refusal>) -> String {
    let made = Request::new("GET", url, false, &[]).and_then(|request| {
        let (host, path, user) = (&request.host(), &request.path()?, [192, 0, 2, 1].into());
        make(&Facts { request: &request, host, path, user, is_secure: url.starts_with("https") })
    });
    made.unwrap_or_else(|refusal| refusal.status.as_str().into())
}

fn by_groups(pattern: &str, target: &str, path: &str) -> String {
    let (matched, edit) = (Matched::Pattern(Pattern::start(pattern).unwrap()), Template::parse(target).unwrap());
    outcome(&format!("http://a{path}"), |facts| facts.rewritten(&PathEdit::Groups(edit.clone()), &matched))
}

#[test]
fn groups_are_rewritten_as_nginx_does() {
    for (pattern, target, path, wanted) in [
        ("/api(/|$)(.*)", "/$2", "/api", "/"),
        ("/api(/|$)(.*)", "/$2", "/API/a/b?c=%2F", "/a/b?c=%2F"),
        ("/api(/|$)(.*)", "/$2", "/api/a%20b%3Fc%25%0d%0a;x=@", "/a%20b%3Fc%25%0D%0A;x=@"),
        ("/api(.*)", "$1", "/apiary", "/ary"),
        ("/api(.*)", "/v1/$1", "/api../admin", "400"),
        ("/api(.*)", "/v1/$1", "/api%ff", "400"),
        ("/u/(.*)", "/user?id=$1", "/u/a&admin=1?b=2", "/user?id=a%26admin%3D1&b=2"),
        ("/u/(.*)", "/user?id=$1?", "/u/a?b=2", "/user?id=a"),
        ("/old", "/", "/old/page?a", "/?a"),
    ] {
        assert_eq!(by_groups(pattern, target, path), wanted, "{path}");
    }
}

#[test]
fn a_prefix_is_replaced_and_the_rest_keeps_its_spelling() {
    for (old, new, path, wanted) in [
        ("/foo", "/xyz", "/foo/bar?a", "/xyz/bar?a"),
        ("/foo", "/xyz/", "/foo/", "/xyz/"),
        ("/foo", "/xyz", "/foo", "/xyz"),
        ("/foo", "", "/foo", "/"),
        ("/foo", "/", "/foo/bar", "/bar"),
        ("", "/xyz", "/bar", "/xyz/bar"),
        ("/a/b", "/c", "//%61//b/x%2Fy%ff", "/c/x%2Fy%ff"),
    ] {
        let rewrite = |facts: &Facts| facts.rewritten(&PathEdit::Prefix(new.into()), &Matched::Prefix(old.into()));
        assert_eq!(outcome(&format!("http://a{path}"), rewrite), wanted, "{path}");
    }
}

#[test]
fn a_redirect_leaves_out_a_usual_port() {
    for (url, scheme, port, wanted) in [
        ("http://a:81/x?y", None, None, "http://a:81/x?y"),
        ("http://a:81/x", Some("https"), None, "https://a/x"),
        ("https://a:8443/", None, Some(443), "https://a/"),
        ("https://a/", Some("http"), Some(443), "http://a:443/"),
    ] {
        let to = Location::Changed { scheme: scheme.map(Into::into), host: None, port, path: None };
        assert_eq!(outcome(url, |facts| facts.location(&to, &Matched::Prefix("".into()))), wanted);
    }
}

#[test]
fn only_a_listed_origin_is_echoed() {
    for (dialect, allowed, origin, wanted) in [
        (Dialect::Nginx, "*", "https://evil.test", "*"),
        (Dialect::Gateway, "*", "https://b.test", "https://b.test"),
        (Dialect::Nginx, "https://a.test:443", "https://A.test", "https://A.test"),
        (Dialect::Nginx, "https://a.test", "https://a.test.evil.test", ""),
        (Dialect::Nginx, "https://a.test", "http://a.test", ""),
        (Dialect::Nginx, "https://*.a.test", "https://b.a.test", "https://b.a.test"),
        (Dialect::Nginx, "https://*.a.test", "https://c.b.a.test", ""),
        (Dialect::Gateway, "https://*.a.test", "https://c.b.a.test", "https://c.b.a.test"),
        (Dialect::Gateway, "https://*.a.test", "https://evil.test/.a.test", ""),
        (Dialect::Gateway, "https://*.a.test", "https://.a.test", ""),
    ] {
        let [methods, headers, exposed] = Default::default();
        let cors =
            Cors { dialect, origins: vec![allowed.into()], methods, headers, exposed, credentials: true, max_age: 5 };
        let (headers, mut reply) = ([Header { name: "Origin", value: origin.as_bytes() }], Changes::default());
        cors_headers(&cors, &Request::new("GET", "http://a/", false, &headers).unwrap(), &mut reply);
        let sent = reply.added().find(|(name, _)| name.ends_with("Allow-Origin")).unwrap_or_default().1;
        assert_eq!(sent, wanted.as_bytes(), "{allowed} {origin}");
        assert!(!reply.keeps("access-control-allow-origin"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..ProptestConfig::default() })]

    #[test]
    fn a_rewritten_path_stays_under_its_target(rest in "(\\.|/|%2e|%2f|%25|%3f|%0a|%20|\\\\|;|a){0,8}") {
        let new = by_groups("/api(.*)", "/v1/$1", &format!("/api{rest}"));
        if new != "400" {
            let url = format!("http://a{new}");
            let request = Request::new("GET", &url, false, &[]).unwrap();
            prop_assert!(request.path().unwrap().starts_with("/v1/") && request.query().is_none());
            prop_assert!(new.bytes().all(|byte| byte.is_ascii_graphic()));
        }
    }
}
