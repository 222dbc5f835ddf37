//! A Kubernetes audit policy. The first rule that matches a request decides what is logged of it.

use anyhow::{Context, bail, ensure};
use flotilla_api::codec;
use flotilla_api::json::Json;
use flotilla_api::user::User;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::action::{Action, ResourceTarget, Target};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Level {
    None,
    Metadata,
    Request,
    RequestResponse,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    RequestReceived,
    ResponseStarted,
    ResponseComplete,
    Panic,
}

/// What to log of one request.
#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub level: Level,
    pub omit_stages: Vec<Stage>,
    pub omit_managed_fields: bool,
    /// Whether its bodies may hold a credential.
    pub is_secret: bool,
}

pub struct Policy {
    rules: Vec<Rule>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct File {
    api_version: String,
    kind: String,
    #[serde(rename = "metadata")]
    _metadata: IgnoredAny,
    rules: Vec<Value>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: bool,
}

/// An empty list matches everything.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    level: Option<Level>,
    users: Vec<String>,
    user_groups: Vec<String>,
    verbs: Vec<String>,
    resources: Vec<Resources>,
    namespaces: Vec<String>,
    #[serde(rename = "nonResourceURLs")]
    non_resource_urls: Vec<String>,
    omit_stages: Vec<Stage>,
    omit_managed_fields: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Resources {
    group: String,
    resources: Vec<String>,
    resource_names: Vec<String>,
}

impl Policy {
    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        let mut documents = codec::yaml_documents(bytes)?;
        let [document] = &mut documents[..] else { bail!("it must hold one YAML document, not {}", documents.len()) };
        ensure!(
            (document.text(&["apiVersion"]), document.text(&["kind"])) == ("audit.k8s.io/v1", "Policy"),
            "it must have `apiVersion: audit.k8s.io/v1` and `kind: Policy`"
        );
        drop_nulls(document);
        let File { rules, omit_stages, omit_managed_fields, .. } = File::deserialize(&*document)?;
        ensure!(!rules.is_empty(), "it has no rules: `rules: [{{level: Metadata}}]` logs every request");
        let rule = |(index, rule)| Rule::parse(rule).with_context(|| format!("rules[{index}]"));
        let rules = rules.iter().enumerate().map(rule).collect::<anyhow::Result<_>>()?;
        Ok(Self { rules, omit_stages, omit_managed_fields })
    }

    pub fn verdict(&self, user: &User, action: &Action) -> Option<Verdict> {
        let rule = self.rules.iter().find(|rule| rule.matches(user, action))?;
        let level = rule.level.filter(|level| *level > Level::None)?;
        let is_secret = matches!(&action.target, Target::Resource(target) if carries_credentials(target));
        Some(Verdict {
            level: if is_secret { Level::Metadata } else { level },
            omit_stages: [&self.omit_stages[..], &rule.omit_stages].concat(),
            omit_managed_fields: rule.omit_managed_fields.unwrap_or(self.omit_managed_fields),
            is_secret,
        })
    }
}

impl Rule {
    fn parse(value: &Value) -> anyhow::Result<Self> {
        let rule = Self::deserialize(value)?;
        ensure!(rule.level.is_some(), "it needs a level: None, Metadata, Request or RequestResponse");
        ensure!(
            rule.non_resource_urls.is_empty() || !rule.is_about_resources(),
            "it cannot have nonResourceURLs beside resources or namespaces: split it in two"
        );
        for url in &rule.non_resource_urls {
            let is_valid = url == "*" || url.starts_with('/') && !url.strip_suffix('*').unwrap_or(url).contains('*');
            ensure!(is_valid, "{url:?} must start with / and may have * only at its end");
        }
        for Resources { group, resources, resource_names } in &rule.resources {
            ensure!(!group.contains('/'), "the group {group:?} must be given without a version");
            ensure!(resource_names.is_empty() || !resources.is_empty(), "resourceNames needs resources beside it");
        }
        Ok(rule)
    }

    fn is_about_resources(&self) -> bool {
        !self.resources.is_empty() || !self.namespaces.is_empty()
    }

    fn matches(&self, user: &User, action: &Action) -> bool {
        let target = match &action.target {
            Target::Path(path) => {
                let matches =
                    |url: &String| url.strip_suffix('*').map_or(url == path, |prefix| path.starts_with(prefix));
                !self.is_about_resources() && any(&self.non_resource_urls, matches)
            }
            Target::Resource(target) => {
                self.non_resource_urls.is_empty()
                    && any(&self.namespaces, |namespace| *namespace == target.namespace)
                    && any(&self.resources, |resources| resources.matches(target))
            }
        };
        target
            && any(&self.users, |name| *name == user.username)
            && any(&self.user_groups, |group| user.groups.contains(group))
            && any(&self.verbs, |verb| *verb == action.verb)
    }
}

