//! TLS on the scheduler's port, and trust in the other schedulers' certificates.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::Context;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Without it, the system's authorities are trusted.
    pub authority: Option<PathBuf>,
}

/// Reads the files again when they change, so that a renewal needs no restart.
pub struct Acceptors {
    files: TlsFiles,
    current: Mutex<([Option<SystemTime>; 2], TlsAcceptor)>,
}

impl Acceptors {
    pub fn load(files: TlsFiles) -> anyhow::Result<Self> {
        Ok(Self { current: Mutex::new((files.modified(), files.acceptor()?)), files })
    }

    pub fn current(&self) -> TlsAcceptor {
        let modified = self.files.modified();
        let mut current = self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::replace(&mut current.0, modified) != modified {
            match self.files.acceptor() {
                Ok(renewed) => current.1 = renewed,
                Err(error) => tracing::warn!("the old certificate stays in use: {error:#}"),
            }
        }
        current.1.clone()
    }
}

impl TlsFiles {
    pub fn authorities(&self) -> anyhow::Result<Option<Vec<reqwest::Certificate>>> {
        self.authority.as_deref().map(|path| read_authorities("tls_ca", path)).transpose()
    }

    /// For agents that a cluster manager starts.
    pub fn authority_pem(&self) -> anyhow::Result<Option<String>> {
        self.authorities()?;
        let Some(text) = self.authority.as_ref().map(std::fs::read_to_string).transpose()? else {
            return Ok(None);
        };
        // The file may hold a key too.
        let end = "-----END CERTIFICATE-----";
        let block = |part: &str| Some(format!("{}\n", &part[part.find("-----BEGIN CERTIFICATE-----")?..]));
        Ok(Some(text.split_inclusive(end).filter(|part| part.ends_with(end)).filter_map(block).collect()))
    }

    fn modified(&self) -> [Option<SystemTime>; 2] {
        [&self.certificate, &self.key].map(|path| path.metadata().and_then(|file| file.modified()).ok())
    }

    fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let chain = read_certificates("tls_cert", &self.certificate)?;
        let key = PrivateKeyDer::from_pem_file(&self.key);
        let key = key.with_context(|| {
            format!("tls_key: cannot read an unencrypted PEM key from {}", self.key.display())
        })?;
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?;
        let config = builder.with_no_client_auth().with_single_cert(chain, key);
        let mut config = config.context("tls_key: it cannot be used with tls_cert")?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

pub fn read_authorities(key: &str, path: &Path) -> anyhow::Result<Vec<reqwest::Certificate>> {
    read_certificates(key, path)?.iter().map(|der| Ok(reqwest::Certificate::from_der(der)?)).collect()
}

fn read_certificates(key: &str, path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    belfry_connect::zookeeper_tls::read_certificates(path).context(key.to_owned())
}
