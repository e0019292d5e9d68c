//! `belfry scheduler --demo`: publishes the example app through the API, as a user would, and prints
//! what its shards do.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use belfry_common::time::{now_millis, parse_time};
use reqwest::{Client, Method};
use serde_json::{Value, json};
use url::Url;

const START_SCRIPT: &[u8] = include_bytes!("../examples/my-job/bin/start.sh");
const SHARDS: u32 = 3;

pub fn make_folder() -> anyhow::Result<tempfile::TempDir> {
    tempfile::Builder::new().prefix("belfry-demo-").tempdir().context("cannot make a folder for the demo")
}

pub async fn run(url: String, token: String, folder: PathBuf) {
    let demo = async {
        Api { client: Client::builder().no_proxy().tls_certs_only([]).build()?, url, token }
            .demo(&folder)
            .await
    };
    if let Err(error) = demo.await {
        tracing::error!("the demo has stopped: {error:#}");
    }
}

struct Api {
    client: Client,
    url: String,
    token: String,
}

impl Api {
    async fn demo(&self, folder: &Path) -> anyhow::Result<()> {
        let app = json!({ "appURL": pack_example(folder)?.as_str(), "bootstrapScript": "bin/start.sh", "cpuCount": 0.1, "memoryMB": 64 });
        self.call(Method::PUT, "apps/demo", Some(app)).await?;
        let job = json!({
            "appName": "demo", "cron": "0/5 * * * * ?", "shardingTotalCount": SHARDS,
            "shardingItemParameters": "0=north,1=east,2=west", "cpuCount": 0.1, "memoryMB": 64,
        });
        self.call(Method::PUT, "jobs/demo", Some(job)).await?;
        println!(
            "Published examples/my-job as app 'demo', with a job of {SHARDS} shards every 5 s. Ctrl-C stops it."
        );
        self.call(Method::POST, "jobs/demo/runs", None).await?;
        let mut shown = Value::Null;
        loop {
            let newest = self.json("runs?job=demo&limit=1").await?["items"][0].take();
            if newest["id"] != shown {
                self.show(&newest).await?;
                shown = newest["id"].clone();
            }
            let job = self.json("jobs/demo").await?;
            let next = parse_time(job["nextFireAt"].as_str().context("its job was disabled")?)
                .map_err(anyhow::Error::msg)?;
            tokio::time::sleep(Duration::from_millis((next - now_millis()).max(0) as u64 + 20)).await;
        }
    }

    async fn show(&self, run: &Value) -> anyhow::Result<()> {
        let id = run["id"].as_str().context("there is no run")?;
        println!("\nRun {id}");
        for shard in (0..SHARDS).filter(|_| run["state"] != "skipped") {
            let log =
                self.call(Method::GET, &format!("runs/{id}/logs?shard={shard}&follow=true"), None).await?;
            println!("  {}", log.lines().next().unwrap_or("(no output)"));
        }
        if let Some(reason) = self.json(&format!("runs/{id}")).await?["reason"]["message"].as_str() {
            println!("  {reason}");
        }
        Ok(())
    }

    async fn json(&self, path: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_str(&self.call(Method::GET, path, None).await?)?)
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> anyhow::Result<String> {
        let request =
            self.client.request(method, format!("{}/api/v1/{path}", self.url)).bearer_auth(&self.token);
        let response = request.body(body.map(|body| body.to_string()).unwrap_or_default()).send().await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "{path}: {text}");
        Ok(text)
    }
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
