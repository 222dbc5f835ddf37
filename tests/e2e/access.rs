//! Who gets what: authentication, RBAC, tokens, signing requests, and what a policy may send.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use kube::config::AuthInfo;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::harness::{APPLY, Api, Backend, Hub, JSON, MERGE, Pki, collection_of, eventually, on_both_stores, path_of};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

fn kubectl(api: &Api, line: &str) -> String {
    api.kubectl(&Vec::from_iter(line.split(' '))).ok().trim().into()
}

fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"], rest["metadata"]) = (api_version.into(), kind.into(), json!({"name": name}));
    if !namespace.is_empty() {
        rest["metadata"]["namespace"] = namespace.into();
    }
    rest
}

/// Verbs, a group and resources, as in `get,list apps deployments`.
fn rules(rows: &[&str]) -> Value {
    let rule = |row: &&str| {
        let parts = Vec::from_iter(row.split(' ').map(|part| Vec::from_iter(part.split(','))));
        json!({"verbs": parts[0], "apiGroups": parts[1], "resources": parts[2]})
    };
    json!({"rules": Vec::from_iter(rows.iter().map(rule))})
}

fn binding(namespace: &str, user: &str, role: &str) -> Value {
    let kind = if namespace.is_empty() { "ClusterRoleBinding" } else { "RoleBinding" };
    let rest = json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": user}]});
    object(RBAC, kind, namespace, &format!("{user}-{role}"), rest)
}

/// A client for a new user with these rules in `namespace`, or with `""` everywhere.
fn user_with(hub: &Hub, name: &str, namespace: &str, rows: &[&str]) -> Api {
    hub.create(&object(RBAC, "ClusterRole", "", name, rules(rows)));
    hub.create(&binding(namespace, name, name));
    hub.with_header("Impersonate-User", name)
}

fn post(api: &Api, object: &Value) -> u16 {
    api.send("POST", &collection_of(object), JSON, object.to_string()).code
}

/// A hub with the namespaces `shop` and `bank`, once its default roles have gathered their rules.
fn hub_with_namespaces(backend: Backend) -> Hub {
    let hub = Hub::start_with(backend, &[]);
    for name in ["shop", "bank"] {
        hub.create(&object("v1", "Namespace", "", name, json!({})));
    }
    for role in ["view", "edit", "admin"] {
        eventually("the role has rules", || {
            hub.get(&format!("/apis/{RBAC}/clusterroles/{role}")).unwrap()["rules"].is_array()
        });
    }
    hub
}

/// A signing request that also asks to be a CA, and its key.
fn signing_request(user: &str, group: &str) -> (Value, KeyPair) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, user);
    params.distinguished_name.push(DnType::OrganizationName, group);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let spec = json!({
        "request": BASE64.encode(params.serialize_request(&key).unwrap().pem().unwrap()),
        "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"], "username": "forged",
    });
    (object("certificates.k8s.io/v1", "CertificateSigningRequest", "", user, json!({"spec": spec})), key)
}

/// A client with a certificate that the hub has signed.
pub fn certified(hub: &Hub, user: &str) -> Api {
    let (request, key) = signing_request(user, "staff");
    hub.create(&request);
    kubectl(hub, &format!("certificate approve {user}"));
    let issued =
        eventually("it is signed", || Some(hub.get(&path_of(&request))?["status"]["certificate"].as_str()?.to_owned()));
    let key = BASE64.encode(key.serialize_pem()).into();
    hub.with_credentials(AuthInfo {
        client_certificate_data: Some(issued),
        client_key_data: Some(key),
        ..AuthInfo::default()
    })
}

pub fn whoami(api: &Api) -> Result<Value, u16> {
    let reply = api.send("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", JSON, "{}");
    if reply.code == 201 { Ok(reply.body["status"]["userInfo"].clone()) } else { Err(reply.code) }
}

