//! Defaults of Services and the other networking kinds. Addresses and node ports are the registry's to allocate.

use serde_json::Value;

use super::fill::Place;
use crate::json::Json;

pub(super) fn service(service: &mut Place) {
    service.within("spec", service_spec);
    if service["spec"]["type"] == "LoadBalancer" {
        service.if_present("status", |status| {
            status.if_present("loadBalancer", |balancer| {
                balancer.each("ingress", |ingress| {
                    if ingress["ip"].is_string() {
                        ingress.fill("ipMode", "VIP");
                    }
                });
            });
        });
    }
}

fn service_spec(spec: &mut Place) {
    spec.fill("type", "ClusterIP");
    spec.fill("sessionAffinity", "None");
    if spec["sessionAffinity"] == "None" {
        spec.unset(&["sessionAffinityConfig"]);
    } else if spec["sessionAffinity"] == "ClientIP" {
        spec.within("sessionAffinityConfig", |config| config.within("clientIP", |ip| ip.fill("timeoutSeconds", 10800)));
    }
    spec.each("ports", |port| {
        port.fill("protocol", "TCP");
        if port["targetPort"] == 0 {
            port.unset(&["targetPort"]);
        }
        port.fill("targetPort", port["port"].clone());
    });
    if spec["clusterIP"] != "None" {
        spec.note("ipFamilyPolicy", &"SingleStack".into());
    }
    if is_external(spec) {
        spec.fill("externalTrafficPolicy", "Cluster");
    }
    if spec["type"] == "ClusterIP" || has_node_ports(spec) {
        spec.fill("internalTrafficPolicy", "Cluster");
    }
    if spec["type"] == "LoadBalancer" {
        spec.fill("allocateLoadBalancerNodePorts", true);
    }
}

pub(super) fn prepare_service(service: &mut Place, old: Option<&Value>) {
    service.within("spec", |spec| {
        if let Some(old) = old {
            for field in ["ipFamilies", "ipFamilyPolicy"] {
                spec.fill(field, old["spec"][field].clone());
            }
            drop_what_the_new_type_lacks(spec, &old["spec"]);
        }
        if has_cluster_ip(spec) {
            address_families(spec);
        } else {
            spec.unset(&["internalTrafficPolicy"]);
        }
    });
    if service["spec"]["type"] != "LoadBalancer" {
        service.set(&["status", "loadBalancer"], serde_json::Map::new());
    }
}

/// Changing the type drops the fields of the old type that the user did not touch. Touched ones fail validation.
fn drop_what_the_new_type_lacks(spec: &mut Place, old: &Value) {
    type Needs = fn(&Value) -> bool;
    let dependent: [(Needs, &[&str]); 4] = [
        (has_cluster_ip, &["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"]),
        (has_health_check, &["healthCheckNodePort"]),
        (is_external, &["externalTrafficPolicy"]),
        (|spec| spec["type"] == "LoadBalancer", &["allocateLoadBalancerNodePorts", "loadBalancerClass"]),
    ];
    for (needs, fields) in dependent {
        if needs(old) && !needs(spec) {
            for field in fields {
                if spec[field] == old[field] {
                    spec.unset(&[field]);
                }
            }
        }
    }
    let was_allocated = |port: &Value| {
        port["nodePort"].is_null() || old.items(&["ports"]).iter().any(|before| before["nodePort"] == port["nodePort"])
    };
    if has_node_ports(old) && !has_node_ports(spec) && spec.items(&["ports"]).iter().all(was_allocated) {
        spec.each("ports", |port| drop(port.unset(&["nodePort"])));
    }
}

fn address_families(spec: &mut Place) {
    if spec["clusterIP"] == "None" && spec["selector"].is_null() {
        // Its endpoints are written by hand, and may be of either family.
        spec.fill("ipFamilyPolicy", "RequireDualStack");
        if spec["ipFamilyPolicy"] != "SingleStack" {
            spec.fill("ipFamilies", ["IPv4", "IPv6"]);
        }
    }
    let family = |address: &Value| if address.text(&[]).contains(':') { "IPv6" } else { "IPv4" };
    let families: Vec<_> = spec.items(&["clusterIPs"]).iter().map(family).collect();
    spec.fill("ipFamilies", if families.is_empty() { vec!["IPv4"] } else { families });
    spec.fill("ipFamilyPolicy", "SingleStack");
}

fn has_cluster_ip(spec: &Value) -> bool {
    spec["type"] != "ExternalName"
}

fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || spec["type"] == "LoadBalancer"
}

fn has_health_check(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local"
}

/// Whether traffic from outside the cluster can reach the Service with this spec.
pub(crate) fn is_external(spec: &Value) -> bool {
    has_node_ports(spec) || (spec["type"] == "ClusterIP" && !spec.items(&["externalIPs"]).is_empty())
}

pub(super) fn port_protocols(owner: &mut Place) {
    owner.each("ports", |port| port.fill("protocol", "TCP"));
}

pub(super) fn endpoint_slice(slice: &mut Place) {
    port_protocols(slice);
    slice.each("ports", |port| port.fill("name", ""));
}

pub(super) fn network_policy(spec: &mut Place) {
    spec.each("ingress", port_protocols);
    spec.each("egress", port_protocols);
    let types: &[&str] = if spec.items(&["egress"]).is_empty() { &["Ingress"] } else { &["Ingress", "Egress"] };
    spec.derive("policyTypes", types);
}

pub(super) fn ingress_class(spec: &mut Place) {
    spec.if_present("parameters", |parameters| parameters.fill("scope", "Cluster"));
}
