use proptest::prelude::*;

use super::*;

fn group(via: Via, address_type: &str, endpoints: Vec<Endpoint>) -> Group {
    let ports = vec![Port { port: 8080, protocol: "TCP".into(), ..Port::default() }];
    Group { via, address_type: address_type.into(), ports, endpoints }
}

fn pod(number: u32, ready: bool) -> Endpoint {
    let conditions = Conditions { ready: Some(ready), ..Conditions::default() };
    Endpoint { conditions, ..Endpoint::ready_at(Ipv4Addr::from_bits(0x0a00_0000 + number)) }
}

#[test]
fn only_addresses_of_another_host_are_kept() {
    for (via, address_type, address, kept) in [
        (Via::Pods, "IPv4", "10.1.0.2", true),
        (Via::Pods, "IPv6", "fd00::2", true),
        (Via::Pods, "IPv6", "10.1.0.2", false),
        (Via::Pods, "FQDN", "lb.example.com", false),
        (Via::NodePort, "IPv4", "127.0.0.1", false),
        (Via::NodePort, "IPv4", "0.0.0.0", false),
        (Via::NodePort, "IPv4", "169.254.1.1", false),
        (Via::NodePort, "IPv6", "::1", false),
        (Via::NodePort, "IPv6", "::ffff:127.0.0.1", false),
        (Via::NodePort, "IPv6", "fe80::1", false),
        (Via::LoadBalancer, "FQDN", "lb.example.com", true),
        (Via::LoadBalancer, "FQDN", "localhost", false),
        (Via::LoadBalancer, "FQDN", "a.localhost", false),
        (Via::LoadBalancer, "FQDN", "127.1", false),
    ] {
        let report = Report::new([group(via, address_type, vec![Endpoint::ready_at(address)])]);
        assert_eq!(report.groups().len(), usize::from(kept), "{address} as {address_type}");
    }
}

#[test]
fn over_the_limit_the_ready_endpoints_stay() {
    let pods = (0..MAX_ENDPOINTS as u32 + 10).map(|number| pod(number, number >= 10)).collect();
    let report = Report::new([group(Via::Pods, "IPv4", pods)]);
    assert_eq!((report.groups()[0].endpoints.len(), report.omitted()), (MAX_ENDPOINTS, 10));
    assert!(report.groups()[0].endpoints.iter().all(Endpoint::is_ready));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_report_does_not_depend_on_the_slicing_and_reads_back_as_it_was(
        pods in prop::collection::vec((0..20u32, any::<bool>()), 0..40),
        size in 1..8usize,
    ) {
        let pods = Vec::from_iter(pods.into_iter().map(|(number, ready)| pod(number, ready)));
        let whole = Report::new([group(Via::Pods, "IPv4", pods.clone())]);
        let sliced = Report::new(pods.chunks(size).rev().map(|some| group(Via::Pods, "IPv4", some.to_vec())));
        prop_assert_eq!(&whole, &sliced);
        let kept = || whole.groups().iter().flat_map(|group| &group.endpoints);
        prop_assert!(pods.iter().filter(|pod| pod.is_ready()).all(|pod| kept().any(|one| one == pod)));
        let mut status = WorkStatus::default();
        whole.write(&mut status, "shop", "web");
        prop_assert_eq!(Report::read(&status), Some(sliced));
    }
}
