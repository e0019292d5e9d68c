//! `belfry check` and `belfry schema`, which need no scheduler.

use std::path::PathBuf;

use anyhow::ensure;
use belfry_scheduler::{Findings, check_manifest, manifest_schema};

use super::manifest_file::read_what_parses;
use super::output::{text, write};
use crate::failure::Usage;

#[derive(clap::Args)]
pub struct Check {
    /// A file, a folder of them, or - for standard input; may be repeated
    #[arg(long, short, value_name = "FILE", required = true)]
    file: Vec<PathBuf>,
    /// Also read the subfolders of a folder
    #[arg(long, short = 'R')]
    recursive: bool,
}

pub fn check(Check { file, recursive }: Check) -> anyhow::Result<()> {
    let (manifest, origins, unread) = read_what_parses(&file, recursive)?;
    let count: usize = manifest
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(_, list)| list.as_array())
        .map(Vec::len)
        .sum();
    let Findings { errors, warnings } = check_manifest(manifest);
    for warning in warnings {
        eprintln!("warning: {}", text(&origins.locate(&warning)));
    }
    let unread = unread.iter().map(|(file, problem)| {
        format!("{file}:{}: {}", line_in(problem), problem.lines().next().unwrap_or_default())
    });
    let errors = Vec::from_iter(unread.chain(errors.iter().map(|error| origins.locate(error))));
    for error in &errors {
        eprintln!("{}", text(error));
    }
    ensure!(
        errors.is_empty(),
        Usage(format!("{} of the files or definitions cannot be applied", errors.len()))
    );
    write(format!("No errors in {count} definitions.\n").as_bytes());
    Ok(())
}

/// The YAML reader names it within its message.
fn line_in(problem: &str) -> u64 {
    let number = |(at, _): (usize, &str)| {
        problem[at + "line ".len()..].split(|own: char| !own.is_ascii_digit()).next()?.parse().ok()
    };
    problem.match_indices("line ").find_map(number).unwrap_or(1)
}

pub fn print_schema() -> anyhow::Result<()> {
    write(format!("{:#}\n", manifest_schema()).as_bytes());
    Ok(())
}
