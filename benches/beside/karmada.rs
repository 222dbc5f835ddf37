//! Karmada on one host, with its rate limits lifted and its workers raised.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::kubernetes::Cluster;
use crate::plane::{Plane, serves, succeed};
use crate::programs::{Running, etcd, free_port};

const AS_AGGREGATOR: [&str; 8] = [
    "--disable-admission-plugins=StorageObjectInUseProtection,ServiceAccount",
    "--proxy-client-cert-file=karmada/tls.crt",
    "--proxy-client-key-file=karmada/tls.key",
    "--requestheader-client-ca-file=karmada/ca.crt",
    "--requestheader-allowed-names=admin",
    "--requestheader-username-headers=X-Remote-User",
    "--requestheader-group-headers=X-Remote-Group",
    "--requestheader-extra-headers-prefix=X-Remote-Extra-",
];
const RATES: &str =
    "--kube-api-qps=5000 --kube-api-burst=10000 --rate-limiter-qps=5000 --rate-limiter-bucket-size=10000";
const WORKERS: &str = "--cluster-api-qps=5000 --cluster-api-burst=10000 --concurrent-work-syncs=20 \
                       --concurrent-resourcebinding-syncs=20 --concurrent-resource-template-syncs=20";
/// Of Karmada's webhooks, those that a Deployment and its policy pass: the path, the group, the resource, the operations.
const WEBHOOKS: [(&str, &str, &str, &[&str]); 5] = [
    ("mutate-propagationpolicy", "policy", "propagationpolicies", &["CREATE", "UPDATE"]),
    ("mutate-resourcebinding", "work", "resourcebindings", &["CREATE"]),
    ("mutate-work", "work", "works", &["CREATE", "UPDATE"]),
    ("validate-propagationpolicy", "policy", "propagationpolicies", &["CREATE", "UPDATE"]),
    ("validate-resourcebinding", "work", "resourcebindings", &["CREATE", "UPDATE"]),
];

pub async fn start(dir: &Path, programs: &Path) -> Result<Plane> {
    let (began, (store, url)) = (Instant::now(), etcd(dir, &[])?);
    let (cluster, server) = Cluster::start(dir, "karmada", &url, &AS_AGGREGATOR).await?;
    let (webhook, aggregated) = (free_port()?, free_port()?);
    install(&cluster, programs, webhook, aggregated).await?;
    let run = |name: &str, flags: String| {
        let mut command = Command::new(programs.join(format!("karmada-{name}")));
        Running::start(command.arg("--kubeconfig=karmada/kubeconfig").args(flags.split_whitespace()), dir)
    };
    let quiet = || {
        let (metrics, health) = (free_port()?, free_port()?);
        anyhow::Ok(format!("--metrics-bind-address=127.0.0.1:{metrics} --health-probe-bind-address=127.0.0.1:{health}"))
    };
    let serving = "--bind-address=127.0.0.1 --secure-port";
    let delegation = "--authentication-kubeconfig=karmada/kubeconfig --authorization-kubeconfig=karmada/kubeconfig";
    let tls = "--tls-cert-file=karmada/tls.crt --tls-private-key-file=karmada/tls.key";
    let mut processes = vec![
        store,
        server,
        run("webhook", format!("{} {serving}={webhook} --cert-dir=karmada", quiet()?))?,
        run("aggregated-apiserver", format!("{delegation} {tls} {serving}={aggregated} --etcd-servers={url}"))?,
        cluster.controllers(dir, "namespace,garbagecollector,serviceaccount-token,clusterrole-aggregation")?,
    ];
    serves(&cluster.client).await?;
    processes.push(run("controller-manager", format!("{} {RATES} {WORKERS} --leader-elect=false", quiet()?))?);
    processes.push(run("scheduler", format!("{} {RATES} --leader-elect=false", quiet()?))?);
    let Cluster { client, kubeconfig, .. } = cluster;
    Ok(Plane { client, kubeconfig, program: programs.join("karmadactl"), processes, start: began.elapsed() })
}

async fn install(cluster: &Cluster, programs: &Path, webhook: u16, aggregated: u16) -> Result<()> {
    let mut apply = Command::new("kubectl");
    apply.args(["apply", "--server-side", "--recursive", "--kubeconfig"]).arg(&cluster.kubeconfig);
    succeed(apply.arg("--filename").arg(programs.join("crds/bases")))?;

    let (client, ca) = (&cluster.client, BASE64_STANDARD.encode(fs::read(cluster.keys.join("ca.crt"))?));
    for (verb, plural) in [("mutate", "mutatingwebhookconfigurations"), ("validate", "validatingwebhookconfigurations")]
    {
        let hook = |(path, group, resource, operations): &(&str, &str, &str, &[&str])| {
            let rule = json!({
                "apiGroups": [format!("{group}.karmada.io")], "apiVersions": ["*"],
                "resources": [resource], "operations": operations,
            });
            json!({
                "name": format!("{path}.karmada.io"), "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"],
                "clientConfig": {"url": format!("https://127.0.0.1:{webhook}/{path}"), "caBundle": ca},
            })
        };
        let hooks = Value::from_iter(WEBHOOKS.iter().filter(|(path, ..)| path.starts_with(verb)).map(hook));
        let configuration = json!({"metadata": {"name": "karmada"}, "webhooks": hooks});
        client.create(&format!("/apis/admissionregistration.k8s.io/v1/{plural}"), &configuration).await?;
    }

    client.create("/api/v1/namespaces", &json!({"metadata": {"name": "karmada-system"}})).await?;
    let service =
        json!({"metadata": {"name": "clusters"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    client.create("/api/v1/namespaces/karmada-system/services", &service).await?;
    let spec = json!({
        "group": "cluster.karmada.io", "version": "v1alpha1", "groupPriorityMinimum": 2000, "versionPriority": 10,
        "service": {"namespace": "karmada-system", "name": "clusters", "port": aggregated}, "insecureSkipTLSVerify": true,
    });
    let api = json!({"metadata": {"name": "v1alpha1.cluster.karmada.io"}, "spec": spec});
    Ok(client.create("/apis/apiregistration.k8s.io/v1/apiservices", &api).await.map(drop)?)
}
