//! Chooses an endpoint: by the weight of its cluster, passing over those that have failed.

use std::net::{IpAddr, SocketAddr};

use super::Endpoints;
use crate::backends::Group;

/// How many endpoints one request tries in a row.
const ATTEMPTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pick {
    pub group: usize,
    pub address: SocketAddr,
}

/// A group's index, its weight, and those of its addresses that count.
type Share<'a> = (usize, u32, &'a [SocketAddr]);

impl Endpoints {
    pub fn all(&self) -> impl Iterator<Item = Pick> {
        let groups = self.groups.iter().enumerate();
        groups.flat_map(|(group, it)| it.addresses.iter().map(move |&address| Pick { group, address }))
    }

    /// `turn` is spread evenly over its range. `failed` is what this request has tried.
    pub fn pick(
        &self,
        turn: u64,
        failed: &[SocketAddr],
        is_shunned: impl Fn(&Group, SocketAddr) -> bool,
    ) -> Option<Pick> {
        if failed.is_empty() {
            let regular = self.groups.iter().enumerate().filter(|(_, group)| !group.standby);
            let first = draw(regular.map(|(index, group)| (index, group.weight, &group.addresses[..])), turn);
            if let Some(pick) = first.filter(|pick| !is_shunned(&self.groups[pick.group], pick.address)) {
                return Some(pick);
            }
        }
        // That turn is known to point at something broken, so it would crowd the neighbours.
        self.pick_again(turn.rotate_left(32), failed, is_shunned).filter(|_| failed.len() < ATTEMPTS)
    }

    /// A whole cluster may be down, so another one comes first. The last attempt goes to a standby.
    fn pick_again(
        &self,
        turn: u64,
        failed: &[SocketAddr],
        is_shunned: impl Fn(&Group, SocketAddr) -> bool,
    ) -> Option<Pick> {
        let wants_standby = failed.len() + 1 == ATTEMPTS;
        let usable = |(index, group): (usize, &Group)| {
            let untried: Vec<_> = group.addresses.iter().copied().filter(|address| !failed.contains(address)).collect();
            let working: Vec<_> = untried.iter().copied().filter(|address| !is_shunned(group, *address)).collect();
            let rank = (working.is_empty(), group.standby != wants_standby, untried.len() < group.addresses.len());
            (rank, index, if working.is_empty() { untried } else { working })
        };
        let groups = Vec::from_iter(self.groups.iter().enumerate().map(usable).filter(|(.., left)| !left.is_empty()));
        let best = groups.iter().map(|(rank, ..)| *rank).min()?;
        let best = groups.iter().filter(|(rank, ..)| *rank == best);
        draw(best.map(|(_, index, addresses)| (*index, self.groups[*index].weight, &addresses[..])), turn)
    }

    /// Rendezvous hashing: a key moves only when its endpoint goes, or to one that is new.
    pub fn by_hash(&self, key: u64, is_usable: impl Fn(Pick) -> bool) -> Option<Pick> {
        let score = |pick: &Pick| {
            let group = &self.groups[pick.group];
            let ip = match pick.address.ip() {
                IpAddr::V4(ip) => ip.to_bits().into(),
                IpAddr::V6(ip) => ip.to_bits(),
            };
            let luck = [ip as u64, (ip >> 64) as u64, pick.address.port().into()].into_iter().fold(key, mix);
            let share = f64::from(group.weight) / group.addresses.len() as f64;
            (!group.standby, -share / ((luck >> 11) as f64 / (1u64 << 53) as f64).ln())
        };
        let scored = self.all().filter(|pick| is_usable(*pick)).map(|pick| (score(&pick), pick));
        scored.max_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(_, pick)| pick)
    }
}

/// SplitMix64's finalizer.
fn mix(state: u64, more: u64) -> u64 {
    let state = (state ^ more).wrapping_add(0x9E37_79B9_7F4A_7C15);
    let state = (state ^ state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let state = (state ^ state >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    state ^ state >> 31
}

/// Lays the groups side by side, each as wide as its weight and shared by its addresses, and takes the one at `turn`.
fn draw<'a>(groups: impl Iterator<Item = Share<'a>> + Clone, turn: u64) -> Option<Pick> {
    let total: f64 = groups.clone().map(|(_, weight, _)| f64::from(weight)).sum();
    let mut point = total * (turn >> 32) as f64 / (1u64 << 32) as f64;
    for (group, weight, addresses) in groups {
        if point < f64::from(weight) {
            let at = (point / f64::from(weight) * addresses.len() as f64) as usize;
            return addresses.get(at).or(addresses.last()).map(|&address| Pick { group, address });
        }
        point -= f64::from(weight);
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Endpoints go by their ports: 1x and 2x are in regular clusters that weigh 3 and 1, and 30 is a standby.
    fn endpoints() -> Endpoints {
        let group = |weight, standby, ports: &[u16]| Group {
            cluster: "".into(),
            weight,
            standby,
            addresses: ports.iter().map(|port| at(*port)).collect(),
        };
        let groups = vec![group(3, false, &[10, 11, 12]), group(1, false, &[20, 21]), group(9, true, &[30])];
        Endpoints { groups: groups.into(), ..Endpoints::default() }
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
        for (failed, shunned, wanted) in cases {
            let (endpoints, failed) = (endpoints(), Vec::from_iter(failed.iter().map(|port| at(*port))));
            let mut counts = [0u32; 3];
            for turn in (0..10_000u64).map(|turn| turn.wrapping_mul(0x9E37_79B9_7F4A_7C15)) {
                if let Some(pick) = endpoints.pick(turn, &failed, |_, address| shunned.contains(&address.port())) {
                    counts[pick.group] += 1;
                }
            }
            assert_eq!(counts.map(|count| (count + 50) / 100), wanted, "{failed:?} {shunned:?}");
        }
    }

    #[test]
    fn a_key_keeps_its_endpoint_when_another_goes() {
        let (endpoints, mut counts) = (endpoints(), [0u32; 3]);
        for key in 0..10_000 {
            let before = endpoints.by_hash(key, |_| true).unwrap();
            let after = endpoints.by_hash(key, |pick| pick.address != at(11)).unwrap();
            assert_eq!(after == before, before.address != at(11));
            counts[before.group] += 1;
        }
        assert_eq!(counts.map(|count| (count + 250) / 500 * 5), [75, 25, 0]);
    }
}
