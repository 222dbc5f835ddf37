//! One container: its image, ports, environment, mounts, probes and privileges.

use std::collections::HashSet;

use super::field::Field;
use super::resources;
use super::syntax::{
    CONFIG_KEY, DNS_LABEL, HEADER_NAME, PORT_NAME, PROTOCOLS, RELATIVE_PATH, SUBDOMAIN, VARIABLE_NAME,
};

pub(super) const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
pub(super) const MAX_ID: i64 = i32::MAX as i64;

/// `volumes` holds the names that it may mount.
pub(super) fn check(container: Field, volumes: &HashSet<&str>) {
    container.get("name").required(DNS_LABEL);
    container.get("image").require();
    container.get("imagePullPolicy").one_of(&["Always", "IfNotPresent", "Never"]);
    container.get("terminationMessagePolicy").one_of(&["File", "FallbackToLogsOnError"]);
    ports(container.get("ports"));
    container.get("env").items().for_each(variable);
    container.get("envFrom").items().for_each(|source| variables_from(container.get("envFrom"), source));
    mounts(container.get("volumeMounts"), volumes);
    resources::requirements(container.get("resources"));
    if let Some(context) = container.get("securityContext").present() {
        privileges(context);
    }
}

fn ports(ports: Field) {
    let mut names = HashSet::new();
    for port in ports.items() {
        if let Some(name) = port.get("name").present().filter(|name| name.passes(|name| name.matches(PORT_NAME))) {
            name.unique(&mut names, name.text());
        }
        match port.get("containerPort") {
            number if number.number() == 0 => number.missing(""),
            number => port_number(number),
        }
        port_number(port.get("hostPort"));
        port.get("protocol").one_of(PROTOCOLS);
    }
}

pub(super) fn port_number(port: Field) {
    port.between(1, 65535);
}

pub(super) fn port_number_or_name(port: Field) {
    if port.value.is_string() { port.matches(PORT_NAME) } else { port_number(port) }
}

fn variable(variable: Field) {
    variable.get("name").required(VARIABLE_NAME);
    let Some(source) = variable.get("valueFrom").present() else { return };
    // The faults below quote the source, never the value, which may be a password.
    match source.entries().count() {
        0 => source.invalid("must specify one of: `fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`"),
        _ if variable.get("value").is_set() => source.invalid("may not be specified when `value` is not empty"),
        1 => {}
        _ => source.invalid("may not have more than one field specified at a time"),
    }
    for reference in ["configMapKeyRef", "secretKeyRef"].into_iter().filter_map(|name| source.get(name).present()) {
        reference.get("name").matches(SUBDOMAIN);
        reference.get("key").required(CONFIG_KEY);
    }
    let fields = [
        "spec.nodeName",
        "spec.serviceAccountName",
        "status.hostIP",
        "status.hostIPs",
        "status.podIP",
        "status.podIPs",
    ];
    downward_references(source, &fields);
}

/// The pod's own fields and resources that a variable or a file may show. `fields` are those allowed only here.
pub(super) fn downward_references(source: Field, fields: &[&str]) {
    if let Some(reference) = source.get("fieldRef").present() {
        let path = reference.get("fieldPath");
        let is_entry =
            |map| path.text().strip_prefix(map).is_some_and(|rest| rest.starts_with("['") && rest.ends_with("']"));
        let always = ["metadata.name", "metadata.namespace", "metadata.uid"];
        if path.require()
            && !is_entry("metadata.labels")
            && !is_entry("metadata.annotations")
            && !always.contains(&path.text())
        {
            path.among(&[&always, fields].concat());
        }
    }
    if let Some(reference) = source.get("resourceFieldRef").present() {
        let resource = reference.get("resource");
        if !resource.text().contains(".hugepages-") {
            resource.required_one_of(&[
                "limits.cpu",
                "limits.ephemeral-storage",
                "limits.memory",
                "requests.cpu",
                "requests.ephemeral-storage",
                "requests.memory",
            ]);
        }
    }
}

