//! A Service's cluster IP and node ports.
//!
//! Nothing listens on them here, and each member picks its own, so the hub takes any IP that a manifest brings. Node
//! ports that a user wrote do travel, so those must not clash. An annotation tells the two sorts of port apart.

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use flotilla_api::error::{ApiError, FieldError};
use flotilla_api::json::Json;
use flotilla_api::key::ObjectKey;
use flotilla_api::well_known::{ALLOCATED_NODE_PORTS, SERVICES};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Cache, Observer};

const NODE_PORTS: RangeInclusive<u32> = 30000..=32767;
/// Kubernetes leaves the lowest ports to those who ask for one by number.
const CHOSEN_PORTS: RangeInclusive<u32> = 30086..=32767;
const CHOSEN_IPS: RangeInclusive<u32> =
    Ipv4Addr::new(10, 96, 1, 0).to_bits()..=Ipv4Addr::new(10, 111, 255, 254).to_bits();

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Ip(u32),
    ChosenPort(u32),
    WrittenPort(u32),
}

/// How many Services, stored or on their way to the store, hold each slot.
type Holders = Arc<Mutex<HashMap<Slot, usize>>>;

pub struct Allocator {
    holders: Holders,
    _observer: Observer,
}

/// Keeps other writes off a Service's slots until its own is over.
pub struct Reservation(Holders, Vec<Slot>);

impl Allocator {
    pub fn new(cache: &Cache) -> Self {
        let holders = Holders::default();
        let counted = holders.clone();
        let observer = cache.observe_from(&[SERVICES], move |change| {
            if change.key().collection == SERVICES {
                let [old, new] = [&change.old, &change.new]
                    .map(|one| one.as_ref().map(|one| slots(&one.value())).unwrap_or_default());
                let mut counted = counted.lock();
                hold(&mut counted, &new);
                release(&mut counted, &old);
            }
        });
        Self { holders, _observer: observer }
    }

    /// Fills in what a Service lacks, with what it had before if it can.
    pub fn allocate(
        &self,
        key: &ObjectKey,
        service: &mut Value,
        old: Option<&Value>,
    ) -> Result<Option<Reservation>, ApiError> {
        if key.collection != SERVICES || service.text(&["spec", "type"]) == "ExternalName" {
            return Ok(None);
        }
        let old = old.unwrap_or(&Value::Null);
        let mut holders = self.holders.lock();
        assign_ip(service, old, &holders);
        assign_node_ports(service, old, &holders)?;
        let (had, wanted) = (slots(old), slots(service));
        for (field, port) in node_ports(service) {
            let slot = Slot::WrittenPort(port);
            let why = match () {
                () if !NODE_PORTS.contains(&port) => {
                    "provided port is not in the valid range. The range of valid ports is 30000-32767"
                }
                () if wanted.contains(&slot) && !had.contains(&slot) && holders.contains_key(&slot) => {
                    "provided port is already allocated"
                }
                () => continue,
            };
            return Err(ApiError::invalid("", "Service", &key.name, &[FieldError::invalid(field, port, why)]));
        }
        hold(&mut holders, &wanted);
        Ok(Some(Reservation(self.holders.clone(), wanted)))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        release(&mut self.0.lock(), &self.1);
    }
}

fn assign_ip(service: &mut Value, old: &Value, holders: &HashMap<Slot, usize>) {
    let (one, all) = (["spec", "clusterIP"], ["spec", "clusterIPs"]);
    if service.text(&one).is_empty() {
        let known = service.items(&all).first().and_then(Value::as_str).or(old.at(&one).as_str()).map(str::to_owned);
        let free = || {
            pick(CHOSEN_IPS, |ip| !holders.contains_key(&Slot::Ip(ip))).map(|ip| Ipv4Addr::from_bits(ip).to_string())
        };
        service.set(&one, known.or_else(free));
    }
    let changed_alone = service.at(&one) != old.at(&one) && service.at(&all) == old.at(&all);
    if service.items(&all).is_empty() || changed_alone {
        let ips = if service.at(&one) == old.at(&one) { old.at(&all).clone() } else { json!([service.at(&one)]) };
        service.set(&all, ips);
    }
}