/// The code of each verb on a collection that holds an object called `kept`.
fn every_verb(api: &Api, kept: &Value) -> [u16; 10] {
    let mut new = kept.clone();
    new["metadata"]["name"] = "new".into();
    let (all, one, body) = (collection_of(kept), path_of(kept), kept.to_string());
    let watch = match api.try_watch(&all) {
        Ok(_) => 200,
        Err(_) => api.send("GET", &format!("{all}?watch=true"), JSON, "").code,
    };
    [
        api.send("GET", &one, JSON, "").code,
        api.send("GET", &all, JSON, "").code,
        watch,
        api.send("POST", &all, JSON, new.to_string()).code,
        api.send("PUT", &one, JSON, body.clone()).code,
        api.send("PATCH", &one, MERGE, "{}").code,
        api.send("PATCH", &format!("{one}?fieldManager=test"), APPLY, body).code,
        api.send("DELETE", &one, JSON, "").code,
        api.send("DELETE", &all, JSON, "").code,
        api.with_header("Impersonate-User", "system:admin").send("GET", &all, JSON, "").code,
    ]
}

#[test]
fn every_verb_gives_each_kind_of_user_only_what_it_should() {
    let hub = hub_with_namespaces(Backend::Embedded);
    let foreign = Pki::generate();
    let foreign =
        AuthInfo { client_certificate: Some(foreign.cert), client_key: Some(foreign.key), ..AuthInfo::default() };
    let (anonymous, foreign) = (hub.with_credentials(AuthInfo::default()), hub.with_credentials(foreign));
    let (roleless, editor) = (certified(&hub, "roleless"), certified(&hub, "editor"));
    hub.create(&binding("shop", "editor", "edit"));
    // Not even a binding opens the door to someone without credentials.
    hub.create(&binding("", "system:anonymous", "cluster-admin"));

    let own = object("v1", "Secret", "shop", "kept", json!({}));
    let others = [
        object("v1", "Secret", "bank", "kept", json!({})),
        object(RBAC, "Role", "shop", "kept", json!({})),
        object(RBAC, "ClusterRole", "", "kept", json!({})),
    ];
    for kept in others.iter().chain([&own]) {
        let stored = hub.create(kept);
        for (user, code) in [(&anonymous, 401), (&foreign, 401), (&hub.with_token("guess"), 401), (&roleless, 403)] {
            assert_eq!(every_verb(user, kept), [code; 10], "{kept}");
        }
        if *kept != own {
            assert_eq!(every_verb(&editor, kept), [403; 10], "{kept}");
        }
        assert_eq!(hub.get(&path_of(kept)), Some(stored));
    }
    assert_eq!(every_verb(&editor, &own), [200, 200, 200, 201, 200, 200, 200, 200, 200, 403]);

    let paths = [
        ("/livez", [200, 200, 200, 200]),
        ("/readyz", [200, 200, 200, 200]),
        ("/version", [200, 200, 200, 200]),
        ("/apis", [401, 401, 200, 200]),
        ("/openapi/v3", [401, 401, 200, 200]),
        ("/metrics", [401, 401, 403, 403]),
        ("/api/v1/secrets", [401, 401, 403, 403]),
        ("/api/v1/namespaces", [401, 401, 403, 403]),
        ("/api/v1/namespaces/shop", [401, 401, 403, 200]),
        ("/api/v1/namespaces/shop/namespaces/bank", [401, 401, 403, 404]),
        ("/api/v1/namespaces/shop/../bank/secrets", [401, 401, 404, 404]),
    ];
    for (path, codes) in paths {
        assert_eq!(
            [&anonymous, &foreign, &roleless, &editor].map(|user| user.send("GET", path, JSON, "").code),
            codes,
            "{path}"
        );
    }
}

