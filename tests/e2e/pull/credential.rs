//! What a bootstrap token and an agent's certificate reach, and how that certificate is renewed and ended.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use kube::config::AuthInfo;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use super::{config_map, shop};
use crate::harness::scene::*;
use crate::harness::*;

const AGENT: &str = "/flotilla/agent";
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

fn works(cluster: &str) -> String {
    format!("/apis/work.karmada.io/v1alpha1/namespaces/karmada-es-{cluster}/works")
}

fn flag<'a>(command: &'a str, name: &str) -> &'a str {
    command.split_whitespace().skip_while(|word| *word != name).nth(1).unwrap()
}

fn whoami(api: &Api) -> Value {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview", "metadata": {}});
    api.create(&review)["status"]["userInfo"].clone()
}

/// A request that also asks to be a CA, and its key, both in PEM.
fn request_for(user: &str, group: &str) -> (String, String) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, user);
    params.distinguished_name.push(DnType::OrganizationName, group);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    (params.serialize_request(&key).unwrap().pem().unwrap(), key.serialize_pem())
}

#[test]
fn an_agent_reaches_its_own_clusters_objects_and_gets_no_stronger_certificate() {
    let (hub, own, other) = (shop(json!({})), Hub::start(), Hub::start());
    let (edge, _other) = (PullAgent::start(&hub, "edge", &own), PullAgent::start(&hub, "other", &other));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key", "namespace": "shop"}});
    arrives(&own, &hub.create(&secret), |_| true);
    assert_eq!(fs::metadata(&edge.credential).unwrap().permissions().mode() & 0o777, 0o600);
    let agent = Api::new(&edge.credential);
    let listed = agent.get(&works("edge")).unwrap();
    let work = format!("{}/{}", works("edge"), listed["items"][0]["metadata"]["name"].as_str().unwrap());
    assert!(agent.get(&format!("{CLUSTERS}/edge")).is_some());

    let leases = "/apis/coordination.k8s.io/v1/namespaces/karmada-cluster/leases";
    let foreign_work = work.replace("karmada-es-edge", "karmada-es-other");
    let nothing = json!({});
    let marked = json!({"metadata": {"labels": {"a": "b"}}});
    for (method, path, body) in [
        ("GET", works("other"), &nothing),
        ("GET", format!("{}?watch=true", works("other")), &nothing),
        ("GET", foreign_work.clone(), &nothing),
        ("PATCH", format!("{foreign_work}/status"), &nothing),
        ("GET", "/apis/work.karmada.io/v1alpha1/works".into(), &nothing),
        ("GET", "/apis/work.karmada.io/v1alpha2/resourcebindings".into(), &nothing),
        ("GET", path_of(&secret), &nothing),
        ("GET", "/api/v1/secrets".into(), &nothing),
        ("GET", "/api/v1/namespaces/karmada-cluster/secrets/edge".into(), &nothing),
        ("GET", "/api/v1/namespaces/karmada-es-edge/secrets".into(), &nothing),
        ("GET", "/backup".into(), &nothing),
        ("GET", CLUSTERS.into(), &nothing),
        ("GET", format!("{CLUSTERS}/other"), &nothing),
        ("GET", format!("{CLUSTERS}?fieldSelector=metadata.name%3Dother"), &nothing),
        ("GET", format!("{CLUSTERS}/edge/proxy/api"), &nothing),
        ("PATCH", format!("{CLUSTERS}/other/status"), &nothing),
        ("PATCH", format!("{CLUSTERS}/edge"), &marked),
        ("DELETE", format!("{CLUSTERS}/edge"), &nothing),
        ("PATCH", format!("{leases}/other"), &nothing),
        ("POST", leases.into(), &nothing),
        ("POST", works("edge"), &nothing),
        ("DELETE", work.clone(), &nothing),
        ("PATCH", work.clone(), &marked),
        ("PATCH", work.clone(), &json!({"spec": {"suspendDispatching": true}})),
        ("PATCH", work.clone(), &json!({"metadata": {"finalizers": null}})),
        ("POST", REQUESTS.into(), &nothing),
        ("POST", "/flotilla/register".into(), &nothing),
    ] {
        let (kind, body) = (if method == "PATCH" { MERGE } else { JSON }, (method != "GET").then(|| body.to_string()));
        assert_eq!(agent.send(method, &path, kind, body.unwrap_or_default()).code, 403, "{method} {path}");
    }
    // A cluster's labels decide what it is sent.
    for path in [format!("{CLUSTERS}/edge"), work] {
        assert_eq!(agent.patch(&format!("{path}/status"), &marked)["metadata"]["labels"]["a"], Value::Null);
    }
    assert_eq!(agent.with_header("impersonate-user", "system:admin").send("GET", CLUSTERS, JSON, "").code, 403);

    for (user, group) in [("system:admin", "system:masters"), ("flotilla:agent:other", "flotilla:agents")] {
        let (request, key) = request_for(user, group);
        let issued = agent.send("POST", AGENT, JSON, json!({"request": request}).to_string()).ok();
        let pem = issued["certificate"].as_str().unwrap();
        let (_, block) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).unwrap();
        assert!(!block.parse_x509().unwrap().is_ca());
        let (client_certificate_data, client_key_data) = (Some(BASE64.encode(pem)), Some(BASE64.encode(key).into()));
        let holder = hub.with_credentials(AuthInfo { client_certificate_data, client_key_data, ..AuthInfo::default() });
        assert_eq!(whoami(&holder), whoami(&agent));
    }
}

