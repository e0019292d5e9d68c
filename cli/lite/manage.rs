//! The `belfry lite` commands that look at a namespace or change it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use belfry_sdk::lite::{Action, Admin, Target};
use serde::Serialize;

use super::{Connection, read_config};
use crate::commands::output::{joined, print, table, text_or_dash};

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
    Items {
        /// The job's name
        job: String,
    },
    /// Print a job's config, with its secrets masked
    Config {
        /// The job's name
        job: String,
    },
    /// Replace a job's config with that in FILE
    Update {
        /// A YAML file, as `config` prints it
        file: PathBuf,
    },
    /// Delete all of a job's nodes, which shuts its instances down
    Delete {
        /// The job's name
        job: String,
    },
    /// Fire each instance of a job once
    Trigger {
        /// The job's name
        job: String,
    },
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
        /// The job's name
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
    let done = |what: String| print(json, &BTreeMap::from([("done", &what)]), || what.clone());
    let act = |action, past: &str, Place { job, server }, item| {
        let target = Target::new(job.as_deref(), server.as_deref(), item)?;
        admin()?.apply(action, target).map(|()| done(format!("{past} {target}")))
    };
    match command {
        Command::Namespaces => {
            let names = Admin::new(&connection.open_in("any")?).namespaces()?;
            let items: Vec<_> = names.into_iter().map(|name| Namespace { name }).collect();
            print_list(json, &items, "namespaces with jobs", "NAME", |namespace| {
                vec![namespace.name.clone()]
            });
        }
        Command::Jobs { server } => {
            let jobs = server.map_or_else(|| admin()?.jobs(), |ip| admin()?.jobs_on(&ip))?;
            let headings = "NAME STATUS CRON INSTANCES ITEMS DESCRIPTION";
            print_list(json, &jobs, "jobs in this namespace", headings, |job| {
                vec![
                    job.job_name.clone(),
                    name_of(&job.status),
                    text_or_dash(job.cron.as_deref()),
                    job.instance_count.to_string(),
                    job.sharding_total_count.to_string(),
                    job.description.clone(),
                ]
            });
        }
        Command::Servers => {
            let headings = "IP INSTANCES JOBS DISABLED";
            print_list(json, &admin()?.servers()?, "servers in this namespace", headings, |server| {
                vec![
                    server.server_ip.clone(),
                    joined(&server.instances),
                    joined(&server.job_names),
                    joined(&server.disabled_job_names),
                ]
            });
        }
        Command::Items { job } => {
            let headings = "ITEM STATUS INSTANCE FAILOVER";
            print_list(json, &admin()?.items(&job)?, "items before the first firing", headings, |item| {
                vec![
                    item.item.to_string(),
                    name_of(&item.status),
                    text_or_dash(item.instance_id.as_deref()),
                    item.failover.to_string(),
                ]
            });
        }
        Command::Config { job } => {
            let config = admin()?.config(&job)?.masked();
            print(json, &config, || config.to_yaml().trim_end().to_owned());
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
            print(json, &BTreeMap::from([("dump", &dump)]), || dump.trim_end().to_owned());
        }
    }
    Ok(())
}

#[derive(Serialize)]
struct Namespace {
    name: String,
}

fn print_list<T: Serialize>(json: bool, items: &[T], what: &str, headings: &str, row: fn(&T) -> Vec<String>) {
    print(json, &BTreeMap::from([("items", items)]), || table(what, headings, items.iter().map(row)));
}

/// As the JSON spells it.
fn name_of(status: &impl Serialize) -> String {
    text_or_dash(serde_json::to_value(status).unwrap_or_default().as_str())
}