#[test]
fn nobody_grants_more_than_they_hold() {
    let hub = hub_with_namespaces(Backend::Embedded);
    hub.create(&binding("shop", "owner", "admin"));
    let owner = hub.with_header("Impersonate-User", "owner");
    let role = |name, row| object(RBAC, "Role", "shop", name, rules(&[row]));
    assert_eq!(post(&owner, &role("reader", "get apps deployments")), 201);
    assert_eq!(post(&owner, &role("wide", "* apps deployments")), 403);
    assert_eq!(post(&owner, &binding("shop", "friend", "edit")), 201);
    assert_eq!(post(&owner, &binding("shop", "friend", "cluster-admin")), 403);
    assert_eq!(post(&owner, &binding("shop", "friend", "made-later")), 404);
    let widen = rules(&["* * *"]).to_string();
    assert_eq!(owner.send("PATCH", &path_of(&role("reader", "a b c")), MERGE, widen).code, 403);

    let trusted = user_with(&hub, "trusted", "shop", &["create,bind,escalate rbac.authorization.k8s.io *"]);
    assert_eq!(post(&trusted, &role("wide", "* * *")), 201);
    assert_eq!(post(&trusted, &binding("shop", "friend", "cluster-admin")), 201);

    let author = user_with(&hub, "author", "", &["create rbac.authorization.k8s.io clusterroles"]);
    let gather_all = json!({"aggregationRule": {"clusterRoleSelectors": [{}]}});
    assert_eq!(post(&author, &object(RBAC, "ClusterRole", "", "all", gather_all)), 403);

    let patcher = user_with(&hub, "patcher", "shop", &["patch  configmaps"]);
    let new = object("v1", "ConfigMap", "shop", "new", json!({}));
    assert_eq!(
        patcher.send("PATCH", &format!("{}?fieldManager=test", path_of(&new)), APPLY, new.to_string()).code,
        403
    );
}

#[test]
fn kubectl_auth_tells_what_a_user_may_do_as_roles_change() {
    let hub = hub_with_namespaces(Backend::Embedded);
    kubectl(&hub, "-n shop create rolebinding readers --clusterrole=view --group=readers");
    let can = |what: &str| {
        let line = format!("auth can-i --as=jane --as-group=readers {what}");
        hub.kubectl(&Vec::from_iter(line.split(' '))).stdout.trim() == "yes"
    };
    assert!(can("-n shop list propagationpolicies") && can("get /version"));
    assert!(
        !can("-n shop get secrets")
            && !can("-n shop get works")
            && !can("-n bank get pods")
            && !can("-n shop get leases")
    );
    assert!(kubectl(&hub, "-n shop auth can-i --list --as=jane --as-group=readers").contains("deployments.apps"));
    assert!(kubectl(&hub, "auth whoami --as=jane --as-group=readers").contains("[readers system:authenticated]"));

    let mut addition = object(RBAC, "ClusterRole", "", "leases", rules(&["get coordination.k8s.io leases"]));
    addition["metadata"]["labels"] = json!({"rbac.authorization.k8s.io/aggregate-to-view": "true"});
    hub.create(&addition);
    let spec = json!({"groups": ["readers"], "resourceAttributes":
        {"namespace": "shop", "verb": "get", "group": "coordination.k8s.io", "resource": "leases"}});
    let review = |scope| {
        hub.send(
            "POST",
            &format!("/apis/authorization.k8s.io/v1/{scope}subjectaccessreviews"),
            JSON,
            json!({"spec": spec}).to_string(),
        )
    };
    eventually("view has gathered the rule", || review("").ok()["status"]["allowed"] == true);
    assert_eq!(review("namespaces/shop/local").ok()["status"]["allowed"], true);
    assert_eq!(review("namespaces/bank/local").code, 422);
    hub.delete(&path_of(&addition));
    eventually("view has dropped the rule", || review("").ok()["status"]["allowed"] == false);
}

