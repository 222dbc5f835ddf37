//! Bootstrap tokens, `ID.SECRET`: short enough to paste, and valid while a Secret in `kube-system` says so.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use flotilla_api::secret::{self, BOOTSTRAP_TOKEN};
use flotilla_api::user::User;
use flotilla_api::well_known::SECRETS;
use flotilla_store::Cache;
use jiff::Timestamp;
use serde_json::Value;

pub const UNKNOWN: &str = "the bootstrap token is unknown or has expired";
const GROUP: &str = "system:bootstrappers";

pub struct Token<'a> {
    id: &'a str,
    secret: &'a str,
}

/// `None` if the text is not of this form.
pub fn parse(text: &str) -> Option<Token<'_>> {
    let (id, secret) = text.split_once('.')?;
    let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    (id.len() == 6 && secret.len() == 16 && is_plain(id) && is_plain(secret)).then_some(Token { id, secret })
}

impl Token<'_> {
    pub fn user(&self, cache: &Cache) -> Option<User> {
        self.user_by(&self.stored(cache)?)
    }

    /// In Unix seconds, if it holds.
    pub fn issued(&self, cache: &Cache) -> Option<i64> {
        let stored = self.stored(cache).filter(|stored| self.user_by(stored).is_some())?;
        Some(flotilla_api::time::parse(stored["metadata"]["creationTimestamp"].as_str()?)?.as_second())
    }

    fn stored(&self, cache: &Cache) -> Option<Value> {
        let stored = cache.get(&SECRETS.key("kube-system", &format!("bootstrap-token-{}", self.id)))?;
        (!stored.is_deleting()).then(|| stored.value())
    }

    fn user_by(&self, stored: &Value) -> Option<User> {
        let field = |key| secret::text(stored, key);
        let extra_groups = field("auth-extra-groups");
        let extra_groups = extra_groups.split(',').filter(|group| !group.is_empty());
        let holds = stored["type"] == BOOTSTRAP_TOKEN
            && field("token-id") == self.id
            && verify_slices_are_equal(field("token-secret").as_bytes(), self.secret.as_bytes()).is_ok()
            && field("usage-bootstrap-authentication") == "true"
            && secret::bootstrap_expiry(stored).is_none_or(|end| Timestamp::now() < end)
            // Or whoever can write this Secret could join any group.
            && extra_groups.clone().all(|group| group.strip_prefix(GROUP).is_some_and(|rest| rest.starts_with(':')));
        let groups = [GROUP].into_iter().chain(extra_groups).map(Into::into).collect();
        holds.then(|| User { username: format!("system:bootstrap:{}", self.id), groups, ..User::default() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_holds_only_while_every_field_of_its_secret_agrees() {
        let cases = [
            (("description", "any"), Some("system:bootstrappers")),
            (("expiration", "2999-01-01T00:00:00Z"), Some("system:bootstrappers")),
            (("auth-extra-groups", "system:bootstrappers:a"), Some("system:bootstrappers system:bootstrappers:a")),
            (("auth-extra-groups", "system:bootstrappers:a,system:masters"), None),
            (("expiration", "2001-01-01T00:00:00Z"), None),
            (("expiration", "soon"), None),
            (("token-id", "abcdeg"), None),
            (("token-secret", "0123456789abcdeg"), None),
            (("usage-bootstrap-authentication", "false"), None),
        ];
        let valid =
            [("token-id", "abcdef"), ("token-secret", "0123456789abcdef"), ("usage-bootstrap-authentication", "true")];
        for (change, groups) in cases {
            let mut stored = json!({"type": BOOTSTRAP_TOKEN});
            valid.into_iter().chain([change]).for_each(|(key, text)| secret::set_text(&mut stored, key, text));
            let user = parse("abcdef.0123456789abcdef").unwrap().user_by(&stored);
            assert_eq!(user.map(|user| user.groups.join(" ")).as_deref(), groups, "{change:?}");
        }
    }
}