#[test]
fn a_token_takes_over_no_cluster_unless_it_was_made_for_it_and_then_the_old_credential_ends() {
    let (hub, member, pushed, stranger) = (shop(json!({})), Hub::start(), Hub::start(), Hub::start());
    let agent = PullAgent::start(&hub, "edge", &member);
    hub.flotilla(&["join", "east", "--cluster-kubeconfig", pushed.kubeconfig.to_str().unwrap()]).ok();
    hub.create(&namespace("karmada-es-planned"));
    let token = |flags: &[&str]| hub.flotilla(&[&["token", "create"], flags].concat()).ok();
    let (general, old) = (token(&["--description=any\nthing"]), Api::new(&agent.credential));
    let [for_edge, for_east] = ["edge", "east"].map(|name| token(&["--cluster-name", name]));
    let misdirected = for_edge.replace("--cluster-name edge", "--cluster-name new");
    let wrong_hash = general.replace(flag(&general, "--discovery-token-ca-cert-hash"), &format!("sha256:{:064}", 0));
    let foreign_file = format!("--credential={}", stranger.kubeconfig.display());
    let taken_file = format!("--credential={}", agent.credential.display());
    for (command, cluster, flags, says) in [
        (&general, &member, &["--cluster-name=edge"][..], "the name edge is taken"),
        (&general, &stranger, &["--cluster-name=east"], "the name east is taken"),
        (&general, &stranger, &["--cluster-name=planned"], "the name planned is taken"),
        (&general, &member, &["--cluster-name=twin"], "already joined as edge"),
        (&general, &hub, &["--cluster-name=self"], "cannot join itself"),
        (&general, &stranger, &["--cluster-name=new", "--cluster-region=no good"], "spec.region"),
        (&general, &stranger, &["--cluster-name=new", "--credential=/no/such/file"], "cannot write /no/such/file"),
        (&general, &stranger, &["--cluster-name=new", &foreign_file], "not a credential"),
        (&general, &stranger, &["--cluster-name=new", &taken_file], "holds the credential of the cluster edge"),
        (&wrong_hash, &stranger, &["--cluster-name=new"], "the token was not sent"),
        (&for_edge, &stranger, &[], "another cluster is registered as edge"),
        (&for_east, &pushed, &[], "joined in push mode"),
        (&misdirected, &stranger, &[], "registers only the cluster edge"),
    ] {
        let error = PullAgent::register(command, cluster, flags).err();
        assert!(error.contains(says), "{says}: {error}");
    }
    assert_eq!(hub.get(CLUSTERS).unwrap()["items"].as_array().unwrap().len(), 2);
    let bearer = hub.with_token(flag(&general, "--token"));
    for (method, path) in [("GET", CLUSTERS), ("GET", &works("edge")), ("POST", REQUESTS), ("POST", AGENT)] {
        assert_eq!(bearer.send(method, path, JSON, "").code, 403, "{method} {path}");
    }

    assert_eq!(old.send("GET", &works("edge"), JSON, "").code, 200);
    PullAgent::register(&for_edge, &member, &[&taken_file]).ok();
    assert_eq!([works("edge"), AGENT.into()].map(|path| old.send("GET", &path, JSON, "").code), [403; 2]);
    assert!(PullAgent::register(&for_edge, &member, &[&taken_file]).err().contains("unknown, used or expired"));
    // The running agent finds the new credential by itself.
    let conf = hub.create(&config_map("conf"));
    arrives(
        &hub,
        &json!({
            "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding",
            "metadata": {"namespace": "shop", "name": "conf-configmap"},
        }),
        |binding| condition(binding, "FullyApplied")["status"] == "True",
    );
    arrives(&member, &conf, |_| true);

    let (id, secret) = flag(&general, "--token").split_once('.').unwrap();
    let listed = hub.flotilla(&["token", "list"]).ok();
    assert!(listed.contains(id) && listed.contains("any thing") && listed.contains("only east"), "{listed}");
    assert!(!listed.contains(secret) && !listed.contains("only edge"), "{listed}");
    hub.flotilla(&["token", "delete", id]).ok();
    assert!(
        PullAgent::register(&general, &stranger, &["--cluster-name=new"]).err().contains("unknown, used or expired")
    );
}

