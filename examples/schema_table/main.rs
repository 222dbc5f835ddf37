//! Writes the table of facts about Kubernetes' built-in kinds, from a real kube-apiserver.
//!
//! The running server's OpenAPI gives list types, merge keys and enums; its program file gives the rest. With
//! `kubectl` pointing at that server:
//!
//! ```text
//! cargo run --example schema_table -- "$(which kube-apiserver)" > kubernetes.table
//! mv kubernetes.table src/api/schema/
//! ```

mod go;

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use go::{Kind, Type};
use serde_json::{Map, Value};

/// The kinds to describe. The types that they contain come along.
const KINDS: &[(&str, &str)] = &[
    (
        "v1",
        "ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod PodTemplate \
         ReplicationController ResourceQuota Secret Service ServiceAccount",
    ),
    (
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
         ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "APIService"),
    ("apps/v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"),
    ("authentication.k8s.io/v1", "SelfSubjectReview TokenRequest TokenReview"),
    (
        "authorization.k8s.io/v1",
        "LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview",
    ),
    ("autoscaling/v1", "HorizontalPodAutoscaler Scale"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("batch/v1", "CronJob Job"),
    ("certificates.k8s.io/v1", "CertificateSigningRequest"),
    ("coordination.k8s.io/v1", "Lease"),
    ("discovery.k8s.io/v1", "EndpointSlice"),
    ("events.k8s.io/v1", "Event"),
    ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io/v1", "IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR"),
    ("node.k8s.io/v1", "RuntimeClass"),
    ("policy/v1", "PodDisruptionBudget"),
    ("rbac.authorization.k8s.io/v1", "ClusterRole ClusterRoleBinding Role RoleBinding"),
    ("resource.k8s.io/v1", "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice"),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    ("storage.k8s.io/v1", "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass"),
];

const META: &str = "io.k8s.apimachinery.pkg.apis.meta.v1";

struct Generator {
    /// OpenAPI's schemas, by name.
    published: Map<String, Value>,
    /// The apiVersion of each OpenAPI package.
    packages: BTreeMap<String, String>,
    /// Each type and field that keys a list somewhere.
    keys: BTreeSet<(String, String)>,
    /// The text of each type, by package and name.
    written: BTreeMap<String, BTreeMap<String, String>>,
}

fn main() -> Result<()> {
    let path = std::env::args().nth(1).context("usage: schema_table PATH-OF-KUBE-APISERVER")?;
    let program = go::Program::parse(std::fs::read(&path).with_context(|| format!("reading {path}"))?)?;
    let structs = program.structs()?;
    let (mut generator, kinds) = Generator::download()?;
    for name in kinds {
        generator.define(*structs.get(&name).with_context(|| format!("{path} has no {name}"))?)?;
    }
    let version = get("/version")?;
    let version = format!("{}.{}", text(&version["major"]), text(&version["minor"]));
    println!("# Kubernetes {version}. Written by examples/schema_table: do not edit. table.rs gives the format.");
    for (package, types) in &generator.written {
        println!("\npackage {} {package}", generator.packages[package]);
        types.values().for_each(|text| print!("{text}"));
    }
    Ok(())
}

impl Generator {
    /// Also returns the OpenAPI names of the kinds.
    fn download() -> Result<(Self, Vec<String>)> {
        let mut published = Map::new();
        let mut packages = BTreeMap::from([(META.to_owned(), "meta.k8s.io/v1".to_owned())]);
        let mut names = vec![format!("{META}.DeleteOptions")];
        for (api_version, kinds) in KINDS {
            let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
            let document =
                get(&format!("/openapi/v3/{}/{api_version}", if group.is_empty() { "api" } else { "apis" }))?;
            published.extend(document["components"]["schemas"].as_object().cloned().unwrap_or_default());
            for kind in kinds.split(' ') {
                let wanted = serde_json::json!([{"group": group, "version": version, "kind": kind}]);
                let found = published.iter().find(|(_, schema)| schema["x-kubernetes-group-version-kind"] == wanted);
                let (name, _) = found.with_context(|| format!("the server has no {kind} in {api_version}"))?;
                packages.insert(split(name).0.to_owned(), (*api_version).to_owned());
                names.push(name.clone());
            }
        }
        let properties = published.values().filter_map(|schema| schema["properties"].as_object()).flat_map(Map::values);
        let keys = properties
            .flat_map(|list| {
                let item = text(&list["items"]["allOf"][0]["$ref"]).trim_start_matches("#/components/schemas/");
                list_keys(list).into_iter().map(move |key| (item.to_owned(), key.to_owned()))
            })
            .collect();
        Ok((Self { published, packages, keys, written: BTreeMap::new() }, names))
    }

    fn define(&mut self, ty: Type) -> Result<()> {
        let full_name = ty.openapi_name().context("a struct has no name")?;
        let (package, name) = split(&full_name);
        let types = self.written.entry(package.to_owned()).or_default();
        if types.contains_key(name) {
            return Ok(());
        }
        // The placeholder ends the recursion of a type that contains itself.
        types.insert(name.to_owned(), String::new());

        let schema = self.published.get(&full_name).with_context(|| format!("{full_name} is not published"))?;
        let keyword = match (ty.fields().any(|field| field.name == "TypeMeta"), schema.get("type")) {
            (true, _) => "kind",
            (false, Some(_)) => "type",
            (false, None) => "union",
        };
        let atomic = if schema["x-kubernetes-map-type"] == "atomic" { " atomic" } else { "" };
        let mut lines = format!("{keyword} {name}{atomic}\n");
        self.write_fields(&full_name, ty, "", &mut lines)?;
        self.written.entry(package.to_owned()).or_default().insert(name.to_owned(), lines);
        Ok(())
    }

    /// `route` holds the protobuf numbers of the inlined structs between `owner` and `ty`.
    fn write_fields(&mut self, owner: &str, ty: Type, route: &str, lines: &mut String) -> Result<()> {
        for field in ty.fields().filter(|field| field.name != "TypeMeta") {
            let number =
                *field.tag("protobuf").get(1).with_context(|| format!("{owner}.{} has no number", field.name))?;
            let json = field.tag("json");
            let name = json.first().copied().unwrap_or(field.name);
            if name.is_empty() {
                self.write_fields(owner, field.ty, &format!("{route}{number}."), lines)?;
                continue;
            }
            let mut words = vec![name.to_owned(), format!("{route}{number}"), self.spell(field.ty, split(owner).0)?];
            words.extend((!json.contains(&"omitempty")).then(|| "always".to_owned()));
            words.extend(json.contains(&"omitzero").then(|| "omitzero".to_owned()));
            words.extend(self.published_facts(owner, name));
            *lines += &format!("  {}\n", words.join(" "));
        }
        Ok(())
    }

    /// How a field in `package` writes this type.
    fn spell(&mut self, ty: Type, package: &str) -> Result<String> {
        Ok(match ty.kind() {
            Kind::Basic(name) => name.to_owned(),
            Kind::Pointer(target) => format!("*{}", self.spell(target, package)?),
            Kind::Slice(item) if matches!(item.kind(), Kind::Basic("byte")) => "bytes".to_owned(),
            Kind::Slice(item) => format!("[]{}", self.spell(item, package)?),
            Kind::Map(value) => format!("{{}}{}", self.spell(value, package)?),
            Kind::Other => bail!("a field in {package} has a type that JSON cannot hold"),
            Kind::Struct => match split(&ty.openapi_name().context("a struct has no name")?) {
                (_, name @ ("Quantity" | "Time" | "MicroTime" | "IntOrString")) => name.to_lowercase(),
                (_, "RawExtension" | "FieldsV1" | "JSON") => "raw".to_owned(),
                (home, name) => {
                    self.define(ty)?;
                    let api_version = self.packages.get(home).with_context(|| format!("add {home} to KINDS"))?;
                    if home == package { name.to_owned() } else { format!("{api_version}.{name}") }
                }
            },
        })
    }

    fn published_facts(&self, owner: &str, name: &str) -> Vec<String> {
        let schema = &self.published[owner];
        let property = &schema["properties"][name];
        let mut facts = Vec::new();
        facts.extend(texts(&schema["required"]).contains(&name).then(|| "required".to_owned()));
        facts.extend(property["x-kubernetes-map-type"].as_str().map(str::to_owned));

        let strategy = text(&property["x-kubernetes-patch-strategy"]);
        let keys = list_keys(property);
        match text(&property["x-kubernetes-list-type"]) {
            _ if !keys.is_empty() => facts.push(format!("keys={}", keys.join(","))),
            "set" => facts.push("set".to_owned()),
            "" if strategy == "merge" => facts.push("set".to_owned()),
            _ => {}
        }
        facts.extend(strategy.split_terminator(',').map(
            |word| match property["x-kubernetes-patch-merge-key"].as_str() {
                Some(key) if word == "merge" => format!("merge={key}"),
                _ => word.to_owned(),
            },
        ));

        // A zero default only restates the Go type, except where it completes a list's key.
        let is_key = self.keys.contains(&(owner.to_owned(), name.to_owned()));
        let telling = |value: &&Value| is_key || !["{}", "\"\"", "0", "false"].contains(&value.to_string().as_str());
        let keywords = [("default", property.get("default").filter(telling)), ("enum", property.get("enum"))];
        let keywords: Map<_, _> =
            keywords.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.clone()))).collect();
        facts.extend((!keywords.is_empty()).then(|| Value::Object(keywords).to_string()));
        facts
    }
}

/// The keys that server-side apply uses: those declared, or for a list that declares no type, its merge key.
fn list_keys(list: &Value) -> Vec<&str> {
    match list.get("x-kubernetes-list-type") {
        Some(_) => texts(&list["x-kubernetes-list-map-keys"]),
        None => list["x-kubernetes-patch-merge-key"].as_str().into_iter().collect(),
    }
}

fn get(path: &str) -> Result<Value> {
    let output = Command::new("kubectl").args(["get", "--raw", path]).output().context("running kubectl")?;
    ensure!(output.status.success(), "kubectl get --raw {path}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn texts(list: &Value) -> Vec<&str> {
    list.as_array().into_iter().flatten().map(text).collect()
}
