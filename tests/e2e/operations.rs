//! The audit log, beside a real kube-apiserver's, and `/metrics`.

use std::fs;
use std::path::{Path, PathBuf};

use kube::config::AuthInfo;
use serde_json::{Value, json};

use crate::harness::{Api, Backend, Hub, JSON, KubeApiserver, eventually, path_of, scratch};
use crate::storage::{MAPS, config_map, reveals_the_secret, secret};

/// How many audit events a request must leave, and the request.
type Step<'a> = (usize, &'a dyn Fn(&Api));

/// The flags for a policy with these rules, and the path of its log.
fn audit(rules: &str) -> (Vec<String>, PathBuf) {
    let directory = scratch("audit");
    let (policy, log) = (directory.join("policy.yaml"), directory.join("logs/audit.log"));
    fs::write(&policy, format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nomitManagedFields: true\nrules:\n{rules}"))
        .unwrap();
    (vec![format!("--audit-policy-file={}", policy.display()), format!("--audit-log-path={}", log.display())], log)
}

fn events(log: &Path) -> Vec<Value> {
    let text = fs::read_to_string(log).unwrap();
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// What two servers must agree on.
fn essence(event: &Value) -> Value {
    let fields = [
        "/kind",
        "/apiVersion",
        "/level",
        "/stage",
        "/verb",
        "/requestURI",
        "/sourceIPs",
        "/userAgent",
        "/impersonatedUser/username",
        "/objectRef/resource",
        "/objectRef/namespace",
        "/objectRef/name",
        "/objectRef/apiVersion",
        "/responseStatus/code",
        "/responseStatus/reason",
        "/requestObject/data",
        "/responseObject/data",
        "/responseObject/metadata/managedFields",
        "/annotations/authorization.k8s.io~1decision",
    ];
    fields.iter().filter_map(|field| Some((*field, event.pointer(field)?.clone()))).collect()
}

#[test]
fn the_audit_log_tells_the_same_story_as_kube_apiservers() {
    const RULES: &str = "\
- {level: None, verbs: [list]}
- {level: RequestResponse, verbs: [patch], omitStages: [RequestReceived], namespaces: [default]}
- {level: Request, verbs: [update], namespaces: [default]}
- {level: Metadata, namespaces: [default], resources: [{group: '', resources: [configmaps]}]}
";
    let ((ours, our_log), (theirs, their_log)) = (audit(RULES), audit(RULES));
    let hub = Hub::start_in(scratch("hub").join("data"), ours);
    let kube = KubeApiserver::start(&Vec::from_iter(theirs.iter().map(String::as_str)));
    let story = |api: &Api, log: &Path| {
        let (map, mut told) = (config_map("a"), Vec::new());
        let steps: [Step; 9] = [
            (0, &|api| drop(api.get(MAPS))),
            (2, &|api| drop(api.create(&map))),
            (2, &|api| drop(api.replace(&map))),
            (1, &|api| drop(api.patch(&path_of(&map), &json!({"data": {"k": "new"}})))),
            (1, &|api| drop(api.patch(&path_of(&map), &json!({"data": {"k": "large".repeat(20_000)}})))),
            (2, &|api| drop(api.with_header("x-forwarded-for", "192.0.2.7").get(&format!("{MAPS}/absent")))),
            (2, &|api| drop(api.with_header("impersonate-user", "ann").send("DELETE", &path_of(&map), JSON, ""))),
            (3, &|api| drop(api.watch(MAPS).next())),
            (2, &|api| drop(api.delete(&path_of(&map)))),
        ];
        for (number, (_, step)) in steps.iter().enumerate() {
            step(&api.with_header("audit-id", &format!("step-{number}")));
        }
        for (number, (count, _)) in steps.iter().enumerate() {
            told.extend(eventually(&format!("step {number} is logged"), || {
                let of_step = events(log).into_iter().filter(|event| event["auditID"] == format!("step-{number}"));
                let found: Vec<_> = of_step.map(|event| essence(&event)).collect();
                if found.len() == *count { Ok(found) } else { Err(found) }
            }));
        }
        told
    };
    for (ours, theirs) in story(&hub, &our_log).iter().zip(&story(&kube, &their_log)) {
        assert_eq!(ours, theirs);
    }
}

#[test]
fn the_audit_log_rotates_and_holds_no_secret() {
    let (mut flags, log) = audit("- level: RequestResponse\n");
    flags.extend(["--audit-log-maxsize=1".into(), "--audit-log-maxbackup=1".into()]);
    let hub = Hub::start_in(scratch("hub").join("data"), flags);
    hub.create(&secret());
    hub.get(&path_of(&secret()));
    assert_eq!(hub.with_token("not-a-token").send("GET", MAPS, JSON, "").code, 401);
    let text = fs::read_to_string(&log).unwrap();
    assert!(!reveals_the_secret(text.as_bytes()) && !text.contains("not-a-token"));
    let logged = events(&log);
    assert!(logged.iter().any(|event| event["objectRef"]["name"] == "db" && event["verb"] == "create"));
    assert_eq!(logged.last().unwrap()["responseStatus"]["code"], 401);

    for name in ["a", "b", "c", "d"] {
        let mut map = config_map(name);
        map["data"]["k"] = "x".repeat(300_000).into();
        hub.create(&map);
    }
    let sizes: Vec<_> =
        fs::read_dir(log.parent().unwrap()).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect();
    assert!(sizes.len() == 2 && sizes.iter().all(|size| *size <= 1 << 20), "{sizes:?}");
}

#[test]
fn metrics_count_what_happened_and_need_a_role() {
    let hub = Hub::start_with(Backend::Embedded, &[]);
    hub.create(&config_map("a"));
    hub.create(&config_map("b"));
    assert_eq!(hub.send("GET", "/api/v1/made-up", JSON, "").code, 404);
    let _watch = hub.watch(MAPS);
    hub.kubectl(&["create", "namespace", "brief"]).ok();
    hub.kubectl(&["delete", "namespace", "brief"]).ok();

    let text = hub.send("GET", "/metrics", JSON, "").text;
    let value = |series: &str| text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse::<f64>().ok());
    for (series, expected) in [
        (r#"apiserver_request_total{verb="POST",group="",resource="configmaps",code="201"}"#, 2.0),
        (r#"apiserver_request_duration_seconds_count{verb="POST",group="",resource="configmaps"}"#, 2.0),
        (r#"apiserver_longrunning_requests{verb="WATCH",group="",resource="configmaps"}"#, 1.0),
        (r#"apiserver_current_inflight_requests{request_kind="mutating"}"#, 0.0),
        (r#"apiserver_storage_objects{resource="services"}"#, 1.0),
        (r#"workqueue_depth{name="garbage"}"#, 0.0),
        ("flotilla_leader", 1.0),
    ] {
        assert_eq!(value(series), Some(expected), "{series} in\n{text}");
    }
    let commits = value(r#"flotilla_store_commit_duration_seconds_count{outcome="stored"}"#);
    assert!(commits > Some(2.0) && value("flotilla_store_revision") >= commits, "{text}");
    assert!(value(r#"workqueue_work_duration_seconds_count{name="termination"}"#) >= Some(1.0));
    assert!(!cfg!(target_os = "linux") || value("process_resident_memory_bytes") > Some(1e6));
    assert!(!text.contains("made-up"), "a client's path became a label");
    assert!(matches!(hub.with_credentials(AuthInfo::default()).send("GET", "/metrics", JSON, "").code, 401 | 403));
}
