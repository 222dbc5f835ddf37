//! Finds and reads a kubeconfig as kubectl does: the file named, else those in `KUBECONFIG`, else `~/.kube/config`.
//!
//! Only the chosen context, its cluster and its user are looked at, and an empty field counts as absent. No error quotes
//! the file, which holds keys.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flotilla_api::codec;
use flotilla_api::json::Json;
use flotilla_api::well_known::REPLICAS_EXTENSION;
use http::{HeaderMap, Uri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::login::Plugin;
use super::{Config, Login, Pem, relay, tls};

const SWITCHES: [&str; 2] = ["insecure-skip-tls-verify", "disable-compression"];

/// Of several documents, the first to name something wins.
pub struct Kubeconfig {
    /// Names it in errors.
    source: String,
    /// Each with the directory that its paths start from.
    documents: Vec<(Value, PathBuf)>,
}

/// A cluster, a context or a user.
#[derive(Clone, Copy)]
struct Entry<'a> {
    fields: &'a Value,
    directory: &'a Path,
}

pub fn load_config(file: Option<&Path>, context: Option<&str>) -> Result<Config> {
    Ok(Kubeconfig::read(file)?.replicas(context)?.swap_remove(0))
}

impl Kubeconfig {
    pub fn read(file: Option<&Path>) -> Result<Self> {
        let files = file.map_or_else(default_files, |file| Ok(vec![file.into()]))?;
        let source = files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(":");
        let mut documents = Vec::new();
        for file in &files {
            let name = file.display();
            let bytes = std::fs::read(file).map_err(|error| anyhow!("cannot read {name}: {error}"))?;
            let parsed =
                codec::yaml_documents(&bytes).map_err(|why| anyhow!("{name} is not a valid kubeconfig: {why}"))?;
            let is_list = |field: &Value| field.is_array() || field.is_null();
            let is_valid =
                |it: &Value| it.is_object() && ["clusters", "contexts", "users"].iter().all(|key| is_list(&it[key]));
            ensure!(
                parsed.iter().all(is_valid),
                "{name} is not a valid kubeconfig: check it with `kubectl config view`"
            );
            let directory = std::path::absolute(file)?.with_file_name("");
            documents.extend(parsed.into_iter().map(|document| (document, directory.clone())));
        }
        Ok(Self { source, documents })
    }

    pub fn of(document: Value, source: &str) -> Self {
        Self { source: source.into(), documents: vec![(document, PathBuf::new())] }
    }

    /// The context's server, and then those that its cluster lists as the same hub.
    pub fn replicas(&self, context: Option<&str>) -> Result<Vec<Config>> {
        let context = self.context(context)?;
        self.replicas_in(context).with_context(|| format!("cannot use {}", self.source))
    }

    pub fn cluster_name(&self, context: Option<&str>) -> Result<&str> {
        Ok(self.context(context)?.fields.text(&["cluster"]))
    }