#[test]
fn an_agent_renews_a_certificate_that_is_running_out() {
    let (hub, member) = (Hub::start(), Hub::start());
    let mut agent = PullAgent::start(&hub, "edge", &member);
    agent.process.kill();
    let (identity, mut kubeconfig) =
        (whoami(&Api::new(&agent.credential)), kubeconfig_in(&fs::read(&agent.credential).unwrap()));
    let (request, key) = request_for("flotilla:agent:edge", identity["groups"][1].as_str().unwrap());
    let spec = json!({
        "request": BASE64.encode(request), "signerName": "kubernetes.io/kube-apiserver-client",
        "usages": ["client auth"], "expirationSeconds": 600,
    });
    let request =
        hub.send("POST", REQUESTS, JSON, json!({"metadata": {"name": "short"}, "spec": spec}).to_string()).ok();
    hub.kubectl(&["certificate", "approve", "short"]).ok();
    let signed = arrives(&hub, &request, |request| request["status"]["certificate"].is_string());
    kubeconfig["users"][0]["user"] =
        json!({"client-certificate-data": signed["status"]["certificate"], "client-key-data": BASE64.encode(key)});
    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = "localhost".into();
    fs::write(&agent.credential, kubeconfig.to_string()).unwrap();

    agent.process.restart();
    eventually("it renews", || agent.process.log().contains("renewed the certificate"));
    let renewed = kubeconfig_in(&fs::read(&agent.credential).unwrap());
    let pem = BASE64.decode(renewed["users"][0]["user"]["client-certificate-data"].as_str().unwrap()).unwrap();
    let (_, block) = x509_parser::pem::parse_x509_pem(&pem).unwrap();
    assert_eq!(block.parse_x509().unwrap().validity().time_to_expiration().unwrap().whole_weeks(), 52);
    assert_eq!(renewed["clusters"], kubeconfig["clusters"]);
    arrives(&member, &hub.create(&namespace("shop")), |_| true);
}

#[test]
fn an_agent_with_its_credential_in_a_secret_lives_through_a_change_of_ca() {
    let (mut hub, member) = (Hub::start(), Hub::start());
    let command = hub.flotilla(&["token", "create", "--cluster-name=edge"]).ok();
    PullAgent::register(&command, &member, &[]).ok();
    let mut agent = PullAgent::run(&hub, "edge", &member, &[]);
    let data_dir = format!("--data-dir={}", hub.data_dir.display());
    flotilla(&["certs", "rotate-ca", &data_dir]).ok();
    eventually("it renews", || agent.log().contains("renewed the certificate"));

    flotilla(&["certs", "rotate-ca", "--finish", &data_dir]).ok();
    hub.restart();
    agent.restart();
    arrives(&member, &hub.create(&namespace("shop")), |_| true);
}

fn kubeconfig_in(text: &[u8]) -> Value {
    serde_saphyr::from_slice(text).unwrap()
}