impl Resources {
    fn matches(&self, target: &ResourceTarget) -> bool {
        let names_it = |pattern: &String| match pattern.split_once('/') {
            None => pattern == "*" || *pattern == target.resource && target.subresource.is_empty(),
            Some((resource, "*")) => resource == target.resource,
            Some((resource, part)) => (resource == "*" || resource == target.resource) && part == target.subresource,
        };
        (self.group == target.group || self.group == "*")
            && any(&self.resources, names_it)
            && any(&self.resource_names, |name| *name == target.name)
    }
}

fn any<T>(list: &[T], matches: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(matches)
}

/// A Work may carry a Secret, and a patch to one does not say whether it does.
fn carries_credentials(target: &ResourceTarget) -> bool {
    matches!(
        (&*target.group, &*target.resource, &*target.subresource),
        ("", "secrets", _)
            | ("", "serviceaccounts", "token")
            | ("authentication.k8s.io", "tokenreviews", _)
            | ("work.karmada.io", "works", _)
            | ("search.karmada.io", "search", _)
            | (_, _, "proxy")
    )
}

/// A key with no value reads as an absent one, as it does to Kubernetes.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::Query;

    fn policy(rules: &str) -> Result<Policy, String> {
        let text = format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages:\nrules: [{rules}]");
        Policy::parse(text.as_bytes()).map_err(|error| format!("{error:#}"))
    }

    fn level(rules: &str, path: &str) -> Option<Level> {
        let user = User { username: "ann".into(), groups: vec!["dev".into()], ..User::default() };
        let action = Action::of_request(&http::Method::GET, path, &Query::parse(""));
        Some(policy(rules).unwrap().verdict(&user, &action)?.level)
    }

    #[test]
    fn a_rule_matches_what_it_does_in_kubernetes() {
        const PATHS: [&str; 4] =
            ["/api/v1/namespaces/a/pods/p", "/api/v1/namespaces/a/pods/p/status", "/apis/g/v1/things", "/openapi/v3"];
        for (fields, expected) in [
            ("", "yyyy"),
            ("users: [bob]", "nnnn"),
            ("users: [ann], userGroups: [ops, dev]", "yyyy"),
            ("users: [ann], userGroups: [ops]", "nnnn"),
            ("verbs: [list]", "nnyn"),
            ("namespaces: [a]", "yynn"),
            ("namespaces: ['']", "nnyn"),
            ("resources: [{}]", "yynn"),
            ("resources: [{group: g}]", "nnyn"),
            ("resources: [{group: '*', resources: ['*']}]", "yyyn"),
            ("resources: [{resources: [pods]}]", "ynnn"),
            ("resources: [{resources: [pods/status]}]", "nynn"),
            ("resources: [{resources: ['*/status']}]", "nynn"),
            ("resources: [{resources: ['pods/*']}]", "yynn"),
            ("resources: [{resources: [pods], resourceNames: [q]}]", "nnnn"),
            ("nonResourceURLs: ['/openapi*']", "nnny"),
            ("nonResourceURLs: [/openapi]", "nnnn"),
            ("nonResourceURLs: ['*']", "nnny"),
        ] {
            let rule = format!("{{level: Request, {fields}}}");
            let found: String = PATHS.iter().map(|path| if level(&rule, path).is_some() { 'y' } else { 'n' }).collect();
            assert_eq!(found, expected, "{fields}");
        }
    }

    #[test]
    fn the_first_match_decides_but_never_for_the_body_of_a_credential() {
        let rules = "{level: None, namespaces: [quiet]}, {level: RequestResponse}";
        for (path, expected) in [
            ("/api/v1/namespaces/quiet/pods", None),
            ("/api/v1/namespaces/a/pods", Some(Level::RequestResponse)),
            ("/api/v1/namespaces/a/secrets/s", Some(Level::Metadata)),
            ("/api/v1/namespaces/a/serviceaccounts/s/token", Some(Level::Metadata)),
            ("/apis/work.karmada.io/v1alpha1/works", Some(Level::Metadata)),
        ] {
            assert_eq!(level(rules, path), expected, "{path}");
        }
    }

    #[test]
    fn a_bad_policy_is_refused_with_its_place() {
        for (rules, cause) in [
            ("", "no rules"),
            ("{level: None}, {level: All}", "rules[1]: unknown variant `All`"),
            ("{verbs: [get]}", "needs a level"),
            ("{level: None, verb: [get]}", "unknown field `verb`"),
            ("{level: None, omitStages: [Early]}", "`Early`"),
            ("{level: None, namespaces: [a], nonResourceURLs: [/a]}", "split it"),
            ("{level: None, nonResourceURLs: [healthz]}", "must start with /"),
            ("{level: None, resources: [{group: apps/v1}]}", "without a version"),
            ("{level: None, resources: [{resourceNames: [a]}]}", "needs resources"),
        ] {
            let error = policy(rules).err().expect(cause);
            assert!(error.contains(cause), "{error}");
        }
    }
}
