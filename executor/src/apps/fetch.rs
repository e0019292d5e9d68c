//! Downloading an app to a file, within its size limit and against its checksum.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use belfry_common::app::{ARTIFACT_ROUTE, artifact_digest, hexadecimal};
use belfry_common::proto::AppSource;
use belfry_connect::disk::Reserve;
use belfry_connect::web::Refused;
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};
use suppaftp::{Mode, tokio::AsyncFtpStream, types::FileType};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use url::{Host, Url};

const STALL_LIMIT: Duration = Duration::from_secs(30);
const SOURCE_CONNECT_LIMIT: Duration = Duration::from_secs(2);
const TOTAL_LIMIT: Duration = Duration::from_secs(3600);
/// Between tries, unless the server asks for more.
const PAUSES: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2)];
/// The attempt holds its capacity meanwhile.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// How to ask the schedulers for an app that was uploaded to them.
#[derive(Clone, Default)]
pub struct ArtifactSources {
    pub urls: Vec<String>,
    pub token: String,
    pub ca_file: Option<PathBuf>,
}

/// Tries again after a failure that may pass.
pub(super) async fn download(
    source: &AppSource,
    url: &Url,
    artifact_sources: &ArtifactSources,
    destination: &Path,
) -> anyhow::Result<()> {
    for pause in PAUSES {
        let Err(error) = download_once(source, url, artifact_sources, destination).await else {
            return Ok(());
        };
        let asked =
            error.downcast_ref::<Refused>().and_then(|refused| refused.retry_after).unwrap_or_default();
        if !may_pass(&error) || asked > LONGEST_PAUSE {
            return Err(error);
        }
        tokio::time::sleep(pause.max(asked)).await;
    }
    let last = download_once(source, url, artifact_sources, destination).await;
    last.with_context(|| format!("it was tried {} times", PAUSES.len() + 1))
}

/// A server that is busy or restarting, or a connection that broke.
fn may_pass(error: &anyhow::Error) -> bool {
    use suppaftp::FtpError::{ConnectionError, UnexpectedResponse};
    let is_busy = |refused: &Refused| matches!(refused.status.as_u16(), 408 | 429 | 500 | 502..=504);
    let is_broken = |error: &reqwest::Error| !error.is_builder() && !error.is_redirect();
    error.downcast_ref().is_some_and(is_busy)
        || error.downcast_ref().is_some_and(is_broken)
        || match error.downcast_ref() {
            Some(UnexpectedResponse(response)) => response.status.code() / 100 == 4,
            other => matches!(other, Some(ConnectionError(_))),
        }
}

async fn download_once(
    source: &AppSource,
    url: &Url,
    artifact_sources: &ArtifactSources,
    destination: &Path,
) -> anyhow::Result<()> {
    let Some(digest) = artifact_digest(&source.url) else {
        return download_from(source, url, None, destination).await;
    };
    let source = AppSource { sha256: source.sha256.clone().or(Some(digest.to_owned())), ..source.clone() };
    let mut failure = anyhow!("no scheduler is known");
    for artifact_source in &artifact_sources.urls {
        let url = Url::parse(&format!("{artifact_source}{ARTIFACT_ROUTE}/{digest}"))?;
        match download_from(&source, &url, Some(artifact_sources), destination).await {
            Ok(()) => return Ok(()),
            Err(error) => {
                failure = error.context(format!("no scheduler gave it; the last was {artifact_source}"))
            }
        }
    }
    Err(failure)
}

async fn download_from(
    source: &AppSource,
    url: &Url,
    artifact_sources: Option<&ArtifactSources>,
    destination: &Path,
) -> anyhow::Result<()> {
    let limit = source.limits.unwrap_or_default().fetched_bytes;
    let (file, reserve) = (File::create(destination).await?, Reserve::default());
    let mut sink = Sink { file, digest: Sha256::new(), length: 0, limit, reserve };
    let transfer = async {
        match url.scheme() {
            "file" => from_file(url, &mut sink).await,
            "ftp" => from_ftp(url, &mut sink).await,
            _ => from_http(request(url, artifact_sources)?, &mut sink).await,
        }
    };
    timeout(TOTAL_LIMIT, transfer).await.context("it took more than an hour")??;
    sink.file.flush().await?;
    ensure!(sink.length > 0, "it is empty");
    let digest = hexadecimal(&sink.digest.finalize());
    match &source.sha256 {
        Some(expected) if *expected != digest => bail!("its sha256 is {digest}, and the app says {expected}"),
        _ => Ok(()),
    }
}

struct Sink {
    file: File,
    digest: Sha256,
    length: u64,
    limit: u64,
    reserve: Reserve,
}

