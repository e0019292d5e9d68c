//! `belfry deploy`.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use belfry_api::access::Caller;
use belfry_api::app::App;
use belfry_common::app::{hexadecimal, uploaded_file_name, without_archive_suffix};
use belfry_executor::Entry;
use futures_util::TryStreamExt;
use indicatif::HumanBytes;
use reqwest::{Body, Method, RequestBuilder, header};
use sha2::{Digest, Sha256};
use tokio_util::io::ReaderStream;

use super::Session;
use super::output::{progress, spinner, text_or_dash};
use super::packing::pack;
use crate::client::Answer;
use crate::failure::Usage;

/// A shell runs no file for these.
const SHELL_WORDS: &str = "alias command do echo eval exec exit export false for hash jobs kill local printf pwd read set test time times true type wait";

#[derive(clap::Args)]
pub struct Deploy {
    /// A folder, which is packed without its .git and what its .belfryignore names; or an archive or a program, which goes as it is
    #[arg(value_name = "DIR")]
    path: PathBuf,
    /// The app's name [default: the folder's]
    #[arg(long, alias = "name")]
    app: Option<String>,
    /// What a job without a command runs [default: as it is, or else bin/start.sh or start.sh]
    #[arg(long, value_name = "COMMAND")]
    bootstrap_script: Option<String>,
    /// The app's own CPU, beside its jobs' [default: as it is, or else 0.1]
    #[arg(long)]
    cpu: Option<f64>,
    /// The app's own memory [default: as it is, or else 64]
    #[arg(long)]
    memory_mb: Option<f64>,
    /// A command that each agent runs once in the unpacked app, such as one that makes a venv [default: as it is]
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// The group that it belongs to [default: as it is, or else yours if you have only one]
    #[arg(long)]
    group: Option<String>,
    /// Show the progress of the rollouts of its jobs with `update`. Exit with 1 if one is rolled back or stuck
    #[arg(long)]
    wait: bool,
}

