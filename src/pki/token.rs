//! Service-account tokens: ES256 JSON Web Tokens with the claims that Kubernetes uses.

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};

use super::Error;
use super::files::Files;

const FILE: &str = "sa.key";

/// Issues every token, and is the audience of those that are meant for this server.
pub const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

pub struct TokenKey {
    private: EncodingKey,
    public: DecodingKey,
    signature_only: Validation,
}

impl TokenKey {
    pub(super) fn open(files: &mut Files, may_create: bool) -> Result<Self, Error> {
        let algorithm = &rcgen::PKCS_ECDSA_P256_SHA256;
        let key = match files.read(FILE)? {
            Some(pem) => KeyPair::from_pkcs8_pem_and_sign_algo(&pem, algorithm)
                .map_err(|_| files.damaged(FILE, "is not an ECDSA P-256 key in PKCS #8 PEM"))?,
            None if may_create => {
                let key = KeyPair::generate_for(algorithm)?;
                files.stage(FILE, key.serialize_pem());
                key
            }
            None => return Err(files.damaged(FILE, "is missing")),
        };
        let mut signature_only = Validation::new(Algorithm::ES256);
        signature_only.required_spec_claims.clear();
        signature_only.validate_exp = false;
        signature_only.validate_aud = false;
        Ok(Self {
            private: EncodingKey::from_ec_der(key.serialized_der()),
            public: DecodingKey::from_ec_der(key.public_key_raw()),
            signature_only,
        })
    }

    pub fn sign(&self, claims: &Claims) -> Result<String, Error> {
        Ok(jsonwebtoken::encode(&Header::new(Algorithm::ES256), claims, &self.private)?)
    }

    /// The claims of a token that this key signed. Whether they still hold is for the caller to check.
    pub fn verify(&self, token: &str) -> Option<Claims> {
        jsonwebtoken::decode(token, &self.public, &self.signature_only).ok().map(|data| data.claims)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    iss: String,
    /// The user name of the service account.
    pub sub: String,
    pub aud: Vec<String>,
    pub iat: i64,
    /// In Unix seconds. Only the token of a token Secret has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exp: Option<i64>,
    pub jti: String,
    #[serde(rename = "kubernetes.io")]
    pub holder: Holder,
}

impl Claims {
    /// Claims for this server alone, that do not expire.
    pub fn new(holder: Holder) -> Self {
        Self {
            iss: ISSUER.into(),
            sub: format!("system:serviceaccount:{}:{}", holder.namespace, holder.account.name),
            aud: vec![ISSUER.into()],
            iat: jiff::Timestamp::now().as_second(),
            exp: None,
            jti: uuid::Uuid::new_v4().to_string(),
            holder,
        }
    }
}

/// The objects without which a token is void.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub namespace: String,
    #[serde(rename = "serviceaccount")]
    pub account: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub uid: String,
}
