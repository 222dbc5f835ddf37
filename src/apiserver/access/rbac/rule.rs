//! One RBAC rule: which actions it allows, and which other rules it covers.

use serde::{Deserialize, Serialize};

use crate::action::{Action, ResourceTarget, Target};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    #[serde(deserialize_with = "list")]
    pub verbs: Vec<String>,
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    #[serde(deserialize_with = "list", skip_serializing_if = "Vec::is_empty", rename = "nonResourceURLs")]
    pub urls: Vec<String>,
}

/// Go writes an empty list as `null`.
pub(super) fn list<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

impl Rule {
    pub fn allows(&self, action: &Action) -> bool {
        has(&self.verbs, &action.verb)
            && match &action.target {
                Target::Path(path) => self.urls.iter().any(|url| url_matches(url, path)),
                Target::Resource(target) => {
                    has(&self.api_groups, &target.group)
                        && self.resources.iter().any(|resource| resource_matches(resource, target))
                        && (self.resource_names.is_empty()
                            || !target.name.is_empty() && self.resource_names.contains(&target.name))
                }
            }
    }

    /// The first action that this rule allows and none of `held` does. A wildcard stands for itself here, so only
    /// another wildcard covers it.
    pub fn first_beyond(&self, held: &[Rule]) -> Option<Action> {
        self.actions().find(|action| !held.iter().any(|rule| rule.allows(action)))
    }

    /// How many actions [`Self::first_beyond`] may have to try.
    pub fn breadth(&self) -> usize {
        let targets = [self.api_groups.len(), self.resources.len(), self.resource_names.len().max(1)];
        let targets = targets.into_iter().fold(1, usize::saturating_mul).saturating_add(self.urls.len());
        targets.saturating_mul(self.verbs.len())
    }

    fn actions(&self) -> impl Iterator<Item = Action> {
        let names =
            || self.resource_names.iter().map(String::as_str).chain(self.resource_names.is_empty().then_some(""));
        let resources = self.api_groups.iter().flat_map(move |group| {
            self.resources.iter().flat_map(move |resource| {
                names().map(move |name| Target::Resource(ResourceTarget::new(group, resource).named(name)))
            })
        });
        resources.chain(self.urls.iter().cloned().map(Target::Path)).flat_map(|target| {
            self.verbs.iter().map(move |verb| Action { verb: verb.clone().into(), target: target.clone() })
        })
    }
}

fn has(values: &[String], wanted: &str) -> bool {
    values.iter().any(|value| value == "*" || value == wanted)
}

fn resource_matches(pattern: &str, target: &ResourceTarget) -> bool {
    match pattern.split_once('/') {
        None => pattern == "*" || pattern == target.resource && target.subresource.is_empty(),
        Some((resource, subresource)) => {
            (resource == "*" || resource == target.resource)
                && !subresource.is_empty()
                && subresource == target.subresource
        }
    }
}

fn url_matches(pattern: &str, path: &str) -> bool {
    pattern == path || pattern.ends_with('*') && path.starts_with(pattern.trim_end_matches('*'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Verbs, groups, resources and names, each a comma-separated list.
    fn rule(text: &str) -> Rule {
        let mut parts = text.split(' ').map(|part| Vec::from_iter(part.split(',').map(String::from)));
        let mut next = || parts.next().unwrap_or_default();
        Rule { verbs: next(), api_groups: next(), resources: next(), resource_names: next(), urls: Vec::new() }
    }

    #[test]
    fn a_rule_covers_only_what_it_allows_in_full() {
        let cases = [
            ("get,list apps deployments", "get apps deployments", true),
            ("get apps deployments", "get,list apps deployments", false),
            ("get apps deployments", "get batch deployments", false),
            ("* * *", "* apps */scale web", true),
            ("get,list,watch apps deployments", "* apps deployments", false),
            ("get apps deployments", "get apps *", false),
            ("get apps deployments", "get apps deployments/scale", false),
            ("get apps deployments/scale", "get apps deployments", false),
            ("get apps deployments/", "get apps deployments", false),
            ("get apps */scale", "get apps deployments/scale", true),
            ("get apps */scale", "get apps deployments/status", false),
            ("get apps deployments/scale", "get apps */scale", false),
            ("get apps deployments/*", "get apps deployments/scale", false),
            ("get apps deployments a,b", "get apps deployments b", true),
            ("get apps deployments a", "get apps deployments", false),
            ("get apps deployments *", "get apps deployments a", false),
            ("get apps deployments ", "get apps deployments", false),
        ];
        for (held, wanted, covered) in cases {
            assert_eq!(rule(wanted).first_beyond(&[rule(held)]).is_none(), covered, "{held} | {wanted}");
        }
    }

    #[test]
    fn several_rules_cover_one_together() {
        let held = [rule("get apps deployments"), rule("list apps *")];
        assert_eq!(rule("get,list apps deployments").first_beyond(&held), None);
    }

    #[test]
    fn a_url_matches_exactly_or_by_a_starred_prefix() {
        let rule: Rule = serde_json::from_value(
            json!({"verbs": ["get"], "apiGroups": null, "nonResourceURLs": ["/metrics", "/apis/*"]}),
        )
        .unwrap();
        for (path, allowed) in [("/metrics", true), ("/metrics/x", false), ("/apis/apps", true), ("/apis", false)] {
            assert_eq!(
                rule.allows(&Action { verb: "get".into(), target: Target::Path(path.into()) }),
                allowed,
                "{path}"
            );
        }
    }
}