#[test]
fn impersonation_needs_a_right_for_each_part() {
    let hub = hub_with_namespaces(Backend::Embedded);
    let front = certified(&hub, "front");
    hub.create(&object(RBAC, "ClusterRole", "", "users", rules(&["impersonate  users"])));
    hub.create(&binding("", "front", "users"));
    let jane = front.with_header("Impersonate-User", "jane");
    assert_eq!(whoami(&jane).unwrap(), json!({"username": "jane", "groups": ["system:authenticated"]}));
    for (header, value) in
        [("Impersonate-Group", "system:masters"), ("Impersonate-Uid", "1"), ("Impersonate-Extra-Scope", "a")]
    {
        assert_eq!(whoami(&jane.with_header(header, value)), Err(403), "{header}");
    }
    assert_eq!(whoami(&front.with_header("Impersonate-User", "system:serviceaccount:shop:default")), Err(403));
    assert_eq!(whoami(&front.with_header("Impersonate-Group", "staff")), Err(400));
}

on_both_stores!(tokens_last_as_long_as_what_they_stand_for);
fn tokens_last_as_long_as_what_they_stand_for(backend: Backend) {
    let mut hub = hub_with_namespaces(backend);
    let mut secret = object("v1", "Secret", "shop", "ci-token", json!({"type": "kubernetes.io/service-account-token"}));
    secret["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": "ci"});
    hub.create(&secret);
    kubectl(&hub, "-n shop create serviceaccount ci");
    let stored =
        eventually("the Secret is filled", || Some(hub.get(&path_of(&secret))?["data"]["token"].as_str()?.to_owned()));
    let stored = String::from_utf8(BASE64.decode(stored).unwrap()).unwrap();
    kubectl(&hub, "-n shop create secret generic anchor");
    let [plain, bound, foreign] =
        ["--duration=1h", "--bound-object-kind=Secret --bound-object-name=anchor", "--audience=vault"]
            .map(|flags| kubectl(&hub, &format!("-n shop create token ci {flags}")));
    assert!(hub.kubectl(&["-n", "shop", "create", "token", "ci", "--duration=1m"]).err().contains("10 minutes"));

    hub.restart();
    let accepted = || [&stored, &plain, &bound, &foreign].map(|token| whoami(&hub.with_token(token)).is_ok());
    assert_eq!(accepted(), [true, true, true, false]);
    let question = json!({"spec": {"token": foreign, "audiences": ["other", "vault"]}}).to_string();
    let review = &hub.send("POST", "/apis/authentication.k8s.io/v1/tokenreviews", JSON, question).ok()["status"];
    assert_eq!(
        (&review["user"]["username"], &review["audiences"]),
        (&json!("system:serviceaccount:shop:ci"), &json!(["vault"]))
    );

    kubectl(&hub, "-n shop delete secret anchor");
    assert_eq!(accepted(), [true, true, false, false]);
    hub.patch(&path_of(&secret), &json!({"data": {"token": null}}));
    assert_eq!(accepted(), [false, true, false, false]);
    eventually("the Secret has a new token", || hub.get(&path_of(&secret)).unwrap()["data"]["token"].is_string());
    kubectl(&hub, "-n shop delete serviceaccount ci");
    assert_eq!(accepted(), [false; 4]);
    eventually("the void Secret is gone", || hub.get(&path_of(&secret)).is_none());
    assert!(!hub.process.log().contains(&plain));
}

