//! Chooses an endpoint: by the weight of its cluster, passing over those that have failed.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::backends::{Group, Target};

/// How many endpoints one request tries in a row.
const ATTEMPTS: usize = 4;

/// An ingress and one of its targets. It stays the same from table to table.
pub type BackendId = (Arc<str>, Target);

#[derive(Default)]
pub struct Backend {
    /// `None` if it is not to have any endpoint, so that waiting for one is no use.
    pub id: Option<BackendId>,
    pub groups: Vec<Group>,
}

impl Backend {
    /// `turn` is spread evenly over its range. `failed` is what this request has tried.
    pub fn pick(
        &self,
        turn: u64,
        failed: &[SocketAddr],
        is_suspended: impl Fn(SocketAddr) -> bool,
    ) -> Option<SocketAddr> {
        if failed.is_empty() {
            let regular = self.groups.iter().filter(|group| !group.standby);
            let first = draw(regular.map(|group| (group.weight, &group.addresses[..])), turn);
            if let Some(address) = first.filter(|address| !is_suspended(*address)) {
                return Some(address);
            }
        }
        // That turn is known to point at something broken, so it would crowd the neighbours.
        self.pick_again(turn.rotate_left(32), failed, is_suspended).filter(|_| failed.len() < ATTEMPTS)
    }

    /// A whole cluster may be down, so another one comes first. The last attempt goes to a standby.
    fn pick_again(
        &self,
        turn: u64,
        failed: &[SocketAddr],
        is_suspended: impl Fn(SocketAddr) -> bool,
    ) -> Option<SocketAddr> {
        let wants_standby = failed.len() + 1 == ATTEMPTS;
        let usable = |group: &Group| {
            let untried: Vec<_> = group.addresses.iter().copied().filter(|address| !failed.contains(address)).collect();
            let working: Vec<_> = untried.iter().copied().filter(|address| !is_suspended(*address)).collect();
            let rank = (working.is_empty(), group.standby != wants_standby, untried.len() < group.addresses.len());
            (rank, group.weight, if working.is_empty() { untried } else { working })
        };
        let groups: Vec<_> = self.groups.iter().map(usable).filter(|(.., addresses)| !addresses.is_empty()).collect();
        let best = groups.iter().map(|(rank, ..)| *rank).min()?;
        draw(
            groups.iter().filter(|(rank, ..)| *rank == best).map(|(_, weight, addresses)| (*weight, &addresses[..])),
            turn,
        )
    }
}

/// Lays the groups side by side, each as wide as its weight and shared by its addresses, and takes the one at `turn`.
fn draw<'a>(groups: impl Iterator<Item = (u32, &'a [SocketAddr])> + Clone, turn: u64) -> Option<SocketAddr> {
    let total: f64 = groups.clone().map(|(weight, _)| f64::from(weight)).sum();
    let mut point = total * (turn >> 32) as f64 / (1u64 << 32) as f64;
    for (weight, addresses) in groups {
        if point < f64::from(weight) {
            return addresses
                .get((point / f64::from(weight) * addresses.len() as f64) as usize)
                .or(addresses.last())
                .copied();
        }
        point -= f64::from(weight);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Endpoints go by their ports: 1x and 2x are in regular clusters that weigh 3 and 1, and 30 is a standby.
    fn backend() -> Backend {
        let group = |weight, standby, ports: &[u16]| Group {
            cluster: String::new(),
            weight,
            standby,
            addresses: ports.iter().map(|port| at(*port)).collect(),
        };
        Backend {
            id: None,
            groups: vec![group(3, false, &[10, 11, 12]), group(1, false, &[20, 21]), group(9, true, &[30])],
        }
    }

    fn at(port: u16) -> SocketAddr {
        ([192, 0, 2, 1], port).into()
    }

    #[test]
    fn traffic_follows_the_weights_around_what_has_failed() {
        let cases: [(&[u16], &[u16], [u32; 3]); 7] = [
            (&[], &[], [75, 25, 0]),
            (&[], &[10, 11, 12], [0, 100, 0]),
            (&[], &[10, 11, 12, 20, 21], [0, 0, 100]),
            (&[], &[10, 11, 12, 20, 21, 30], [75, 25, 0]),
            (&[10], &[], [0, 100, 0]),
            (&[10, 20, 11], &[], [0, 0, 100]),
            (&[10, 20, 11, 30], &[], [0, 0, 0]),
        ];
        for (failed, suspended, wanted) in cases {
            let (backend, failed) = (backend(), Vec::from_iter(failed.iter().map(|port| at(*port))));
            let mut counts = [0u32; 3];
            for turn in (0..10_000u64).map(|turn| turn.wrapping_mul(0x9E37_79B9_7F4A_7C15)) {
                if let Some(address) = backend.pick(turn, &failed, |address| suspended.contains(&address.port())) {
                    counts[usize::from(address.port() / 10 - 1)] += 1;
                }
            }
            assert_eq!(counts.map(|count| (count + 50) / 100), wanted, "{failed:?} {suspended:?}");
        }
    }
}
