//! One Deployment in a namespace of its own, whose changes are timed until its last member has them.
//!
//! Changes are numbered in `minReadySeconds`. Each is sent a pause after the hub has answered the last, whether or not
//! that has arrived. One that was overtaken has arrived with its successor.

use std::pin::Pin;
use std::time::{Duration, Instant};

use anyhow::Result;
use flotilla_client::{MERGE_PATCH, object_path};
use futures::FutureExt;
use serde_json::json;

use crate::fleet::{self, COPIES, Fleet};
use crate::hub::Hub;

pub const NAME: &str = "probe";
const PAUSE: Duration = Duration::from_millis(100);

pub struct Probe {
    latest: usize,
}

impl Probe {
    /// It keeps clear of the first member, which is to fail.
    pub async fn create(hub: &Hub, fleet: &Fleet) -> Result<Self> {
        let clusters = Vec::from_iter((1..=COPIES).map(fleet::cluster_name));
        let policy = fleet::policy(NAME, NAME, json!({"clusterAffinity": {"clusterNames": clusters}}));
        hub.create("namespaces", fleet::namespace(NAME)).await?;
        hub.create("propagationpolicies", policy).await?;
        hub.create("deployments", fleet::deployment(NAME, NAME, NAME)).await?;
        let mut probe = Self { latest: 0 };
        probe.change(hub).await?;
        probe.arrival(fleet).await;
        Ok(probe)
    }

    pub async fn change(&mut self, hub: &Hub) -> Result<()> {
        self.latest += 1;
        let patch = json!({"spec": {"minReadySeconds": self.latest, "progressDeadlineSeconds": self.latest + 1}});
        hub.client.patch(&object_path("apps/v1", "deployments", NAME, NAME), MERGE_PATCH, &patch).await?;
        Ok(())
    }

    /// Waits for the latest change.
    pub async fn arrival(&self, fleet: &Fleet) -> Instant {
        arrival(fleet, self.latest).await
    }

    /// Returns how long each change took, shortest first.
    pub async fn change_during(
        &mut self,
        hub: &Hub,
        fleet: &Fleet,
        load: Pin<&mut impl Future<Output = Result<()>>>,
    ) -> Result<Vec<Duration>> {
        let (has_ended, mut sent) = (std::cell::Cell::new(false), Vec::new());
        let changes = async {
            while !has_ended.get() {
                sent.push((self.latest + 1, Instant::now()));
                self.change(hub).await?;
                tokio::time::sleep(PAUSE).await;
            }
            Ok(())
        };
        tokio::try_join!(changes, load.inspect(|_| has_ended.set(true)))?;
        let mut latencies = Vec::new();
        for (change, at) in sent {
            latencies.push(arrival(fleet, change).await - at);
        }
        latencies.sort_unstable();
        Ok(latencies)
    }
}

async fn arrival(fleet: &Fleet, change: usize) -> Instant {
    loop {
        let arrivals: Option<Vec<_>> = fleet.members[1..=COPIES].iter().map(|member| member.received(change)).collect();
        match arrivals.and_then(|all| all.into_iter().max()) {
            Some(last) => return last,
            None => tokio::time::sleep(crate::POLL).await,
        }
    }
}
