//! How the hub's CPU time grows with the workloads in one namespace, for the shapes in which it could grow as their square.

use anyhow::Result;
use flotilla_client::{MERGE_PATCH, object_path};
use serde_json::{Value, json};

use crate::fleet::{self, CELL, Fleet, POLICY_API, each};
use crate::hub::{Home, Hub};

const SIZES: [usize; 2] = [200, 2000];
const EDITS: usize = 100;
const SHAPES: [&str; 5] = [
    "Create a policy for each, selecting by label",
    "Create an override for each, selecting by label",
    "Edit one of those policies, 100 times",
    "Restart with them",
    "Create workloads that share one pull Secret",
];

pub async fn run() -> Result<()> {
    let [small, large] = [measure(SIZES[0]).await?, measure(SIZES[1]).await?];
    println!("{:50}{:>8}{:>8}  Factor", "Seconds of the hub's CPU, by workloads", SIZES[0], SIZES[1]);
    for (shape, (small, large)) in SHAPES.iter().zip(small.into_iter().zip(large)) {
        println!("{shape:50}{small:8.2}{large:8.2}{:8.1}", large / small);
    }
    Ok(())
}

async fn measure(count: usize) -> Result<[f64; 5]> {
    let (home, fleet) = (Home::new(false)?, Fleet::start(CELL, 0).await?);
    let hub = Hub::start(&home).await?;
    fleet.join(&hub).await?;
    for name in ["apart", "sharing"] {
        hub.create("namespaces", fleet::namespace(name)).await?;
    }
    let web = |namespace, index: usize| fleet::deployment(namespace, &format!("web-{index}"), "all");
    each(count, |index| hub.create("deployments", web("apart", index))).await?;
    let placement = json!({"clusterAffinity": {"clusterNames": [fleet::cluster_name(0)]}});
    let terms = json!({"placement": placement});
    let policies = cost(
        &hub,
        each(count, |index| hub.create("propagationpolicies", selecting("PropagationPolicy", index, &terms))),
    )
    .await?;
    let overriders = json!({"annotationsOverrider": [{"operator": "add", "value": {"a": "b"}}]});
    let rules = json!({"overrideRules": [{"overriders": overriders}]});
    let overrides =
        cost(&hub, each(count, |index| hub.create("overridepolicies", selecting("OverridePolicy", index, &rules))))
            .await?;
    let path = object_path(POLICY_API, "propagationpolicies", "apart", "web-0");
    let edits = cost(&hub, async {
        for priority in 1..=EDITS {
            hub.client.patch(&path, MERGE_PATCH, &json!({"spec": {"priority": priority}})).await?;
        }
        Ok(())
    });
    let edits = edits.await?;

    drop(hub);
    crate::until(|| fleet.members.iter().all(|member| !member.is_followed())).await;
    let hub = Hub::start(&home).await?;
    crate::until(|| fleet.members.iter().all(|member| member.is_followed())).await;
    hub.rest().await?;
    let restart = hub.cpu_seconds()?;

    let mut policy = fleet::policy("sharing", "all", placement);
    policy["spec"]["propagateDeps"] = true.into();
    hub.create("propagationpolicies", policy).await?;
    hub.create(
        "secrets",
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "sharing", "name": "pull"}}),
    )
    .await?;
    let pulling = |index| {
        let mut web = web("sharing", index);
        web["spec"]["template"]["spec"]["imagePullSecrets"] = json!([{"name": "pull"}]);
        hub.create("deployments", web)
    };
    let sharing = cost(&hub, each(count, pulling)).await?;
    anyhow::ensure!(fleet.members[0].ready() == 2 * count, "only {} copies are ready", fleet.members[0].ready());
    Ok([policies, overrides, edits, restart, sharing])
}

/// From one rest to the next.
async fn cost(hub: &Hub, work: impl Future<Output = Result<()>>) -> Result<f64> {
    hub.rest().await?;
    let before = hub.cpu_seconds()?;
    work.await?;
    hub.rest().await?;
    Ok(hub.cpu_seconds()? - before)
}

/// By two labels, of which all the workloads have one.
fn selecting(kind: &str, index: usize, terms: &Value) -> Value {
    let (name, mut spec) = (format!("web-{index}"), terms.clone());
    let labels = json!({"matchLabels": {"app": name, "cell": "all"}});
    spec["resourceSelectors"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": labels}]);
    json!({"apiVersion": POLICY_API, "kind": kind, "metadata": {"namespace": "apart", "name": name}, "spec": spec})
}
