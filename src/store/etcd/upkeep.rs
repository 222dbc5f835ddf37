//! Looks after an etcd that is the hub's own: who its members are, and the size of their files.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::{self, try_join_all};
use tokio::time::{Instant, sleep, timeout};
use tonic::transport::Channel;
use tonic::{Response, Status};

use super::EtcdOptions;
use super::client::led;
use super::endpoints::{Credentials, Endpoints};
use super::failure::describe;
use super::wire::cluster_client::ClusterClient;
use super::wire::maintenance_client::MaintenanceClient;
use super::wire::{Empty, Member, MemberAddRequest, MemberId, StatusResponse};

const ASKING: Duration = Duration::from_secs(2);
/// etcd takes no change of members until the others have been in touch for five seconds.
const CHANGING: Duration = Duration::from_secs(30);
const DEFRAGMENTING: Duration = Duration::from_secs(300);
/// A member stands still meanwhile, which less than this is not worth.
const LEAST_WASTE: u64 = 32 << 20;

/// The members of an etcd that has a leader.
pub struct Roster {
    options: EtcdOptions,
    channel: Channel,
    members: Vec<Member>,
}

/// What an etcd knows of the member at an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seat {
    None,
    /// One of the first members, which has never run.
    Founding,
    /// It was added later, and has never run.
    Added,
    Taken,
}

impl Roster {
    /// `None` if none of the servers answers.
    pub async fn read(options: &EtcdOptions) -> Result<Option<Self>> {
        for channel in channels(options, &options.servers)? {
            if let Ok(list) = within(ASKING, ClusterClient::new(channel.clone()).member_list(led(Empty {}))).await {
                return Ok(Some(Self { options: options.clone(), channel, members: list.members }));
            }
        }
        Ok(None)
    }

    pub fn seat(&self, peer_url: &str) -> Seat {
        match self.members.iter().find(|member| member.peer_urls.iter().any(|url| url == peer_url)) {
            None => Seat::None,
            Some(member) if !member.client_urls.is_empty() => Seat::Taken,
            Some(member) if member.name.is_empty() => Seat::Added,
            Some(_) => Seat::Founding,
        }
    }

    /// Adds a member in the place of the one with its name or its address, which must be gone. `others` are the peer
    /// URLs of all the rest. With any other list the new member could not start, and might cost the majority.
    pub async fn replace(&self, name: &str, peer_url: &str, others: &[String]) -> Result<()> {
        let is_former = |member: &&Member| member.name == name || member.peer_urls.iter().any(|url| url == peer_url);
        let former = Vec::from_iter(self.members.iter().filter(is_former));
        let staying = self.members.iter().filter(|member| !is_former(member)).flat_map(|member| &member.peer_urls);
        let staying = BTreeSet::from_iter(staying);
        ensure!(
            former.len() < 2 && staying == BTreeSet::from_iter(others),
            "the running etcd has the members {staying:?}, and init was given other nodes: replace one at a time, and add none"
        );
        let client = || ClusterClient::new(self.channel.clone());
        if let Some(Member { id, client_urls, .. }) = former.first() {
            for (url, channel) in client_urls.iter().zip(channels(&self.options, client_urls).unwrap_or_default()) {
                ensure!(status(channel).await.is_err(), "node {name} still runs at {url}: turn it off for good first");
            }
            insist(async || client().member_remove(led(MemberId { id: *id })).await)
                .await
                .context("cannot remove the lost member")?;
        }
        let request = MemberAddRequest { peer_urls: vec![peer_url.into()] };
        insist(async || client().member_add(led(request.clone())).await).await.context("cannot add this node to etcd")
    }
}

/// Now and then, gives back the room of one member that wastes half of its file. It never returns.
pub async fn defragment(options: Option<&EtcdOptions>) {
    let Some(options) = options.filter(|options| !options.defragment_interval.is_zero()) else {
        return future::pending().await;
    };
    loop {
        sleep(options.defragment_interval).await;
        if let Err(error) = defragment_one(options).await {
            tracing::warn!(error = format!("{error:#}"), "cannot defragment etcd");
        }
    }
}

async fn defragment_one(options: &EtcdOptions) -> Result<()> {
    let channels = channels(options, &options.servers)?;
    // With one member away, to stop another would stop them all.
    let Ok(all) = try_join_all(channels.iter().cloned().map(status)).await else { return Ok(()) };
    let id = |status: &StatusResponse| status.header.map_or(0, |header| header.member_id);
    let is_wasteful =
        |it: &StatusResponse| it.db_size.saturating_sub(it.db_size_in_use) >= it.db_size_in_use.max(LEAST_WASTE);
    let wasteful = all.iter().enumerate().filter(|(_, status)| is_wasteful(status));
    let Some((index, chosen)) = wasteful.min_by_key(|(_, status)| id(status) == status.leader) else { return Ok(()) };
    let mut member = MaintenanceClient::new(channels[index].clone());
    if let Some(other) = all.iter().map(id).find(|other| id(chosen) == chosen.leader && *other != chosen.leader) {
        within(CHANGING, member.move_leader(MemberId { id: other })).await?;
    }
    within(DEFRAGMENTING, member.defragment(Empty {})).await?;
    tracing::info!(member = options.servers[index], bytes_before = chosen.db_size, "defragmented etcd");
    Ok(())
}

fn channels(options: &EtcdOptions, servers: &[String]) -> Result<Vec<Channel>> {
    Ok(Endpoints::new(servers, Credentials::read(options)?)?.channels)
}

async fn status(channel: Channel) -> Result<StatusResponse> {
    within(ASKING, MaintenanceClient::new(channel).status(Empty {})).await
}

async fn within<T>(limit: Duration, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T> {
    let reply = timeout(limit, call).await.map_err(|_| anyhow!("etcd did not answer within {limit:?}"))?;
    reply.map(Response::into_inner).map_err(|status| anyhow!(describe(&status)))
}

async fn insist(change: impl AsyncFn() -> Result<Response<Empty>, Status>) -> Result<()> {
    let began = Instant::now();
    loop {
        // A change that is sent to a leader which has just died gets no answer.
        match within(2 * ASKING, change()).await {
            // An earlier try has taken effect.
            Err(error) if ["member not found", "already exist"].iter().any(|it| error.to_string().contains(it)) => {
                return Ok(());
            }
            Err(_) if began.elapsed() < CHANGING => sleep(ASKING / 4).await,
            outcome => return outcome.map(drop),
        }
    }
}
