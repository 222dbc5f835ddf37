//! The key that signs service-account tokens, as ES256 JSON Web Tokens. What the claims mean is the caller's business.

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use rcgen::KeyPair;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;
use super::files::Files;

const FILE: &str = "sa.key";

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
                files.stage(FILE.into(), key.serialize_pem());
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

    pub fn sign(&self, claims: &impl Serialize) -> Result<String, Error> {
        Ok(jsonwebtoken::encode(&Header::new(Algorithm::ES256), claims, &self.private)?)
    }

    /// The claims of a token that this key signed. It checks neither expiry nor audience.
    pub fn verify<Claims: DeserializeOwned>(&self, token: &str) -> Option<Claims> {
        jsonwebtoken::decode(token, &self.public, &self.signature_only).ok().map(|data| data.claims)
    }
}
