//! One scheduling decision over 100 and 1,000 clusters, and one estimate over 5,000 nodes and 150,000 pods.
//!
//! Every cluster and node passes the filters, which is the most work. Run with `cargo bench --bench scheduling`.

use std::sync::{Arc, LazyLock};

use divan::{Bencher, black_box};
use flotilla_agent::estimator::{Inventory, Part};
use flotilla_api::karmada::binding::{ResourceBinding, ResourceBindingSpec};
use flotilla_api::karmada::cluster::Cluster;
use flotilla_api::karmada::demand::{Assumed, Demand};
use flotilla_scheduler::{Fleet, schedule};
use serde_json::{Value, from_value, json};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FLEETS: [usize; 2] = [100, 1000];
const NODES: usize = 5000;
const PODS: usize = 150_000;

fn main() {
    divan::main();
}

#[divan::bench(args = FLEETS)]
fn duplicated(bencher: Bencher, clusters: usize) {
    decide(bencher, clusters, json!({}));
}

/// With a rule for each cluster.
#[divan::bench(args = FLEETS)]
fn static_weight(bencher: Bencher, clusters: usize) {
    let rule =
        |n: usize| json!({"targetCluster": {"clusterNames": [format!("cluster-{n}")]}, "weight": 1 + n * 7 % 13});
    let rules: Value = (0..clusters).map(rule).collect();
    decide(bencher, clusters, json!({"replicaScheduling": {"weightPreference": {"staticWeightList": rules}}}));
}

#[divan::bench(args = FLEETS)]
fn available_replicas(bencher: Bencher, clusters: usize) {
    decide(bencher, clusters, json!({"replicaScheduling": by_room()}));
}

#[divan::bench(args = FLEETS)]
fn aggregated(bencher: Bencher, clusters: usize) {
    decide(bencher, clusters, json!({"replicaScheduling": {"replicaDivisionPreference": "Aggregated"}}));
}

#[divan::bench(args = FLEETS)]
fn spread_by_region(bencher: Bencher, clusters: usize) {
    let spread = [spread_by("cluster", 6, clusters / 4), spread_by("region", 3, 5)];
    decide(bencher, clusters, json!({"replicaScheduling": by_room(), "spreadConstraints": spread}));
}

#[divan::bench(args = FLEETS)]
fn spread_by_region_and_provider(bencher: Bencher, clusters: usize) {
    let spread = [spread_by("cluster", 6, clusters / 4), spread_by("region", 3, 5), spread_by("provider", 3, 3)];
    decide(bencher, clusters, json!({"replicaScheduling": by_room(), "spreadConstraints": spread}));
}

/// The argument is how many other workloads were just assigned to the cluster.
#[divan::bench(args = [0, 1000])]
fn estimate(bencher: Bencher, just_assigned: usize) {
    static INVENTORY: LazyLock<Inventory> = LazyLock::new(inventory);
    let assume =
        |n| Assumed { demand: Arc::new(Demand::of(&spec(&format!("new-{n}"), 100 + n % 10))), units: 5, total: 5 };
    let (demand, assumed) = (Demand::of(&spec("web", 250)), Vec::from_iter((0..just_assigned).map(assume)));
    assert!(INVENTORY.room(&demand, &assumed) as usize > NODES);
    bencher.bench(|| INVENTORY.room(black_box(&demand), &assumed));
}

/// Times a first placement, up to the list that goes into the binding.
fn decide(bencher: Bencher, clusters: usize, mut placement: Value) {
    let fleet: Fleet = (0..clusters).map(cluster).collect();
    placement["clusterAffinity"] = json!({"labelSelector": {"matchLabels": {"env": "prod"}}});
    let mut binding = ResourceBinding { spec: spec("web", 250), ..ResourceBinding::default() };
    (binding.spec.placement, binding.spec.replicas) = (from_value(placement).unwrap(), 5 * clusters as i32);
    assert!(schedule(&binding, &fleet, &mut |_| None).is_placed());
    bencher.bench(|| schedule(black_box(&binding), &fleet, &mut |_| None).clusters());
}

fn by_room() -> Value {
    json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}})
}

fn spread_by(field: &str, min: usize, max: usize) -> Value {
    json!({"spreadByField": field, "minGroups": min, "maxGroups": max})
}

fn spec(name: &str, millicores: usize) -> ResourceBindingSpec {
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["spot", "general"]}]});
    let claim = json!({
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "hardNodeAffinity": {"nodeSelectorTerms": [term]},
        "tolerations": [{"key": "shared", "operator": "Exists"}]
    });
    let requirements =
        json!({"resourceRequest": {"cpu": format!("{millicores}m"), "memory": "512Mi"}, "nodeClaim": claim});
    let resource =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": name, "uid": "1"});
    from_value(json!({"resource": resource, "replicaRequirements": requirements})).unwrap()
}

fn cluster(n: usize) -> Cluster {
    let api = |version: String, kind| json!({"groupVersion": version, "resources": [{"kind": kind}]});
    let apis = (0..60).map(|group| api(format!("group-{group}.example/v1"), "Thing"));
    let apis: Value = apis.chain([api("apps/v1".into(), "Deployment")]).collect();
    let summary = json!({
        "allocatable": {"cpu": 200 + n * 37 % 800, "memory": "4Ti", "pods": 5000},
        "allocated": {"cpu": 100, "memory": "1Ti", "pods": 700}
    });
    let cluster = json!({
        "metadata": {"name": format!("cluster-{n}"), "labels": {"env": "prod", "team": format!("team-{}", n % 9)}},
        "spec": {"region": format!("region-{}", n % 20), "provider": format!("provider-{}", n % 3)},
        "status": {"apiEnablements": apis, "resourceSummary": summary}
    });
    from_value(cluster).unwrap()
}

fn inventory() -> Inventory {
    let mut inventory = Inventory::default();
    let mut put = |part, object: Value| inventory.update(part, object.to_string().as_bytes(), true).unwrap();
    for n in 0..NODES {
        let mut labels =
            json!({"kubernetes.io/os": "linux", "kubernetes.io/hostname": format!("node-{n}"), "pool": "general"});
        (0..12).for_each(|label| labels[format!("example.com/label-{label}")] = "value".into());
        let allocatable =
            json!({"cpu": 32, "memory": "128Gi", "pods": 110, "ephemeral-storage": "500Gi", "hugepages-2Mi": 0});
        let (metadata, spec) = (
            json!({"name": format!("node-{n}"), "labels": labels}),
            json!({"taints": [{"key": "shared", "effect": "NoSchedule"}]}),
        );
        put(Part::Nodes, json!({"metadata": metadata, "spec": spec, "status": {"allocatable": allocatable}}));
    }
    for n in 0..PODS {
        let owner = json!({"kind": "ReplicaSet", "name": format!("app-{}-5d4f", n / 20), "controller": true});
        let container =
            json!({"resources": {"requests": {"cpu": format!("{}m", 100 + n / 20 % 700), "memory": "1Gi"}}});
        let metadata = json!({"namespace": "shop", "name": format!("pod-{n}"), "ownerReferences": [owner]});
        put(
            Part::Pods,
            json!({"metadata": metadata, "spec": {"nodeName": format!("node-{}", n % NODES), "containers": [container]}}),
        );
    }
    put(
        Part::Quotas,
        json!({"metadata": {"namespace": "shop", "name": "all"}, "spec": {"hard": {"requests.cpu": "1M"}}}),
    );
    inventory
}
