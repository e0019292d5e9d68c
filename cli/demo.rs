//! `belfry scheduler --demo`: publishes the example app through the API, as a user would, and prints
//! what its shards do.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use belfry_api::app::App;
use belfry_api::job::Job;
use belfry_api::run::Run;
use belfry_api::submission::Submission;
use belfry_api::values::{TextOrList, Time};
use belfry_common::time::now_millis;
use reqwest::Method;
use url::Url;

use crate::client::{Client, SavedLogin};

const START_SCRIPT: &[u8] = include_bytes!("../examples/my-job/bin/start.sh");
const SHARDS: u32 = 3;

pub fn make_folder() -> anyhow::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("belfry-demo-").tempdir().context("cannot make a folder for the demo")
}

pub async fn run(url: String, token: String, folder: PathBuf) {
    let demo = async {
        let client = Client::new(SavedLogin { urls: vec![url.parse()?], token, ca_file: None })?;
        println!(
            "Belfry is listening on {url}, where you can open its console. The default login is root with pwd."
        );
        publish(&client, &folder).await?;
        follow(&client).await
    };
    if let Err(error) = demo.await {
        tracing::error!("the demo has stopped: {error:#}");
    }
}

async fn publish(client: &Client, folder: &Path) -> anyhow::Result<()> {
    let (cpu_count, memory_mb) = (Some(0.1), Some(64.0));
    let app = App {
        app_url: Some(pack_example(folder)?.into()),
        bootstrap_script: Some("bin/start.sh".into()),
        cpu_count,
        memory_mb,
        ..App::default()
    };
    client.call_with::<App>(Method::PUT, &["apps", "demo"], &[], &app).await?;
    let job = Job {
        app_name: Some("demo".into()),
        cron: Some("0/5 * * * * ?".into()),
        sharding_total_count: Some(SHARDS.into()),
        sharding_item_parameters: Some(TextOrList::Text("0=north,1=east,2=west".into())),
        cpu_count,
        memory_mb,
        ..Job::default()
    };
    client.call_with::<Job>(Method::PUT, &["jobs", "demo"], &[], &job).await?;
    println!(
        "Published examples/my-job as app 'demo', with a job of {SHARDS} shards every 5 s. Ctrl-C stops it."
    );
    client.post::<Run>(&["jobs", "demo", "runs"], &Submission::default()).await?;
    Ok(())
}

async fn follow(client: &Client) -> anyhow::Result<()> {
    let mut shown = String::new();
    loop {
        let newest: Run =
            client.list("runs", &[("job", "demo")], 1).await?.body.items.pop().context("there is no run")?;
        if newest.id != shown {
            show(client, &newest).await?;
            shown = newest.id;
        }
        let job = client.get::<Job>(&["jobs", "demo"], &[]).await?;
        let Time(next) = job.next_fire_at.flatten().context("its job was disabled")?;
        tokio::time::sleep(Duration::from_millis((next - now_millis()).max(0) as u64 + 20)).await;
    }
}

async fn show(client: &Client, run: &Run) -> anyhow::Result<()> {
    println!("\nRun {}", run.id);
    for shard in (0..SHARDS).filter(|_| run.state != "skipped") {
        let query = [("shard", &*shard.to_string()), ("follow", "true")];
        let log = client.send(Method::GET, &["runs", &run.id, "logs"], &query, Ok).await?.text().await?;
        println!("  {}", log.lines().next().unwrap_or("(no output)"));
    }
    if let Some(reason) = &client.get::<Run>(&["runs", &run.id], &[]).await?.reason {
        println!("  {}", reason.message);
    }
    Ok(())
}

fn pack_example(folder: &Path) -> anyhow::Result<Url> {
    let path = folder.join("my-job.tar.gz");
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(std::fs::File::create(&path)?, Default::default()));
    let mut header = tar::Header::new_gnu();
    header.set_size(START_SCRIPT.len() as u64);
    header.set_mode(0o755);
    archive.append_data(&mut header, "my-job/bin/start.sh", START_SCRIPT)?;
    archive.into_inner()?.finish()?;
    Url::from_file_path(&path).ok().context("the temporary folder's path is not absolute")
}
