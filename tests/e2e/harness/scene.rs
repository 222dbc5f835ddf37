//! A hub with both real members joined and a namespace on all three, and the objects that tests send through it.

use serde_json::{Value, json};

use super::{Api, Backend, Hub, Members, eventually, path_of, unique};

pub const CLUSTERS: &str = "/apis/cluster.karmada.io/v1alpha1/clusters";

pub struct Scene {
    pub hub: Hub,
    pub members: Members,
    pub ns: String,
}

impl Scene {
    pub fn new(backend: Backend) -> Self {
        Self::with_flags(backend, &[])
    }

    pub fn with_flags(backend: Backend, flags: &[&str]) -> Self {
        Self::of(Members::lease(), backend, flags)
    }

    /// Its members have reported their room, and all of it is free.
    pub fn on_empty_nodes(flags: &[&str]) -> Self {
        let scene = Self::of(Members::lease_empty(), Backend::Embedded, flags);
        for member in scene.members.iter() {
            let nodes = || Some(scene.hub.get(&format!("{CLUSTERS}/{}", member.name))?["status"]["nodeSummary"].take());
            eventually("the cluster reports its nodes", || nodes() == Some(json!({"totalNum": 2, "readyNum": 2})));
        }
        scene
    }

    fn of(members: Members, backend: Backend, flags: &[&str]) -> Self {
        let scene = Self { hub: Hub::start_with(backend, flags), members, ns: unique("shop") };
        let namespace = scene.hub.create(&namespace(&scene.ns));
        for member in scene.members.iter() {
            scene.hub.join(member);
            arrives(member, &namespace, |_| true);
        }
        scene
    }

    /// An object in the scene's namespace, with the members of `fields` beside its metadata.
    pub fn object(&self, api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
        let head = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": self.ns}});
        merged(head, fields)
    }

    pub fn deployment(&self, name: &str, replicas: i32) -> Value {
        let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "nginx:1.27"}]}});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod});
        self.object("apps/v1", "Deployment", name, json!({"spec": spec}))
    }

    pub fn service(&self, name: &str) -> Value {
        self.object("v1", "Service", name, json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}))
    }

    pub fn config_map(&self, name: &str) -> Value {
        self.object("v1", "ConfigMap", name, json!({"data": {"a": "1"}}))
    }

    /// A policy that selects `templates` by name. `terms` go into its spec; by default it places everywhere.
    pub fn policy(&self, name: &str, templates: &[&Value], terms: Value) -> Value {
        let select = |one: &&Value| json!({"apiVersion": one["apiVersion"], "kind": one["kind"], "name": one["metadata"]["name"]});
        let spec = json!({"resourceSelectors": templates.iter().map(select).collect::<Vec<_>>(), "placement": {}});
        self.object("policy.karmada.io/v1alpha1", "PropagationPolicy", name, json!({"spec": merged(spec, terms)}))
    }

    /// Creates the templates on the hub, and then their policy, which it returns.
    pub fn propagate(&self, templates: &[&Value], terms: Value) -> Value {
        templates.iter().for_each(|template| drop(self.hub.create(template)));
        self.hub.create(&self.policy(&unique("p"), templates, terms))
    }

    /// The binding of a template, to be looked up by its path.
    pub fn binding(&self, template: &Value) -> Value {
        let name = format!("{}-{}", template["metadata"]["name"].as_str().unwrap(), template["kind"].as_str().unwrap());
        self.object("work.karmada.io/v1alpha2", "ResourceBinding", &name.to_lowercase(), json!({}))
    }

    /// Waits until the members' copies have these replicas; `None` is no copy.
    #[track_caller]
    pub fn replicas_become(&self, template: &Value, wanted: [Option<i64>; 2]) {
        eventually(&format!("the members run {wanted:?} replicas"), || {
            let found = [0, 1].map(|index| self.members[index].get(&path_of(template))?["spec"]["replicas"].as_i64());
            if found == wanted { Ok(()) } else { Err(found) }
        });
    }

    /// With a quota of no pods, a member takes a Deployment and never makes it healthy. Returns the quota's path.
    pub fn forbid_pods(&self, member: &Api) -> String {
        let none = json!({"pods": "0"});
        let quota =
            path_of(&member.create(&self.object("v1", "ResourceQuota", "none", json!({"spec": {"hard": none}}))));
        // The members run no quota controller.
        member.patch(&format!("{quota}/status"), &json!({"status": {"hard": none, "used": none}}));
        quota
    }

    pub fn kubectl(&self, args: &[&str]) -> super::Output {
        self.hub.kubectl(&[&["-n", &self.ns], args].concat())
    }
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A CustomResourceDefinition of the namespaced kind `Thing`, with this schema for its `spec`.
pub fn definition(group: &str, spec: Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("things.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

#[track_caller]
pub fn establish(api: &Api, definition: &Value) {
    arrives(api, &api.create(definition), |it| condition(it, "Established")["status"] == "True");
}

/// `base` after a JSON merge patch.
pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Policy terms that place on these clusters.
pub fn on(clusters: &[&str]) -> Value {
    json!({"placement": {"clusterAffinity": {"clusterNames": clusters}}})
}

/// Policy terms that divide replicas between the two members.
pub fn weighted(weights: [i64; 2]) -> Value {
    let list =
        [1, 2].map(|n| json!({"targetCluster": {"clusterNames": [format!("cluster-{n}")]}, "weight": weights[n - 1]}));
    json!({"placement": {"replicaScheduling": {
        "replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted", "weightPreference": {"staticWeightList": list},
    }}})
}

/// Waits until `api` has an object at the path of `like` that passes `check`, and returns it.
#[track_caller]
pub fn arrives(api: &Api, like: &Value, check: impl Fn(&Value) -> bool) -> Value {
    let path = path_of(like);
    eventually(&format!("{path} is as expected"), || match api.get(&path) {
        Some(found) if check(&found) => Ok(found),
        found => Err(found.map(|found| found.to_string())),
    })
}

#[track_caller]
pub fn leaves(api: &Api, like: &Value) {
    let path = path_of(like);
    eventually(&format!("{path} is gone"), || api.get(&path).is_none());
}

/// The condition of one type in an object's status, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.into_iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}