#[test]
fn a_bootstrap_token_may_ask_for_a_certificate_but_not_approve_it() {
    let hub = Hub::start();
    let data =
        json!({"token-id": "abcdef", "token-secret": "0123456789abcdef", "usage-bootstrap-authentication": "true"});
    let rest = json!({"type": "bootstrap.kubernetes.io/token", "stringData": data});
    let secret = hub.create(&object("v1", "Secret", "kube-system", "bootstrap-token-abcdef", rest));
    kubectl(&hub, "create clusterrolebinding join --clusterrole=system:node-bootstrapper --group=system:bootstrappers");
    let newcomer = hub.with_token("abcdef.0123456789abcdef");

    assert_eq!(post(&newcomer, &signing_request("root", "system:masters").0), 403);
    assert_eq!(newcomer.create(&signing_request("agent", "agents").0)["spec"]["username"], "system:bootstrap:abcdef");
    let approval = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}}).to_string();
    let approve =
        |api: &Api, part| api.send("PATCH", &format!("{REQUESTS}/agent/{part}"), MERGE, approval.clone()).code;
    let editing = "patch certificates.k8s.io certificatesigningrequests/approval,certificatesigningrequests/status";
    let clerk = user_with(&hub, "clerk", "", &[editing]);
    let approver = user_with(&hub, "approver", "", &[editing, "approve certificates.k8s.io signers"]);
    assert_eq!(
        [approve(&newcomer, "approval"), approve(&clerk, "approval"), approve(&clerk, "status")],
        [403, 403, 422]
    );
    assert_eq!(approve(&approver, "approval"), 200);
    eventually("it is signed", || kubectl(&hub, "get csr agent").contains("Approved,Issued"));

    hub.patch(&path_of(&secret), &json!({"stringData": {"expiration": "2001-01-01T00:00:00Z"}}));
    assert_eq!(whoami(&newcomer), Err(401));
    eventually("the expired token is gone", || hub.get(&path_of(&secret)).is_none());
}

#[test]
fn a_policy_sends_only_what_its_author_could_read_and_create() {
    let hub = hub_with_namespaces(Backend::Embedded);
    let karmada = "* policy.karmada.io,work.karmada.io,cluster.karmada.io *";
    let author =
        user_with(&hub, "author", "shop", &[karmada, "* apps deployments", "get  configmaps", "propagate  services"]);
    hub.create(&binding("shop", "editor", "edit"));
    let editor = hub.with_header("Impersonate-User", "editor");
    let policy = |api_version, kind: &str, dependencies| {
        let spec = json!({"resourceSelectors": [{"apiVersion": api_version, "kind": kind}], "placement": {}, "propagateDeps": dependencies});
        object("policy.karmada.io/v1alpha1", "PropagationPolicy", "shop", &kind.to_lowercase(), json!({"spec": spec}))
    };
    let cases = [
        (&author, policy("v1", "Secret", false), 403),
        (&author, policy("v1", "ConfigMap", false), 403),
        (&author, policy("example.com/v1", "Widget", false), 403),
        (&author, policy("apps/v1", "Deployment", true), 403),
        (&author, policy("apps/v1", "Deployment", false), 201),
        (&author, policy("v1", "Service", false), 201),
        (&editor, policy("apps/v1", "StatefulSet", true), 201),
        (&editor, policy(RBAC, "RoleBinding", false), 403),
        (&editor, policy(RBAC, "ClusterRole", false), 403),
    ];
    for (user, policy, code) in cases {
        assert_eq!(post(user, &policy), code, "{policy}");
    }
    let (path, widened) =
        (path_of(&policy("apps/v1", "Deployment", false)), json!({"spec": policy("v1", "Secret", false)["spec"]}));
    assert_eq!(author.send("PATCH", &path, MERGE, widened.to_string()).code, 403);

    let bind = |namespace, api_version, kind| {
        let resource = json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": "x"});
        object("work.karmada.io/v1alpha2", "ResourceBinding", "shop", "x", json!({"spec": {"resource": resource}}))
    };
    assert_eq!(post(&author, &bind("shop", "v1", "Secret")), 403);
    assert_eq!(post(&hub, &bind("bank", "apps/v1", "Deployment")), 403);
    assert_eq!(post(&author, &bind("shop", "apps/v1", "Deployment")), 201);

    let operator = user_with(&hub, "operator", "", &[karmada, "*  configmaps"]);
    let work = |manifest: Value| {
        object(
            "work.karmada.io/v1alpha1",
            "Work",
            "bank",
            "w",
            json!({"spec": {"workload": {"manifests": [manifest]}}}),
        )
    };
    assert_eq!(post(&operator, &work(binding("", "operator", "cluster-admin"))), 403);
    assert_eq!(post(&operator, &work(object("v1", "ConfigMap", "shop", "x", json!({})))), 201);
    let spec = json!({"syncMode": "Pull", "secretRef": {"namespace": "bank", "name": "key"}});
    let theirs =
        path_of(&hub.create(&object("cluster.karmada.io/v1alpha1", "Cluster", "", "theirs", json!({"spec": spec}))));
    let change = |spec: Value| operator.send("PATCH", &theirs, MERGE, json!({"spec": spec}).to_string()).code;
    assert_eq!(change(json!({"taints": [{"key": "busy", "effect": "NoSchedule"}]})), 200);
    assert_eq!(change(json!({"apiEndpoint": "https://127.0.0.1:1"})), 403);
    assert_eq!(
        post(&operator, &object("cluster.karmada.io/v1alpha1", "Cluster", "", "mine", json!({"spec": spec}))),
        403
    );
}

