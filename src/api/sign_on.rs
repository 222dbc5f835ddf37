//! Kubernetes' `AuthenticationConfiguration`: which identity providers count, and who the claims of a token stand for.

use std::collections::{BTreeMap, HashSet};

use http::Uri;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cel::{self, Budget, Program};
use crate::json::Json;
use crate::user::User;

const MAX_PROVIDERS: usize = 64;
/// How far the provider's clock may be ahead.
const LEEWAY_SECONDS: i64 = 60;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Configuration {
    api_version: String,
    kind: String,
    jwt: Vec<Provider>,
    anonymous: Option<Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Provider {
    pub issuer: Issuer,
    claim_validation_rules: Vec<ClaimRule>,
    claim_mappings: Mappings,
    user_validation_rules: Vec<UserRule>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Issuer {
    pub url: String,
    #[serde(rename = "discoveryURL")]
    pub discovery_url: String,
    /// PEM. Empty means the system's roots.
    pub certificate_authority: String,
    audiences: Vec<String>,
    audience_match_policy: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ClaimRule {
    claim: String,
    required_value: String,
    expression: Option<Expression<false>>,
    message: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct UserRule {
    expression: Expression<true>,
    #[serde(default)]
    message: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Mappings {
    username: Mapping,
    groups: Mapping,
    uid: Mapping,
    extra: Vec<Extra>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Mapping {
    claim: String,
    prefix: Option<String>,
    expression: Option<Expression<false>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Extra {
    key: String,
    value_expression: Expression<false>,
}

/// About `claims`, or else about `user`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Expression<const OF_USER: bool> {
    source: String,
    program: Program,
}

/// The providers of a file. An error names the field.
pub fn providers(document: &Value) -> Result<Vec<Provider>, String> {
    let Configuration { api_version, kind, jwt, anonymous } =
        Configuration::deserialize(document).map_err(|error| error.to_string())?;
    let version = api_version.strip_prefix("apiserver.config.k8s.io/").unwrap_or_default();
    if kind != "AuthenticationConfiguration" || !["v1", "v1beta1", "v1alpha1"].contains(&version) {
        return Err("it must be an AuthenticationConfiguration of apiserver.config.k8s.io/v1".into());
    }
    if anonymous.is_some() {
        return Err(
            "remove anonymous: whoever has no credentials gets the hub's health and version, and no more".into()
        );
    }
    if jwt.len() > MAX_PROVIDERS {
        return Err(format!("jwt may have at most {MAX_PROVIDERS} entries"));
    }
    let mut urls = HashSet::new();
    for (index, provider) in jwt.iter().enumerate() {
        let repeated = (!urls.insert(&provider.issuer.url)).then_some("issuer.url is that of an earlier entry");
        if let Some(fault) = provider.fault().or(repeated) {
            return Err(format!("jwt[{index}].{fault}"));
        }
    }
    Ok(jwt)
}

impl Provider {
    /// Of the claims of a token whose signature holds. `now` is in Unix seconds.
    pub fn user(&self, claims: &Value, now: i64) -> Result<User, String> {
        self.check_standard_claims(claims, now)?;
        let (Mappings { username, groups, uid, extra }, shown) = (&self.claim_mappings, cel::from_json(claims));
        let name = username.text(claims, &shown, "username")?;
        if name.is_empty() {
            return Err("its user name is empty".into());
        }
        if username.claim == "email" && claims.get("email_verified").is_some_and(|verified| *verified != true) {
            return Err("its email is not verified".into());
        }
        let mut user = User { username: username.prefixed(&name), ..User::default() };
        user.groups = match (&groups.expression, &claims[&groups.claim]) {
            (Some(expression), _) => expression.texts(&shown)?,
            (None, Value::Null) => Vec::new(),
            (None, Value::String(one)) => vec![groups.prefixed(one)],
            (None, many) => {
                let many = Vec::<String>::deserialize(many).map_err(|_| "its groups are not strings")?;
                many.iter().map(|group| groups.prefixed(group)).collect()
            }
        };
        if uid.is_set() {
            user.uid = uid.text(claims, &shown, "uid")?;
        }
        let id = claims["jti"].as_str().filter(|id| !id.is_empty()).map(|id| vec![format!("JTI={id}")]);
        user.extra = BTreeMap::from_iter(id.map(|id| ("authentication.kubernetes.io/credential-id".into(), id)));
        for Extra { key, value_expression } in extra {
            user.extra.extend(Some((key.clone(), value_expression.texts(&shown)?)).filter(|(_, all)| !all.is_empty()));
        }
        for ClaimRule { claim, required_value, expression, message } in &self.claim_validation_rules {
            match expression {
                Some(expression) => expression.require(&shown, message)?,
                None if claims[claim] == **required_value => {}
                None => return Err(format!("its claim {claim} lacks the required value")),
            }
        }
        let whole = json!({"username": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra});
        let whole = cel::from_json(&whole);
        self.user_validation_rules.iter().try_for_each(|rule| rule.expression.require(&whole, &rule.message))?;
        Ok(user)
    }

    fn check_standard_claims(&self, claims: &Value, now: i64) -> Result<(), &'static str> {
        let second = |name: &str| {
            let number = claims[name].as_f64().or_else(|| claims[name].as_str()?.parse().ok());
            number.map(|seconds| seconds as i64)
        };
        let is_for =
            |audience: &String| claims["aud"] == **audience || claims.items(&["aud"]).iter().any(|one| one == audience);
        if claims["iss"] != *self.issuer.url {
            Err("it is from another issuer")
        } else if !self.issuer.audiences.iter().any(is_for) {
            Err("it is for another audience")
        } else if second("exp").is_none_or(|end| end <= now) {
            Err("it has expired")
        } else if !claims["nbf"].is_null() && second("nbf").is_none_or(|start| start > now + LEEWAY_SECONDS) {
            Err("it is not valid yet")
        } else {
            Ok(())
        }
    }

    fn fault(&self) -> Option<&'static str> {
        let (issuer, Mappings { username, groups, uid, extra }) = (&self.issuer, &self.claim_mappings);
        let is_https = |text: &str| {
            let is_plain = |url: Uri| url.scheme_str() == Some("https") && url.host().is_some();
            text.parse().is_ok_and(is_plain) && !text.contains(['@', '?', '#'])
        };
        let is_clear = |it: &Mapping| {
            it.prefix.is_some() != it.claim.is_empty() && (it.claim.is_empty() || it.expression.is_none())
        };
        let is_one_kind = |rule: &ClaimRule| match rule.expression {
            Some(_) => rule.claim.is_empty() && rule.required_value.is_empty(),
            None => !rule.claim.is_empty() && rule.message.is_empty(),
        };
        let is_free = |Extra { key, .. }: &Extra| {
            let is_reserved =
                |domain: &str| [".k8s.io", ".kubernetes.io"].iter().any(|it| format!(".{domain}").ends_with(it));
            *key == key.to_lowercase()
                && extra.iter().filter(|other| other.key == *key).count() == 1
                && key.split_once('/').is_some_and(|(domain, path)| !is_reserved(domain) && !path.is_empty())
        };
        let rules = self.claim_validation_rules.iter().flat_map(|rule| &rule.expression);
        let mut all = rules.chain(&username.expression).chain(extra.iter().map(|it| &it.value_expression));
        let trusts_any_email = username.expression.as_ref().is_some_and(|it| it.mentions("email"))
            && !all.any(|it| it.mentions("email_verified"));
        let policy = &*issuer.audience_match_policy;
        [
            (is_https(&issuer.url), "issuer.url must be an https URL with no user, query or fragment"),
            (issuer.discovery_url.is_empty() || is_https(&issuer.discovery_url), "issuer.discoveryURL must be an https URL"),
            (!issuer.audiences.is_empty() && !issuer.audiences.contains(&String::new()), "issuer.audiences is required"),
            (policy == "MatchAny" || policy.is_empty() && issuer.audiences.len() == 1, "issuer.audienceMatchPolicy must be MatchAny"),
            (username.is_set() && is_clear(username), "claimMappings.username takes a claim and a prefix, or an expression"),
            (is_clear(groups), "claimMappings.groups takes a claim and a prefix, or an expression"),
            (uid.prefix.is_none() && (uid.claim.is_empty() || uid.expression.is_none()), "claimMappings.uid takes a claim or an expression"),
            (extra.iter().all(is_free), "claimMappings.extra needs distinct keys in lower case, such as example.com/team, outside Kubernetes' domains"),
            (self.claim_validation_rules.iter().all(is_one_kind), "claimValidationRules each take a claim and a requiredValue, or an expression and a message"),
            (!trusts_any_email, "claimMappings.username uses claims.email, so an expression must check claims.email_verified"),
        ]
        .into_iter()
        .find_map(|(holds, fault)| (!holds).then_some(fault))
    }
}

impl Mapping {
    fn is_set(&self) -> bool {
        !self.claim.is_empty() || self.expression.is_some()
    }

    fn prefixed(&self, text: &str) -> String {
        format!("{}{text}", self.prefix.as_deref().unwrap_or_default())
    }

    fn text(&self, claims: &Value, shown: &cel::Value, what: &str) -> Result<String, String> {
        let text = match self.expression.as_ref().map(|expression| expression.evaluate(shown)).transpose()? {
            Some(cel::Value::String(text)) => Some(text.to_string()),
            Some(_) => None,
            None => claims[&self.claim].as_str().map(String::from),
        };
        text.ok_or_else(|| format!("its {what} is missing, or not a string"))
    }
}

impl<const OF_USER: bool> Expression<OF_USER> {
    const VARIABLE: &str = if OF_USER { "user" } else { "claims" };

    fn mentions(&self, claim: &str) -> bool {
        self.source.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == claim)
    }

    /// The interpreter's own errors may quote a claim, and the caller is a stranger so far.
    fn evaluate(&self, subject: &cel::Value) -> Result<cel::Value, String> {
        let outcome = self.program.evaluate(&[(Self::VARIABLE, subject.clone())], &mut Budget::default());
        outcome.map_err(|_| format!("`{}` cannot be evaluated for it", self.source))
    }

    fn require(&self, subject: &cel::Value, message: &str) -> Result<(), String> {
        match self.evaluate(subject)? {
            cel::Value::Bool(true) => Ok(()),
            _ if message.is_empty() => Err(format!("it fails `{}`", self.source)),
            _ => Err(message.into()),
        }
    }

    /// Of a string, a list of them, or null. Empty ones are left out.
    fn texts(&self, subject: &cel::Value) -> Result<Vec<String>, String> {
        let items = match self.evaluate(subject)? {
            cel::Value::List(items) => items.to_vec(),
            one => vec![one],
        };
        let texts = items.into_iter().filter_map(|item| match item {
            cel::Value::Null => None,
            cel::Value::String(text) => (!text.is_empty()).then(|| Ok(text.to_string())),
            _ => Some(Err(format!("`{}` does not give strings for it", self.source))),
        });
        texts.collect()
    }
}

impl<const OF_USER: bool> TryFrom<String> for Expression<OF_USER> {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let program = Program::compile(&source, &[Self::VARIABLE]).map_err(|why| format!("`{source}`: {why}"))?;
        Ok(Self { source, program })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_would_let_the_wrong_people_in_is_refused_by_its_field() {
        let cases = [
            (&["issuer", "url"][..], json!("http://id.example.com"), "jwt[0].issuer.url"),
            (&["issuer", "audiences"], json!([]), "jwt[0].issuer.audiences"),
            (&["issuer", "audiences"], json!(["a", "b"]), "jwt[0].issuer.audienceMatchPolicy"),
            (&["claimMappings", "username"], json!({"claim": "sub"}), "jwt[0].claimMappings.username"),
            (&["claimMappings", "username"], json!({"expression": "claims.email"}), "email_verified"),
            (&["claimMappings", "username"], json!({"expression": "user.name"}), "undeclared reference to 'user'"),
            (&["claimMappings", "extra"], json!([{"key": "a.k8s.io/b", "valueExpression": "'c'"}]), "extra"),
            (&["claimValidationRules"], json!([{"requiredValue": "a"}]), "jwt[0].claimValidationRules"),
            (&["claimValidationRule"], json!([]), "unknown field `claimValidationRule`"),
        ];
        for (path, value, expected) in cases {
            let mut provider = json!({
                "issuer": {"url": "https://id.example.com", "audiences": ["hub"]},
                "claimMappings": {"username": {"claim": "sub", "prefix": ""}},
            });
            let file = |it: &Value| json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [it]});
            providers(&file(&provider)).unwrap();
            provider.set(path, value);
            let error = providers(&file(&provider)).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
