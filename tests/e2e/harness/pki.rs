//! A throwaway CA, with one certificate that serves as server and as administrator alike.

use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use serde_json::json;

use super::{scratch, unique};

/// The paths of PEM files.
#[derive(Clone)]
pub struct Pki {
    pub ca: String,
    pub ca_key: String,
    /// For 127.0.0.1 and localhost, and for the user `admin` in `system:masters`.
    pub cert: String,
    pub key: String,
}

impl Pki {
    pub fn generate() -> Self {
        Self::generate_for("127.0.0.1")
    }

    pub fn generate_for(address: &str) -> Self {
        let directory = scratch("pki");
        let save = |name: &str, pem: String| {
            fs::write(directory.join(name), pem).unwrap();
            directory.join(name).display().to_string()
        };
        let (ca_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, unique("test-ca"));
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let mut leaf = CertificateParams::new([address.to_owned(), "localhost".to_owned()]).unwrap();
        leaf.distinguished_name.push(DnType::CommonName, "admin");
        leaf.distinguished_name.push(DnType::OrganizationName, "system:masters");
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        Self {
            ca: save("ca.crt", ca.self_signed(&ca_key).unwrap().pem()),
            ca_key: save("ca.key", ca_key.serialize_pem()),
            cert: save("tls.crt", leaf.signed_by(&key, &Issuer::new(ca, ca_key)).unwrap().pem()),
            key: save("tls.key", key.serialize_pem()),
        }
    }

    /// Writes the administrator's kubeconfig, with one context called `name`.
    pub fn kubeconfig(&self, name: &str, server: &str) -> PathBuf {
        let data = |path: &str| BASE64.encode(fs::read(path).unwrap());
        let user = json!({"client-certificate-data": data(&self.cert), "client-key-data": data(&self.key)});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": data(&self.ca)}}],
            "users": [{"name": name, "user": user}],
        });
        let path = scratch(name).join("kubeconfig");
        fs::write(&path, config.to_string()).unwrap();
        path
    }
}
