//! A throwaway CA, with one certificate that serves as server and as administrator alike.

use std::fs;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, RevokedCertParams, date_time_ymd,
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
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign, KeyUsagePurpose::DigitalSignature];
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

    /// The CA's list of revocations, which names its one certificate.
    pub fn revocation(&self) -> String {
        let [ca, ca_key, cert] = [&self.ca, &self.ca_key, &self.cert].map(|path| fs::read_to_string(path).unwrap());
        let cert = x509_parser::pem::parse_x509_pem(cert.as_bytes()).unwrap().1;
        let (serial_number, then) =
            (cert.parse_x509().unwrap().raw_serial().to_vec().into(), date_time_ymd(2020, 1, 1));
        let list = CertificateRevocationListParams {
            this_update: then,
            next_update: date_time_ymd(2100, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![RevokedCertParams {
                serial_number,
                revocation_time: then,
                reason_code: None,
                invalidity_date: None,
            }],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        let issuer = Issuer::from_ca_cert_pem(&ca, KeyPair::from_pem(&ca_key).unwrap()).unwrap();
        list.signed_by(&issuer).unwrap().pem().unwrap()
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
