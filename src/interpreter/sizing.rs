//! How large a workload is, and how it is sized for one cluster. What has components is placed whole.

use flotilla_api::json::Json;
use flotilla_api::karmada::binding::{Component, ReplicaRequirements};
use flotilla_api::object::is_default;
use serde_json::Value;

use crate::question::Question;
use crate::third_party::Row;
use crate::{Interpreter, Operation, Replicas, Result, Share, built_in};

impl Interpreter {
    /// How many replicas a template asks for, or `None` if it is not a workload.
    pub async fn replicas(&self, template: &Value) -> Result<Option<Replicas>> {
        let components = self.components(template).await?;
        let in_namespace = |requirements| tidy(requirements, template.namespace());
        match components.as_deref() {
            None | Some([]) => {}
            // The scheduler counts the pods of a single template as replicas. Only a script can divide them.
            Some([only]) => {
                let is_whole = !self.is_hooked(Operation::ReviseReplica, template);
                return Ok(Some(Replicas {
                    count: only.replicas,
                    requirements: only.replica_requirements.clone().map(in_namespace),
                    components: Vec::from_iter(is_whole.then(|| only.clone())),
                }));
            }
            Some(all) => return Ok(Some(Replicas { components: all.to_vec(), ..Replicas::default() })),
        }
        if let Some(answer) = self.ask(Question::new(Operation::InterpretReplica, template)).await? {
            let requirements = answer.replica_requirements.map(in_namespace);
            return Ok(Some(Replicas { count: answer.replicas.unwrap_or(0), requirements, components: Vec::new() }));
        }
        Ok(match (Row::of(template).filter(|row| row.has_replicas()), self.definition(template)) {
            _ if components.is_some() => None,
            (Some(row), _) => row.replicas(template),
            (None, Some(kind)) => kind.replicas(template),
            (None, None) => built_in::replicas(template),
        })
    }

    /// `None` if the kind has none. Those that are built in yield to a user's way to count or revise replicas.
    pub async fn components(&self, template: &Value) -> Result<Option<Vec<Component>>> {
        if let Some(answer) = self.ask(Question::new(Operation::InterpretComponent, template)).await? {
            let mut components = answer.components.unwrap_or_default();
            for component in &mut components {
                component.replica_requirements = component.replica_requirements.take().map(|it| tidy(it, ""));
            }
            return Ok(Some(components));
        }
        let is_hooked = |operation| self.is_hooked(operation, template);
        let row = Row::of(template)
            .filter(|_| !is_hooked(Operation::InterpretReplica) && !is_hooked(Operation::ReviseReplica));
        Ok(row.and_then(|row| row.components(template)))
    }

    /// Sizes a workload's manifest for one cluster.
    pub async fn revise_replicas(&self, manifest: &mut Value, share: Share<'_>) -> Result<()> {
        let components = self.components(manifest).await?.map_or(0, |all| all.len());
        // Several components give a cluster no count, so a script that revises would be told zero.
        if components > 1 {
            return Ok(());
        }
        let question = Question { replicas: share.replicas, ..Question::new(Operation::ReviseReplica, manifest) };
        // A script may count something other than what the kind's own field does.
        let counts_its_own = self.is_hooked(Operation::InterpretReplica, manifest);
        if let Some(answer) = self.ask(question).await? {
            *manifest = answer.object;
        } else if components == 1 {
            // Placed whole.
        } else if Row::of(manifest).is_some_and(Row::has_replicas) && !counts_its_own {
            manifest.set(&["spec", "replicas"], share.replicas);
        } else if let Some(kind) = self.definition(manifest) {
            if let Some(path) = kind.replicas_path().filter(|_| !counts_its_own) {
                manifest.set(&path, share.replicas);
            }
        } else {
            built_in::revise_replicas(manifest, share);
        }
        Ok(())
    }
}

/// As Karmada's clients find them on a binding: with no empty claim, and with a namespace except in a component.
fn tidy(requirements: ReplicaRequirements, namespace: &str) -> ReplicaRequirements {
    let node_claim = requirements.node_claim.filter(|claim| !is_default(claim));
    ReplicaRequirements { node_claim, namespace: namespace.into(), ..requirements }
}
