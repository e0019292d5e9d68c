//! `belfry agent`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use belfry_common::capability::MAX_USERS;
use belfry_common::labels::parse_labels;
use belfry_common::name::check_name;
use belfry_common::resources::{cpu_to_milli, memory_to_mb};
use belfry_common::time::parse_duration;
use belfry_common::uses::parse_devices;
use belfry_executor::{AgentOptions, Supervisor, run_agent};
use url::Url;

use crate::{Failure, serve_as_agent};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The schedulers' URLs, such as http://scheduler:8899
    #[arg(long, value_name = "URL[,URL]", value_delimiter = ',', required_unless_present = "local")]
    join: Vec<String>,
    /// The scheduler's agent_token
    #[arg(long, required_unless_present_any = ["local", "token_file"], conflicts_with = "token_file")]
    token: Option<String>,
    /// A file that holds the token, which keeps it out of `ps`
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A name that no other agent has [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// CPUs to offer, such as 1.5 or 1500m [default: all]
    #[arg(long, value_parser = parse_cpus)]
    cpu: Option<f64>,
    /// Memory to offer [default: all]
    #[arg(long)]
    memory_mb: Option<f64>,
    /// Offer this much less than --memory-mb, for the agent itself
    #[arg(long, value_name = "MB", requires = "memory_mb", default_value_t = 0)]
    reserved_memory_mb: u64,
    /// For results and logs [default: belfry-agent/NAME in the user's data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// For apps, images and temporary folders; jobs of another user must be able to reach it [default: the data folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// A label for jobs' constraints; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Devices that jobs can ask for in `uses`, such as gpu=0,1; may be repeated
    #[arg(long, value_name = "NAME=ID[,ID]")]
    resource: Vec<String>,
    /// A user that jobs may ask to run as, which takes root; may be repeated
    #[arg(long, value_name = "USER[,USER]", value_delimiter = ',')]
    allow_user: Vec<String>,
    /// A folder or file that jobs may mount, with all that is below it; may be repeated
    #[arg(long, value_name = "PATH[,PATH]", value_delimiter = ',')]
    allow_mount: Vec<String>,
    /// Disk for unpacked images [default: 20480]
    #[arg(long, value_name = "MB", value_parser = clap::value_parser!(u64).range(1..1 << 40))]
    image_cache_mb: Option<u64>,
    /// The ports to give to attempts [default: 20000-29999]
    #[arg(long, value_name = "FIRST-LAST", value_parser = belfry_common::ports::parse_range)]
    ports: Option<std::ops::RangeInclusive<u16>>,
    /// PEM certificates to trust for https URLs [default: the system's]; image registries may use these or the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// On SIGTERM, take no more work and let attempts finish for this long, such as 5m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "0s")]
    drain_timeout: Duration,
    #[command(flatten)]
    logging: crate::logging::Arguments,
    /// How a scheduler starts an agent on Nomad.
    #[arg(long, hide = true)]
    disposable: bool,
    /// How a scheduler starts its own agent.
    #[arg(long, hide = true, requires = "data_dir")]
    local: bool,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    arguments.logging.start();
    let options = match &arguments.data_dir {
        Some(data_dir) if arguments.local => AgentOptions::local(data_dir)?,
        _ => options(arguments).map_err(Failure::Usage)?,
    };
    Ok(serve_as_agent(run_agent(options))?)
}

fn options(arguments: Arguments) -> anyhow::Result<AgentOptions> {
    let name =
        arguments.name.unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    check_name("--name", &name)?;
    let token = match &arguments.token_file {
        Some(path) => std::fs::read_to_string(path)
            .with_context(|| format!("--token-file: cannot read {}", path.display()))?,
        None => arguments.token.unwrap_or_default(),
    };
    let cpu_milli = arguments.cpu.map(|cpus| cpu_to_milli("--cpu", cpus)).transpose()?;
    let memory_mb =
        arguments.memory_mb.map(|megabytes| memory_to_mb("--memory-mb", megabytes)).transpose()?;
    ensure!(cpu_milli != Some(0), "--cpu: must be at least 0.001");
    ensure!(memory_mb != Some(0), "--memory-mb: must be at least 1");
    let memory_mb = memory_mb.map(|total| total.saturating_sub(arguments.reserved_memory_mb));
    ensure!(memory_mb != Some(0), "--reserved-memory-mb: must be less than --memory-mb");
    let default_data_dir = || belfry_common::user_data_folder(|name| std::env::var(name).ok());
    let data_dir = arguments.data_dir.or_else(|| Some(default_data_dir()?.join("belfry-agent").join(&name)));
    ensure!(arguments.allow_user.len() <= MAX_USERS, "--allow-user: is over the limit of 256 users");
    belfry_executor::check_users(&arguments.allow_user).context("--allow-user")?;
    Ok(AgentOptions {
        allowed_users: arguments.allow_user,
        allowed_mounts: belfry_common::mount::parse_allowed(
            "--allow-mount",
            arguments.allow_mount.iter().map(String::as_str),
        )?,
        private_paths: arguments.token_file.iter().map(std::path::absolute).collect::<Result<_, _>>()?,
        image_cache_mb: arguments.image_cache_mb,
        ports: arguments.ports,
        data_dir: std::path::absolute(
            data_dir.context("--data-dir: must be given, because HOME is not set")?,
        )?,
        name,
        join: arguments.join.iter().map(|url| scheduler_url(url.trim())).collect::<Result<_, _>>()?,
        token: token.trim().to_owned(),
        cpu_milli,
        memory_mb,
        work_dir: arguments.work_dir.map(std::path::absolute).transpose()?,
        labels: parse_labels("--label", arguments.label.iter().map(String::as_str))?,
        devices: parse_devices("--resource", arguments.resource.iter().map(String::as_str))?,
        ca_file: arguments.ca_file.map(std::path::absolute).transpose()?,
        cgroups: true,
        drain_timeout: arguments.drain_timeout,
        supervisor: if arguments.disposable { Supervisor::Manager(None) } else { Supervisor::Operator },
    })
}

fn scheduler_url(text: &str) -> anyhow::Result<String> {
    let url = Url::parse(text).ok().filter(Url::has_host);
    let url = url.with_context(|| format!("--join: '{text}' is not a URL such as http://scheduler:8899"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "--join: '{text}' must begin with http:// or https://");
    Ok(url.origin().ascii_serialization())
}

/// Kubernetes writes thousandths with an `m`.
fn parse_cpus(text: &str) -> Result<f64, std::num::ParseFloatError> {
    text.strip_suffix('m')
        .map_or_else(|| text.parse(), |thousandths| Ok(thousandths.parse::<f64>()? / 1000.0))
}
