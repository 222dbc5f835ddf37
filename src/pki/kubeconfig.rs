//! The administrator's kubeconfig. It is self-contained, so it can be copied to another machine.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Authority, Error, Leaf, files};

pub(super) fn write(path: &Path, server_url: &str, ca: &Authority, admin: &Leaf) -> Result<(), Error> {
    let [ca, cert, key] = [ca.bundle_pem(), admin.cert_pem(), &admin.key_pem()].map(|pem| BASE64_STANDARD.encode(pem));

    // kubectl edits this file, to set a default namespace for example. Keep that for as long as the file works.
    let works =
        |text: &str| [server_url, &ca, &cert, &key].iter().all(|part| text.split_whitespace().any(|w| w == *part));
    if files::read(path)?.is_some_and(|text| works(&text)) {
        return Ok(());
    }
    let text = format!(
        "\
apiVersion: v1
kind: Config
current-context: flotilla
clusters:
- name: flotilla
  cluster:
    server: {server_url}
    certificate-authority-data: {ca}
contexts:
- name: flotilla
  context:
    cluster: flotilla
    user: flotilla-admin
- name: karmada-apiserver
  context:
    cluster: flotilla
    user: flotilla-admin
users:
- name: flotilla-admin
  user:
    client-certificate-data: {cert}
    client-key-data: {key}
"
    );
    files::replace(path, &text)
}
