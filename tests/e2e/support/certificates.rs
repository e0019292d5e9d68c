use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use super::Scratch;

/// Writes `NAME-ca.pem`, and `cert.pem` and `key.pem` for 127.0.0.1. Gives a client that trusts them.
pub fn issue(scratch: &impl Scratch, name: &str) -> reqwest::blocking::Client {
    issue_for(scratch, name, "127.0.0.1")
}

pub fn issue_for(scratch: &impl Scratch, name: &str, address: &str) -> reqwest::blocking::Client {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new([address.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    for (file, pem) in [
        (format!("{name}-ca.pem").as_str(), authority.pem()),
        ("cert.pem", certificate.pem()),
        ("key.pem", key.serialize_pem()),
    ] {
        std::fs::write(scratch.path(file), pem).unwrap();
    }
    let trusted = reqwest::Certificate::from_der(authority.der()).unwrap();
    reqwest::blocking::Client::builder().no_proxy().tls_certs_only([trusted]).build().unwrap()
}
