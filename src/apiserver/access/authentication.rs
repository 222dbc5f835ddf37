//! Tells who sent a request, from its connection's certificate or else from its bearer token.

use std::sync::Arc;

use flotilla_api::error::ApiError;
use flotilla_api::user::User;
use flotilla_pki::{ISSUER, Subject};
use flotilla_store::registry::Registry;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use jiff::Timestamp;

use super::{AUTHENTICATED, Access, Credential, bootstrap_token};

/// What a connection's certificate proved. Its chain is checked once, and its expiry on each request.
pub enum ClientCertificate {
    None,
    Refused(&'static str),
    Trusted { user: Arc<User>, expires: i64, credential: Arc<Credential> },
}

impl ClientCertificate {
    pub const EXPIRED: &str = "the client certificate has expired";

    /// `expires` is in Unix seconds.
    pub fn trusted(Subject { user, mut groups }: Subject, expires: i64, credential: Credential) -> Self {
        groups.push(AUTHENTICATED.into());
        let user = Arc::new(User { username: user, groups, ..User::default() });
        Self::Trusted { user, expires, credential: credential.into() }
    }
}

/// A token that holds: whose it is, and for which of the audiences that were asked about.
pub(super) struct Bearer {
    pub user: User,
    pub audiences: Vec<String>,
    pub credential: Credential,
}

impl Access {
    pub async fn authenticate(
        &self,
        registry: &Registry,
        certificate: &ClientCertificate,
        headers: &HeaderMap,
    ) -> Result<(Arc<User>, Arc<Credential>), ApiError> {
        let without_token = match certificate {
            ClientCertificate::Trusted { user, expires, credential } if Timestamp::now().as_second() <= *expires => {
                match self.standing.check(credential) {
                    Ok(()) => return Ok((user.clone(), credential.clone())),
                    Err(why) => why,
                }
            }
            ClientCertificate::Trusted { .. } => ClientCertificate::EXPIRED,
            ClientCertificate::Refused(why) => why,
            ClientCertificate::None => "send a client certificate or a bearer token",
        };
        let bearer = match bearer_token(headers) {
            Some(token) => self.check_token(registry, token, &[ISSUER]).await,
            None => Err(without_token.into()),
        };
        bearer
            .map(|it| (it.user.into(), it.credential.into()))
            .map_err(|why| ApiError::new(401, "Unauthorized", format!("Unauthorized: {why}")))
    }

    pub(super) async fn check_token(
        &self,
        registry: &Registry,
        token: &str,
        audiences: &[&str],
    ) -> Result<Bearer, String> {
        let mut bearer = match (bootstrap_token::parse(token), self.providers.of(token)) {
            (Some(parts), _) if audiences.contains(&ISSUER) => {
                let user = parts.user(registry.cache()).ok_or(bootstrap_token::UNKNOWN)?;
                Bearer {
                    user,
                    audiences: vec![ISSUER.into()],
                    credential: Credential::Bootstrap { token: token.into() },
                }
            }
            (_, Some(provider)) if audiences.contains(&ISSUER) => {
                let user = Box::pin(provider.check(token)).await?;
                Bearer { user, audiences: vec![ISSUER.into()], credential: Credential::Irrevocable }
            }
            _ => self.tokens.check(registry, token, audiences).await?,
        };
        self.standing.check(&bearer.credential)?;
        if !bearer.user.groups.iter().any(|group| group == AUTHENTICATED) {
            bearer.user.groups.push(AUTHENTICATED.into());
        }
        Ok(bearer)
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