fn assign_node_ports(service: &mut Value, old: &Value, holders: &HashMap<Slot, usize>) -> Result<(), ApiError> {
    let kind = service.text(&["spec", "type"]);
    let needs_ports =
        kind == "NodePort" || kind == "LoadBalancer" && service["spec"]["allocateLoadBalancerNodePorts"] != false;
    let needs_health_port = kind == "LoadBalancer" && service["spec"]["externalTrafficPolicy"] == "Local";
    let exposed = kind == "NodePort" || kind == "LoadBalancer";
    let mut chosen = chosen_ports(if service.annotation(ALLOCATED_NODE_PORTS).is_some() { service } else { old });
    let mut used: BTreeSet<_> = node_ports(service).into_iter().map(|(_, port)| port).collect();
    let mut fill = |place: &mut Value, field: &str, before: &Value| -> Result<(), ApiError> {
        if port_number(&place[field]).is_none() {
            let free = |port| !used.contains(&port) && !holders.contains_key(&Slot::WrittenPort(port));
            // A large fleet has more Services than there are ports. Since members may decline them, they may repeat.
            let fresh = || {
                pick(CHOSEN_PORTS, |port| free(port) && !holders.contains_key(&Slot::ChosenPort(port)))
                    .or_else(|| pick(CHOSEN_PORTS, free))
            };
            let kept = port_number(&before[field]).filter(|port| !used.contains(port));
            let port = kept
                .or_else(fresh)
                .ok_or_else(|| ApiError::internal("failed to allocate a nodePort: range is full"))?;
            chosen.extend(kept.is_none().then_some(port));
            used.insert(port);
            place.set(&[field], port);
        }
        Ok(())
    };
    for port in service.items_mut(&["spec", "ports"]).iter_mut().filter(|_| needs_ports) {
        let before = old.items(&["spec", "ports"]).iter().find(|before| before["name"] == port["name"]);
        fill(port, "nodePort", before.unwrap_or(&Value::Null))?;
    }
    if let Some(spec) = service.at_mut(&["spec"]).filter(|_| needs_health_port) {
        fill(spec, "healthCheckNodePort", &old["spec"])?;
    }
    let listed: Vec<_> = chosen.intersection(&used).filter(|_| exposed).map(u32::to_string).collect();
    service.set(&["metadata", "annotations", ALLOCATED_NODE_PORTS], (!listed.is_empty()).then(|| listed.join(",")));
    service.unset_if_empty(&["metadata", "annotations"]);
    Ok(())
}

/// A free number, looked for from a random start, so that replicas seldom pick the same.
fn pick(range: RangeInclusive<u32>, is_free: impl Fn(u32) -> bool) -> Option<u32> {
    let start = rand::random_range(range.clone());
    (start..=*range.end()).chain(*range.start()..start).find(|number| is_free(*number))
}

fn slots(service: &Value) -> Vec<Slot> {
    let chosen = chosen_ports(service);
    let ip = service.text(&["spec", "clusterIP"]).parse().ok().map(|ip: Ipv4Addr| Slot::Ip(ip.to_bits()));
    let port = |(_, port)| if chosen.contains(&port) { Slot::ChosenPort(port) } else { Slot::WrittenPort(port) };
    node_ports(service).into_iter().map(port).chain(ip).collect()
}

/// Each node port, with the path of its field.
fn node_ports(service: &Value) -> Vec<(String, u32)> {
    let ports = service.items(&["spec", "ports"]).iter().enumerate();
    let ports = ports
        .filter_map(|(index, port)| Some((format!("spec.ports[{index}].nodePort"), port_number(&port["nodePort"])?)));
    ports
        .chain(
            port_number(&service["spec"]["healthCheckNodePort"]).map(|port| ("spec.healthCheckNodePort".into(), port)),
        )
        .collect()
}

fn port_number(value: &Value) -> Option<u32> {
    value.as_i64().filter(|port| *port != 0).map(|port| u32::try_from(port).unwrap_or(u32::MAX))
}

fn chosen_ports(service: &Value) -> BTreeSet<u32> {
    service
        .annotation(ALLOCATED_NODE_PORTS)
        .unwrap_or_default()
        .split(',')
        .filter_map(|port| port.parse().ok())
        .collect()
}

fn hold(holders: &mut HashMap<Slot, usize>, slots: &[Slot]) {
    slots.iter().for_each(|slot| *holders.entry(*slot).or_default() += 1);
}

fn release(holders: &mut HashMap<Slot, usize>, slots: &[Slot]) {
    for slot in slots {
        if let Some(count @ 2..) = holders.remove(slot) {
            holders.insert(*slot, count - 1);
        }
    }
}