    /// A kubeconfig of its own for one context, with `path` after its server's address. Its files stay where they are.
    pub fn below(&self, context: Option<&str>, name: &str, path: &str) -> Result<Value> {
        let (config, context) = (self.replicas(context)?.swap_remove(0), self.context(context)?);
        let movable = |sort: &str| {
            let Some(entry) = self.find(sort, context.fields.text(&[sort])) else { return json!({}) };
            let mut fields = entry.fields.clone();
            for file in ["certificate-authority", "client-certificate", "client-key", "tokenFile"] {
                fields.set(&[file], entry.path(file).as_deref().and_then(Path::to_str));
            }
            if let Some(command) = entry.fields["exec"]["command"].as_str().filter(|command| command.contains('/')) {
                fields.set(&["exec", "command"], entry.directory.join(command).to_str());
            }
            fields
        };
        let mut cluster = movable("cluster");
        cluster.set(&["server"], format!("{}{path}", config.cluster_url.to_string().trim_end_matches('/')));
        Ok(json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}], "users": [{"name": name, "user": movable("user")}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": config.default_namespace}}],
        }))
    }

    /// The name and the server of each cluster.
    pub fn servers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.all("cluster").map(|(name, cluster)| (name, cluster.fields.text(&["server"])))
    }

    fn context(&self, asked: Option<&str>) -> Result<Entry<'_>> {
        let (source, names) = (&self.source, Vec::from_iter(self.all("context").map(|(name, _)| name)).join(", "));
        ensure!(!names.is_empty(), "{source} has no contexts: is it a kubeconfig?");
        let mut current = self.documents.iter().map(|(document, _)| document.text(&["current-context"]));
        let name = asked.or_else(|| current.find(|name| !name.is_empty()));
        let name = name.with_context(|| format!("{source} has no current context: choose one of {names}"))?;
        self.find("context", name).with_context(|| format!("{source} has no context {name:?}: choose one of {names}"))
    }

    fn replicas_in(&self, context: Entry) -> Result<Vec<Config>> {
        let name = context.fields.text(&["cluster"]);
        let cluster = self.find("cluster", name).with_context(|| format!("it has no cluster {name:?}"))?;
        let user = context.get("user").and_then(|name| self.find("user", name));
        [Some(context), Some(cluster), user].into_iter().flatten().try_for_each(Entry::check_texts)?;
        let server = cluster.get("server").with_context(|| format!("the cluster {name:?} has no server"))?;
        let authorities = cluster.pem("certificate-authority")?.map(|pem| pem.read()).transpose()?;
        let roots = authorities.as_deref().map(|pem| tls::certificates(pem).context("its CA is not PEM"));
        let proxy = cluster.get("proxy-url").map(|url| url.parse().context("its proxy-url is not a URL"));
        let config = Config {
            default_namespace: context.get("namespace").unwrap_or("default").into(),
            root_cert: roots.transpose()?,
            accept_invalid_certs: cluster.fields["insecure-skip-tls-verify"] == true,
            tls_server_name: cluster.get("tls-server-name").map(Into::into),
            proxy_url: proxy.transpose()?,
            login: user.map(|user| login(user, cluster, authorities)).transpose()?.unwrap_or_default(),
            impersonation: user.map(impersonation).transpose()?.unwrap_or_default(),
            ..Config::new(Uri::default())
        };
        let listed = cluster.extension(REPLICAS_EXTENSION).items(&["servers"]).iter().filter_map(Value::as_str);
        let mut servers = Vec::from_iter(listed);
        // If it is not on the list, someone has pointed the cluster elsewhere since.
        match servers.iter().position(|url| *url == server) {
            Some(own) => servers.rotate_left(own),
            None => servers = vec![server],
        }
        let at = |server: &str| {
            let url = if server.contains("://") { server.into() } else { format!("https://{server}") };
            let cluster_url = url.parse().with_context(|| format!("it lists {server:?}, which is not a URL"))?;
            Ok(Config { cluster_url, ..config.clone() })
        };
        servers.into_iter().map(at).collect()
    }

    fn find(&self, sort: &str, name: &str) -> Option<Entry<'_>> {
        self.all(sort).find_map(|(own, entry)| (own == name).then_some(entry))
    }

    fn all(&self, sort: &str) -> impl Iterator<Item = (&str, Entry<'_>)> {
        self.documents.iter().flat_map(move |(document, directory)| {
            let entries = document.items(&[&format!("{sort}s")]).iter();
            entries.map(move |named| (named.text(&["name"]), Entry { fields: &named[sort], directory }))
        })
    }
}