fn variables_from(list: Field, source: Field) {
    source.get("prefix").optional(VARIABLE_NAME);
    let references = ["configMapRef", "secretRef"].into_iter().filter_map(|name| source.get(name).present());
    if references.inspect(|reference| reference.get("name").required(SUBDOMAIN)).count() != 1 {
        list.invalid("each item must specify exactly one of `configMapRef` and `secretRef`");
    }
}

fn mounts(mounts: Field, volumes: &HashSet<&str>) {
    let mut paths = HashSet::new();
    for mount in mounts.items() {
        let (name, path) = (mount.get("name"), mount.get("mountPath"));
        name.require();
        if !volumes.contains(name.text()) {
            name.not_found();
        }
        if path.require() && !paths.insert(path.text()) {
            path.invalid("must be unique");
        }
        for name in ["subPath", "subPathExpr"] {
            mounts.alias(name, mount.get(name).value).optional(RELATIVE_PATH);
        }
        if mount.get("subPath").is_set() && mount.get("subPathExpr").is_set() {
            mount.get("subPathExpr").invalid("subPathExpr and subPath are mutually exclusive");
        }
        mounts.alias("mountPropagation", mount.get("mountPropagation").value).one_of(&[
            "Bidirectional",
            "HostToContainer",
            "None",
        ]);
    }
}

/// The probes and hooks of a container that keeps running.
pub(super) fn probes_and_hooks(container: Field) {
    for (name, probe) in PROBES.into_iter().filter_map(|name| Some((name, container.get(name).present()?))) {
        handler(probe, &["exec", "httpGet", "tcpSocket", "grpc"]);
        for timing in ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"]
        {
            probe.get(timing).at_least(0);
        }
        probe.get("terminationGracePeriodSeconds").at_least(1);
        if name != "readinessProbe" && probe.get("successThreshold").number() != 1 {
            probe.get("successThreshold").invalid("must be 1");
        }
    }
    for hook in ["postStart", "preStop"].into_iter().filter_map(|name| container.get("lifecycle").get(name).present()) {
        handler(hook, &["exec", "httpGet", "tcpSocket", "sleep"]);
    }
}

fn handler(handler: Field, kinds: &[&str]) {
    let mut actions = kinds.iter().filter_map(|kind| Some((*kind, handler.get(kind).present()?)));
    match actions.next() {
        None => handler.missing("must specify a handler type"),
        Some(("exec", exec)) => _ = exec.get("command").require(),
        Some(("sleep", sleep)) => sleep.showing(sleep.get("seconds").value).at_least(0),
        Some((_, request)) => {
            port_number_or_name(request.get("port"));
            request.get("scheme").one_of(&["HTTP", "HTTPS"]);
            let headers = request.get("httpHeaders");
            headers.items().for_each(|header| headers.text_matches(header.get("name").text(), HEADER_NAME));
        }
    }
    actions.for_each(|(_, action)| action.forbidden("may not specify more than 1 handler type"));
}

fn privileges(context: Field) {
    identity_and_profiles(context);
    let is_admin = context.get("capabilities").get("add").items().any(|capability| capability.is("CAP_SYS_ADMIN"));
    if context.get("allowPrivilegeEscalation").value == false && (context.get("privileged").is_true() || is_admin) {
        context.invalid("cannot set `allowPrivilegeEscalation` to false together with `privileged` or CAP_SYS_ADMIN");
    }
}

/// What the security contexts of a pod and of a container have in common.
pub(super) fn identity_and_profiles(context: Field) {
    context.get("runAsUser").between(0, MAX_ID);
    context.get("runAsGroup").between(0, MAX_ID);
    for profile in ["seccompProfile", "appArmorProfile"].into_iter().filter_map(|name| context.get(name).present()) {
        profile.get("type").required_one_of(&["Localhost", "RuntimeDefault", "Unconfined"]);
        match (profile.get("type").is("Localhost"), profile.get("localhostProfile")) {
            (true, file) if !file.is_set() => file.missing("must be set when the type is Localhost"),
            (false, file) if file.is_set() => file.invalid("can only be set when the type is Localhost"),
            _ => {}
        }
    }
}
