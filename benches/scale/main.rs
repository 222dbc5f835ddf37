//! A real `flotilla serve` and a fleet of simulated members: `cargo bench --bench scale -- [CLUSTERS DEPLOYMENTS]`.
//!
//! With no arguments it runs 100 clusters with 10,000 Deployments, and then ten times both. Each Deployment has one
//! replica on each of three clusters. The members and the client share one thread of this process. It needs Linux.
//! With `etcd` first, the hub keeps its data in the one on `PATH`. The arguments `growth`, `placements` and
//! `agents [COUNT]` each run the module of that name instead.

mod agents;
mod fleet;
mod growth;
mod hub;
mod member;
mod placements;
mod probe;
#[path = "../common/process.rs"]
mod process;
#[path = "../common/programs.rs"]
mod programs;

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::{sleep, timeout};

use self::fleet::{CELL, COPIES, Fleet};
use self::hub::{Home, Hub};
use self::probe::Probe;

const SIZES: [(usize, usize); 2] = [(100, 10_000), (1_000, 100_000)];
/// Two rounds of health checks.
const IDLE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(25);
const GIVE_UP: Duration = Duration::from_secs(3600);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let words = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    let (is_on_etcd, sizes) = match &Vec::from_iter(words.iter().map(String::as_str))[..] {
        ["growth"] => return growth::run().await,
        ["placements"] => return in_time(placements::run()).await,
        ["agents"] => return in_time(agents::run(agents::COUNT)).await,
        ["agents", count] => return in_time(agents::run(count.parse()?)).await,
        ["etcd", numbers @ ..] => (true, sizes(numbers)?),
        numbers => (false, sizes(numbers)?),
    };
    for (clusters, deployments) in sizes {
        println!("{clusters} clusters, and {deployments} Deployments on {COPIES} each");
        in_time(run(Home::new(is_on_etcd)?, clusters, deployments)).await?;
    }
    Ok(())
}

async fn in_time(run: impl Future<Output = Result<()>>) -> Result<()> {
    timeout(GIVE_UP, run).await.context("the step after the last line never ended")?
}

fn sizes(words: &[&str]) -> Result<Vec<(usize, usize)>> {
    match Vec::from_iter(words.iter().map(|word| word.parse()))[..] {
        [] => Ok(SIZES.into()),
        [Ok(clusters), Ok(deployments)] if clusters > 0 && clusters % CELL == 0 && deployments >= clusters => {
            Ok(vec![(clusters, deployments)])
        }
        _ => bail!(
            "give `growth`, `placements`, `agents`, no size, or the clusters (a multiple of {CELL}) and at least as \
             many Deployments"
        ),
    }
}

async fn run(home: Home, clusters: usize, deployments: usize) -> Result<()> {
    let (fleet, hub) = (Fleet::start(clusters, deployments).await?, Hub::start(&home).await?);
    let mut probe = join(&hub, &fleet).await?;
    converge(&hub, &fleet, &mut probe).await?;
    report_size(&hub)?;

    let writes = fleet.writes();
    drop(hub);
    until(|| fleet.members.iter().all(|member| !member.is_followed())).await;
    let hub = restart(&home, &fleet, &mut probe).await?;
    idle(&hub).await?;
    report_size(&hub)?;
    let rewrites = fleet.writes() - writes - COPIES;
    println!("  rewrites  {rewrites} writes to members since the restart, besides the one change");

    fail_over(&hub, &fleet).await?;
    let began = Instant::now();
    hub.client.download("/metrics").await?;
    println!("  a scrape  {:.2?}", began.elapsed());
    ensure!(rewrites == 0, "the restart must not write to members");
    Ok(())
}

async fn join(hub: &Hub, fleet: &Fleet) -> Result<Probe> {
    let watch = Stopwatch::start(hub)?;
    fleet.join(hub).await?;
    let probe = Probe::create(hub, fleet).await?;
    hub.rest().await?;
    println!("  join      {}; then {:.0} MiB resident", watch.read()?, hub.mebibytes("VmRSS")?);
    Ok(probe)
}

