//! What no policy claims, a policy for everything, and a Job that runs once.

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[test]
fn what_goes_nowhere_is_told_at_once_and_listed_until_a_policy_for_everything_takes_it() {
    let s = Scene::new(Backend::Embedded);
    let (dev, reader) = (team(&s, "edit"), team(&s, "view"));
    let warnings = |object: &Value| {
        let applied = dev.kubectl_with_input(&["apply", "-f", "-"], &object.to_string());
        assert!(applied.success, "{}", applied.stderr);
        applied.stderr
    };
    let deny = s.object("networking.k8s.io/v1", "NetworkPolicy", "deny", json!({"spec": {"podSelector": {}}}));
    let (web, key) = (s.deployment("web", 1), s.object("v1", "Secret", "key", json!({})));
    assert!(warnings(&deny).contains(&format!("no policy claims NetworkPolicy {}/deny", s.ns)));
    let detached = s.policy("prefixed", &[&s.deployment("old-name", 1)], json!({"propagateDeps": true}));
    assert!(warnings(&detached).contains(r#"[0] matches nothing: there is no Deployment named "old-name""#));
    assert_eq!(warnings(&key), "", "a workload may bring it");
    warnings(&s.policy("web", &[&web], json!({})));
    assert_eq!(warnings(&web), "");
    arrives(&s.hub, &s.binding(&web), |_| true);

    let unclaimed = |user: &Api| words(flotilla_as(user, &["get", "unclaimed", "-o", "name"]).ok());
    assert_eq!(unclaimed(&dev), "networkpolicy/deny propagationpolicy/prefixed secret/key");
    assert_eq!(unclaimed(&reader), "networkpolicy/deny propagationpolicy/prefixed");
    assert!(words(reader.kubectl(&["describe", "deploy,networkpolicy"]).ok()).contains("ApplyPolicySucceed"));
    assert!(reader.kubectl(&["events", "--for", "networkpolicy/deny"]).ok().contains("NoPolicy"));
    assert!(s.hub.flotilla(&["get", "unclaimed", "-n", "typo"]).err().contains("no namespace"));
    let metrics = s.hub.send("GET", "/metrics", "", "").text;
    assert!(
        metrics.contains("flotilla_unclaimed_templates 2\n") && metrics.contains("flotilla_idle_selectors 1\n"),
        "{metrics}"
    );

    // The team may not write roles, and people's rights on the hub are not for the members.
    let role = s.hub.create(&s.object(RBAC, "Role", "reader", json!({})));
    s.kubectl(&["create", "rolebinding", "jane", "--clusterrole=admin", "--user=jane"]).ok();
    let planned = directory(&[("all.json", &everything(&s).to_string())]);
    assert!(flotilla_as(&dev, &["plan", "-f", planned.to_str().unwrap()]).ok().contains("NetworkPolicy"));
    assert_eq!(warnings(&everything(&s)), "");
    dev.patch(&path_of(&everything(&s)), &json!({"metadata": {"annotations": {"flotilla.io/sendable": null}}}));
    [&deny, &key].into_iter().for_each(|template| drop(arrives(&s.members[1], template, |_| true)));
    let bindings = || words(s.kubectl(&["get", "rb", "-o", "jsonpath={.items[*].metadata.name}"]).ok());
    s.hub.holds("nothing else travels", || bindings() == "deny-networkpolicy key-secret web-deployment");
    assert!(s.hub.flotilla(&["explain", "-n", &s.ns, "role/reader"]).ok().contains("its author could not send"));
    s.hub.patch(&path_of(&everything(&s)), &json!({"spec": {"priority": 1}}));
    arrives(&s.members[1], &role, |_| true);
    s.hub
        .holds("only the role has joined", || bindings() == "deny-networkpolicy key-secret reader-role web-deployment");

    let mut half = everything(&s);
    half["spec"]["resourceSelectors"][0]["apiVersion"] = "v1".into();
    assert!(s.hub.kubectl_with_input(&["apply", "-f", "-"], &half.to_string()).err().contains("must both be *"));
}

#[test]
fn a_job_that_is_to_run_once_runs_in_one_cluster_under_any_policy() {
    let s = Scene::new(Backend::Embedded);
    let once = json!({"metadata": {"annotations": {"flotilla.io/run-once": "true"}}, "spec": {"parallelism": 2}});
    for (name, terms) in [("duplicated", json!({})), ("divided", weighted([1, 1]))] {
        let job = merged(job(&s, name), once.clone());
        s.propagate(&[&job], terms);
        arrives(&s.hub, &job, |job| condition(job, "Complete")["status"] == "True");
        s.hub.holds("one member has it", || s.members.iter().filter_map(|it| it.get(&path_of(&job))).count() == 1);
    }
    let misspelt = merged(job(&s, "j"), json!({"metadata": {"annotations": {"flotilla.io/run-once": "yes"}}}));
    assert_eq!(s.hub.send("POST", &collection_of(&misspelt), JSON, misspelt.to_string()).code, 422);
}
