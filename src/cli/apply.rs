//! `flotilla apply`: applies files to the hub on the server's side, and writes each object a policy if asked to.
//!
//! It needs no rights beyond the objects that it writes, so a pipeline's kubeconfig for one namespace is enough.

use anyhow::{Context, Result, bail, ensure};
use flotilla_agent::Apis;
use flotilla_api::digest;
use flotilla_api::json::Json;
use flotilla_api::key::Collection;
use flotilla_api::resource::group_and_version;
use flotilla_client::{APPLY_PATCH, Client, object_path};
use flotilla_ops::adoption::title;
use flotilla_ops::apply::{apply_query, rank};
use flotilla_ops::membership::{self, CLUSTERS};
use flotilla_ops::neat;
use flotilla_plan::bind::claim;
use flotilla_plan::scope;
use serde_json::{Value, json};

use super::console::{note, say};
use super::hub::HubFlags;

const POLICY_API: &str = "policy.karmada.io/v1alpha1";

/// Apply files to the hub, and with --all-clusters or --cluster give each object a policy that sends it there
#[derive(clap::Args)]
#[command(after_help = "\
An object that was exported from a server loses that server's fields first.

Examples:
  flotilla apply -f web.yaml --all-clusters
  flotilla apply -n shop -f manifests/ -C east,west")]
pub struct Args {
    #[command(flatten)]
    input: super::manifests::Input,

    /// Namespace of what names none [default: the kubeconfig's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Send the objects to every cluster, and to those that join later
    #[arg(long, conflicts_with = "clusters")]
    all_clusters: bool,

    /// Send the objects to these clusters, and take them out of any other
    #[arg(short = 'C', long = "cluster", value_name = "NAME", value_delimiter = ',', value_parser = membership::cluster_name)]
    clusters: Vec<String>,

    /// Have the hub check each object, but store none
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    hub: HubFlags,
}

struct Applier {
    args: Args,
    hub: Client,
    apis: Apis,
    /// In a dry run, the namespaces and CRDs that the hub would have by now.
    pretended: Vec<Value>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut objects = args.input.read()?;
    objects.sort_by_key(|(_, object)| rank(object.text(&["kind"])));
    let config = args.hub.config().await?;
    let (url, hub) = (config.cluster_url.clone(), Client::new(config)?);
    let apis = Apis::default().refreshed(&hub).await.with_context(|| format!("cannot read the hub at {url}"))?;
    let apis = apis.filter(|apis| apis.find(POLICY_API, "PropagationPolicy").is_some());
    let apis = apis.with_context(|| format!("{url} is not a hub: check --kubeconfig, or KUBECONFIG"))?;
    for name in &args.clusters {
        // Whoever may not read clusters may still name them.
        let is_unknown = matches!(hub.find(&format!("{CLUSTERS}/{name}")).await, Ok(None));
        ensure!(!is_unknown, "no cluster is joined as {name}: see `kubectl get clusters`");
    }
    let (mut applier, mut failures) = (Applier { args, hub, apis, pretended: Vec::new() }, String::new());
    for (file, object) in objects {
        let what = format!("{file}: {}", title(&object));
        if let Err(error) = applier.take(object).await {
            failures += &format!("\n  {what}: {error:#}");
        }
    }
    ensure!(failures.is_empty(), "these were not applied:{failures}");
    Ok(())
}