#[test]
fn what_comes_along_with_a_template_needs_rights_too() {
    let hub = hub_with_namespaces(Backend::Embedded);
    let mut rows = vec![
        "* policy.karmada.io,work.karmada.io,networking.karmada.io,multicluster.x-k8s.io *",
        "* apps deployments",
        "propagate  configmaps,persistentvolumeclaims,secrets,serviceaccounts",
    ];
    let without = user_with(&hub, "without", "shop", &rows);
    rows.push("propagate  services");
    let with = user_with(&hub, "with", "shop", &rows);
    let policy = |name: &str, api_version: &str, kind: &str| {
        let spec = json!({"resourceSelectors": [{"apiVersion": api_version, "kind": kind}], "placement": {}});
        object("policy.karmada.io/v1alpha1", "PropagationPolicy", "shop", name, json!({"spec": spec}))
    };
    let bound = |name: &str| {
        let resource = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": name});
        object("work.karmada.io/v1alpha2", "ResourceBinding", "shop", name, json!({"spec": {"resource": resource}}))
    };
    let spec = json!({"spec": {"types": ["CrossCluster"]}});
    for sender in [
        policy("import", "multicluster.x-k8s.io/v1alpha1", "ServiceImport"),
        object("networking.karmada.io/v1alpha1", "MultiClusterService", "shop", "web", spec),
    ] {
        let refused = without.send("POST", &collection_of(&sender), JSON, sender.to_string());
        assert!(refused.code == 403 && refused.text.contains(r#"resource \"services\""#), "{}", refused.text);
        assert_eq!(post(&with, &sender), 201, "{sender}");
    }

    let (listed, unnamed) = (
        r#"[{"apiVersion": "v1", "kind": "Service", "namespace": "shop", "name": "web"}]"#,
        r#"[["v1", "Service", "shop", "web"]]"#,
    );
    for (plain, key, value, code) in [
        (policy("a", "apps/v1", "Deployment"), "flotilla.io/propagate-services", "true", 200),
        (bound("b"), "resourcebinding.karmada.io/dependencies", listed, 200),
        (bound("c"), "flotilla.io/rollout-dependencies", listed, 200),
        (bound("d"), "resourcebinding.karmada.io/dependencies", unnamed, 403),
    ] {
        let mut annotated = plain.clone();
        annotated["metadata"]["annotations"] = json!({key: value});
        assert_eq!([post(&without, &annotated), post(&without, &plain)], [403, 201], "{annotated}");
        let patch = json!({"metadata": {"annotations": {key: value}}}).to_string();
        let codes = [&without, &with].map(|user| user.send("PATCH", &path_of(&plain), MERGE, patch.clone()).code);
        assert_eq!(codes, [403, code], "{annotated}");
    }
}
