//! A member with the oldest Kubernetes that flotilla supports.

use super::*;

#[test]
fn the_oldest_member_takes_every_default_and_says_which_field_it_lacks() {
    let (member, s) = (Member::oldest(), Scene { members: Members::lease(), hub: Hub::start(), ns: unique("shop") });
    s.hub.create(&namespace(&s.ns));
    s.hub.join(&member);
    let (web, service, once) = (s.deployment("web", 1), s.service("web"), job(&s, "once", json!({})));
    let db = merged(s.deployment("db", 1), json!({"kind": "StatefulSet"}));
    s.propagate(&[&web, &service, &once, &db], json!({}));
    arrives(&s.hub, &once, |job| condition(job, "Complete")["status"] == "True");
    for workload in [&web, &db] {
        arrives(&s.hub, workload, |workload| workload["status"]["readyReplicas"] == 1);
    }
    arrives(&member, &service, |_| true);
    eventually("nothing differs", || s.hub.flotilla(&["diff", "-n", &s.ns]).success);

    // The field came with 1.30.
    s.hub.patch(&path_of(&service), &json!({"spec": {"trafficDistribution": "PreferClose"}}));
    let refusal = "trafficDistribution: field not declared in schema. The member runs Kubernetes v1.29";
    arrives(&s.hub, &s.binding(&service), |binding| binding.to_string().contains(refusal));
    s.hub.patch(&path_of(&service), &json!({"spec": {"trafficDistribution": null}}));
    arrives(&s.hub, &s.binding(&service), |binding| condition(binding, "FullyApplied")["status"] == "True");

    let direct =
        flotilla_client::Client::new(flotilla_client::load_config(Some(&member.kubeconfig), None).unwrap()).unwrap();
    let requests = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
    let counted = requests.clone();
    let client = flotilla_client::Client::from_fn(move |request| {
        counted.lock().push(request.uri().to_string());
        let direct = direct.clone();
        async move { direct.send(request).await }
    });
    let apis = block_on(flotilla_agent::Apis::default().refreshed(&client)).unwrap().unwrap();
    assert!(apis.find("batch/v1", "Job").is_some());
    assert_eq!(*requests.lock(), ["/api", "/apis"], "it was asked group by group");
}