impl Applier {
    async fn take(&mut self, object: Value) -> Result<()> {
        let is_placed = self.args.all_clusters || !self.args.clusters.is_empty();
        if is_placed && !object.items(&["metadata", "ownerReferences"]).is_empty() {
            // Sent by itself, it would run beside the one that its owner makes in each member.
            note(format!("{} is left out: a controller made it", title(&object)));
            return Ok(());
        }
        let mut object = if object.text(&["metadata", "uid"]).is_empty() { object } else { neat::clean(object) };
        let (api_version, kind) = (object.text(&["apiVersion"]), object.text(&["kind"]));
        if self.apis.find(api_version, kind).is_none() {
            self.apis = Apis::default().refreshed(&self.hub).await?.unwrap_or_default();
        }
        let defines = |crd: &Value| {
            crd["spec"]["names"]["kind"] == kind && crd["spec"]["group"] == group_and_version(api_version).0
        };
        let api = match self.apis.find(api_version, kind) {
            None if self.pretended.iter().any(defines) => return self.pretend(&object),
            api => api.with_context(|| format!("the hub does not serve that kind in {api_version}"))?,
        };
        let asked = self.args.namespace.as_deref();
        let namespace = match (object.namespace(), asked) {
            _ if !api.namespaced => "",
            ("", _) => asked.unwrap_or(self.hub.default_namespace()),
            (own, _) => own,
        };
        ensure!(
            !api.namespaced || asked.is_none_or(|asked| asked == namespace),
            "it is in {namespace}, which -n is not"
        );
        let namespace = namespace.to_owned();
        object.set(&["metadata", "namespace"], api.namespaced.then_some(&*namespace));
        if self.pretended.iter().any(|other| other["kind"] == "Namespace" && other.name() == namespace) {
            return self.pretend(&object);
        }

        let collection = format!("{}.{}", api.plural, group_and_version(&api.api_version).0);
        let key = Collection::new(collection.trim_end_matches('.')).key(&namespace, object.name());
        // A namespace needs no policy.
        if is_placed && scope::is_template(&key) && key.collection.as_str() != "namespaces" {
            let policy = self.policy(&object, key.collection.as_str());
            let tried = self.send(&api.plural, &object, true).await?;
            if let Some((_, holder)) = claim::holder(&tried).filter(|(_, holder)| *holder != policy.name()) {
                bail!("the policy {holder} places it: change that policy, or apply without naming clusters");
            }
            // First, so that no wider policy claims the object before this one can.
            let plural = if api.namespaced { "propagationpolicies" } else { "clusterpropagationpolicies" };
            self.apply(plural, policy).await.context("cannot write its policy")?;
        }
        self.apply(&api.plural, object).await
    }

    fn policy(&self, object: &Value, collection: &str) -> Value {
        let namespace = Some(object.namespace()).filter(|name| !name.is_empty());
        let mut policy = json!({
            "apiVersion": POLICY_API,
            "kind": if namespace.is_some() { "PropagationPolicy" } else { "ClusterPropagationPolicy" },
            "metadata": {"name": digest::name(object.name(), &("applied", collection, object.name()))},
            "spec": {
                "resourceSelectors": [{"apiVersion": object["apiVersion"], "kind": object["kind"], "name": object.name()}],
                "placement": {"clusterAffinity": {}},
            },
        });
        policy.set(&["metadata", "namespace"], namespace);
        let clusters = Some(&*self.args.clusters).filter(|names| !names.is_empty());
        policy.set(&["spec", "placement", "clusterAffinity", "clusterNames"], clusters);
        policy
    }

    async fn apply(&mut self, plural: &str, object: Value) -> Result<()> {
        let before = self.hub.find(&path(plural, &object)).await?;
        let after = self.send(plural, &object, self.args.dry_run).await?;
        self.report(
            &object,
            match &before {
                None => "created",
                Some(before) if neat::clean(before.clone()) == neat::clean(after) => "unchanged",
                Some(_) => "configured",
            },
        );
        if self.args.dry_run
            && before.is_none()
            && ["Namespace", "CustomResourceDefinition"].contains(&object.text(&["kind"]))
        {
            self.pretended.push(object);
        }
        Ok(())
    }

    async fn send(&self, plural: &str, object: &Value, dry_run: bool) -> Result<Value> {
        Ok(self.hub.patch(&format!("{}?{}", path(plural, object), apply_query(dry_run)), APPLY_PATCH, object).await?)
    }

    fn pretend(&self, object: &Value) -> Result<()> {
        note(format!("{} was not checked, since the hub lacks its namespace or its CRD so far", object.name()));
        self.report(object, "created");
        Ok(())
    }

    /// As kubectl does: `deployment.apps/web created`.
    fn report(&self, object: &Value, outcome: &str) {
        let kind =
            format!("{}.{}", object.text(&["kind"]).to_lowercase(), group_and_version(object.text(&["apiVersion"])).0);
        let dry = if self.args.dry_run { " (dry run)" } else { "" };
        say(format_args!("{}/{} {outcome}{dry}", kind.trim_end_matches('.'), object.name()));
    }
}

fn path(plural: &str, object: &Value) -> String {
    object_path(object.text(&["apiVersion"]), plural, object.namespace(), object.name())
}
