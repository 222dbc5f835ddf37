//! A pod's spec as a whole, in a template or in a Pod.

use std::collections::HashSet;

use serde_json::Value;

use super::container::{self, MAX_ID, PROBES};
use super::field::Field;
use super::syntax::{DNS_LABEL, IP_ADDRESS, SUBDOMAIN};
use super::{metadata, scheduling, volumes};
use crate::json::Json;

/// `claims` are a StatefulSet's claim templates, which its containers can mount too.
pub(super) fn template(template: Field, claims: &[Value]) {
    let given = template.get("metadata");
    metadata::labels(template.alias("labels", given.get("labels").value));
    metadata::annotations(template.alias("annotations", given.get("annotations").value));
    spec(template.get("spec"), claims);
    template.get("spec").get("ephemeralContainers").forbid_if_set("ephemeral containers not allowed in pod template");
}

pub(super) fn pod(pod: Field, old: Option<&Value>) {
    let given = pod.get("spec");
    spec(given, &[]);
    for image in
        ["containers", "initContainers"].into_iter().flat_map(|list| given.get(list).items()).map(|it| it.get("image"))
    {
        if image.text().trim() != image.text() {
            image.invalid("must not have leading or trailing whitespace");
        }
    }
    let Some(old) = old.map(|old| &old["spec"]).filter(|old| *old != given.value) else { return };
    let deadline = given.get("activeDeadlineSeconds");
    let is_resized = |list: &&str| old.items(&[list]).len() != given.get(list).items().count();
    if let Some(list) = ["containers", "initContainers"].into_iter().find(is_resized) {
        given.get(list).forbidden("pod updates may not add or remove containers");
    } else if old["activeDeadlineSeconds"]
        .as_i64()
        .is_some_and(|before| !deadline.is_set() || deadline.number() > before)
    {
        deadline.invalid("can only be shortened");
    } else if fixed_part(old) != fixed_part(given.value) {
        given.forbidden(
            "pod updates may change only images, `activeDeadlineSeconds`, `terminationGracePeriodSeconds`, `tolerations` and `schedulingGates`",
        );
    }
}

fn fixed_part(spec: &Value) -> Value {
    let mut spec = spec.clone();
    for field in ["activeDeadlineSeconds", "terminationGracePeriodSeconds", "tolerations", "schedulingGates"] {
        spec.unset(&[field]);
    }
    for list in ["containers", "initContainers"] {
        spec.items_mut(&[list]).iter_mut().for_each(|container| drop(container.unset(&["image"])));
    }
    spec
}

fn spec(spec: Field, claims: &[Value]) {
    let mut mountable = volumes::check(spec.get("volumes"));
    mountable.extend(claims.iter().map(Value::name));
    containers(spec, &mountable);
    spec.get("restartPolicy").one_of(&["Always", "OnFailure", "Never"]);
    spec.get("activeDeadlineSeconds").between(1, MAX_ID);
    for name in ["serviceAccountName", "nodeName", "priorityClassName", "runtimeClassName"] {
        spec.get(name).optional(SUBDOMAIN);
    }
    names(spec);
    let context = spec.get("securityContext");
    container::identity_and_profiles(context);
    context.get("fsGroup").between(0, MAX_ID);
    context.get("supplementalGroups").items().for_each(|group| group.between(0, MAX_ID));
    context.get("fsGroupChangePolicy").one_of(&["Always", "OnRootMismatch"]);
    if spec.get("hostPID").is_true() && spec.get("shareProcessNamespace").is_true() {
        spec.get("shareProcessNamespace").invalid("cannot be enabled together with hostPID");
    }
    scheduling::check(spec);
}

fn containers(spec: Field, mountable: &HashSet<&str>) {
    let (mut names, mut host_ports) = (HashSet::new(), HashSet::new());
    spec.get("containers").require();
    for container in spec.get("containers").items() {
        container::check(container, mountable);
        container::probes_and_hooks(container);
        container.get("name").unique(&mut names, container.get("name").text());
        for port in container.get("ports").items().filter(|port| port.get("hostPort").is_set()) {
            let host_port = port.get("hostPort");
            host_port
                .unique(&mut host_ports, (port.get("protocol").text(), port.get("hostIP").text(), host_port.number()));
            if spec.get("hostNetwork").is_true() && host_port.value != port.get("containerPort").value {
                host_port.invalid("must match `containerPort` when `hostNetwork` is true");
            }
        }
    }
    for container in spec.get("initContainers").items() {
        container::check(container, mountable);
        container.get("name").unique(&mut names, container.get("name").text());

        if container.get("restartPolicy").is("Always") {
            container::probes_and_hooks(container);
        } else {
            for name in PROBES.into_iter().chain(["lifecycle"]) {
                container.get(name).forbid_if_set("may not be set for init containers without restartPolicy=Always");
            }
        }
    }
}

/// The pod's own name, and how it finds others.
fn names(spec: Field) {
    spec.get("hostname").optional(DNS_LABEL);
    spec.get("subdomain").optional(DNS_LABEL);
    spec.get("dnsPolicy").one_of(&["ClusterFirstWithHostNet", "ClusterFirst", "Default", "None"]);
    let (config, servers) = (spec.get("dnsConfig"), spec.get("dnsConfig").get("nameservers"));
    if spec.get("dnsPolicy").is("None") && servers.is_empty() {
        if config.is_set() { servers } else { config }.missing("a name server is needed when `dnsPolicy` is None");
    }
    if servers.items().count() > 3 {
        servers.invalid("must not have more than 3 nameservers");
    }
    servers.items().for_each(|server| server.matches(IP_ADDRESS));
    for alias in spec.get("hostAliases").items() {
        alias.get("ip").matches(IP_ADDRESS);
        alias.get("hostnames").items().for_each(|name| name.matches(SUBDOMAIN));
    }
}
