//! Edits in a member, defaults, adoption, refusals and warnings.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

const MAIN: &str = "/spec/template/spec/containers/0";

#[test]
fn an_edit_that_cannot_be_merged_is_undone_and_the_members_other_additions_stay() {
    let s = Scene::new(Backend::Embedded);
    let service = merged(s.service("web"), json!({"spec": {"ports": [{"name": "http", "port": 80}]}}));
    let mut web = s.deployment("web", 0);
    let pod = &mut web["spec"]["template"]["spec"];
    pod["containers"][0]["env"] = json!([{"name": "MODE", "value": "a"}]);
    pod["containers"][0]["livenessProbe"] = json!({"tcpSocket": {"port": 80}});
    pod["volumes"] = json!([{"name": "conf", "configMap": {"name": "conf"}}]);
    s.propagate(&[&service, &web], on(&["cluster-1"]));
    let member = &s.members[0];
    let address = arrives(member, &service, |_| true)["spec"]["clusterIP"].take();
    arrives(member, &web, |_| true);
    edit(member, &service, "mesh", set("/spec/ports/-", json!({"name": "metrics", "port": 90})));
    edit(member, &web, "mesh", set("/spec/template/spec/containers/-", json!({"name": "mesh", "image": "mesh:1"})));
    let before = member.get(&path_of(&web)).unwrap()["spec"].take();

    edit(member, &service, "someone", set("/spec/ports/0/port", 81));
    let ports = |copy: &Value| {
        copy["spec"]["ports"].as_array().unwrap().iter().map(|it| it["port"].as_i64().unwrap()).sum::<i64>()
    };
    assert_eq!(arrives(member, &service, |copy| ports(copy) == 80 + 90)["spec"]["clusterIP"], address);
    for (path, value) in [
        (format!("{MAIN}/env/0"), json!({"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})),
        (format!("{MAIN}/livenessProbe"), json!({"httpGet": {"port": 80}})),
        ("/spec/template/spec/volumes/0".into(), json!({"name": "conf", "emptyDir": {}})),
    ] {
        edit(member, &web, "someone", json!([{"op": "replace", "path": path, "value": value}]));
        arrives(member, &web, |copy| copy["spec"] == before);
    }

    // The member's own default for rollingUpdate is in the way of this one.
    s.hub.patch(&path_of(&web), &json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}));
    arrives(member, &web, |copy| copy["spec"]["strategy"] == json!({"type": "Recreate"}));
    edit(&s.hub, &web, "someone", json!([{"op": "remove", "path": format!("{MAIN}/env")}]));
    let containers = released(&s, &web)["spec"]["template"]["spec"]["containers"].take();
    assert_eq!((&containers[0]["env"], &containers[1]["name"]), (&Value::Null, &json!("mesh")));
}

#[test]
fn a_default_is_the_members_unless_the_user_wrote_it() {
    let s = Scene::new(Backend::Embedded);
    let [left_out, written] = [("left-out", json!({})), ("written", json!({"suspend": false}))]
        .map(|(name, spec)| job(&s, name, merged(spec, json!({"parallelism": 0}))));
    s.propagate(&[&left_out, &written], json!({}));
    let member = &s.members[0];
    for job in [&left_out, &written] {
        arrives(member, job, |_| true);
        edit(member, job, "queue", set("/spec/suspend", true));
    }
    arrives(member, &written, |copy| copy["spec"]["suspend"] == false);
    assert_eq!(released(&s, &left_out)["spec"]["suspend"], true);
    eventually("that is no drift", || s.hub.flotilla(&["diff", "-n", &s.ns]).success);

    s.hub.apply(&merged(left_out.clone(), json!({"spec": {"suspend": false}})).to_string());
    arrives(member, &left_out, |copy| copy["spec"]["suspend"] == false);
}

#[test]
fn a_custom_resources_default_is_the_members_too() {
    let s = Scene::new(Backend::Embedded);
    let group = format!("{}.example.com", unique("g"));
    let mode = |default: &str| json!({"type": "string", "default": default});
    let tls = json!({"type": "object", "default": {}, "properties": {"mode": mode("hub")}});
    let [on_hub, older] = [json!({"mode": mode("hub"), "tls": tls}), json!({"mode": mode("member")})]
        .map(|fields| definition(&group, json!({"type": "object", "properties": fields})));
    establish(&s.hub, &on_hub);
    establish(&s.members[0], &older);
    let [left_out, written] = [("left-out", json!({})), ("written", json!({"mode": "hub"}))]
        .map(|(name, spec)| s.object(&format!("{group}/v1"), "Thing", name, json!({"spec": spec})));
    s.propagate(&[&left_out, &written], on(&["cluster-1"]));
    for (thing, mode) in [(&left_out, "member"), (&written, "hub")] {
        assert_eq!(released(&s, thing)["spec"], json!({"mode": mode}));
    }
    s.members[0].delete(&path_of(&older));
}

#[test]
fn adoption_keeps_what_was_injected_and_takes_over_what_was_deployed() {
    let s = Scene::new(Backend::Embedded);
    let (member, bundle) = (&s.members[0], BASE64_STANDARD.encode(std::fs::read(Pki::generate().ca).unwrap()));
    for terms in [json!({"conflictResolution": "Overwrite"}), json!({"adoptIfIdentical": true})] {
        let (hooks, web) = (webhook_configuration(json!({})), s.deployment(&unique("web"), 0));
        let spared = json!({"matchLabels": {"system": "false"}});
        for object in [&hooks, &web] {
            member.create(object);
            s.hub.create(object);
        }
        edit(member, &hooks, "ca-injector", set("/webhooks/0/clientConfig/caBundle", &*bundle));
        edit(member, &hooks, "cloud", set("/webhooks/0/namespaceSelector", spared.clone()));
        edit(member, &web, "mesh", set("/spec/template/spec/containers/-", json!({"name": "mesh", "image": "mesh:1"})));
        s.hub.create(&cluster_policy(&s, &[&hooks, &web], terms));

        let hook = released_once_adopted(&s, &hooks)["webhooks"][0].take();
        assert_eq!((&hook["clientConfig"]["caBundle"], &hook["namespaceSelector"]), (&json!(bundle), &spared));
        assert_eq!(released_once_adopted(&s, &web)["spec"]["template"]["spec"]["containers"][1]["name"], "mesh");
    }
    eventually("nothing differs", || s.hub.flotilla(&["diff", "-A"]).success);
}

fn released_once_adopted(s: &Scene, template: &Value) -> Value {
    arrives(&s.members[0], template, |copy| copy["metadata"]["labels"]["karmada.io/managed"] == "true");
    released(s, template)
}

#[test]
fn a_refused_service_arrives_once_its_node_port_is_free() {
    let s = Scene::new(Backend::Embedded);
    let with_port = |name| {
        merged(s.service(name), json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30017}]}}))
    };
    let (old, new) = (s.members[0].create(&with_port("old")), with_port("new"));
    s.propagate(&[&new], on(&["cluster-1"]));
    arrives(&s.hub, &s.binding(&new), |binding| binding.to_string().contains("already allocated"));
    s.members[0].delete(&path_of(&old));
    arrives(&s.members[0], &new, |_| true);
    s.hub.delete(&path_of(&new));
    leaves(&s.members[0], &new);
}

#[test]
fn a_members_warning_shows_on_the_hub_until_its_cause_is_gone() {
    let s = Scene::new(Backend::Embedded);
    let labels = json!({"pod-security.kubernetes.io/warn": "baseline"});
    s.members[0].patch(&path_of(&namespace(&s.ns)), &json!({"metadata": {"labels": labels}}));
    let on_host = |is_on: bool| json!({"spec": {"template": {"spec": {"hostPID": is_on}}}});
    let web = merged(s.deployment("web", 0), on_host(true));
    s.propagate(&[&web], json!({}));
    let binding = arrives(&s.hub, &s.binding(&web), |binding| condition(binding, "Warned")["status"] == "True");
    let message = condition(&binding, "Warned")["message"].as_str().unwrap();
    assert!(message.starts_with("cluster cluster-1: would violate PodSecurity \"baseline:latest\""), "{message}");
    eventually("it is an event", || s.kubectl(&["describe", "deployment/web"]).ok().contains("MemberWarning"));
    s.hub.patch(&path_of(&web), &on_host(false));
    arrives(&s.hub, &s.binding(&web), |binding| condition(binding, "Warned").is_null());
}
