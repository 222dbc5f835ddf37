//! Defaults of pod specs, wherever they appear, and the few more that a Pod itself gets.

use serde_json::{Map, Value, json};

use super::fill::{Place, fill_entries};
use super::storage;
use crate::json::Json;
use crate::quantity::Quantity;

/// `rw-r--r--`.
const FILE_MODE: i64 = 0o644;
const ALWAYS: &str = "Always";

pub(super) fn pod(pod: &mut Place) {
    pod.within("spec", |spec| {
        pod_spec(spec);
        spec.fill("enableServiceLinks", true);
        let host_network = spec["hostNetwork"] == true;
        for list in ["containers", "initContainers"] {
            spec.each(list, |container| {
                container.if_present("resources", |resources| fill_entries(resources, "requests", "limits"));
                if host_network {
                    container.each("ports", |port| port.fill("hostPort", port["containerPort"].clone()));
                }
            });
        }
    });
}

pub(super) fn prepare_pod(pod: &mut Place, old: Option<&Value>) {
    match old {
        None => pod["status"] = json!({"phase": "Pending", "qosClass": quality_of_service(&pod["spec"])}),
        Some(old) => pod.within("status", |status| status.fill("qosClass", old["status"]["qosClass"].clone())),
    }
}

fn quality_of_service(spec: &Value) -> &'static str {
    let containers = spec.items(&["containers"]).iter().chain(spec.items(&["initContainers"]));
    let (mut any, mut all) = (false, true);
    for resources in containers.map(|container| &container["resources"]) {
        for name in ["cpu", "memory"] {
            let amount = |list: &str| resources[list][name].as_str().filter(|amount| *amount != "0");
            let (request, limit) = (amount("requests"), amount("limits"));
            any |= request.or(limit).is_some();
            all &= limit.is_some() && request == limit;
        }
    }
    match (any, all) {
        (false, _) => "BestEffort",
        (true, false) => "Burstable",
        (true, true) => "Guaranteed",
    }
}

/// Defaults the pod template at `owner.template`.
pub(super) fn template_of(owner: &mut Place) {
    owner.if_present("template", |template| template.within("spec", pod_spec));
}

fn pod_spec(spec: &mut Place) {
    spec.fill("dnsPolicy", "ClusterFirst");
    spec.fill("restartPolicy", "Always");
    spec.fill("schedulerName", "default-scheduler");
    spec.fill("securityContext", Map::new());
    spec.fill("terminationGracePeriodSeconds", 30);
    // One setting under two names; the newer name wins.
    if let Some(account) = spec.get("serviceAccountName").or(spec.get("serviceAccount")).cloned() {
        spec.set(&["serviceAccount"], account.clone());
        spec.set(&["serviceAccountName"], account);
    }
    for list in ["containers", "initContainers", "ephemeralContainers"] {
        spec.each(list, container);
    }
    spec.each("volumes", volume);
}

fn container(container: &mut Place) {
    match pull_policy(container.text(&["image"])) {
        ALWAYS => container.derive("imagePullPolicy", ALWAYS),
        usual => container.fill("imagePullPolicy", usual),
    }
    container.fill("terminationMessagePath", "/dev/termination-log");
    container.fill("terminationMessagePolicy", "File");
    container.each("ports", |port| port.fill("protocol", "TCP"));
    container.if_present("resources", |resources| {
        resources.if_present("limits", round_up);
        resources.if_present("requests", round_up);
    });
    container.each("env", |variable| variable.if_present("valueFrom", downward_reference));
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        container.if_present(name, probe);
    }
    container.if_present("lifecycle", |lifecycle| {
        lifecycle.if_present("postStart", handler);
        lifecycle.if_present("preStop", handler);
    });
}

/// No resource is handed out in less than thousandths.
fn round_up(amounts: &mut Place) {
    for amount in amounts.map_mut(&[]).values_mut().filter(|amount| amount.text(&[]).ends_with(['u', 'n'])) {
        if let Ok(exact) = amount.text(&[]).parse::<Quantity>() {
            *amount = Quantity::from_millis(exact.millis().into()).to_string().into();
        }
    }
}

/// An image is pulled each time if its tag, written or implied, is `latest`.
fn pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').map_or((image, false), |(name, _)| (name, true));
    let last_segment = name.rsplit('/').next().unwrap_or(name);
    let (repository, latest) = match last_segment.split_once(':') {
        Some((repository, tag)) => (repository, tag == "latest"),
        None => (last_segment, !digest),
    };
    let well_formed = repository.starts_with(char::is_alphanumeric)
        && repository.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-'));
    if latest && well_formed { ALWAYS } else { "IfNotPresent" }
}

fn probe(probe: &mut Place) {
    probe.fill("timeoutSeconds", 1);
    probe.fill("periodSeconds", 10);
    probe.fill("successThreshold", 1);
    probe.fill("failureThreshold", 3);
    probe.if_present("grpc", |grpc| grpc.fill("service", ""));
    handler(probe);
}

fn handler(handler: &mut Place) {
    handler.if_present("httpGet", |get| {
        get.fill("path", "/");
        get.fill("scheme", "HTTP");
    });
}

fn volume(volume: &mut Place) {
    if volume.as_object().is_some_and(|fields| fields.keys().all(|key| key == "name")) {
        volume.set(&["emptyDir"], Map::new());
    }
    for source in ["secret", "configMap", "downwardAPI", "projected"] {
        volume.if_present(source, |source| source.fill("defaultMode", FILE_MODE));
    }
    downward_files(volume);
    volume.if_present("projected", |projected| {
        projected.each("sources", |source| {
            downward_files(source);
            source.if_present("serviceAccountToken", |token| token.fill("expirationSeconds", 3600));
        });
    });
    volume.if_present("ephemeral", |ephemeral| {
        ephemeral.if_present("volumeClaimTemplate", |claim| claim.within("spec", storage::claim_spec));
    });
    storage::volume_source(volume);
}

fn downward_files(source: &mut Place) {
    source.if_present("downwardAPI", |downward| downward.each("items", downward_reference));
}

fn downward_reference(source: &mut Place) {
    source.if_present("fieldRef", |reference| reference.fill("apiVersion", "v1"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_latest_images_are_always_pulled() {
        for (image, policy) in [
            ("nginx", "Always"),
            ("nginx:latest", "Always"),
            ("registry:5000/team/nginx", "Always"),
            ("nginx:latest@sha256:abc", "Always"),
            ("nginx:1.27", "IfNotPresent"),
            ("nginx@sha256:abc", "IfNotPresent"),
            ("Not An Image", "IfNotPresent"),
            ("", "IfNotPresent"),
        ] {
            assert_eq!(pull_policy(image), policy, "{image}");
        }
    }

    #[test]
    fn a_pod_is_guaranteed_when_every_request_equals_its_limit() {
        for (resources, class) in [
            (json!({}), "BestEffort"),
            (json!({"limits": {"cpu": "1"}}), "Burstable"),
            (json!({"limits": {"cpu": "1", "memory": "1Gi"}}), "Guaranteed"),
            (json!({"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "500m"}}), "Burstable"),
        ] {
            let mut object = json!({"spec": {"containers": [{"resources": resources}]}});
            let mut trail = Default::default();
            let mut place = Place::new(&mut object, &mut trail);
            pod(&mut place);
            prepare_pod(&mut place, None);
            assert_eq!(object["status"]["qosClass"], class, "{resources}");
        }
    }
}
