//! One AES key, and the envelope that Kubernetes uses too: `k8s:enc:PROVIDER:v1:NAME:`, a random
//! nonce, and the ciphertext.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::cipher::{
    self, AES_CBC_IV_LEN, DecryptionContext, EncryptionContext, PaddedBlockDecryptingKey, PaddedBlockEncryptingKey,
    UnboundCipherKey,
};
use aws_lc_rs::error::Unspecified;

const ENVELOPE: &str = "k8s:enc:";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Cbc,
    Gcm,
}

#[derive(PartialEq, Eq)]
pub struct Key {
    mode: Mode,
    prefix: String,
    secret: Vec<u8>,
}

/// Names the key of a sealed value for a message; `None` if the value is not sealed.
pub fn label(stored: &[u8]) -> Option<String> {
    let envelope = stored.strip_prefix(ENVELOPE.as_bytes())?;
    let mut parts = envelope.splitn(4, |byte| *byte == b':').map(String::from_utf8_lossy);
    let (provider, name) = (parts.next().unwrap_or_default(), parts.nth(1).unwrap_or_default());
    Some(format!("{provider} key {name:?}"))
}

impl Key {
    /// `None` unless the secret has a length that AES takes.
    pub fn new(mode: Mode, name: &str, secret: Vec<u8>) -> Option<Self> {
        let provider = match mode {
            Mode::Cbc => "aescbc",
            Mode::Gcm => "aesgcm",
        };
        let prefix = format!("{ENVELOPE}{provider}:v1:{name}:");
        [16, 24, 32].contains(&secret.len()).then_some(Self { mode, prefix, secret })
    }

    pub fn is_named_by(&self, stored: &[u8]) -> bool {
        stored.starts_with(self.prefix.as_bytes())
    }

    pub fn seal(&self, path: &str, json: &[u8]) -> Vec<u8> {
        self.try_seal(path, json).expect("AES encrypts any value of our sizes with a checked key")
    }

    /// `None` if this key did not seal the value.
    pub fn open(&self, path: &str, stored: &[u8]) -> Option<Vec<u8>> {
        let sealed = stored.strip_prefix(self.prefix.as_bytes())?;
        let mut text;
        let len = match self.mode {
            Mode::Gcm => {
                let (nonce, rest) = sealed.split_first_chunk::<NONCE_LEN>()?;
                let nonce = Nonce::assume_unique_for_key(*nonce);
                text = rest.to_vec();
                self.gcm().ok()?.open_in_place(nonce, Aad::from(path), &mut text).ok()?.len()
            }
            Mode::Cbc => {
                let (iv, rest) = sealed.split_first_chunk::<AES_CBC_IV_LEN>()?;
                let key = PaddedBlockDecryptingKey::cbc_pkcs7(self.cbc().ok()?).ok()?;
                text = rest.to_vec();
                let json = key.decrypt(&mut text, DecryptionContext::Iv128(iv.into())).ok()?;
                // CBC has no tag, and one wrong key in 256 gives valid padding.
                str::from_utf8(json).ok().filter(|json| json.starts_with('{'))?.len()
            }
        };
        text.truncate(len);
        Some(text)
    }

    fn try_seal(&self, path: &str, json: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let mut random = [0; AES_CBC_IV_LEN];
        aws_lc_rs::rand::fill(&mut random)?;
        let mut text = json.to_vec();
        let nonce = match self.mode {
            Mode::Gcm => {
                let nonce = Nonce::try_assume_unique_for_key(&random[..NONCE_LEN])?;
                self.gcm()?.seal_in_place_append_tag(nonce, Aad::from(path), &mut text)?;
                &random[..NONCE_LEN]
            }
            Mode::Cbc => {
                let key = PaddedBlockEncryptingKey::cbc_pkcs7(self.cbc()?)?;
                key.less_safe_encrypt(&mut text, EncryptionContext::Iv128(random.into()))?;
                &random[..]
            }
        };
        Ok([self.prefix.as_bytes(), nonce, &text].concat())
    }

    fn gcm(&self) -> Result<LessSafeKey, Unspecified> {
        let algorithm = match self.secret.len() {
            16 => &aead::AES_128_GCM,
            24 => &aead::AES_192_GCM,
            _ => &aead::AES_256_GCM,
        };
        UnboundKey::new(algorithm, &self.secret).map(LessSafeKey::new)
    }

    fn cbc(&self) -> Result<UnboundCipherKey, Unspecified> {
        let algorithm = match self.secret.len() {
            16 => &cipher::AES_128,
            24 => &cipher::AES_192,
            _ => &cipher::AES_256,
        };
        UnboundCipherKey::new(algorithm, &self.secret)
    }
}