pub async fn deploy(deploy: Deploy, session: &Session) -> anyhow::Result<()> {
    let path = deploy
        .path
        .canonicalize()
        .with_context(|| Usage(format!("cannot read {}", deploy.path.display())))?;
    // A link such as `current` keeps its own name, and `.` has none.
    let file_name =
        deploy.path.file_name().or(path.file_name()).unwrap_or_default().to_string_lossy().into_owned();
    let archive_name = without_archive_suffix(&file_name).filter(|_| path.is_file());
    let name = deploy.app.unwrap_or_else(|| archive_name.unwrap_or(&file_name).to_owned());
    let stored = session.client.find::<App>(&["apps", &name]).await?;
    let amount = |given: Option<f64>, usual| {
        given.or(stored.is_none().then_some(usual)).map(|amount| amount.to_string()).unwrap_or_default()
    };
    let (cpu, memory) = (amount(deploy.cpu, 0.1), amount(deploy.memory_mb, 64.0));

    let packed = path.is_dir().then(|| pack(&path)).transpose()?;
    let source = packed.as_ref().map_or(path.as_path(), |packed| packed.path());
    let (digest, length) =
        measure(source).with_context(|| Usage(format!("cannot read {}", path.display())))?;
    let upload_name = if packed.is_some() { "app.tar.gz" } else { &file_name };
    let entry = check(source, upload_name).with_context(|| {
        Usage(format!("no agent could unpack {}, so nothing was deployed", deploy.path.display()))
    })?;
    let stored_script = stored.as_ref().and_then(|app| app.bootstrap_script.as_deref());
    let is_single_file = packed.is_none() && archive_name.is_none();
    let earlier_file = stored.as_ref().and_then(|app| uploaded_file_name(app.app_url.as_deref()?));
    let script = match (deploy.bootstrap_script, entry) {
        (Some(given), _) => given,
        (None, Entry::ForeignArchive) => bail!(Usage(format!(
            "{} is neither a program nor an archive that agents unpack: a zip, or a tar with gzip, bzip2, xz or zstd. \
             Pack it as one of those, or give --bootstrap-script to send it as it is",
            deploy.path.display()
        ))),
        (None, Entry::Program { runner, file }) => match (stored_script, earlier_file) {
            (None, _) => start_command(runner, &file),
            // As from app-1.0.jar to app-1.1.jar.
            (Some(script), Some(earlier)) if is_single_file && script.contains(&earlier) => {
                script.replacen(&earlier, &file, 1)
            }
            (Some(script), _) => {
                if is_single_file && !script.contains(&file) {
                    eprintln!(
                        "warning: the app keeps its bootstrapScript, which does not name {file}; --bootstrap-script changes it"
                    );
                }
                String::new()
            }
        },
        (None, _) => String::new(),
    };
    let query = [
        ("bootstrapScript", script.as_str()),
        ("cpuCount", &cpu),
        ("memoryMB", &memory),
        ("sha256", &digest),
        ("fileName", upload_name),
        // An empty parameter would count as left out.
        ("setup", deploy.setup.as_deref().map_or("", |own| if own.is_empty() { " " } else { own })),
        ("group", deploy.group.as_deref().unwrap_or_default()),
    ];
    let bar = progress("uploading [{bar:30}] {bytes}/{total_bytes}, {bytes_per_sec}", length);
    let fill = |request: RequestBuilder| {
        let (file, bar) = (tokio::fs::File::from_std(File::open(source)?), bar.clone());
        let chunks =
            ReaderStream::with_capacity(file, 256 << 10).inspect_ok(move |chunk| bar.inc(chunk.len() as u64));
        Ok(request.header(header::CONTENT_LENGTH, length).body(Body::wrap_stream(chunks)))
    };
    // A refusal that comes in the middle of a large body would show only as a broken connection.
    let caller = session.client.get::<Caller>(&["whoami"], &[]).await?;
    if let Some(why) = refusal(&caller, stored.as_deref(), deploy.group.as_ref()) {
        bail!(crate::client::Refused(reqwest::StatusCode::FORBIDDEN, why));
    }
    let sent = session.client.send(Method::PUT, &["apps", &name, "artifact"], &query, fill).await;
    bar.finish_and_clear();
    let app = Answer::<App>::read(sent?).await?;
    session.print(&app, || {
        format!(
            "app/{name} deployed: {}, bootstrapScript {}",
            HumanBytes(length),
            text_or_dash(app.bootstrap_script.as_deref())
        )
    });
    if deploy.wait {
        super::rollouts::wait_for(session, &[].into(), &[name.as_str()].into()).await?;
    }
    Ok(())
}

fn refusal(caller: &Caller, stored: Option<&App>, named: Option<&String>) -> Option<String> {
    if caller.role != "admin" {
        return Some("only an admin may deploy".to_owned());
    }
    let own = caller.groups.join(", ");
    match (stored.map(|app| &app.group), named) {
        _ if caller.groups.is_empty() => None,
        (Some(None), _) => {
            Some("the app has no group, so only an admin of all groups may deploy it".to_owned())
        }
        (_, Some(group)) if !caller.groups.contains(group) => {
            Some(format!("--group: you are limited to: {own}"))
        }
        (None, None) if caller.groups.len() > 1 => Some(format!("--group: must name one of yours: {own}")),
        _ => None,
    }
}

fn check(app: &Path, name: &str) -> anyhow::Result<Entry> {
    let _bar = spinner("checking");
    belfry_executor::try_unpacking(app, name, tempfile::tempdir()?.path())
}

/// As a shell takes it.
fn start_command(runner: Option<&str>, file: &str) -> String {
    let is_plain = file.chars().all(|own| own.is_alphanumeric() || "/._-+".contains(own));
    let file = match is_plain {
        true if SHELL_WORDS.split(' ').any(|word| word == file) => format!("./{file}"),
        true => file.to_owned(),
        false => format!("'./{}'", file.replace('\'', r"'\''")),
    };
    runner.map_or(file.clone(), |runner| format!("{runner} {file}"))
}

/// Its SHA-256 and its length.
fn measure(path: &Path) -> io::Result<(String, u64)> {
    let (mut file, mut digest, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 256 << 10]);
    while let count @ 1.. = io::Read::read(&mut file, &mut buffer)? {
        digest.update(&buffer[..count]);
    }
    Ok((hexadecimal(&digest.finalize()), file.stream_position()?))
}
