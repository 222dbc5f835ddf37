//! The ingress's own credential, and the one for its metrics.

use std::fs;

use super::origin::Origin;
use super::*;
use crate::harness::flotilla;

#[test]
fn it_follows_a_new_ca_and_a_new_token_key_and_could_start_again_with_what_it_stored() {
    let (hub, origin) = (Hub::start(), Origin::start("ok"));
    let mut ingress = Ingress::start(&hub, &[]);
    let token = || {
        fs::read_to_string(&ingress.kubeconfig).unwrap().lines().find(|line| line.contains("token:")).map(String::from)
    };
    let (first, data_dir) = (token(), format!("--data-dir={}", hub.data_dir.display()));
    flotilla(&["certs", "rotate-ca", "--keys=all", &data_dir]).ok();
    eventually("it has a new token", || token() != first);
    flotilla(&["certs", "rotate-ca", "--finish", &data_dir]).ok();

    let mut hub = hub;
    hub.restart();
    expose(&hub, "web", "east", origin.address);
    put(&hub, &route("web", "web.test/", "web"));
    ingress.answers("web.test/", "ok");
    ingress.process.restart();
    ingress.process.wait_until(|process| process.log().matches("serving").count() == 2);
    ingress.answers("web.test/", "ok");
}

#[test]
fn its_metrics_need_their_token_and_its_health_does_not() {
    let (hub, file) = (Hub::start(), scratch("metrics").join("token"));
    let ingress = Ingress::start(&hub, &["--metrics-token-file", file.to_str().unwrap()]);
    let code = |path: &str, token: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--output", "/dev/null", "--write-out", "%{http_code}", "--header"]);
        run(curl.arg(format!("Authorization: Bearer {token}")).arg(format!("127.0.0.1:{}{path}", ingress.metrics)), "")
            .ok()
    };
    assert_eq!([code("/metrics", ""), code("/metrics", "any"), code("/readyz", "")], ["401", "401", "200"]);
    fs::write(&file, "\u{feff}word\r\n").unwrap();
    assert_eq!([code("/metrics", "word"), code("/metrics", "wor")], ["200", "401"]);
}
