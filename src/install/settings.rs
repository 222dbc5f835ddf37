//! Keeps what an administrator has set in a node's config files. Only what follows from `init`'s flags is replaced.

use anyhow::{Context, Result};
use flotilla_api::codec;
use serde_json::{Map, Value};

use super::render::HEADING;

/// By file, how the keys start that are `init`'s.
const OWNED: [(&str, &[&str]); 3] = [
    (
        "serve.yaml",
        &[
            "data-dir",
            "listen",
            "advertise-url",
            "tls-san",
            "accept-proxy-protocol-from",
            "etcd-servers",
            "etcd-cafile",
            "etcd-certfile",
            "etcd-keyfile",
            "etcd-prefix",
        ],
    ),
    ("proxy.yaml", &["listeners", "pools"]),
    (
        "etcd.yaml",
        &[
            "name",
            "data-dir",
            "listen-client",
            "listen-peer",
            "advertise-",
            "initial-advertise-",
            "initial-cluster",
            "client-transport",
            "peer-transport",
        ],
    ),
];
/// It is `existing` on a node that has joined later.
const HOW_IT_BEGAN: &str = "initial-cluster-state";

/// The text to install. It is the local one, comments and all, if no value changes.
pub fn merged(file: &str, bundled: String, local: Option<&[u8]>) -> Result<String> {
    let Some(((_, owned), local)) = OWNED.iter().find(|(name, _)| *name == file).zip(local) else { return Ok(bundled) };
    let (fresh, own) =
        (read(bundled.as_bytes())?, read(local).with_context(|| format!("mend or remove this node's {file}"))?);
    let is_local = |key: &str| key == HOW_IT_BEGAN || !owned.iter().any(|start| key.starts_with(start));
    let mut both = fresh.clone();
    both.extend(own.clone().into_iter().filter(|(key, _)| is_local(key)));
    Ok(match &both {
        both if *both == fresh && *both != own => bundled,
        both if *both == own => codec::text(local)?.into_owned(),
        _ => format!("{HEADING}{}", codec::to_yaml(&Value::Object(both))),
    })
}

/// etcd reads the keys that start with `initial-` only at its first start.
pub fn concerns_a_running_etcd(old: &[u8], new: &[u8]) -> bool {
    let [old, new] = [old, new].map(|text| {
        Vec::from_iter(read(text).unwrap_or_default().into_iter().filter(|(key, _)| !key.starts_with("initial-")))
    });
    old != new
}

fn read(text: &[u8]) -> Result<Map<String, Value>> {
    Ok(serde_json::from_value(codec::yaml_documents(text)?.pop().unwrap_or_else(|| Map::new().into()))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_settings_stay_and_the_topology_is_replaced() {
        let bundled = "listen: new\nshutdown-delay-duration: 3s\n";
        let with = |local: &str| merged("serve.yaml", bundled.into(), Some(local.as_bytes())).unwrap();
        let edited = "# Ours.\r\nlisten: new\r\nshutdown-delay-duration: 9s\r\naudit-log-path: a\r\n";
        assert_eq!(with(edited), edited);
        assert_eq!(read(with(&edited.replace("new", "old")).as_bytes()).unwrap(), read(edited.as_bytes()).unwrap());
        assert_eq!([with("listen: old\netcd-prefix: /old"), with("")], [bundled; 2]);
        assert!(merged("serve.yaml", bundled.into(), Some(b"[")).is_err());
    }
}
