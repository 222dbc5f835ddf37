//! Tells who sent a request, from its connection's certificate or else from its bearer token.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::user::User;
use flotilla_pki::{ISSUER, Subject};
use flotilla_store::registry::Registry;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use jiff::Timestamp;

use super::{AUTHENTICATED, Access, bootstrap_token};

/// What a connection's certificate proved. Its chain is checked once, and its expiry on each request.
pub enum ClientCertificate {
    None,
    Refused(&'static str),
    Trusted { user: Arc<User>, expires: i64 },
}

impl ClientCertificate {
    pub const EXPIRED: &str = "the client certificate has expired";

    /// `expires` is in Unix seconds.
    pub fn trusted(Subject { user, mut groups }: Subject, expires: i64) -> Self {
        groups.push(AUTHENTICATED.into());
        Self::Trusted { user: Arc::new(User { username: user, groups, ..User::default() }), expires }
    }
}

/// A token that holds: whose it is, and for which of the audiences that were asked about.
pub(super) struct Bearer {
    pub user: User,
    pub audiences: Vec<String>,
}

impl Access {
    pub async fn authenticate(
        &self,
        registry: &Registry,
        certificate: &ClientCertificate,
        headers: &HeaderMap,
    ) -> Result<Arc<User>, ApiError> {
        let without_token = match certificate {
            ClientCertificate::Trusted { user, expires } if Timestamp::now().as_second() <= *expires => {
                return Ok(user.clone());
            }
            ClientCertificate::Trusted { .. } => ClientCertificate::EXPIRED,
            ClientCertificate::Refused(why) => why,
            ClientCertificate::None => "send a client certificate or a bearer token",
        };
        let bearer = match bearer_token(headers) {
            Some(token) => self.check_token(registry, token, &[ISSUER]).await,
            None => Err(without_token),
        };
        bearer
            .map(|it| Arc::new(it.user))
            .map_err(|why| ApiError::new(401, "Unauthorized", format!("Unauthorized: {why}")))
    }

    pub(super) async fn check_token(
        &self,
        registry: &Registry,
        token: &str,
        audiences: &[&str],
    ) -> Result<Bearer, &'static str> {
        let mut bearer = match bootstrap_token::parse(token) {
            Some(token) if audiences.contains(&ISSUER) => {
                let user = token.user(registry.cache()).ok_or("the bootstrap token is unknown or has expired")?;
                Bearer { user, audiences: vec![ISSUER.into()] }
            }
            _ => self.tokens.check(registry, token, audiences).await?,
        };
        bearer.user.groups.push(AUTHENTICATED.into());
        Ok(bearer)
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
