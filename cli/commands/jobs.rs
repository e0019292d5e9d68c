//! `belfry jobs`, `explain`, `enable` and `disable`.

use serde_json::{Value, json};

use super::Session;
use super::output::{self, relative, text};

#[derive(clap::Args)]
pub struct List {
    /// Words that the name, description, group or app must hold
    search: Vec<String>,
    /// Only those of this group
    #[arg(long)]
    group: Option<String>,
    /// Only those of this app
    #[arg(long)]
    app: Option<String>,
}

#[derive(clap::Args)]
pub struct Explain {
    job: String,
}

#[derive(clap::Args)]
pub struct Names {
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
}

pub async fn list(list: List, session: &Session) -> anyhow::Result<()> {
    let (search, group, app) =
        (list.search.join(" "), list.group.unwrap_or_default(), list.app.unwrap_or_default());
    let query = [("status", "true"), ("search", &search), ("group", &group), ("app", &app)];
    let jobs = session.client.list("jobs", &query, usize::MAX).await?;
    session.print_table(&jobs, "such jobs", "NAME SCHEDULE STATE LAST-RUN NEXT", |job| {
        let last = Some(&job["status"]["lastRun"]).filter(|run| !run.is_null());
        let last = last
            .map_or("-".to_owned(), |run| format!("{} {}", text(&run["state"]), relative(&run["endedAt"])));
        vec![text(&job["jobName"]), schedule(job), state(job), last, relative(&job["nextFireAt"])]
    });
    Ok(())
}

pub async fn explain(Explain { job }: Explain, session: &Session) -> anyhow::Result<()> {
    let answer = session.client.get(&["jobs", &job, "explain"], &[]).await?;
    let mut lines: Vec<_> = output::list(&answer["reasons"])
        .iter()
        .map(|reason| format!("{}: {}", text(&reason["code"]), text(&reason["message"])))
        .collect();
    if lines.is_empty() {
        lines.push("It is running, and nothing of it waits.".to_owned());
    }
    if !session.json {
        let recent = session.client.list("runs", &[("job", &job)], 20).await?;
        let last = output::items(&recent).iter().find(|run| !run["endedAt"].is_null());
        lines.extend(
            last.map(|run| format!("Last, {}: {}", relative(&run["endedAt"]), super::runs::describe(run))),
        );
    }
    session.print(&answer, || lines.join("\n"));
    Ok(())
}

pub async fn switch(names: Names, session: &Session, action: &str) -> anyhow::Result<()> {
    for name in &names.jobs {
        session.print(&session.client.post(&["jobs", name, action], &json!({})).await?, || {
            format!("job/{name} {action}d")
        });
    }
    Ok(())
}

fn schedule(job: &Value) -> String {
    let after: Vec<_> = output::list(&job["after"]).iter().map(|upstream| text(&upstream["job"])).collect();
    match () {
        () if job["cron"].is_string() => format!("{} ({})", text(&job["cron"]), text(&job["timeZone"])),
        () if job["every"].is_string() => format!("every {}", text(&job["every"])),
        () if !after.is_empty() => format!("after {}", after.join(", ")),
        () if job["jobExecutionType"] == "DAEMON" => "service".to_owned(),
        () => "on request".to_owned(),
    }
}

fn state(job: &Value) -> String {
    let counts = ["running", "waiting"].into_iter().filter(|kind| job["status"][kind] != 0);
    let counts = counts.map(|kind| format!("{} {kind}", job["status"][kind]));
    let flags = [
        (&job["disabled"], "disabled"),
        (&job["status"]["appDisabled"], "app disabled"),
        (&job["status"]["crashing"], "crashing"),
    ];
    let flags = flags.into_iter().filter(|(flag, _)| **flag == true).map(|(_, words)| words.to_owned());
    let parts: Vec<_> = flags.chain(counts).collect();
    if parts.is_empty() { "idle".to_owned() } else { parts.join(", ") }
}
