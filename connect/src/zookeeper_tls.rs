//! TLS to ZooKeeper, for the scheduler and for Lite.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use zookeeper_client::TlsOptions;

const CONNECT_LIMIT: Duration = Duration::from_secs(1);
/// In TLS 1.3 a server refuses a client's certificate only after the handshake.
const WAIT_FOR_REFUSAL: Duration = Duration::from_millis(300);

/// PEM files. They are read for each new session, so a renewal needs no restart.
#[derive(Clone)]
pub struct ZooKeeperTls {
    pub authority: PathBuf,
    /// A certificate and its key, for servers that ask for one.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl ZooKeeperTls {
    pub fn options(&self) -> anyhow::Result<TlsOptions> {
        // The client's own errors would not name the file.
        self.config()?;
        let read = |path: &Path| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let options = TlsOptions::new().with_pem_ca(&read(&self.authority)?)?;
        Ok(match &self.identity {
            Some((certificate, key)) => options.with_pem_identity(&read(certificate)?, &read(key)?)?,
            None => options,
        })
    }

    /// ZooKeeper's client reports a failed handshake as a timeout, so this makes one to learn the cause.
    pub async fn find_problem(&self, servers: &str) -> Option<String> {
        let connector = TlsConnector::from(Arc::new(self.config().ok()?));
        for server in servers.split('/').next()?.split(',') {
            let host = server.rsplit_once(':')?.0.trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned()).ok()?;
            let Ok(Ok(stream)) = timeout(CONNECT_LIMIT, TcpStream::connect(server)).await else { continue };
            let error = match timeout(CONNECT_LIMIT, connector.connect(name, stream)).await {
                Ok(Ok(mut stream)) => {
                    timeout(WAIT_FOR_REFUSAL, stream.read_u8()).await.ok().and_then(Result::err)
                }
                Ok(Err(error)) => Some(error),
                Err(_) => None,
            };
            if let Some(error) = error {
                return Some(format!(
                    "TLS with {server} fails: {error}; check that this is its secureClientPort, and that each side trusts the other's certificate"
                ));
            }
        }
        None
    }

    fn config(&self) -> anyhow::Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(read_certificates(&self.authority)?);
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((certificate, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let secret = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("cannot read an unencrypted PEM key from {}", key.display()))?;
        builder
            .with_client_auth_cert(read_certificates(certificate)?, secret)
            .with_context(|| format!("{} cannot be used with {}", key.display(), certificate.display()))
    }
}

/// Fails unless the PEM file has at least one.
pub fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}
