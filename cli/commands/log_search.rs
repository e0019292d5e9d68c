//! `belfry logs JOB --grep TEXT`.

use anyhow::ensure;
use belfry_api::run::LogLineList;
use belfry_common::time::{format_time, now_millis, parse_duration_ms};
use serde::de::IgnoredAny;

use super::Session;
use super::output::{text, write};
use crate::failure::Usage;

/// Prints each page as it comes, since a search of many runs takes a while.
pub async fn grep(session: &Session, job: &str, wanted: &str, since: Option<&str>) -> anyhow::Result<()> {
    let since =
        since.map(parse_duration_ms).transpose().map_err(|problem| Usage(format!("--since: {problem}")))?;
    ensure!(!wanted.is_empty(), Usage("--grep: give the text to look for".to_owned()));
    let from = since.map_or(String::new(), |ago| format_time((now_millis() - ago as i64).max(0)));
    let (mut cursor, mut has_found, mut is_partial) = (Some(String::new()), false, false);
    while let Some(own) = cursor {
        let query = [("job", job), ("search", wanted), ("from", &from), ("limit", "1000"), ("cursor", &own)];
        let page = session.client.get::<LogLineList>(&["logs"], &query).await?.body;
        for found in &page.items {
            let line = match session.json {
                true => serde_json::to_string(found)?,
                false => {
                    format!("{} [{}.{}] {}", found.run_id, found.shard, found.attempt, text(&found.line))
                }
            };
            write((line + "\n").as_bytes());
        }
        has_found |= !page.items.is_empty();
        is_partial |= page.partial;
        cursor = page.next;
    }
    if is_partial {
        eprintln!("Some runs or parts of logs are gone or out of reach, and were not searched.");
    }
    if !has_found {
        session.client.get::<IgnoredAny>(&["jobs", job], &[]).await?;
    }
    ensure!(has_found, "no line of job '{job}' holds that text");
    Ok(())
}
