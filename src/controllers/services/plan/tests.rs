use std::net::Ipv4Addr;

use flotilla_api::karmada::endpoints::Port;
use flotilla_api::well_known::{SERVICES, cluster_of_namespace};
use proptest::prelude::*;

use super::*;

fn report(pods: u32, ports: &[(&str, i64)]) -> Group {
    let port = |(name, port): &(&str, i64)| Port {
        name: name.to_string(),
        port: *port,
        protocol: "TCP".into(),
        app_protocol: None,
    };
    Group {
        via: Via::Pods,
        address_type: "IPv4".into(),
        ports: ports.iter().map(port).collect(),
        endpoints: (0..pods).map(|number| Endpoint::ready_at(Ipv4Addr::from_bits(0x0a00_0000 + number))).collect(),
    }
}

fn names(mask: u8) -> BTreeSet<String> {
    (0..4).filter(|bit| mask & (1 << bit) != 0).map(|bit| format!("c{bit}")).collect()
}

fn sizes(plan: &Plan) -> Vec<usize> {
    let mut sizes = Vec::from_iter(plan.deliveries.values().map(|slice| slice.value.items(&["endpoints"]).len()));
    sizes.sort();
    sizes
}

#[test]
fn a_large_service_is_cut_into_slices_that_a_member_takes() {
    let exposure = Exposure { exporters: names(1), importers: names(2), live: names(1), ..Exposure::default() };
    let reports = [("c0".into(), Report::new([report(2001, &[("", 80)])]))].into();
    assert_eq!(sizes(&Plan::new(&SERVICES.key("shop", "web"), &exposure, &reports)), [1, 1000, 1000]);
}

#[test]
fn groups_that_differ_only_in_a_hidden_port_lose_no_endpoint() {
    let ports = Some(["http".to_owned()].into());
    let exposure = Exposure { providers: names(1), consumers: names(2), live: names(1), ports, ..Exposure::default() };
    let groups = [report(1, &[("http", 80), ("admin", 1)]), report(2, &[("http", 80), ("admin", 2)])];
    let plan = Plan::new(&SERVICES.key("shop", "web"), &exposure, &[("c0".into(), Report::new(groups))].into());
    assert_eq!(sizes(&plan), [2]);
    assert!(plan.deliveries.values().all(|slice| !slice.text.contains("admin")));
}

#[test]
fn a_consumer_gets_each_of_a_providers_slices_under_its_name_unless_a_person_chose_that() {
    let exposure = Exposure { providers: names(1), consumers: names(2), live: names(1), ..Exposure::default() };
    let slices = [("web-aaaaa", &[1, 2][..]), ("web-bbbbb", &[3]), ("web-ccccc", &[]), ("db-aaaaa", &[4])].map(
        |(name, pods)| {
            let endpoints = Vec::from_iter(pods.iter().map(|pod| json!({"addresses": [format!("10.0.0.{pod}")]})));
            json!({"metadata": {"name": name}, "addressType": "IPv4", "endpoints": endpoints})
        },
    );
    let reports = [("c0".into(), Report::of_slices("web", &slices, Vec::new()))].into();
    let plan = Plan::new(&SERVICES.key("shop", "web"), &exposure, &reports);
    let sent = plan.deliveries.values().map(|it| (&it.value.name()[..12], it.value.items(&["endpoints"]).len()));
    let expected = [("c0-web-aaaaa", 2), ("c0-web-bbbbb", 1), ("c0-web-ccccc", 0), ("imported-c0-", 1)];
    assert_eq!(Vec::from_iter(sent), expected);
    assert!(plan.deliveries.values().all(|slice| !slice.text.contains("\"source\"")));
}

#[test]
fn a_members_own_export_reaches_the_importers_and_never_passes_for_the_hubs_service() {
    let (volunteers, live) = (names(0b0111), names(15));
    let exposure = Exposure {
        exporters: names(1),
        providers: names(2),
        importers: names(8),
        volunteers,
        live,
        ..Exposure::default()
    };
    let reports = names(15).into_iter().map(|name| (name, Report::new([report(1, &[("", 80)])]))).collect();
    let plan = Plan::new(&SERVICES.key("shop", "web"), &exposure, &reports);
    let ways = plan.slices.values().map(|it| [CLUSTER_LABEL, VIA_LABEL].map(|key| it.label(key).unwrap()));
    assert_eq!(Vec::from_iter(ways), [["c0", "Pods"], ["c1", "Pods"], ["c1", "Import.Pods"], ["c2", "Import.Pods"]]);
    assert_eq!(sizes(&plan), [1, 1, 1]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn endpoints_go_from_each_live_source_to_its_own_audience_and_nowhere_else(masks in prop::array::uniform5(0..16u8)) {
        let [exporters, importers, providers, consumers, live] = masks.map(names);
        let exposure = Exposure { exporters, importers, providers, consumers, live, ..Exposure::default() };
        // Every cluster reports, asked or not.
        let reports = names(15).into_iter().map(|name| (name, Report::new([report(1, &[("", 80)])]))).collect();
        let plan = Plan::new(&SERVICES.key("shop", "web"), &exposure, &reports);

        let label = |slice: &Value, key| slice.label(key).unwrap().to_owned();
        let on_hub = BTreeSet::from_iter(plan.slices.values().map(|slice| label(slice, CLUSTER_LABEL)));
        prop_assert_eq!(on_hub, &(&exposure.exporters | &exposure.providers) & &exposure.live);
        let sent = BTreeSet::from_iter(plan.deliveries.iter().map(|(work, slice)| {
            let to = cluster_of_namespace(&work.namespace).unwrap().to_owned();
            (label(&slice.value, BACKS_LABEL), label(&slice.value, CLUSTER_LABEL), to)
        }));
        let mut wanted = BTreeSet::new();
        for (from, to) in exposure.live.iter().flat_map(|from| names(15).into_iter().map(move |to| (from, to))) {
            if exposure.exporters.contains(from) && exposure.importers.contains(&to) {
                wanted.insert(("derived-web".to_owned(), from.clone(), to.clone()));
            }
            if exposure.providers.contains(from) && exposure.consumers.contains(&to) && *from != to {
                wanted.insert(("web".to_owned(), from.clone(), to));
            }
        }
        prop_assert_eq!(sent, wanted);
    }
}