impl Sink {
    fn check_size(&self, length: u64) -> anyhow::Result<()> {
        ensure!(
            length <= self.limit,
            "it is over the limit of {} MiB (app_max_fetched_mb)",
            self.limit >> 20
        );
        Ok(())
    }

    async fn write(&mut self, data: &[u8]) -> anyhow::Result<()> {
        self.length += data.len() as u64;
        self.check_size(self.length)?;
        self.reserve.keep(&self.file, data.len())?;
        self.digest.update(data);
        Ok(self.file.write_all(data).await?)
    }

    async fn copy(&mut self, reader: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = unless_silent(reader.read(&mut buffer)).await? {
            self.write(&buffer[..count]).await?;
        }
        Ok(())
    }
}

async fn from_file(url: &Url, sink: &mut Sink) -> anyhow::Result<()> {
    let path = url.to_file_path().ok().context("it is not an absolute path")?;
    ensure!(tokio::fs::metadata(&path).await?.is_file(), "it is not a file");
    sink.copy(&mut File::open(path).await?).await
}

fn request(url: &Url, artifact_sources: Option<&ArtifactSources>) -> anyhow::Result<reqwest::RequestBuilder> {
    let request = client(artifact_sources)?.get(url.clone());
    Ok(artifact_sources
        .into_iter()
        .fold(request, |request, artifact_sources| request.bearer_auth(&artifact_sources.token)))
}

pub fn client(artifact_sources: Option<&ArtifactSources>) -> anyhow::Result<reqwest::Client> {
    let builder = || {
        // A referer would hand the URL, which may hold a secret, to wherever a redirect leads.
        let builder = reqwest::Client::builder().no_gzip().referer(false).user_agent("belfry");
        if artifact_sources.is_some() {
            builder.no_proxy().connect_timeout(SOURCE_CONNECT_LIMIT)
        } else {
            builder
        }
    };
    Ok(match artifact_sources.and_then(|artifact_sources| artifact_sources.ca_file.as_ref()) {
        Some(path) => {
            builder().tls_certs_only(reqwest::Certificate::from_pem_bundle(&std::fs::read(path)?)?).build()?
        }
        // Loading the system's certificates fails on a machine that has none, which plain HTTP can live with.
        None => belfry_connect::web::build_client(builder)?,
    })
}

async fn from_http(request: reqwest::RequestBuilder, sink: &mut Sink) -> anyhow::Result<()> {
    // The library's errors would print the URL with its secrets.
    let mut response =
        unless_silent(async { request.send().await.map_err(reqwest::Error::without_url) }).await?;
    ensure!(response.status() == reqwest::StatusCode::OK, Refused::of(&response));
    sink.check_size(response.content_length().unwrap_or(0))?;
    loop {
        let chunk =
            unless_silent(async { response.chunk().await.map_err(reqwest::Error::without_url) }).await;
        match chunk.with_context(|| format!("it broke off after {} bytes", sink.length))? {
            Some(chunk) => sink.write(&chunk).await?,
            None => return Ok(()),
        }
    }
}

async fn from_ftp(url: &Url, sink: &mut Sink) -> anyhow::Result<()> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let user =
        Some(decode(url.username())).filter(|user| !user.is_empty()).unwrap_or_else(|| "anonymous".into());
    let (password, path) = (decode(url.password().unwrap_or("anonymous@")), decode(&url.path()[1..]));
    ensure!(
        ![&user, &password, &path].iter().any(|text| text.contains(['\r', '\n'])),
        "the URL holds a line break"
    );
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let mut ftp = unless_silent(AsyncFtpStream::connect((host, url.port().unwrap_or(21)))).await?;
    // The data must come from the server that was asked, whatever address it names.
    ftp.set_passive_nat_workaround(true);
    if matches!(url.host(), Some(Host::Ipv6(_))) {
        ftp.set_mode(Mode::ExtendedPassive);
    }
    unless_silent(ftp.login(&user, &password)).await?;
    unless_silent(ftp.transfer_type(FileType::Binary)).await?;
    let announced = unless_silent(ftp.size(&path)).await.ok().map(|size| size as u64);
    sink.check_size(announced.unwrap_or(0))?;
    let mut transfer = unless_silent(ftp.retr_as_stream(&path)).await?;
    sink.copy(&mut transfer).await?;
    unless_silent(transfer.finish()).await?;
    ensure!(announced.is_none_or(|size| size == sink.length), "it broke off after {} bytes", sink.length);
    Ok(())
}

async fn unless_silent<T, E: Into<anyhow::Error>>(
    step: impl Future<Output = Result<T, E>>,
) -> anyhow::Result<T> {
    timeout(STALL_LIMIT, step).await.ok().context("the server was silent for 30 s")?.map_err(Into::into)
}
