//! MultiClusterService, as Karmada's webhook checks it.

use std::collections::HashSet;

use serde_json::Value;

use super::field::Field;
use super::metadata::CLUSTER_NAME;
use super::syntax::DNS_LABEL;
use crate::karmada::service::CROSS_CLUSTER;

pub(super) fn multi_cluster_service(spec: Field, old: Option<&Value>) {
    let types = spec.get("types");
    types.require();
    types.items().for_each(|kind| kind.among(&[CROSS_CLUSTER, "LoadBalancer"]));
    if types.items().map(Field::text).collect::<HashSet<_>>().len() > 1 {
        types.invalid("must hold only one type");
    }
    super::unchanged(spec, old.map(|old| &old["spec"]), &["types"]);

    let mut names = HashSet::new();
    for port in spec.get("ports").items() {
        port.get("port").between(1, 65535);
        if let Some(name) = port.get("name").present().filter(|name| !name.is_empty()) {
            name.matches(DNS_LABEL);
            name.unique(&mut names, name.text());
        }
    }

    let selectors = ["providerClusters", "consumerClusters"].into_iter().flat_map(|list| spec.get(list).items());
    let consumers = [spec.get("serviceConsumptionClusters"), spec.get("range").get("clusterNames")];
    let older = consumers.into_iter().chain([spec.get("serviceProvisionClusters")]).flat_map(Field::items);
    selectors.map(|selector| selector.get("name")).chain(older).for_each(|name| name.matches(CLUSTER_NAME));
    if types.items().all(|kind| kind.is("LoadBalancer")) {
        for list in consumers.into_iter().chain([spec.get("consumerClusters")]).filter(|list| !list.is_empty()) {
            list.forbidden("only the type CrossCluster has consumers");
        }
    }
}
