//! A system that has converged writes nothing.

use serde_json::json;

use super::custom_kinds::{customization, define_pools, pool, report};
use super::*;
use crate::harness::{Backend, unique};

pub fn one_of_each_kind(s: &Scene) -> Vec<Value> {
    let mut all = Vec::from(
        ["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"].map(|kind| workload(s, kind, &kind.to_lowercase())),
    );
    let once = job(s, "once", json!({}));
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "deployment"}}});
    all.extend([
        s.object(
            "batch/v1",
            "CronJob",
            "yearly",
            json!({"spec": {"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": {"spec": once["spec"]}}}),
        ),
        s.object("v1", "Pod", "solo", json!({"spec": all[0]["spec"]["template"]["spec"]})),
        merged(s.service("web"), json!({"spec": {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}})),
        s.object("networking.k8s.io/v1", "Ingress", "web", json!({"spec": {"defaultBackend": backend}})),
        s.object("policy/v1", "PodDisruptionBudget", "web", json!({"spec": budget})),
        s.object("v1", "ServiceAccount", "robot", json!({"imagePullSecrets": [{"name": "hub"}]})),
        autoscaler(s, &all[0], 3),
        token(s, "key", "default"),
        claim(s, "data"),
        s.config_map("conf"),
        once,
    ]);
    all
}

#[test]
fn every_kind_converges_and_then_nothing_is_written_even_after_a_restart() {
    let mut s = Scene::new(Backend::Embedded);
    let group = define_pools(&s);
    let script = "function InterpretHealth(pool) return pool.status ~= nil end";
    s.hub.create(&customization("health", &group, json!({"healthInterpretation": {"luaScript": script}})));
    let (mut templates, pool) = (one_of_each_kind(&s), pool(&s, &group, 2));
    templates.push(pool.clone());
    s.hub.create(&overriding(&s, "o", &templates[0], "cluster-2", plaintext("add", "/spec/minReadySeconds", 0)));
    s.propagate(&Vec::from_iter(&templates), json!({"propagateDeps": true}));
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/data"}, "storageClassName": "own"});
    let volume =
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": unique("disk")}, "spec": spec});
    s.hub.create(&volume);
    let cluster_wide = json!({"kind": "ClusterPropagationPolicy", "metadata": {"namespace": null}});
    s.hub.create(&merged(s.policy("disk", &[&volume], json!({})), cluster_wide));

    templates.iter().for_each(|template| drop(fully_applied(&s, template)));
    s.members.iter().for_each(|member| report(member, &pool, true));
    s.members[0].patch(&path_of(&templates[9]), &json!({"imagePullSecrets": [{"name": "hub"}, {"name": "member"}]}));
    arrives(&s.members[1], &volume, |_| true);
    arrives(&s.hub, &templates[0], is_rolled_out);
    arrives(&s.hub, &templates[10], |scaler| condition(scaler, "ScalingActive")["status"] == "False");
    arrives(&s.hub, &templates[14], |once| condition(once, "Complete")["status"] == "True");
    templates.push(volume);
    for member in s.members.iter() {
        eventually("the Cluster has counted its pods", || {
            let running = member.get("/api/v1/pods?fieldSelector=status.phase=Running")?["items"].as_array()?.len();
            let cluster = s.hub.get(&format!("{CLUSTERS}/{}", member.name))?;
            (cluster["status"]["resourceSummary"]["allocated"]["pods"].as_str()?.parse() == Ok(running)).then_some(())
        });
    }

    // The hub's revision counts every write to it. A member's also counts its own, so there it is the copies' versions.
    let writes = |s: &Scene| {
        let version = |api: &Api, path: &str| api.get(path).unwrap()["metadata"]["resourceVersion"].take();
        let copies = [0, 1].map(|n| Vec::from_iter(templates.iter().map(|one| version(&s.members[n], &path_of(one)))));
        (
            version(&s.hub, "/api/v1/namespaces"),
            [1, 2].map(|n| version(&s.hub, &format!("{CLUSTERS}/cluster-{n}"))),
            copies,
            [0, 1].map(|n| applies(&s.members[n])),
        )
    };
    let mut last = (writes(&s), std::time::Instant::now());
    eventually("nothing has been written for two seconds", || {
        let now = writes(&s);
        if now != last.0 {
            last = (now, std::time::Instant::now());
        }
        last.1.elapsed().as_secs() >= 2
    });
    s.hub.restart();
    for _ in 0..3 {
        s.hub.holds("nothing is written", || {
            Some(writes(&s))
                .filter(|now| *now != last.0)
                .map_or(Ok(()), |now| Err(format!("{:?} became {now:?}", last.0)))
        });
    }
    // The new process was at work all along.
    s.members[0].patch(&path_of(&templates[13]), &json!({"data": {"a": "drifted"}}));
    arrives(&s.members[0], &templates[13], |conf| conf["data"]["a"] == "1");
}
