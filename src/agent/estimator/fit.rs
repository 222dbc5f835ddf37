//! Packs imagined pods onto the nodes, each on the first that takes it.

use flotilla_api::karmada::demand::Demand;
use flotilla_api::karmada::pod::{Component, NodeClaim};
use flotilla_api::karmada::resources::Amounts;

use super::node::Node;

/// Sets of several components are packed one at a time, so their count stops here.
const MAX_SETS: u32 = 100_000;

pub(super) struct Board<'a> {
    slots: Vec<Slot<'a>>,
}

struct Slot<'a> {
    node: &'a Node,
    used: Option<&'a Amounts>,
    packed: Amounts,
}

/// Pods of one sort.
struct Piece<'a> {
    each: Amounts,
    claim: Option<&'a NodeClaim>,
    pods: u64,
    /// Room only shrinks, so the nodes before this one need no second look.
    next_node: usize,
}

impl<'a> Board<'a> {
    /// Takes each node with what is in use on it.
    pub fn new(nodes: impl Iterator<Item = (&'a Node, Option<&'a Amounts>)>) -> Self {
        Self { slots: nodes.map(|(node, used)| Slot { node, used, packed: Amounts::default() }).collect() }
    }

    /// Takes room for so many units of each demand, as far as they fit.
    pub fn reserve(&mut self, demands: &[(&Demand, u32)]) {
        // A burst has many workloads but few sorts of pod, and each sort needs only one pass over the nodes.
        let mut pieces: Vec<Piece> = Vec::new();
        for (demand, units) in demands {
            for mut piece in demand.components.iter().map(Piece::of) {
                piece.pods *= u64::from(*units);
                match pieces.iter_mut().find(|other| other.each == piece.each && other.claim == piece.claim) {
                    Some(same) => same.pods = same.pods.saturating_add(piece.pods),
                    None => pieces.push(piece),
                }
            }
        }
        pieces.iter_mut().for_each(|piece| _ = self.place(piece));
    }

    /// How many whole sets of these components fit, up to `limit`.
    pub fn count(mut self, components: &[Component], limit: u32) -> u32 {
        let mut pieces: Vec<Piece> = components.iter().map(Piece::of).filter(|piece| piece.pods > 0).collect();
        match &pieces[..] {
            [] => limit,
            [only] => {
                let fits = self.slots.iter().map(|slot| only.fits(slot));
                (fits.sum::<u64>() / only.pods).min(limit.into()) as u32
            }
            _ => {
                (0..limit.min(MAX_SETS)).take_while(|_| pieces.iter_mut().all(|piece| self.place(piece))).count() as u32
            }
        }
    }

    /// Whether all of its pods found a node.
    fn place(&mut self, piece: &mut Piece) -> bool {
        let mut left = piece.pods;
        while let Some(slot) = self.slots.get_mut(piece.next_node) {
            let here = piece.fits(slot).min(left);
            slot.packed.add(&piece.each, here as i64);
            left -= here;
            if left == 0 {
                return true;
            }
            piece.next_node += 1;
        }
        false
    }
}

impl<'a> Piece<'a> {
    fn of(component: &'a Component) -> Self {
        let claim = component.replica_requirements.as_ref().and_then(|asked| asked.node_claim.as_ref());
        Self { each: component.each_pod(), claim, pods: component.pods().into(), next_node: 0 }
    }

    fn fits(&self, Slot { node, used, packed }: &Slot) -> u64 {
        let fits = node.allocatable.holds_beside([used.unwrap_or(&Amounts::default()), packed], &self.each);
        if fits > 0 && node.admits(self.claim) { fits.into() } else { 0 }
    }
}