impl<'a> Entry<'a> {
    fn get(self, field: &str) -> Option<&'a str> {
        self.fields[field].as_str().filter(|text| !text.is_empty())
    }

    /// To pass over a number would mean another namespace, or another user.
    fn check_texts(self) -> Result<()> {
        let exec = &self.fields["exec"];
        let lists = [("as-groups", self.fields), ("args", exec)];
        let items =
            lists.into_iter().flat_map(|(name, parent)| parent.items(&[name]).iter().map(move |item| (name, item)));
        let values = exec.items(&["env"]).iter().map(|variable| ("env", &variable["value"]));
        let fields = self.fields.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
        let is_mistyped =
            |(name, value): &(&str, &Value)| value.is_number() || value.is_boolean() && !SWITCHES.contains(name);
        match fields.chain(items).chain(values).find(is_mistyped) {
            Some((name, _)) => bail!("its {name} must be text: put it in quotes"),
            None => Ok(()),
        }
    }

    fn path(self, field: &str) -> Option<PathBuf> {
        self.get(field).map(|path| self.directory.join(path))
    }

    /// From `FIELD-data`, whose base64 may be wrapped, or else from the file in `FIELD`.
    fn pem(self, field: &str) -> Result<Option<Pem>> {
        let Some(data) = self.get(&format!("{field}-data")) else { return Ok(self.path(field).map(Pem::File)) };
        let text = BASE64_STANDARD.decode(String::from_iter(data.split_whitespace()));
        Ok(Some(Pem::Text(text.map_err(|_| anyhow!("its {field}-data is not base64"))?)))
    }

    fn extension(self, name: &str) -> &'a Value {
        let found = self.fields.items(&["extensions"]).iter().find(|each| each["name"] == name);
        found.map_or(&Value::Null, |found| &found["extension"])
    }
}

fn login(user: Entry, cluster: Entry, authorities: Option<Vec<u8>>) -> Result<Login> {
    let provider = &user.fields["auth-provider"];
    let provided = match (provider.text(&["name"]), provider["config"]["id-token"].as_str()) {
        ("", _) => None,
        ("oidc", Some(token)) => Some(token),
        ("oidc", None) => bail!("its auth-provider has no id-token: log in with kubectl first"),
        (name, _) => bail!("kubectl no longer has the auth-provider {name:?}: use that cloud's exec plugin"),
    };
    let basic = user.get("username").map(|name| format!("{name}:{}", user.fields.text(&["password"])));
    let plugin = Some(&user.fields["exec"]).filter(|exec| !exec.text(&["command"]).is_empty()).map(|exec| {
        let (mut exec, mut told) = (exec.clone(), json!({}));
        if exec.text(&["command"]).contains('/') {
            exec.set(&["command"], user.directory.join(exec.text(&["command"])).to_str());
        }
        for field in ["server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url"] {
            told.set(&[field], cluster.fields[field].clone());
        }
        told.set(&["certificate-authority-data"], authorities.map(|pem| BASE64_STANDARD.encode(pem)));
        told.set(&["config"], cluster.extension("client.authentication.k8s.io/exec").clone());
        Arc::new(Plugin::new(exec, told))
    });
    Ok(Login {
        token: user.get("token").or(provided).map(Into::into),
        token_file: user.path("tokenFile"),
        basic: basic.map(|basic| BASE64_STANDARD.encode(basic)),
        certificate: user.pem("client-certificate")?,
        key: user.pem("client-key")?,
        plugin,
    })
}

fn impersonation(user: Entry) -> Result<HeaderMap> {
    let mut parts = vec![("user".to_owned(), &user.fields["as"]), ("uid".into(), &user.fields["as-uid"])];
    parts.extend(user.fields.items(&["as-groups"]).iter().map(|group| ("group".into(), group)));
    for (key, values) in user.fields["as-user-extra"].as_object().into_iter().flatten() {
        let name = format!("extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
        parts.extend(values.items(&[]).iter().map(|value| (name.clone(), value)));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in parts.into_iter().filter(|(_, value)| !value.text(&[]).is_empty()) {
        relay::identify(&mut headers, &format!("impersonate-{name}"), value.text(&[]))?;
    }
    Ok(headers)
}

/// Like kubectl, it passes over those that do not exist.
fn default_files() -> Result<Vec<PathBuf>> {
    let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let home = || env::home_dir().unwrap_or_default().join(".kube/config").into_os_string();
    let list = listed.unwrap_or_else(home);
    let files: Vec<_> = env::split_paths(&list).filter(|file| file.try_exists().unwrap_or(true)).collect();
    ensure!(!files.is_empty(), "there is no kubeconfig at {}: give --kubeconfig, or export KUBECONFIG", list.display());
    Ok(files)
}
