//! Tells the user what a plan would do, what to mind, and what stands in its way.

use std::fmt;

use anyhow::{Result, ensure};
use flotilla_api::json::Json;
use flotilla_api::well_known::MANAGED_LABEL;
use serde_json::Value;

use super::plan::{Existing, Plan, Step};
use super::title;
use crate::text::{columns, printable};

const NAMES_SHOWN: usize = 3;

pub(super) fn few(names: &[String]) -> String {
    match names.split_at_checked(NAMES_SHOWN) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

impl Step {
    /// What happens to it in each cluster.
    fn actions(&self) -> String {
        let action = |copy: &Existing| match copy.live {
            Some(_) if copy.is_ours => format!("done in {}", copy.cluster),
            Some(_) => format!("adopt in {}", copy.cluster),
            None => format!("create in {}", copy.cluster),
        };
        self.copies.iter().map(action).collect::<Vec<_>>().join(", ")
    }
}

impl Plan {
    pub fn skip(&mut self, object: &Value, why: &'static str) {
        self.skipped.entry((object.text(&["kind"]).into(), why)).or_default().push(printable(object.name()));
    }

    /// Fails with every reason not to go on.
    pub fn check(&self) -> Result<()> {
        let problems = self
            .steps
            .iter()
            .flat_map(|step| step.problems.iter().map(|why| format!("\n  {}: {why}", title(&step.template))));
        let problems: String = problems.collect();
        ensure!(problems.is_empty(), "no member was changed, since these could not be adopted as they run:{problems}");
        Ok(())
    }

    /// What the user should know, though it stops nothing.
    pub fn cautions(&self) -> Vec<String> {
        let titles = |concerns: fn(&Step, &Existing) -> bool| {
            let steps = self.steps.iter().filter(|step| step.copies.iter().any(|copy| concerns(step, copy)));
            Some(few(&steps.map(|step| title(&step.template)).collect::<Vec<_>>())).filter(|titles| !titles.is_empty())
        };
        let foreign = titles(|_, copy| {
            !copy.is_ours && copy.live.as_ref().is_some_and(|live| live.label(MANAGED_LABEL).is_some())
        });
        let empty = titles(|step, copy| {
            copy.live.is_none()
                && (step.resource.is("", "PersistentVolumeClaim")
                    || !step.template.items(&["spec", "volumeClaimTemplates"]).is_empty())
        });
        let foreign = foreign
            .map(|titles| format!("another control plane has marked {titles}: stop it first, or both will write"));
        foreign
            .into_iter()
            .chain(empty.map(|titles| format!("no data is copied, so new volumes start empty: {titles}")))
            .collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.steps.is_empty() {
            writeln!(f, "Under the {}:", title(&self.policy))?;
            columns(f, "  ", self.steps.iter().map(|step| [title(&step.template), step.actions()]))?;
        }
        if !self.skipped.is_empty() {
            writeln!(f, "Left as they are:")?;
            let rows =
                self.skipped.iter().map(|((kind, why), names)| [format!("{kind} {}", few(names)), (*why).into()]);
            columns(f, "  ", rows)?;
        }
        Ok(())
    }
}