/// From the first create until the hub shows every Deployment ready in all its clusters.
async fn converge(hub: &Hub, fleet: &Fleet, probe: &mut Probe) -> Result<()> {
    let (watch, writes) = (Stopwatch::start(hub)?, fleet.writes());
    let (own_cpu, revision) = (process::cpu_seconds(std::process::id())?, hub.revision().await?);
    let converged = pin!(async {
        let stored = async { fleet.deploy(hub).await.map(|()| watch.began.elapsed()) };
        let copied = async {
            until(|| fleet.is_complete()).await;
            Ok(watch.began.elapsed())
        };
        let summed = async {
            fleet.summed(hub).await;
            Ok(())
        };
        let (stored, copied, ()) = tokio::try_join!(stored, copied, summed)?;
        println!("  converge  {}; all stored at {stored:.1?}, and ready in members at {copied:.1?}", watch.read()?);
        Ok(())
    });
    let latencies = probe.change_during(hub, fleet, converged).await?;
    let at = |percent: usize| latencies[(latencies.len() * percent).div_ceil(100) - 1];
    println!("  a change  {:.1?} at p50 and {:.1?} at p99, of {} meanwhile", at(50), at(99), latencies.len());
    hub.rest().await?;
    let own_cpu = process::cpu_seconds(std::process::id())? - own_cpu;
    println!("  members   {} writes; {own_cpu:.1} s of CPU with the client", fleet.writes() - writes);
    println!("  store     {} writes", hub.revision().await? - revision);
    Ok(())
}

async fn restart(home: &Home, fleet: &Fleet, probe: &mut Probe) -> Result<Hub> {
    let began = Instant::now();
    let hub = Hub::start(home).await?;
    let serving = began.elapsed();
    probe.change(&hub).await?;
    let changed = probe.arrival(fleet).await - began;
    until(|| fleet.members.iter().all(|member| member.is_followed())).await;
    let (resting, cpu) = (hub.rest().await? - began, hub.cpu_seconds()?);
    println!(
        "  restart   {resting:.2?} and {cpu:.1} s of CPU after kill -9; \
         serving at {serving:.2?}, and a change in members at {changed:.2?}"
    );
    Ok(hub)
}

async fn idle(hub: &Hub) -> Result<()> {
    // A new agent checks its member a second time after a second.
    sleep(Duration::from_secs(2)).await;
    let before = hub.cpu_seconds()?;
    sleep(IDLE).await;
    println!("  idle      {:.2}% of a core", (hub.cpu_seconds()? - before) / IDLE.as_secs_f64() * 100.0);
    Ok(())
}

/// Counts from when the hub notices, since the wait for that is `--cluster-failure-threshold`. It is left at its
/// default: with none, a check that is slow in a restart would move workloads.
async fn fail_over(hub: &Hub, fleet: &Fleet) -> Result<()> {
    let (copies, stopped) = (fleet.members[0].ready(), Instant::now());
    fleet.members[0].stop();
    while hub.is_ready(&fleet::cluster_name(0)).await? {
        sleep(POLL).await;
    }
    let (noticed, watch) = (stopped.elapsed(), Stopwatch::start(hub)?);
    until(|| fleet.is_complete()).await;
    let moved = watch.began.elapsed();
    let resting = hub.rest().await? - watch.began;
    println!(
        "  failover  {moved:.2?} until {copies} copies were ready elsewhere, once noticed after {noticed:.1?}; \
         at rest at {resting:.2?}, with {:.2} s of CPU",
        watch.cpu_seconds()?
    );
    Ok(())
}

fn report_size(hub: &Hub) -> Result<()> {
    let (resident, peak, files) = (hub.mebibytes("VmRSS")?, hub.mebibytes("VmHWM")?, hub.open_files()?);
    let store = hub.stored_mebibytes()?;
    println!(
        "  memory    {resident:.0} MiB resident, {peak:.0} at the peak; {files} open files; {store:.0} MiB on disk"
    );
    Ok(())
}

async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(POLL).await;
    }
}

struct Stopwatch<'a> {
    hub: &'a Hub,
    began: Instant,
    cpu_before: f64,
}

impl<'a> Stopwatch<'a> {
    fn start(hub: &'a Hub) -> Result<Self> {
        Ok(Self { hub, began: Instant::now(), cpu_before: hub.cpu_seconds()? })
    }

    fn cpu_seconds(&self) -> Result<f64> {
        Ok(self.hub.cpu_seconds()? - self.cpu_before)
    }

    fn read(&self) -> Result<String> {
        Ok(format!("{:.1?} and {:.1} s of CPU", self.began.elapsed(), self.cpu_seconds()?))
    }
}
