//! Feeds an agent with its Cluster, its Works and what their kinds mean, and starts afresh after any gap.
//!
//! The agent decides what to delete from all of these together. So it starts only when each is complete, and it never
//! sees that a Work is deleted before it sees the Cluster as it was by then, with any wish to keep the workloads.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use flotilla_api::json::Json;
use flotilla_api::key::{Collection, Revision};
use flotilla_api::well_known::{
    CLUSTERS, CRDS, INTERPRETER_CUSTOMIZATIONS, INTERPRETER_WEBHOOKS, WORKS, execution_namespace,
};
use flotilla_client::{self as client, Client, Identity, collection_path};
use flotilla_interpreter::Interpreter;
use flotilla_queue::Queue;
use futures::future::select_all;
use tokio::sync::watch;

use super::contact::Contact;
use super::feed::{self, Feed, News};
use super::remote::{CLUSTER_API, Remote, WORK_API};
use crate::estimator::Estimators;
use crate::{Agent, Endings, Hub, Thresholds};

const PAUSE: Duration = Duration::from_secs(1);

/// Runs until it is dropped, or finds that it was started next to the wrong member.
pub async fn run(
    contact: &Arc<Contact>,
    member: &Client,
    identity: &Identity,
    thresholds: Thresholds,
    endings: &Endings,
    estimators: &Estimators,
) -> anyhow::Error {
    loop {
        let welcome = contact.welcome.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        // With none of the hub's Services at hand, a webhook's name is left to the member's DNS.
        let interpreter = Arc::new(Interpreter::new(|_| None));
        let delivery = Delivery {
            contact,
            endings,
            estimators,
            remote: Remote::new(contact.clone(), welcome.map(|welcome| welcome.hub_id).unwrap_or_default()),
            interpreter,
            queue: Queue::new("agent"),
            synced: watch::Sender::new(0),
        };
        let sources = delivery.sources();
        let count = sources.len();
        let feeds = sources.map(|(collection, path)| Box::pin(delivery.follow(collection, path)));
        tokio::select! {
            () = contact.resumed.notified() => {}
            _ = select_all(feeds) => tokio::time::sleep(PAUSE).await,
            mistake = delivery.work(count, member, identity, thresholds) => return mistake,
        }
    }
}

struct Delivery<'a> {
    contact: &'a Contact,
    endings: &'a Endings,
    estimators: &'a Estimators,
    remote: Remote,
    interpreter: Arc<Interpreter>,
    queue: Queue<Arc<str>>,
    /// How many of the sources have been listed.
    synced: watch::Sender<usize>,
}

impl Delivery<'_> {
    fn sources(&self) -> [(Collection, String); 5] {
        let config = |plural| collection_path("config.karmada.io/v1alpha1", plural, "");
        [
            (CLUSTERS, self.own_cluster()),
            (WORKS, collection_path(WORK_API, "works", &execution_namespace(&self.contact.cluster))),
            (INTERPRETER_CUSTOMIZATIONS, config("resourceinterpretercustomizations")),
            (INTERPRETER_WEBHOOKS, config("resourceinterpreterwebhookconfigurations")),
            (CRDS, collection_path("apiextensions.k8s.io/v1", "customresourcedefinitions", "")),
        ]
    }

    fn own_cluster(&self) -> String {
        format!(
            "{}?fieldSelector=metadata.name%3D{}",
            collection_path(CLUSTER_API, "clusters", ""),
            self.contact.cluster
        )
    }

    async fn work(
        &self,
        sources: usize,
        member: &Client,
        identity: &Identity,
        thresholds: Thresholds,
    ) -> anyhow::Error {
        drop(self.synced.subscribe().wait_for(|synced| *synced == sources).await);
        let (remote, name) = (&self.remote, &self.contact.cluster);
        let registered = remote.cluster().map(|cluster| cluster.value()).unwrap_or_default();
        identity.expect(registered.text(&["spec", "id"]));
        if member.confirm_identity().await.is_err_and(|error| client::is_replaced(&error)) {
            return anyhow!(
                "the member is not the cluster that was registered as {name}: check --cluster-kubeconfig, or if it \
                 has been replaced, unjoin {name} with --force and register again"
            );
        }
        let inventory = self.estimators.follow(name, member.clone());
        let agent = Agent::new(remote, member.clone(), self.interpreter.clone(), inventory, self.queue.clone());
        agent.with_thresholds(thresholds).with_endings(self.endings.clone()).run().await;
        anyhow!("the agent stopped by itself, which is a bug")
    }

    /// Returns if there is a gap.
    async fn follow(&self, collection: Collection, path: String) {
        let is_copied = [CLUSTERS, WORKS].contains(&collection);
        let (mut feed, mut cluster_read_at) = (Feed::new(self.contact, collection, &path), Revision(0));
        while let Some(news) = feed.next().await {
            match news {
                News::Present(work) if work.key.collection == WORKS => {
                    while work.is_deleting() && cluster_read_at < work.revision {
                        match self.read_cluster().await {
                            Some(revision) => cluster_read_at = revision.max(work.revision),
                            None => tokio::time::sleep(PAUSE).await,
                        }
                    }
                    let name = work.key.name.clone();
                    if self.remote.put(work) {
                        self.queue.add(name);
                    }
                }
                News::Present(cluster) if is_copied => _ = self.remote.put(cluster),
                News::Gone(object) if is_copied => self.remote.remove(&object.key),
                News::Present(object) => self.interpreter.learn(&object.key, Some(&object)),
                News::Gone(object) => self.interpreter.learn(&object.key, None),
                News::Synced => self.synced.send_modify(|synced| *synced += 1),
            }
        }
    }

    /// Brings the Cluster up to now, which its own watch may not have. Returns the revision that it is current for.
    async fn read_cluster(&self) -> Option<Revision> {
        let list = self.contact.hub.get(&self.own_cluster()).await.inspect_err(|_| self.contact.doubt()).ok()?;
        self.remote.put(feed::object(&CLUSTERS, list.items(&["items"]).first()?.clone())?);
        list.text(&["metadata", "resourceVersion"]).parse().ok()
    }
}
