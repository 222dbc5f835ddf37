use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::*;
use crate::record;

const SECRET: &str = "secrets/shop/db";
const JSON: &str = r#"{"kind":"Secret","data":{"password":"aHVudGVyMg=="}}"#;
const HEAD: &str = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n";

fn provider(mode: &str, name: &str, secret: &[u8]) -> String {
    format!("{{{mode}: {{keys: [{{name: {name}, secret: '{}'}}]}}}}", BASE64.encode(secret))
}

fn file(resources: &str, providers: &str) -> String {
    format!("{HEAD}resources:\n- resources: [{resources}]\n  providers: [{providers}]\n")
}

fn keyring(text: &str) -> Keyring {
    Keyring { rules: config::parse(text).unwrap(), ..Keyring::default() }
}

fn seal(keyring: &Keyring, path: &str, json: &'static str) -> Bytes {
    keyring.seal(&record::key(path).unwrap(), path, &json.into())
}

fn open(keyring: &Keyring, path: &str, stored: &[u8]) -> Result<(String, bool), String> {
    match keyring.open(&record::key(path).unwrap(), path, stored) {
        Ok((json, stale)) => Ok((String::from_utf8(json.into()).unwrap(), stale)),
        Err(error) => Err(error.to_string()),
    }
}

#[test]
fn each_mode_and_key_size_reads_back_with_the_right_key_only() {
    for mode in ["aescbc", "aesgcm"] {
        for size in [16, 24, 32] {
            let ring = |name, byte| keyring(&file("secrets", &provider(mode, name, &vec![byte; size])));
            let stored = seal(&ring("a", 0), SECRET, JSON);
            assert!(stored.starts_with(format!("k8s:enc:{mode}:v1:a:").as_bytes()));
            assert_ne!(stored, seal(&ring("a", 0), SECRET, JSON), "a nonce was reused");
            assert_eq!(open(&ring("a", 0), SECRET, &stored), Ok((JSON.into(), false)));
            assert!(open(&ring("a", 1), SECRET, &stored).unwrap_err().contains("does not decrypt"));
            assert!(open(&ring("b", 0), SECRET, &stored).unwrap_err().contains(r#"key "a""#));
            for len in ["k8s:enc:".len(), 22, 36, stored.len() - 1] {
                assert!(open(&ring("a", 0), SECRET, &stored[..len]).is_err());
            }
        }
    }
}

#[test]
fn a_value_moved_to_another_path_is_refused() {
    let ring = keyring(&config::generate());
    assert!(open(&ring, "secrets/mine/db", &seal(&ring, SECRET, JSON)).is_err());
}

#[test]
fn rules_and_secrets_inside_works_decide_what_is_sealed() {
    const WORK: &str = "works.work.karmada.io/karmada-es-a/db";
    let carrier = r#"{"spec":{"workload":{"manifests":[{"kind" : "Secret"}]}}}"#;
    for (resources, path, json, sealed) in [
        ("secrets", SECRET, JSON, true),
        ("secrets", WORK, carrier, true),
        ("secrets", WORK, r#"{"kind":"\u0053ecret"}"#, true),
        ("secrets", WORK, "{}", false),
        ("secrets", "configmaps/shop/db", JSON, false),
        ("secrets", "secrets.x.io/shop/db", JSON, false),
        ("configmaps", WORK, carrier, false),
        ("works.work.karmada.io", WORK, "{}", true),
        ("'*.'", "configmaps/shop/db", "{}", true),
        ("'*.'", "deployments.apps/shop/db", "{}", false),
        ("'*.apps'", "deployments.apps/shop/db", "{}", true),
        ("'*.*'", "things.x.io//db", "{}", true),
    ] {
        let ring = keyring(&file(resources, &provider("aesgcm", "a", &[0; 32])));
        assert_eq!(seal(&ring, path, json) != json, sealed, "{resources} on {path}");
    }
}

#[test]
fn a_value_is_stale_unless_the_first_provider_wrote_it() {
    let (old, new) = (provider("aescbc", "a", &[0; 32]), provider("aescbc", "a", &[1; 32]));
    let plain = "{identity: {}}".to_owned();
    for (written, first, stale) in
        [(&old, &old, false), (&old, &new, true), (&old, &plain, true), (&plain, &new, true), (&plain, &plain, false)]
    {
        let stored = seal(&keyring(&file("secrets", written)), SECRET, JSON);
        let ring = keyring(&file("secrets", &format!("{first}, {written}")));
        assert_eq!(open(&ring, SECRET, &stored), Ok((JSON.into(), stale)));
    }
}

#[test]
fn the_old_spelling_and_untidy_files_read_the_same() {
    let clean = config::generate();
    let stored = seal(&keyring(&clean), SECRET, JSON);
    for text in [
        clean.replace(HEAD, "kind: EncryptionConfig\napiVersion: v1\n"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("---\n# empty\n---\n{clean}---\n"),
    ] {
        assert_eq!(open(&keyring(&text), SECRET, &stored), Ok((JSON.into(), false)));
    }
}

#[test]
fn a_bad_file_is_refused_with_its_cause_and_without_its_key() {
    let secret = BASE64.encode([7; 32]);
    let good = provider("aesgcm", "a", &[7; 32]);
    for (text, cause) in [
        (String::new(), "one YAML document"),
        (file("secrets", &good).replace("EncryptionConfiguration", "Policy"), "it is a Policy"),
        (file("secrets", &provider("secretbox", "a", &[7; 32])), "secretbox is not supported"),
        (file("secrets", "{kms: {name: a}}"), "providers[0]: kms is not supported"),
        (file("secrets", &provider("aesgcm", "a", &[7; 33])), "16, 24 or 32 bytes"),
        (file("secrets", &provider("aes", "a", &[7; 32])), "unknown field"),
        (file("secrets", &format!("{{aesgcm: {{keys: ['{secret}']}}}}")), "line 5"),
        (file("secrets", &good.replace("secret: '", "secret:").replace('\'', "")), "line 5"),
        (file("secrets", "{aesgcm: {keys: []}}"), "keys must not be empty"),
        (file("secrets", "{}"), "exactly one"),
        (file("secrets", ""), "providers must not be empty"),
        (file("", &good), "resources must not be empty"),
        (file("Secrets", &good), "lower case"),
        (file("'*'", &good), "is not a resource"),
        (file("'secrets.*'", &good), "is not a resource"),
    ] {
        let error = format!("{:#}", config::parse(&text).err().expect(cause));
        assert!(error.contains(cause) && !error.contains(&secret[..20]), "{cause}: {error}");
    }
}
