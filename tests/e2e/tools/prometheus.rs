//! Prometheus, and the alert rules in `deploy/prometheus`.

use std::process::Command;

use super::*;

#[test]
fn the_rules_pass_their_own_tests() {
    run(
        Command::new("promtool").current_dir(format!("{ROOT}/deploy/prometheus")).args(["test", "rules", "tests.yaml"]),
        "",
    )
    .ok();
}

#[test]
fn it_scrapes_the_hub_and_the_rules_notice_a_dead_cluster_and_an_unclaimed_template() {
    let mut s = Scene::with_flags(Backend::Embedded, &["--cluster-failure-threshold=1s"]);
    s.hub.kubectl(&["-n", "kube-system", "create", "serviceaccount", "prometheus"]).ok();
    let grant =
        "create clusterrolebinding prometheus --clusterrole=system:monitoring --serviceaccount=kube-system:prometheus";
    s.hub.kubectl(&Vec::from_iter(grant.split(' '))).ok();
    let token = s.hub.kubectl(&["-n", "kube-system", "create", "token", "prometheus"]).ok();
    let job = json!({
        "job_name": "flotilla", "scheme": "https", "authorization": {"credentials": token.trim()},
        "tls_config": {"ca_file": s.hub.data_dir.join("pki/ca.crt")},
        "static_configs": [{"targets": [s.hub.url().trim_start_matches("https://")]}],
    });
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "scrape_configs": [job],
        "rule_files": [format!("{ROOT}/deploy/prometheus/alerts.yaml")],
    });
    let (files, address) = (directory(&[("config.yaml", &config.to_string())]), format!("127.0.0.1:{}", free_port()));
    let flags = [("config.file", "config.yaml"), ("storage.tsdb.path", "data")];
    let flags = flags.map(|(flag, file)| format!("--{flag}={}", files.join(file).display()));
    let _prometheus =
        Process::start("prometheus", flags.into_iter().chain([format!("--web.listen-address={address}")]));
    let becomes = |query: &str, label: &str, wanted: &[&str]| {
        eventually(&format!("{query} has {wanted:?}"), || {
            let reply = plain_http("GET", &format!("http://{address}/api/v1/query?query={query}"), &[], "");
            let series = reply.body["data"]["result"].as_array().into_iter().flatten();
            let mut found = Vec::from_iter(series.filter_map(|one| one["metric"][label].as_str()));
            found.sort();
            if found == wanted { Ok(()) } else { Err(reply.text) }
        });
    };
    becomes("cluster_ready_state==1", "member_cluster", &["cluster-1", "cluster-2"]);
    becomes("count(flotilla_certificate_expiry_timestamp_seconds-time()%3E0)by(job)", "job", &["flotilla"]);
    becomes("ALERTS", "alertname", &[]);
    s.hub.create(&s.config_map("lost"));
    s.members[1].stop();
    becomes("ALERTS", "alertname", &["FlotillaClusterNotReady", "FlotillaTemplatesUnclaimed"]);
    s.members[1].start();
}
