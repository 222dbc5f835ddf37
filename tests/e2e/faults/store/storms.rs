//! The workload under one fault after another, and under each planted bug.

use std::thread;
use std::time::Duration;

use rand::prelude::*;

use super::front::Bug;
use super::history::History;
use super::linearizable::{check_answers, check_revisions};
use super::replica;
use super::watches::check_watches;
use super::workload::{PATIENCE, Workload};
use crate::faults::{choices, report, sized};
use crate::harness::{Api, Cable, Etcd, Fault, Hub, Process, eventually_within, free_port, scratch};

type Checker = fn(&History) -> Result<(), String>;

const STORM: u64 = 100;

fn judge(test: &str, faults: usize, history: &History) {
    for check in [check_answers, check_revisions, check_watches] {
        check(history).unwrap_or_else(|objection| panic!("{objection}"));
    }
    report(test, format_args!("{faults} faults, {}", history.figures()));
}

#[test]
fn the_embedded_store_is_linearizable_under_kill_9() {
    let (mut hub, mut random, kills) = (Hub::start(), choices(STORM), sized(4, 40));
    let history = Workload::run(&[Api::clone(&hub)], None, |workload| {
        for _ in 0..kills {
            workload.next_round(random.random_range(10..100));
            hub.restart();
        }
        workload.next_round(10);
    });
    judge("store, embedded", kills, &history);
}

#[derive(Clone, Copy, Debug)]
enum Blow {
    KillReplica,
    PauseReplica,
    /// From all of etcd.
    Disconnect(Fault),
    KillMember,
    KillEveryMember,
    /// From its peers, while the replicas still reach it.
    IsolateMember(Fault),
    /// From the replicas, while its peers still reach it.
    SilenceMember,
}

/// Three members of etcd and two replicas, with a cable in every way to a member.
struct Cluster {
    replicas: [Hub; 2],
    /// From each replica to each member.
    cables: [[Cable; 3]; 2],
    /// To each member from its peers.
    peers: [Cable; 3],
    members: [Etcd; 3],
}

#[test]
fn replicas_on_etcd_are_linearizable_under_crashes_and_partitions() {
    use Blow::*;
    use Fault::*;
    let quick = [KillReplica, Disconnect(Cut), KillMember, IsolateMember(Silent), SilenceMember];
    let more = [PauseReplica, Disconnect(Silent), KillEveryMember, IsolateMember(Cut)];
    let mut blows = sized(quick.to_vec(), [&quick[..], &more].concat().repeat(2));
    let (mut cluster, mut random) = (Cluster::start(), choices(STORM));
    blows.shuffle(&mut random);
    let history = Workload::run(&cluster.replicas.each_ref().map(|hub| Api::clone(hub)), None, |workload| {
        for blow in &blows {
            workload.next_round(30);
            cluster.suffer(*blow, &mut random);
        }
        workload.next_round(30);
    });
    judge("store, etcd", blows.len(), &history);
}

impl Cluster {
    fn start() -> Self {
        let listening = [(); 3].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let peers = listening.each_ref().map(|url| Cable::to(url));
        let all = [0, 1, 2].map(|index| format!("m{index}={}", peers[index].url)).join(",");
        let mut members = [0, 1, 2].map(|index| {
            let (url, data_dir) = (format!("http://127.0.0.1:{}", free_port()), scratch("etcd").join("data"));
            let own = [
                format!("--name=m{index}"),
                format!("--data-dir={}", data_dir.display()),
                format!("--listen-client-urls={url}"),
                format!("--advertise-client-urls={url}"),
                format!("--listen-peer-urls={}", listening[index]),
                format!("--initial-advertise-peer-urls={}", peers[index].url),
                format!("--initial-cluster={all}"),
            ];
            // As `flotilla init` sets them, but without `fsync`, which no crash of a process needs.
            let common = [
                "--heartbeat-interval=50",
                "--election-timeout=300",
                "--pre-vote",
                "--logger=zap",
                "--unsafe-no-fsync",
            ];
            Etcd { process: Process::start("etcd", own.iter().map(String::as_str).chain(common)), url, data_dir }
        });
        for member in &mut members {
            member.process.wait_until(|process| process.log().contains("serving client traffic"));
        }
        let cables = [(); 2].map(|()| members.each_ref().map(|member| Cable::to(&member.url)));
        // So short that a replica which is cut off often has to load everything again.
        let flags = ["--etcd-compaction-interval=1s"];
        let first = replica(None, &[0, 1, 2].map(|index| cables[0][index].url.as_str()), &flags);
        let second = replica(Some(&first), &[1, 2, 0].map(|index| cables[1][index].url.as_str()), &flags);
        Self { replicas: [first, second], cables, peers, members }
    }

