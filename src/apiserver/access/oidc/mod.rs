//! Tokens from OpenID Connect providers. The hub starts, and serves everyone else, while one is down.

mod keys;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use flotilla_api::user::User;
use flotilla_api::{codec, sign_on};
use flotilla_pki::ISSUER;
use futures::future::join_all;
use jsonwebtoken::Algorithm;
use parking_lot::RwLock;
use serde_json::Value;

use self::keys::Keys;

const REREAD: Duration = Duration::from_secs(5);
const ALGORITHMS: [Algorithm; 8] = {
    use Algorithm::{ES256, ES384, PS256, PS384, PS512, RS256, RS384, RS512};
    [RS256, RS384, RS512, ES256, ES384, PS256, PS384, PS512]
};

#[derive(Clone, Debug, Default)]
pub enum SignOn {
    #[default]
    Off,
    /// An `AuthenticationConfiguration`, whose changes are followed.
    File(PathBuf),
    /// The same, as flags gave it, and the names of the algorithms that may sign.
    Fixed(Value, Vec<String>),
}

pub struct Providers {
    source: SignOn,
    all: RwLock<Vec<Arc<Provider>>>,
}

pub struct Provider {
    rules: sign_on::Provider,
    algorithms: Vec<Algorithm>,
    keys: Arc<Keys>,
}

impl Providers {
    pub fn new(source: SignOn) -> Result<Self> {
        let this = Self { source, all: RwLock::default() };
        match &this.source {
            SignOn::Off => {}
            SignOn::File(path) => std::fs::read(path)
                .map_err(anyhow::Error::from)
                .and_then(|text| this.load_text(&text))
                .with_context(|| format!("cannot use --authentication-config {}", path.display()))?,
            SignOn::Fixed(document, names) => {
                let known = |name: &String| {
                    let found = name.parse().ok().filter(|algorithm| ALGORITHMS.contains(algorithm));
                    found.with_context(|| format!("--oidc-signing-algs takes {ALGORITHMS:?}, and not {name}"))
                };
                let algorithms = names.iter().map(known).collect::<Result<Vec<_>>>()?;
                this.load(document, &algorithms).context("cannot use the --oidc flags")?;
            }
        }
        Ok(this)
    }

    /// The one that a token says it is from.
    pub fn of(&self, token: &str) -> Option<Arc<Provider>> {
        let all = self.all.read();
        all.first()?;
        let claims = claims_of(token)?;
        all.iter().find(|provider| claims["iss"] == *provider.rules.issuer.url).cloned()
    }

    /// Keeps the file and the keys fresh. It never returns.
    pub async fn run(&self) {
        if matches!(self.source, SignOn::Off) {
            return std::future::pending().await;
        }
        let refreshing = async {
            loop {
                let all = self.all.read().clone();
                join_all(all.iter().map(|provider| provider.keys.keep_fresh())).await;
                tokio::time::sleep(REREAD).await;
            }
        };
        tokio::join!(refreshing, self.follow_file());
    }

    async fn follow_file(&self) {
        let SignOn::File(path) = &self.source else { return };
        let mut last = None;
        loop {
            tokio::time::sleep(REREAD).await;
            let text = std::fs::read(path).unwrap_or_default();
            if last.as_ref() != Some(&text)
                && let Err(error) = self.load_text(last.insert(text))
            {
                tracing::error!(path = %path.display(), %error, "the former authentication config stays in use");
            }
        }
    }

    fn load_text(&self, text: &[u8]) -> Result<()> {
        let [document] = &codec::yaml_documents(text)?[..] else { bail!("it must hold one YAML document") };
        self.load(document, &ALGORITHMS)
    }

    fn load(&self, document: &Value, algorithms: &[Algorithm]) -> Result<()> {
        let (old, mut new) = (self.all.read().clone(), Vec::new());
        for rules in sign_on::providers(document).map_err(|why| anyhow!(why))? {
            ensure!(rules.issuer.url != ISSUER, "{ISSUER} is the issuer of the hub's own tokens");
            // An edit while the provider is down must not lose its keys.
            let keys = match old.iter().find(|old| old.keys.are_of(&rules.issuer)) {
                Some(old) => old.keys.clone(),
                None => Keys::new(&rules.issuer)?.into(),
            };
            new.push(Arc::new(Provider { rules, algorithms: algorithms.into(), keys }));
        }
        *self.all.write() = new;
        Ok(())
    }
}

impl Provider {
    pub async fn check(&self, token: &str) -> Result<User, String> {
        let checked = async {
            let header = jsonwebtoken::decode_header(token).ok().filter(|it| self.algorithms.contains(&it.alg));
            self.keys.verify(token, &header.ok_or("its algorithm is not accepted")?).await?;
            self.rules.user(&claims_of(token).unwrap_or_default(), jiff::Timestamp::now().as_second())
        };
        checked.await.map_err(|why| format!("the token from {} is refused: {why}", self.rules.issuer.url))
    }
}

/// Unchecked.
fn claims_of(token: &str) -> Option<Value> {
    jsonwebtoken::dangerous::insecure_decode_claims(token).ok()
}
