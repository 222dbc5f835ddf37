//! Service-account tokens: ES256 JSON Web Tokens with the claims that Kubernetes uses.

use flotilla_api::digest;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use rcgen::KeyPair;
use serde::{Deserialize, Serialize};

use super::Error;
use super::files::Files;

pub(super) const FILE: &str = "sa.key";
/// During a rotation, the key that will sign and the one that has signed. Both are trusted.
pub(super) const NEXT: &str = "sa-next.key";
pub(super) const OLD: &str = "sa-old.key";

/// Issues every token, and is the audience of those that are meant for this server.
pub const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";

pub struct TokenKey {
    private: EncodingKey,
    /// By ID. The first signs.
    public: Vec<(String, DecodingKey)>,
    signature_only: Validation,
}

impl TokenKey {
    pub(super) fn open(files: &mut Files, may_create: bool) -> Result<Self, Error> {
        let key = match read(files, FILE)? {
            Some(key) => key,
            None if may_create => {
                let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
                files.stage(FILE, key.serialize_pem());
                key
            }
            None => return Err(files.damaged(FILE, "is missing")),
        };
        let others = [read(files, NEXT)?, read(files, OLD)?];
        let public = [&key].into_iter().chain(others.iter().flatten()).map(KeyPair::public_key_raw);
        let public = public.map(|raw| (digest::of(&raw), DecodingKey::from_ec_der(raw))).collect();
        let mut signature_only = Validation::new(Algorithm::ES256);
        signature_only.required_spec_claims.clear();
        signature_only.validate_exp = false;
        signature_only.validate_aud = false;
        Ok(Self { private: EncodingKey::from_ec_der(key.serialized_der()), public, signature_only })
    }

    /// Of the key that signs. A token has it as its `kid`.
    pub fn id(&self) -> &str {
        &self.public[0].0
    }

    pub fn trusted_ids(&self) -> impl Iterator<Item = &str> {
        self.public.iter().map(|(id, _)| id.as_str())
    }

    pub fn sign(&self, claims: &Claims) -> Result<String, Error> {
        let header = Header { kid: Some(self.id().into()), ..Header::new(Algorithm::ES256) };
        Ok(jsonwebtoken::encode(&header, claims, &self.private)?)
    }

    /// The claims of a token that a trusted key signed, and that key's ID. Whether they still hold is for the caller to
    /// check.
    pub fn verify(&self, token: &str) -> Option<(Claims, &str)> {
        let mut keys = self.public.iter();
        keys.find_map(|(id, key)| Some((jsonwebtoken::decode(token, key, &self.signature_only).ok()?.claims, &**id)))
    }
}

pub(super) fn read(files: &Files, name: &str) -> Result<Option<KeyPair>, Error> {
    let parse = |pem: String| KeyPair::from_pkcs8_pem_and_sign_algo(&pem, &rcgen::PKCS_ECDSA_P256_SHA256);
    let key = files.read(name)?.map(parse).transpose();
    key.map_err(|_| files.damaged(name, "is not an ECDSA P-256 key in PKCS #8 PEM"))
}

/// What a token says of itself and of its key, unchecked. For its holder.
pub fn peek(token: &str) -> Option<(Claims, Option<String>)> {
    jsonwebtoken::dangerous::insecure_decode(token).ok().map(|data| (data.claims, data.header.kid))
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