    /// Deals the blow, lets it last, undoes it, and waits until every replica serves.
    fn suffer(&mut self, blow: Blow, random: &mut StdRng) {
        let (replica, any) = (random.random_range(0..2), random.random_range(0..3));
        let member = if random.random_ratio(2, 3) { self.etcd_leader().unwrap_or(any) } else { any };
        match blow {
            Blow::KillReplica => self.replicas[replica].process.kill(),
            Blow::PauseReplica => self.replicas[replica].process.signal("STOP"),
            Blow::Disconnect(fault) => self.cables[replica].iter().for_each(|cable| cable.fail(fault)),
            Blow::KillMember => self.members[member].process.kill(),
            Blow::KillEveryMember => self.members.iter_mut().for_each(|member| member.process.kill()),
            Blow::IsolateMember(fault) => {
                // A member names its own address in each request to a peer.
                self.peers.iter().for_each(|cable| cable.fail_for(&self.peers[member].url, fault));
                self.peers[member].fail(fault);
            }
            Blow::SilenceMember => self.cables.iter().for_each(|cables| cables[member].fail(Fault::Silent)),
        }
        thread::sleep(Duration::from_millis(random.random_range(sized(900..1500, 500..5000))));
        self.cables.iter().flatten().chain(&self.peers).for_each(Cable::mend);
        for member in &mut self.members {
            if !member.process.is_running() {
                member.process.restart();
            }
        }
        match blow {
            Blow::KillReplica => self.replicas[replica].restart(),
            Blow::PauseReplica => self.replicas[replica].process.signal("CONT"),
            _ => {}
        }
        let what = format!("every replica serves after {blow:?}");
        eventually_within(PATIENCE, &what, || self.replicas.iter().all(|replica| replica.is_ready()));
    }

    fn etcd_leader(&self) -> Option<usize> {
        let leads = |member: &Etcd| member.etcdctl(&["endpoint", "status"]).stdout.split(", ").nth(4) == Some("true");
        self.members.iter().position(leads)
    }
}

#[test]
fn each_planted_bug_is_caught() {
    let planted: [(Bug, Checker, &str); 10] = [
        (Bug::StripsPreconditions, check_answers, "no order explains"),
        (Bug::LosesWrites, check_answers, "no order explains"),
        (Bug::RepeatsWrites, check_answers, "no order explains"),
        (Bug::StaleReads, check_answers, "no order explains"),
        (Bug::StaleReads, check_revisions, "after a reply had shown"),
        (Bug::LosesWrites, check_revisions, "not one to one"),
        (Bug::DeniesWrites, check_watches, "was refused"),
        (Bug::DropsEvents, check_watches, "has a gap"),
        (Bug::RepeatsEvents, check_watches, "repeats or goes back"),
        (Bug::SwapsEvents, check_watches, "repeats or goes back"),
    ];
    let replicas = [Hub::start()];
    let apis = &replicas.each_ref().map(|hub| Api::clone(hub));
    thread::scope(|scope| {
        for (bug, check, objection) in planted {
            // In a short run, a bug may strike only where it does no harm.
            scope.spawn(move || {
                eventually_within(PATIENCE, &format!("{bug:?} is caught"), || {
                    match check(&Workload::run(apis, Some(bug), |workload| workload.next_round(30))) {
                        Err(found) if found.contains(objection) => Ok(()),
                        other => Err(other),
                    }
                })
            });
        }
    });
    report("store, planted", format_args!("{} bugs caught", planted.len()));
}
