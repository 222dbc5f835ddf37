//! Users' files read the same however an editor or a shell saved them, or the error names the cause.

use std::fs;

use crate::harness::{Hub, Output, flotilla, scratch};

const MANIFESTS: &str = "\
apiVersion: v1
kind: ConfigMap
metadata:
  name: menu
data:
  text: |
    café
    two lines
---
apiVersion: v1
kind: ConfigMap
metadata: {name: other}
";

fn variants(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = text.replace('\n', "\r\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{windows}").encode_utf16().flat_map(bytes).collect();
    vec![
        ("BOM", format!("\u{feff}{text}").into()),
        ("CRLF", windows.clone().into()),
        ("BOM and CRLF", format!("\u{feff}{windows}").into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("empty documents", format!("---\n---\n# nothing\n---\n{text}---\n\n---\n").into()),
        ("comments", format!("# about\n\n{text}\n# end").into()),
    ]
}

/// Every variant of `text` gives the result that it gives, and a file in Latin-1 is told apart by name and line.
#[track_caller]
fn reads_the_same(text: &str, read: impl Fn(&str) -> Output) -> String {
    let file = scratch("variant").join("file.yaml");
    let read_as = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        read(file.to_str().unwrap())
    };
    let expected = read_as(text.as_bytes());
    for (name, bytes) in variants(text) {
        let found = read_as(&bytes);
        assert_eq!(
            (found.success, &found.stdout, &found.stderr),
            (expected.success, &expected.stdout, &expected.stderr),
            "{name}"
        );
    }
    let error = read_as(&[b"\n# caf\xe9\n", text.as_bytes()].concat()).err();
    assert!(error.contains("file.yaml") && error.contains("line 2 is not UTF-8"), "{error}");
    expected.stdout + &expected.stderr
}

#[test]
fn manifests_and_kubeconfigs() {
    let hub = Hub::start();
    hub.apply(MANIFESTS);
    let applied = reads_the_same(MANIFESTS, |file| hub.flotilla(&["apply", "-f", file]));
    assert_eq!(applied, "configmap/menu unchanged\nconfigmap/other unchanged\n");
    assert_eq!(hub.get("/api/v1/namespaces/default/configmaps/menu").unwrap()["data"]["text"], "café\ntwo lines\n");
    reads_the_same(MANIFESTS, |file| hub.flotilla(&["plan", "-f", file]));

    let file = scratch("variant").join("file.yaml");
    for (right, wrong, cause) in [
        ("kind: ConfigMap", "kind:\u{a0}ConfigMap", "line 2 has a no-break space"),
        ("  name: menu", "\tname: menu", "tab"),
        ("  name: menu", "  name:", "object 1 has no metadata.name"),
    ] {
        fs::write(&file, MANIFESTS.replace(right, wrong)).unwrap();
        let error = hub.flotilla(&["apply", "-f", file.to_str().unwrap()]).err();
        assert!(error.contains("file.yaml") && error.contains(cause), "{error}");
    }

    let kubeconfig = fs::read_to_string(&hub.kubeconfig).unwrap();
    let explained = reads_the_same(&kubeconfig, |file| flotilla(&["explain", "cm/menu", "--kubeconfig", file]));
    assert!(explained.starts_with("ConfigMap default/menu"), "{explained}");
}

#[test]
fn an_encryption_configuration_that_was_copied_from_a_web_page() {
    let directory = scratch("variant");
    let [file, data] = ["keys.yaml", "hub"].map(|name| directory.join(name).display().to_string());
    fs::write(&file, flotilla_store::new_encryption_config().replacen("apiVersion: ", "apiVersion:\u{a0}", 1)).unwrap();
    let flags = ["serve", "--listen", "127.0.0.1:0", "--data-dir", &data, "--encryption-provider-config", &file];
    let error = flotilla(&flags).err();
    assert!(error.contains("keys.yaml") && error.contains("line 2 has a no-break space"), "{error}");
}

#[test]
fn config_files() {
    let proxy = "listeners:\n- {name: front, listen: 8443, pool: members}\npools:\n- name: members\n  servers: [{address: 127.0.0.1:1}]\n";
    assert!(reads_the_same(proxy, |file| flotilla(&["proxy", "--check", "--config", file])).contains("is valid"));

    // It stops at the kubeconfig, whose name it can only have from the file.
    let flags = "cluster-name: east\nkubeconfig: /nowhere/café.conf\n";
    let error = reads_the_same(flags, |file| flotilla(&["estimator", "--config", file]));
    assert!(error.contains("cannot read /nowhere/café.conf:"), "{error}");

    let scripts = "\
apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata: {name: widget}
spec:
  target: {apiVersion: example.com/v1, kind: Widget}
  customizations:
    healthInterpretation:
      luaScript: |
        function InterpretHealth(live)
          return true
        end
";
    assert_eq!(reads_the_same(scripts, |file| flotilla(&["interpret", "--check", "-f", file])), "widget: ok\n");
}
