//! The link, the key, the browser's origin, and the user's own rights on the hub.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{BINARY, Dashboard, unplaced};
use crate::harness::*;

#[test]
fn a_link_works_once_and_only_the_dashboards_own_origin_may_read() {
    let hub = Hub::start();
    let dashboard = Dashboard::start(&hub.kubeconfig, &[]);
    assert!(dashboard.origin.starts_with("http://127.0.0.1:"));
    let (token, other_port) = (dashboard.token(), ("origin", "http://127.0.0.1:1"));
    assert_eq!(dashboard.send("GET", "/api/overview", &token, &[]).code, 401);
    assert_eq!(dashboard.send("POST", "/api/key", &token, &[other_port]).code, 403);
    let key = dashboard.key();
    assert_eq!(dashboard.send("POST", "/api/key", &token, &[]).code, 401);
    assert_eq!(dashboard.send("POST", "/api/key", &key, &[]).code, 401);
    assert_eq!(dashboard.key(), key, "the next link works");
    assert!(!dashboard.process.log().contains(&key));

    let overview = "/api/overview?page=99999999999999999999&states=%ff,&q=%00";
    for (method, path, secret, headers, code) in [
        ("GET", overview, &*key, &[][..], 200),
        ("GET", overview, &key, &[("host", "localhost:9"), ("origin", "http://localhost:9")], 200),
        ("GET", overview, "", &[], 401),
        ("GET", overview, &key[1..], &[], 401),
        ("GET", overview, &key, &[other_port], 403),
        ("GET", overview, &key, &[("origin", "null")], 403),
        ("GET", overview, &key, &[("sec-fetch-site", "same-site")], 403),
        ("GET", overview, &key, &[("host", "rebound.example")], 403),
        ("GET", "/", "", &[("host", "localhost.example")], 403),
        ("GET", "/", "", &[], 200),
        ("OPTIONS", overview, &key, &[], 405),
        ("DELETE", "/api/workload", &key, &[], 405),
        ("GET", "/api/v1/secrets", &key, &[], 404),
        ("GET", "/api/workload?namespace=..&binding=..", &key, &[], 404),
    ] {
        let reply = dashboard.send(method, path, secret, headers);
        assert_eq!(reply.code, code, "{method} {path} {headers:?}: {}", reply.text);
        assert!(reply.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
        assert!(
            !reply.headers.contains_key("set-cookie") && !reply.headers.contains_key("access-control-allow-origin")
        );
    }
    let taken = hub.flotilla(&["dashboard", "--port", dashboard.origin.rsplit_once(':').unwrap().1]).err();
    assert!(taken.contains("choose another --port"), "{taken}");
}

#[test]
fn it_shows_what_its_user_may_read_and_says_what_is_missing() {
    let mut hub = Hub::start();
    unplaced(&hub, "shop", 1);
    unplaced(&hub, "bank", 1);
    hub.kubectl(&["-n", "shop", "create", "rolebinding", "viewer", "--clusterrole=view", "--user=viewer"]).ok();
    let refused = hub.flotilla(&["dashboard", "--as=viewer"]).err();
    assert!(refused.contains("forbidden") && refused.contains("with -n"), "{refused}");

    let dashboard = Dashboard::start(&hub.kubeconfig, &["--as=viewer", "-n", "shop"]);
    let key = dashboard.key();
    let get = |path| dashboard.send("GET", path, &key, &[]);
    let overview = eventually("the one binding is judged", || {
        Some(get("/api/overview").ok()).filter(|seen| seen["loading"] == false && seen["counts"]["unplaced"] == 1)
    });
    assert!(overview["total"] == 1 && overview["trouble"].is_null(), "{overview}");
    assert!(overview["denied"][0].as_str().unwrap().contains("clusters"), "{overview}");
    let workload = get("/api/workload?namespace=shop&binding=map-00-configmap").ok();
    assert!(workload["holder"]["name"] == "all" && workload["scheduled"] == "No cluster has joined.", "{workload}");
    assert_eq!(workload["policies"]["value"]["reports"][0]["name"], "all", "{workload}");
    assert_eq!(get("/api/workload?namespace=bank&binding=map-00-configmap").code, 404);

    hub.process.kill();
    let away = hub.flotilla(&["dashboard"]).err();
    assert!(away.contains("cannot read the hub at 127.0.0.1:"), "{away}");
}

#[test]
fn the_desktop_gets_the_link_in_a_private_file_and_not_on_a_command_line() {
    let (hub, bin) = (Hub::start(), scratch("bin"));
    fs::write(bin.join("script"), "#!/bin/sh\necho \"$*\" > \"$0.args\"\n").unwrap();
    // A file that this process has had open for writing may still be busy in another test's child.
    run(std::process::Command::new("install").arg(bin.join("script")).arg(bin.join("xdg-open")), "").ok();
    let (path, kubeconfig) = (format!("PATH={}", bin.display()), hub.kubeconfig.to_str().unwrap());
    let mut dashboard =
        Dashboard::of(Process::start("env", [&*path, "DISPLAY=:9", BINARY, "dashboard", "--kubeconfig", kubeconfig]));
    let args = eventually("xdg-open has run", || {
        fs::read_to_string(bin.join("xdg-open.args")).ok().filter(|args| args.ends_with('\n'))
    });
    let file = args.trim();
    assert!(fs::read_to_string(file).unwrap().contains(&dashboard.link()));
    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(dashboard.process.terminate().success() && !fs::exists(file).unwrap());
}

#[test]
fn the_demo_links_to_a_dashboard_of_its_own() {
    let demo = Dashboard::of(Process::start(BINARY, ["demo"]));
    let key = demo.key();
    eventually("the example is in the matrix", || {
        let seen = demo.send("GET", "/api/overview?q=deployment+shop/web", &key, &[]).ok();
        let cells = &seen["rows"][0]["cells"];
        if cells[0]["replicas"] == 4 && cells[1]["replicas"] == 2 { Ok(()) } else { Err(seen) }
    });
}
