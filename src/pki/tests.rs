use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::TempDir;

use super::maintenance::Change;
use super::*;

const DAY: std::time::Duration = std::time::Duration::from_hours(24);

fn started() -> (TempDir, PathBuf, Pki) {
    let root = TempDir::new().unwrap();
    let dir = root.path().join("pki");
    let pki = Pki::open(&dir, &names(&["localhost", "127.0.0.1", "::1"])).unwrap();
    (root, dir, pki)
}

/// A start some days from now.
fn later(dir: &Path, days: i64) -> Pki {
    let issuance = Issuance { now: time::OffsetDateTime::now_utc() + time::Duration::days(days), afresh: false };
    Pki::load(Files::lock(dir).unwrap(), &names(&["localhost", "127.0.0.1", "::1"]), issuance).unwrap()
}

fn names(names: &[&str]) -> Vec<AltName> {
    names.iter().map(|name| name.parse().unwrap()).collect()
}

fn contents(dir: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
}

/// The files that `action` changes.
fn changes(dir: &Path, action: impl FnOnce()) -> Vec<String> {
    let before = contents(dir);
    action();
    contents(dir).into_iter().filter(|(name, bytes)| before.get(name) != Some(bytes)).map(|(name, _)| name).collect()
}

#[test]
fn a_second_start_reuses_everything_and_all_is_private() {
    let (_root, dir, _) = started();
    assert!(changes(&dir, || drop(Pki::open(&dir, &names(&["::1", "LOCALHOST", "127.0.0.1"])).unwrap())).is_empty());
    assert_eq!(contents(&dir).len(), 11);
    for name in contents(&dir).keys() {
        assert_eq!(fs::metadata(dir.join(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[test]
fn a_new_name_reissues_only_the_serving_certificate() {
    let (_root, dir, _) = started();
    let changed = changes(&dir, || drop(Pki::open(&dir, &names(&["localhost", "*.example.com"])).unwrap()));
    assert_eq!(changed, ["apiserver.crt"]);
}

#[test]
fn leaves_are_reissued_as_expiry_nears_and_authorities_are_not() {
    let (_root, dir, _) = started();
    assert!(changes(&dir, || drop(later(&dir, 200))).is_empty());
    assert_eq!(changes(&dir, || drop(later(&dir, 300))), ["admin.crt", "apiserver.crt", "front-proxy-client.crt"]);
    later(&dir, 3600);
    assert!(changes(&dir, || drop(later(&dir, 3601))).is_empty(), "a leaf that ends with its CA is left alone");
}

#[test]
fn etcds_leaves_are_renewed_with_their_names_and_keys() {
    let (_root, dir, _) = started();
    let etcd = dir.join("etcd");
    open_etcd(&etcd, &names(&["10.0.0.11"])).unwrap();
    assert_eq!(changes(&etcd, || drop(later(&dir, 300))), ["client.crt", "member.crt"]);
    let member = maintenance::list(&dir).unwrap().into_iter().find(|it| it.file == "etcd/member.crt").unwrap();
    assert_eq!(member.names, ["10.0.0.11"]);
}

#[test]
fn an_added_name_outlasts_a_restart() {
    let (_root, dir, _) = started();
    for added in [["a.example", "a.example"], ["b.example", "a.example"]] {
        maintenance::apply(&dir, &Change::AddNames(&names(&added))).unwrap();
    }
    assert_eq!(
        fs::read_to_string(dir.join(EXTRA_NAMES)).unwrap(),
        "a.example
b.example
"
    );
    Pki::open(&dir, &names(&["localhost"])).unwrap();
    assert_eq!(maintenance::list(&dir).unwrap()[1].names, ["a.example", "b.example", "localhost"]);
}

#[test]
fn a_rotation_trusts_both_authorities_until_its_time_is_up() {
    let (_root, dir, old) = started();
    let new = maintenance::apply(&dir, &Change::StartRotation(&[Key::Ca], 30 * DAY)).unwrap();
    assert_eq!(new.ca.bundle()[1..], *old.ca.bundle());
    assert!(
        maintenance::apply(&dir, &Change::StartRotation(&[Key::Ca], DAY))
            .err()
            .unwrap()
            .to_string()
            .contains("under way")
    );
    assert_eq!(later(&dir, 29).serving_chain().len(), 2);

    let after = later(&dir, 31);
    assert_eq!((after.ca.bundle(), after.serving_chain().len()), (&new.ca.bundle()[..1], 1));
    assert_eq!(fs::read_to_string(dir.join("ca.key")).unwrap(), new.ca.key_pem());
}

#[test]
fn a_rotation_that_was_cut_short_leaves_the_old_authority_working() {
    let (_root, dir, old) = started();
    maintenance::apply(&dir, &Change::StartRotation(&[Key::Ca], DAY)).unwrap();
    fs::write(dir.join("ca.crt"), old.ca.bundle_pem()).unwrap();
    let reopened = later(&dir, 2);
    assert_eq!((reopened.ca.bundle(), reopened.serving_chain().len()), (old.ca.bundle(), 1));
}

#[test]
fn a_node_follows_only_a_rotation_of_its_own_authority() {
    let ((_a, first, _), (_b, stranger, _), second) = (started(), started(), TempDir::new().unwrap());
    contents(&first).iter().for_each(|(name, bytes)| fs::write(second.path().join(name), bytes).unwrap());
    let rotated = maintenance::apply(&first, &Change::StartRotation(&[Key::Ca], DAY)).unwrap();
    assert_eq!(
        maintenance::apply(second.path(), &Change::FollowRotation(&first)).unwrap().ca.bundle(),
        rotated.ca.bundle()
    );
    let refusal = maintenance::apply(&stranger, &Change::FollowRotation(&first)).err().unwrap();
    assert!(refusal.to_string().contains("another CA"));
}

#[test]
fn nodes_that_are_one_step_apart_accept_each_other_and_the_old_keys_end_with_the_last() {
    let (_root, first, _) = started();
    open_etcd(&first.join("etcd"), &names(&["localhost"])).unwrap();
    let second = TempDir::new().unwrap();
    assert!(std::process::Command::new("cp").arg("-rT").args([&first, second.path()]).status().unwrap().success());
    let accepts = |judge: &Path, holder: &Path| {
        let [ours, theirs] = [judge, holder].map(|dir| maintenance::apply(dir, &Change::AddNames(&[])).unwrap());
        let signed = [("ca", "admin"), ("front-proxy-ca", "front-proxy-client"), ("etcd/ca", "etcd/member")];
        let mut verdicts = Vec::from(signed.map(|(ca, leaf)| {
            let ca = Authority::open(&mut Files::lock(judge).unwrap(), ca, false, Issuance::when_due().now).unwrap();
            let leaf = leaf::stored(&Files::lock(holder).unwrap(), leaf).unwrap().unwrap();
            ca.trusts(&x509_parser::parse_x509_certificate(&leaf).unwrap().1)
        }));
        let token = theirs.token_key.sign(&Claims::new(Holder::default())).unwrap();
        verdicts.push(ours.token_key.verify(&token).is_some());
        verdicts
    };
    let stale = TempDir::new().unwrap();
    assert!(std::process::Command::new("cp").arg("-rT").args([&first, stale.path()]).status().unwrap().success());
    for step in [Step::Trust, Step::Sign, Step::Finish] {
        let ahead = maintenance::apply(&first, &Change::StepRotation(&Key::ALL, step, DAY)).unwrap();
        assert_eq!([accepts(&first, second.path()), accepts(second.path(), &first)], [[true; 4]; 2], "{step:?}");
        for _ in 0..2 {
            let behind = maintenance::apply(second.path(), &Change::FollowRotation(&first)).unwrap();
            assert_eq!(behind.digest_of_shared_keys(), ahead.digest_of_shared_keys());
        }
        assert_eq!(maintenance::rotations(second.path()).unwrap(), Key::ALL.map(|key| (key, step)));
        assert_eq!(accepts(second.path(), stale.path()), [step != Step::Finish; 4], "{step:?}");
    }
    assert!(maintenance::apply(&first, &Change::FollowRotation(stale.path())).is_err());
}

#[test]
fn a_running_server_keeps_its_certificates_when_their_folder_is_lost() {
    let (_root, dir, _) = started();
    let keyring = Keyring::open(dir.clone(), Vec::new()).unwrap();
    let before = keyring.current();
    fs::remove_dir_all(&dir).unwrap();
    assert!(std::sync::Arc::ptr_eq(&before, &keyring.current()) && !dir.exists());
}

#[test]
fn a_damaged_leaf_is_replaced() {
    let (_root, dir, _) = started();
    fs::copy(dir.join("apiserver.key"), dir.join("admin.key")).unwrap();
    let changed = changes(&dir, || drop(Pki::open(&dir, &names(&["localhost", "127.0.0.1", "::1"])).unwrap()));
    assert_eq!(changed, ["admin.crt"]);
}

#[test]
fn a_damaged_or_missing_authority_is_an_error_that_changes_nothing() {
    type Damage = fn(&Path) -> io::Result<()>;
    let cases: [(Damage, &str); 8] = [
        (|dir| fs::remove_file(dir.join("ca.key")), "ca.key is missing"),
        (|dir| fs::remove_file(dir.join("front-proxy-ca.crt")), "front-proxy-ca.crt is missing"),
        (|dir| fs::remove_file(dir.join("ca.key")).and(fs::remove_file(dir.join("ca.crt"))), "ca.crt is missing"),
        (|dir| fs::remove_file(dir.join("sa.key")), "sa.key is missing"),
        (|dir| fs::write(dir.join("ca.crt"), ""), "ca.crt is not a PEM certificate"),
        (|dir| fs::write(dir.join("ca.key"), [0xff; 9]), "ca.key is not a PEM private key"),
        (|dir| fs::write(dir.join("sa.key"), "x"), "sa.key is not an ECDSA"),
        (|dir| fs::copy(dir.join("sa.key"), dir.join("ca.key")).map(drop), "ca.key is not the key of ca.crt"),
    ];
    for (damage, message) in cases {
        let (_root, dir, _) = started();
        damage(&dir).unwrap();
        let changed = changes(&dir, || {
            let error = Pki::open(&dir, &names(&["another.example"])).err().unwrap().to_string();
            assert!(error.contains(message), "{error}");
        });
        assert!(changed.is_empty(), "{message}: {changed:?}");
    }
}

#[test]
fn an_authority_that_was_put_in_place_is_used() {
    let (_root, theirs, _) = started();
    let dir = TempDir::new().unwrap();
    for name in ["ca.crt", "ca.key"] {
        let pem = fs::read_to_string(theirs.join(name)).unwrap();
        fs::write(dir.path().join(name), format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
    }
    let changed = changes(dir.path(), || drop(Pki::open(dir.path(), &[]).unwrap()));
    assert_eq!(changed.len(), 9);
    assert!(!changed.iter().any(|name| name.starts_with("ca.")));
}

#[test]
fn the_kubeconfig_keeps_a_users_edits_until_the_address_changes() {
    let (root, _, pki) = started();
    let path = root.path().join("admin.kubeconfig");
    pki.write_admin_kubeconfig(&path, &["https://127.0.0.1:4431".parse().unwrap()]).unwrap();
    assert!(fs::read_to_string(&path).unwrap().contains("client-key-data: LS0t"));
    let edited = fs::read_to_string(&path).unwrap() + "# mine\n";
    fs::write(&path, &edited).unwrap();
    pki.write_admin_kubeconfig(&path, &["https://127.0.0.1:4431".parse().unwrap()]).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), edited);

    pki.write_admin_kubeconfig(&path, &["https://127.0.0.1:443".parse().unwrap()]).unwrap();
    let config = flotilla_api::codec::yaml_documents(&fs::read(&path).unwrap()).unwrap().remove(0);
    assert_eq!(config["clusters"][0]["cluster"]["server"], "https://127.0.0.1:443");
    let contexts = config["contexts"].as_array().unwrap();
    assert_eq!(Vec::from_iter(contexts.iter().map(|context| &context["name"])), ["flotilla", "karmada-apiserver"]);
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_token_verifies_only_with_its_own_key() {
    let ((_a, _, ours), (_b, _, theirs)) = (started(), started());
    let claims = Claims::new(Holder::default());
    let token = ours.token_key.sign(&claims).unwrap();
    assert_eq!(ours.token_key.verify(&token).map(|(claims, _)| claims), Some(claims));
    assert_eq!(theirs.token_key.verify(&token), None);
}

#[test]
fn a_signed_request_keeps_every_group_and_is_never_a_ca() {
    let (_root, _, pki) = started();
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "jane");
    params.distinguished_name.push(DnType::OrganizationName, "dev");
    params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 10]), "ops");
    let pem = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();

    let request = SigningRequest::parse(pem.as_bytes()).unwrap();
    let signed = request.sign(&pki.ca, &[Usage::DigitalSignature], std::time::Duration::from_secs(600)).unwrap();
    let der = CertificateDer::from_pem_slice(signed.as_bytes()).unwrap();
    let (_, cert) = x509_parser::parse_x509_certificate(&der).unwrap();
    assert_eq!(
        Subject::of(cert.subject()),
        Some(Subject { user: "jane".into(), groups: vec!["dev".into(), "ops".into()] })
    );
    assert!(pki.ca.has_signed(&cert) && !cert.is_ca());
}
