//! flotilla's own chart. The tests on real hosts install it.

use std::process::Command;

use flotilla_api::codec::yaml_documents;

use super::*;

fn render(namespace: &str, values: &str) -> Output {
    run(Command::new("helm").args(["template", &format!("{ROOT}/deploy/chart"), "-n", namespace, "--set", values]), "")
}

#[test]
fn by_default_it_has_what_the_plain_manifests_have() {
    let objects = |text: &[u8]| {
        let mut all = Vec::from_iter(yaml_documents(text).unwrap().into_iter().filter(|it| it["kind"] != "Namespace"));
        all.sort_by_key(|object| object["kind"].to_string());
        all
    };
    for (part, namespace, file) in
        [("agent", "karmada-system", "agent.yaml"), ("ingress", "flotilla-ingress", "ingress/member.yaml")]
    {
        let rendered = render(namespace, &format!("{part}.enabled=true")).ok();
        assert_eq!(objects(rendered.as_bytes()), objects(&fs::read(format!("{ROOT}/deploy/{file}")).unwrap()));
        assert!(rendered.contains(&format!("flotilla:{}", env!("CARGO_PKG_VERSION"))));
    }
}

#[test]
fn a_value_that_would_do_nothing_is_refused() {
    for (values, cause) in [
        ("hub.enabled=false", "choose what to run"),
        ("hub.replicas=3", "replicas"),
        ("agent.enabled=true", "-n karmada-system"),
    ] {
        assert!(render("default", values).err().contains(cause), "{values}");
    }
}
