//! Where the hub's own Services lead.

use flotilla_api::extension::endpoint::{Endpoint, ServiceReference};
use flotilla_api::json::Json;
use flotilla_api::selector::Labels;
use flotilla_api::well_known::{ENDPOINT_SLICES, SERVICES};

use super::Cache;

impl Cache {
    /// The hub runs no pods, so a cluster IP leads nowhere. A Service leads to its external name, or to a ready address in
    /// its EndpointSlices. `None` leaves it to DNS, which knows the name if flotilla runs in the cluster that has it.
    pub fn address_of(&self, endpoint: &Endpoint) -> Option<String> {
        let ServiceReference { namespace, name, port, .. } = endpoint.service.as_ref()?;
        let service = self.get(&SERVICES.key(namespace, name))?.value();
        if service["spec"]["type"] == "ExternalName" {
            return Some(format!("{}:{port}", service.text(&["spec", "externalName"])));
        }
        let port_name = service.items(&["spec", "ports"]).iter().find(|one| one["port"] == *port)?.text(&["name"]);
        let slices = self.snapshot(&ENDPOINT_SLICES);
        let slices = slices.range(Some(namespace), None);
        let mut addresses = Vec::new();
        for slice in slices.filter(|slice| slice.meta.labels.value_of("kubernetes.io/service-name") == Some(name)) {
            let slice = slice.value();
            let Some(port) = slice.items(&["ports"]).iter().find(|one| one.text(&["name"]) == port_name) else {
                continue;
            };
            let ready = slice.items(&["endpoints"]).iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
            addresses.extend(ready.filter_map(|endpoint| endpoint["addresses"][0].as_str()).map(|host| {
                match host.contains(':') {
                    true => format!("[{host}]:{}", port["port"]),
                    false => format!("{host}:{}", port["port"]),
                }
            }));
        }
        (!addresses.is_empty()).then(|| addresses.swap_remove(rand::random_range(0..addresses.len())))
    }
}
