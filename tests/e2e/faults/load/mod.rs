//! Clients that read slowly, never finish, or send too much leave the hub's memory bounded and its health checks answered.
//! Churn leaves nothing behind.

mod checks;
mod clients;
mod planted;
mod soak;
mod turns;
mod wire;

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::json;

use self::checks::{KIB, MIB, Usage, endure};
use self::wire::{MAPS, Target};
use super::{report, sized};
use crate::harness::{Hub, block_on, eventually_within};

/// What docs/serve.md allows a stalled list and a stalled watch on HTTP/2, and either on HTTP/1.1.
const STALLED_BYTES: [u64; 3] = [256 * KIB, 80 * KIB, 512 * KIB];
const STRANGERS: u64 = 512;
/// For the allocator's spare pages, the code that is first run, and the checker's own requests.
const SLACK: Usage = Usage { bytes: 48 * MIB, tasks: 32, descriptors: 32 };

#[test]
fn readers_that_stall_hold_little_and_hold_nobody_up() {
    let mut hub = Hub::start();
    let target = Target::of(&hub);
    // The small objects are copied into a reply's chunks, and the large ones are not.
    let sizes = (0..1000).map(|index| if index % 100 == 50 { 900_000 } else { 7_000 });
    let creations = stream::iter(sizes.enumerate()).for_each_concurrent(16, async |(index, size)| {
        let map = json!({"metadata": {"name": format!("map-{index:04}")}, "data": {"text": "x".repeat(size)}});
        assert_eq!(target.ask("POST", MAPS, &map.to_string()).await.unwrap().0, 201);
    });
    block_on(creations);
    // Or the memory that the writes left spare would hide what the readers take.
    hub.restart();

    let readers @ [lists, watches, http1] = sized([100, 500, 20], [200, 3000, 60]);
    let bytes = readers.iter().zip(STALLED_BYTES).map(|(count, bytes)| count * bytes).sum();
    let allowed = SLACK + Usage { bytes, tasks: lists + watches + http1, descriptors: http1 };
    let (held, rise) = block_on(endure(&target, allowed, clients::stall(&target, readers))).unwrap();
    let wait_for_the_hub = sized(false, true);
    let _held = wait_for_the_hub.then_some(held);
    metric_becomes(&target, r#"apiserver_longrunning_requests{verb="WATCH",group="",resource="configmaps"}"#, 0);
    if wait_for_the_hub {
        metric_becomes(&target, "flotilla_stalled_replies_total", lists + watches + http1);
    }
    report("stalled readers", format!("{} readers of 16 MB each took {rise}", lists + watches + http1));
}

#[test]
fn connections_that_never_finish_give_way_and_hold_nobody_up() {
    let hub = Hub::start();
    let target = Target::of(&hub);
    let (strangers, writers) = (sized(1500, 6000), 300);
    let bytes = STRANGERS * 512 * KIB + writers * 128 * KIB;
    let allowed = SLACK + Usage { bytes, tasks: STRANGERS + 2 * writers, descriptors: STRANGERS + writers };
    let load =
        async { (clients::open_halfway(&target, strangers).await, clients::begin_bodies(&target, writers).await) };
    let (held, rise) = block_on(endure(&target, allowed, load)).unwrap();
    let _held = sized(false, true).then_some(held);
    metric_becomes(&target, r#"apiserver_current_inflight_requests{request_kind="mutating"}"#, 0);
    metric_becomes(&target, r#"flotilla_connections{authenticated="false"}"#, 0);
    report("half-open connections", format!("{strangers} without a request and {writers} within a body took {rise}"));
}

#[test]
fn a_flood_of_large_bodies_is_held_within_a_budget() {
    let hub = Hub::start();
    let target = Target::of(&hub);
    let (senders, waves) = (120, sized(1, 6));
    // A namespace's share of the budget, three copies of each body as it is decoded, and the connections' buffers.
    let bytes = 4 * 32 * MIB + senders * 512 * KIB;
    let allowed = SLACK + Usage { bytes, tasks: 3 * senders, descriptors: senders };
    let (codes, rise) = block_on(endure(&target, allowed, clients::flood(&target, senders, waves))).unwrap();
    // On a slow machine, the hub may close a connection before all of a refused body is sent.
    assert!(codes.keys().flatten().all(|code| [201, 413, 422, 429].contains(code)), "{codes:?}");
    assert!(codes.keys().flatten().any(|code| [201, 422].contains(code)), "no body was read: {codes:?}");
    let large = json!({"metadata": {"name": "large"}, "data": {"text": "x".repeat(1_000_000)}}).to_string();
    assert_eq!(block_on(target.ask("POST", MAPS, &large)).unwrap().0, 201);
    let refused = codes.get(&Some(429)).unwrap_or(&0);
    report("large bodies", format!("{} bodies of up to 4 MiB, {refused} told to wait, took {rise}", senders * waves));
}

#[track_caller]
fn metric_becomes(target: &Target, series: &str, wanted: u64) {
    eventually_within(Duration::from_secs(150), &format!("{series} is {wanted}"), || {
        let found = checks::metric(&block_on(target.ask("GET", "/metrics", "")).unwrap().1, series);
        if found == Some(wanted) { Ok(()) } else { Err(found) }
    });
}
