//! Properties of every decision, over random fleets and policies.

use std::collections::BTreeSet;

use proptest::prelude::{ProptestConfig, Strategy as Generator, any, prop, prop_assert, prop_assert_eq, proptest};
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
struct Site {
    room: u32,
    weight: u32,
    region: u8,
    provider: u8,
    min: i32,
    max: i32,
    overflows: bool,
}

#[derive(Clone, Debug)]
struct World {
    sites: Vec<Site>,
    strategy: Strategy,
    /// A field, its minimum and its maximum.
    spread: Vec<(&'static str, usize, usize)>,
    uid: String,
}

fn worlds() -> impl Generator<Value = World> {
    let min = prop::option::weighted(0.2, 0..4);
    let site = (0..40u32, 0..6u32, 0..3u8, 0..2u8, min, prop::option::weighted(0.3, 0..12), prop::bool::weighted(0.1));
    let site = site.prop_map(|(room, weight, region, provider, min, span, overflows)| {
        let min = min.unwrap_or(0);
        Site { room, weight, region, provider, min, max: span.map_or(i32::MAX, |span| min + span), overflows }
    });
    let all = vec![Strategy::Duplicated, Strategy::StaticWeight, Strategy::AvailableReplicas, Strategy::Aggregated];
    let limits = prop::array::uniform3(prop::option::weighted(0.25, (1..3usize, 0..3usize)));
    let parts = (prop::collection::vec(site, 1..8), prop::sample::select(all), limits, "[a-z]{3}");
    parts.prop_map(|(sites, strategy, limits, uid)| {
        let fields = ["cluster", "region", "provider"].into_iter().zip(limits);
        let spread = fields.filter_map(|(field, limits)| limits.map(|(min, span)| (field, min, min + span)));
        World { sites, strategy, spread: spread.filter(|_| strategy != Strategy::StaticWeight).collect(), uid }
    })
}

impl World {
    /// The fleet and a binding, with every list in them forwards or backwards.
    fn build(&self, replicas: i32, backwards: bool) -> (Fleet, ResourceBinding) {
        let mut sites: Vec<_> = self.sites.iter().enumerate().map(|(index, site)| (index.to_string(), site)).collect();
        let mut spread = self.spread.clone();
        if backwards {
            sites.reverse();
            spread.reverse();
        }
        let each = |rule: fn(Value, &Site) -> Value| -> Value {
            sites.iter().map(|(name, site)| rule(json!({"clusterNames": [name]}), site)).collect()
        };
        let mut rules = divided(self.strategy);
        rules["replicaBounds"] =
            each(|to, site| json!({"targetCluster": to, "minReplicas": site.min, "maxReplicas": site.max}));
        if self.strategy == Strategy::StaticWeight {
            rules["weightPreference"]["staticWeightList"] =
                each(|to, site| json!({"targetCluster": to, "weight": site.weight}));
        }
        let later: Vec<_> = sites.iter().filter(|(_, site)| self.overflows(site)).map(|(name, _)| name).collect();
        let term = json!({"affinityName": "main", "exclude": later, "overflowAffinities": [{"affinityName": "rest"}]});
        let constraint = |(field, min, max)| json!({"spreadByField": field, "minGroups": min, "maxGroups": max});
        let spread: Vec<_> = spread.into_iter().map(constraint).collect();
        let placement = json!({"clusterAffinities": [term], "spreadConstraints": spread, "replicaScheduling": rules});
        let mut binding = deployment(replicas, placement);
        binding.spec.resource.uid = self.uid.clone();
        let member = |(name, site): &(String, &Site)| {
            cluster(name, site.room, json!({"region": site.region.to_string(), "provider": site.provider.to_string()}))
        };
        (sites.iter().map(member).collect(), binding)
    }

    fn overflows(&self, site: &Site) -> bool {
        site.overflows && self.strategy.follows_room()
    }

    fn counts(&self, binding: &ResourceBinding) -> Vec<i32> {
        let shares = shares(binding);
        (0..self.sites.len()).map(|index| shares.get(&index.to_string()).copied().unwrap_or(0)).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

    #[test]
    fn the_total_and_all_bounds_hold(world in worlds(), sizes in prop::array::uniform3(1..60)) {
        let (fleet, mut binding) = world.build(0, false);
        for replicas in sizes {
            binding.spec.replicas = replicas;
            let before = world.counts(&binding);
            let placed = settle(&mut binding, &fleet);
            let counts = world.counts(&binding);
            if !placed {
                prop_assert_eq!(counts, before);
                continue;
            }
            let is_divided = world.strategy != Strategy::Duplicated;
            let is_whole = if is_divided { counts.iter().sum::<i32>() == replicas } else { counts.contains(&replicas) };
prop_assert!(is_whole);
            for ((site, count), had) in world.sites.iter().zip(&counts).zip(before) {
                let left_out = *count == 0 && !world.spread.is_empty();
                let is_within = if is_divided { (site.min..=site.max).contains(count) } else { *count == replicas };
prop_assert!(left_out || is_within);
                prop_assert!(!world.strategy.follows_room() || *count <= site.min.max(had + site.room as i32));
            }
            for (field, min, max) in &world.spread {
                let group = |name: &String| fleet.get(name).unwrap().cluster.spec.field(field).first().unwrap_or(name).clone();
                let groups = shares(&binding).keys().map(group).collect::<BTreeSet<_>>().len();
                // A chosen cluster whose share is zero does not appear.
                prop_assert!(groups <= *max && (is_divided || groups >= *min));
            }
        }
    }

    #[test]
    fn scaling_is_monotonic(mut world in worlds(), from in 1..50, to in 1..50) {
        world.spread.clear();
        world.sites.iter_mut().for_each(|site| site.overflows = false);
        let (fleet, mut binding) = world.build(from, false);
        let placed = settle(&mut binding, &fleet);
        let before = world.counts(&binding);
        binding.spec.replicas = to;
        settle(&mut binding, &fleet);
        for (old, new) in before.into_iter().zip(world.counts(&binding)) {
            prop_assert!(!placed || new == old || new.cmp(&old) == to.cmp(&from));
        }
    }

    #[test]
    fn the_order_of_the_input_is_irrelevant(world in worlds(), from in 1..50, to in 1..50) {
        let [forwards, backwards] = [false, true].map(|backwards| {
            let (fleet, mut binding) = world.build(from, backwards);
            settle(&mut binding, &fleet);
            if backwards {
                binding.spec.clusters.reverse();
            }
            binding.spec.replicas = to;
            settle(&mut binding, &fleet);
            binding.spec.clusters
        });
        prop_assert_eq!(forwards, backwards);
    }

    #[test]
    fn scheduling_twice_changes_nothing_whatever_becomes_of_the_room(
        mut world in worlds(), from in 0..50, to in 0..50, seed in any::<u32>(),
    ) {
        let (fleet, mut binding) = world.build(from, false);
        settle(&mut binding, &fleet);
        binding.spec.replicas = to;
        let placed = settle(&mut binding, &fleet);
        let once = binding.clone();
        settle(&mut binding, &fleet);
        prop_assert_eq!(&binding, &once);
        world.sites.iter_mut().zip(0..).for_each(|(site, index)| site.room = seed.rotate_right(5 * index) % 32);
        settle(&mut binding, &world.build(0, false).0);
        prop_assert!(!placed || binding == once);
    }
}
