//! One server, with the credential for it. Files are read again each minute, and a plugin is asked again when its
//! credential expires. After a 401, both are at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::BoxError;

use super::identity::Unconfirmed;
use super::login::{Credential, Pem};
use super::pool::{Wire, pooled};
use super::{Body, Config, Identity, dial, tls};

const REREAD: Duration = Duration::from_secs(60);

struct Server {
    settings: Arc<Settings>,
    session: Mutex<Arc<Session>>,
    /// Held by the one request that renews the session.
    renewing: tokio::sync::Mutex<()>,
}

struct Settings {
    config: Config,
    proxy_headers: BTreeMap<String, String>,
    identity: Option<Arc<Identity>>,
}

/// The connections that were made with one credential.
struct Session {
    credential: Credential,
    roots: Option<Vec<Vec<u8>>>,
    read_at: Instant,
    wire: Wire,
}

pub(super) fn connect(
    config: Config,
    proxy_headers: BTreeMap<String, String>,
    identity: Option<Arc<Identity>>,
) -> Result<Wire> {
    let settings = Settings { config, proxy_headers, identity };
    let session = settings.open(None, false)?;
    if !settings.config.login.may_change() {
        return Ok(session.wire);
    }
    let server =
        Server { settings: settings.into(), session: Mutex::new(session.into()), renewing: Default::default() };
    let server = Arc::new(server);
    Ok(Arc::new(move |request| Box::pin(server.clone().send(request))))
}

impl Server {
    async fn send(self: Arc<Self>, request: Request<Bytes>) -> Result<Response<Body>, BoxError> {
        let mut session = self.session.lock().clone();
        let has_expired = session.credential.expires.is_some_and(|end| end <= Timestamp::now());
        if has_expired || session.read_at.elapsed() > REREAD {
            // A file that has gone leaves what it last held.
            match self.renew(&session, false).await {
                Ok(fresh) => session = fresh,
                Err(error) if has_expired => return Err(error.into()),
                Err(_) => {}
            }
        }
        let reply = (session.wire)(request.clone()).await;
        let code = match &reply {
            Ok(reply) => Some(reply.status().as_u16()),
            Err(error) => Unconfirmed::behind(error).map(|why| why.code),
        };
        if code != Some(401) {
            return reply;
        }
        match self.renew(&session, true).await {
            Ok(fresh) if fresh.credential != session.credential => (fresh.wire)(request).await,
            Ok(_) => reply,
            Err(error) => {
                tracing::warn!(%error, "the credential was refused, and there is no new one");
                reply
            }
        }
    }

    async fn renew(&self, old: &Arc<Session>, was_refused: bool) -> Result<Arc<Session>> {
        let _alone = self.renewing.lock().await;
        let (settings, current) = (self.settings.clone(), self.session.lock().clone());
        if !Arc::ptr_eq(old, &current) {
            return Ok(current);
        }
        let fresh = Arc::new(tokio::task::spawn_blocking(move || settings.open(Some(&current), was_refused)).await??);
        *self.session.lock() = fresh.clone();
        Ok(fresh)
    }
}

impl Settings {
    /// It keeps the connections of `old` if nothing has changed.
    fn open(&self, old: Option<&Session>, was_refused: bool) -> Result<Session> {
        let Self { config, proxy_headers, identity } = self;
        let credential = config.login.read(old.filter(|_| was_refused).map(|old| &old.credential))?;
        let roots = match &config.root_cert_file {
            Some(file) => Some(tls::certificates(&Pem::File(file.clone()).read()?).context("the CA is not PEM")?),
            None => config.root_cert.clone(),
        };
        let wire = match old.filter(|old| old.credential == credential && old.roots == roots) {
            Some(old) => old.wire.clone(),
            None => {
                let shown = credential.identity.as_ref().map(|(chain, key)| tls::identity(chain, key)).transpose()?;
                let config = Config { root_cert: roots.clone(), ..config.clone() };
                let connectors = dial::connectors(&config, shown, proxy_headers)?;
                pooled(connectors, &config, credential.authorization.clone(), identity.clone())
            }
        };
        Ok(Session { credential, roots, read_at: Instant::now(), wire })
    }
}
