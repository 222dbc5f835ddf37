//! The schema table and the protobuf reader, held against a real kube-apiserver's own encodings of the same objects.

use flotilla_api::{codec, schema};
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use crate::harness::{Api, Hub, KubeApiserver, block_on, path_of, unique};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Between them: inlined structs, quantities, int-or-strings, both kinds of time, raw JSON, bytes, negative numbers,
/// pointers to zero, lists in maps, and the unions of a JSON schema.
const OBJECTS: &str = r"
apiVersion: apps/v1
kind: Deployment
spec:
  replicas: 0
  selector: {matchExpressions: [{key: app, operator: Exists}]}
  template:
    metadata: {labels: {app: ''}}
    spec:
      automountServiceAccountToken: false
      securityContext: {supplementalGroups: [0, 7]}
      tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: -1}]
      volumes: [{name: a, configMap: {name: b, defaultMode: 0}}, {name: c, emptyDir: {sizeLimit: 1.5Gi}}]
      containers:
      - name: web
        image: web
        env: [{name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]
        resources: {limits: {cpu: 0.5}}
        livenessProbe: {httpGet: {port: http}}
        readinessProbe: {tcpSocket: {port: 80}}
---
{apiVersion: v1, kind: Secret, data: {key: AAEC/w==}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, spec: {renewTime: '2025-01-31T12:00:00.000120Z'}}
---
{apiVersion: apps/v1, kind: ControllerRevision, revision: 0, data: {a: [1, null, {}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role}
---
{apiVersion: v1, kind: Event, involvedObject: {kind: Node}, reason: Test}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.encodings.example.com}
spec:
  group: encodings.example.com
  scope: Cluster
  names: {plural: things, kind: Thing}
  versions:
  - name: v1
    served: false
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          list: {type: array, items: {type: number, minimum: 0, maximum: 1.5}, default: [1]}
          map: {type: object, additionalProperties: {type: string, enum: [a]}}
          closed: {type: object, additionalProperties: false}
";

fn as_protobuf(api: &Api, path: &str) -> anyhow::Result<bytes::Bytes> {
    block_on(async {
        let config =
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(&api.kubeconfig)?, &Default::default()).await?;
        let request = http::Request::get(path).header("accept", PROTOBUF).body(Vec::new().into())?;
        Ok(kube::Client::try_from(config)?.send(request).await?.into_body().collect_bytes().await?)
    })
}

#[test]
fn protobuf_reads_as_the_json_that_kubernetes_writes() {
    let real = KubeApiserver::shared();
    for mut object in codec::yaml_documents(OBJECTS.as_bytes()).unwrap() {
        if object["metadata"].is_null() {
            object["metadata"] = json!({"name": unique("encoded"), "namespace": "default"});
        }
        let path = path_of(&real.create(&object));
        let schema = schema::of(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()).unwrap();
        // Its controllers may write between the two reads.
        let (mut decoded, json) = crate::harness::eventually("both encodings are of one version", || {
            let decoded = codec::decode(PROTOBUF, &as_protobuf(real, &path).unwrap()).unwrap().value;
            let json = real.get(&path).unwrap();
            (decoded["metadata"]["resourceVersion"] == json["metadata"]["resourceVersion"]).then_some((decoded, json))
        });
        assert_eq!(schema::normalize(schema, &mut decoded).unwrap(), [""; 0]);
        assert_eq!(decoded, json);
    }
}

#[test]
fn what_kubectl_sends_as_protobuf_is_stored_as_in_kubernetes() {
    let (hub, name) = (Hub::start(), unique("sent"));
    for command in [
        "create deployment NAME --image=web --replicas=0 --port=80",
        "create cronjob NAME --image=web --schedule=@daily",
        "create ingress NAME --rule=example.com/*=web:http,tls=cert",
        "create poddisruptionbudget NAME --selector=app=web --max-unavailable=0",
        "create quota NAME --hard=cpu=0.5,memory=1024Mi",
        "create secret generic NAME --from-literal=key=value",
    ] {
        let command = format!("{} --dry-run=server --output=json", command.replace("NAME", &name));
        let [ours, theirs] = [&hub as &Api, KubeApiserver::shared()].map(|api| {
            let mut object: Value =
                serde_json::from_str(&api.kubectl(&command.split(' ').collect::<Vec<_>>()).ok()).unwrap();
            object["metadata"].take();
            object
        });
        assert_eq!(ours, theirs, "{command}");
    }
}
