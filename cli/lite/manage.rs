//! The `belfry lite` commands that look at a namespace or change it.

use std::path::PathBuf;

use belfry_sdk::lite::{Action, Admin, Target};
use serde_json::{Value, json};

use super::{Connection, read_config};
use crate::commands::output::{list, print, print_table, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the namespaces that have jobs
    Namespaces,
    /// List jobs
    Jobs {
        /// Only those of this server, as they stand there
        #[arg(long, value_name = "IP")]
        server: Option<String>,
    },
    /// List servers
    Servers,
    /// List a job's items, with their owners
    Items { job: String },
    /// Print a job's config, with its secrets masked
    Config { job: String },
    /// Replace a job's config with that in FILE
    Update { file: PathBuf },
    /// Delete all of a job's nodes, which shuts its instances down
    Delete { job: String },
    /// Fire each instance of a job once
    Trigger { job: String },
    /// Leave out a job, a server or an item
    Disable(Switch),
    /// Undo that
    Enable(Switch),
    /// Make instances leave their jobs
    Shutdown(Place),
    /// The same, and forget their servers
    Remove(Place),
    /// Print all of a job's nodes, without secrets and addresses
    Dump {
        job: String,
        /// Ask an instance's dump port instead of ZooKeeper
        #[arg(long, value_name = "HOST:PORT")]
        from: Option<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Place {
    /// Without it, all jobs of the server
    job: Option<String>,
    /// Without it, all servers of the job
    #[arg(long, value_name = "IP")]
    server: Option<String>,
}

#[derive(clap::Args)]
pub struct Switch {
    #[command(flatten)]
    place: Place,
    /// Only this item of the job
    #[arg(long, value_name = "N", requires = "job", conflicts_with = "server")]
    item: Option<u32>,
}

pub fn run(command: Command, connection: &Connection, json: bool) -> anyhow::Result<()> {
    let admin = || connection.open().map(|registry| Admin::new(&registry));
    let table = |what, columns: &[(&str, &str)], items: Value| {
        let headings = Vec::from_iter(columns.iter().map(|(heading, _)| *heading)).join(" ");
        let row = |item: &Value| columns.iter().map(|(_, field)| cell(&item[field])).collect();
        print_table(json, &json!({ "items": items }), what, &headings, row);
    };
    let done = |what: String| print(json, &json!({ "done": what }), || what.clone());
    let act = |action, past: &str, Place { job, server }, item| {
        let target = Target::new(job.as_deref(), server.as_deref(), item)?;
        admin()?.apply(action, target).map(|()| done(format!("{past} {target}")))
    };
    match command {
        Command::Namespaces => {
            let names = Admin::new(&connection.open_in("any")?).namespaces()?;
            table(
                "namespaces with jobs",
                &[("NAME", "name")],
                names.iter().map(|name| json!({ "name": name })).collect(),
            );
        }
        Command::Jobs { server } => {
            let jobs = server.map_or_else(|| admin()?.jobs(), |ip| admin()?.jobs_on(&ip))?;
            let columns = [
                ("NAME", "jobName"),
                ("STATUS", "status"),
                ("CRON", "cron"),
                ("INSTANCES", "instanceCount"),
                ("ITEMS", "shardingTotalCount"),
                ("DESCRIPTION", "description"),
            ];
            table("jobs in this namespace", &columns, json!(jobs));
        }
        Command::Servers => {
            let columns = [
                ("IP", "serverIp"),
                ("INSTANCES", "instances"),
                ("JOBS", "jobNames"),
                ("DISABLED", "disabledJobNames"),
            ];
            table("servers in this namespace", &columns, json!(admin()?.servers()?));
        }
        Command::Items { job } => {
            let columns = [
                ("ITEM", "item"),
                ("STATUS", "status"),
                ("INSTANCE", "instanceId"),
                ("FAILOVER", "failover"),
            ];
            table("items before the first firing", &columns, json!(admin()?.items(&job)?));
        }
        Command::Config { job } => {
            let config = admin()?.config(&job)?.masked();
            print(json, &json!(config), || config.to_yaml().trim_end().to_owned());
        }
        Command::Update { file } => {
            let config = read_config(&file)?;
            admin()?.update_config(config.clone())?;
            done(format!("updated job '{}'", config.job_name));
        }
        Command::Delete { job } => {
            admin()?.delete_job(&job).map(|()| done(format!("deleted job '{job}'")))?
        }
        Command::Trigger { job } => {
            act(Action::Trigger, "triggered", Place { job: Some(job), server: None }, None)?
        }
        Command::Disable(Switch { place, item }) => act(Action::Disable, "disabled", place, item)?,
        Command::Enable(Switch { place, item }) => act(Action::Enable, "enabled", place, item)?,
        Command::Shutdown(place) => act(Action::ShutDown, "shut down", place, None)?,
        Command::Remove(place) => act(Action::Remove, "removed", place, None)?,
        Command::Dump { job, from } => {
            let dump =
                from.map_or_else(|| admin()?.dump(&job), |address| Admin::dump_from(&address, &job))?;
            print(json, &json!({ "dump": dump }), || dump.trim_end().to_owned());
        }
    }
    Ok(())
}

fn cell(value: &Value) -> String {
    match list(value) {
        [] if value.is_array() => text(&Value::Null),
        [] => text(value),
        items => Vec::from_iter(items.iter().map(text)).join(","),
    }
}
