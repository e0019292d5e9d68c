//! `belfry import --crontab`: a job for each line, which behaves as cron does where a job can.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use belfry_api::job::Job;
use belfry_api::manifest::Manifest;
use belfry_api::values::{Choice, TextOrList};
use belfry_common::hash::stable_hash;
use belfry_common::proto::{Overlap, ScheduleSpec};
use belfry_common::schedule::{Schedule, system_zone_name};

use super::export::{as_yaml, tidy};
use super::manifest_file::read_text;
use super::{Session, apply, output};
use crate::client::Connection;
use crate::failure::Usage;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "From a crontab, into a running scheduler")]
pub struct Arguments {
    /// The crontab, or - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["zk", "namespace", "conf", "overrides"])]
    pub crontab: Option<PathBuf>,
    /// Each line names a user, as in /etc/crontab and /etc/cron.d [default: told from the path]
    #[arg(long, requires = "crontab")]
    system: bool,
    /// Each job's memory, which is a hard limit
    #[arg(long, requires = "crontab", default_value_t = 256)]
    memory_mb: u64,
    /// Print the jobs as YAML to edit and apply, and store nothing
    #[arg(long, requires = "crontab")]
    print: bool,
    /// Print JSON, for scripts
    #[arg(long, requires = "crontab")]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

/// A crontab as far as it has been read.
#[derive(Default)]
struct Table {
    is_system: bool,
    memory_mb: u64,
    zone: String,
    variables: BTreeMap<String, String>,
    comment: Option<String>,
    names: BTreeSet<String>,
    jobs: Vec<Job>,
    warnings: Vec<String>,
}

pub async fn import(arguments: Arguments, zone: Option<String>, dry_run: bool) -> anyhow::Result<()> {
    let Arguments { crontab, system, memory_mb, print, json, connection } = arguments;
    let path = crontab.unwrap_or_default();
    let absolute = std::path::absolute(&path)?;
    let is_system = system || absolute == *"/etc/crontab" || absolute.starts_with("/etc/cron.d");
    let mut table =
        Table { is_system, memory_mb, zone: zone.unwrap_or_else(system_zone_name), ..Table::default() };
    table
        .read(&read_text(&path)?)
        .map_err(|problem| Usage(format!("{}: {problem}; nothing was imported", path.display())))?;
    for warning in &table.warnings {
        eprintln!("warning: {warning}");
    }
    if print {
        let jobs = tidy::<Job>(serde_json::from_value(serde_json::to_value(&table.jobs)?)?, "jobName");
        let manifest = BTreeMap::from([("jobs", jobs)]);
        let yaml = as_yaml(&manifest)?;
        output::print(json, &manifest, || yaml);
        return Ok(());
    }
    let manifest = Manifest { jobs: Some(table.jobs), ..Manifest::default() };
    apply::send(&Session { client: connection.open().await?, json }, &manifest, dry_run).await
}

impl Table {
    fn read(&mut self, text: &str) -> Result<(), String> {
        for (number, line) in (1..).zip(text.split("\r\n").flat_map(|part| part.split(['\n', '\r']))) {
            let (line, comment) = (line.trim(), self.comment.take());
            if let Some(comment) = line.strip_prefix('#') {
                self.comment = Some(comment.trim().to_owned()).filter(|comment| {
                    !comment.is_empty() && !comment.starts_with("m h ") && !is_switched_off_line(comment)
                });
            } else if let Some((name, value)) = assignment(line) {
                self.assign(name, value, number);
            } else if !line.is_empty() {
                self.add_job(line, comment, number).map_err(|problem| format!("line {number}: {problem}"))?;
            }
        }
        Ok(())
    }

    fn assign(&mut self, name: &str, value: &str, number: usize) {
        match name {
            "CRON_TZ" => self.zone = value.to_owned(),
            "MAILTO" | "MAILFROM" if value.is_empty() => {}
            "MAILTO" | "MAILFROM" => self.warnings.push(format!("line {number}: output is kept as each run's log, and is not mailed; an alert rule can mail failures")),
            _ => { self.variables.insert(name.to_owned(), value.to_owned()); }
        }
    }

    fn add_job(&mut self, line: &str, comment: Option<String>, number: usize) -> Result<(), String> {
        let (fields, mut rest) = take_words(line, if line.starts_with('@') { 1 } else { 5 });
        let cron = fields.join(" ");
        if cron.eq_ignore_ascii_case("@reboot") {
            self.warnings.push(format!(
                "line {number} is left out: for @reboot, make a DAEMON job without a schedule"
            ));
            return Ok(());
        }
        let schedule =
            ScheduleSpec { cron: Some(cron.clone()), time_zone: self.zone.clone(), ..Default::default() };
        if Schedule::from_spec(&schedule)
            .map_err(|error| error.to_string())?
            .is_some_and(|own| own.is_impossible())
        {
            self.warnings.push(format!("line {number} is left out: its day never comes"));
            return Ok(());
        }
        match take_words(rest, 1).0[0] {
            word if !word.is_empty()
                && (word.starts_with(['?', '*'])
                    || word.chars().all(|own| "0123456789,-/".contains(own))) =>
            {
                return Err(format!(
                    "'{word}' is a sixth time field, which cron does not take; put a Quartz expression in a job's cron"
                ));
            }
            user @ ("root" | "nobody" | "www-data") if !self.is_system => {
                return Err(format!("'{user}' is a user, as in /etc/crontab; add --system"));
            }
            _ => {}
        }
        if self.is_system {
            let (user, command) = take_words(rest, 1);
            self.warnings.push(format!(
                "line {number}: it will run as the scheduler's `user`, not as {}",
                user.concat()
            ));
            rest = command;
        }
        let (command, input) = split_input(rest);
        if command.trim().is_empty() {
            return Err("it has no command".to_owned());
        }
        if input.is_some() {
            self.warnings
                .push(format!("line {number}: as in cron, what follows its first bare % is standard input"));
        }
        let is_program = |word: &&str| !word.contains('=') && word.contains(char::is_alphabetic);
        let last_step = command.rsplit("&&").next().unwrap_or_default();
        let program = last_step
            .split_whitespace()
            .find(is_program)
            .and_then(|word| word.rsplit('/').next())
            .unwrap_or("job");
        let program: String =
            program.chars().filter(|own| own.is_alphanumeric() || "-_.".contains(*own)).take(60).collect();
        // The same command gives the same name, so importing again, even at another time of day, adds no job.
        let candidates = (0..).map(|repeat| format!("{program}-{:06x}", stable_hash(repeat, rest) >> 40));
        let name = candidates.into_iter().find(|name| self.names.insert(name.clone()));
        // Cron starts a command in its user's home.
        let script = input.map_or(format!("cd; {command}"), |input| {
            format!("cd; printf '%s\\n' '{}' | {{ {command}\n}}", input.replace('\'', r"'\''"))
        });
        self.jobs.push(Job {
            job_name: name,
            description: comment,
            cron: Some(cron),
            time_zone: Some(self.zone.clone()),
            command: Some(match self.variables.get("SHELL").filter(|shell| *shell != "/bin/sh") {
                Some(shell) => TextOrList::List(vec![shell.clone(), "-c".to_owned(), script]),
                None => TextOrList::Text(script),
            }),
            env: (!self.variables.is_empty()).then(|| self.variables.clone()),
            memory_mb: Some(self.memory_mb as f64),
            overlap: Some(Choice(Overlap::Allow)),
            catch_up: Some(0),
            ..Job::default()
        });
        Ok(())
    }
}

fn is_switched_off_line(comment: &str) -> bool {
    let is_field = |word: &&str| word.starts_with(|first: char| first == '*' || first.is_ascii_digit());
    comment.starts_with('@') || take_words(comment, 3).0.iter().all(is_field)
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=').map(|(name, value)| (name.trim(), value.trim()))?;
    let is_name = !name.is_empty() && name.chars().all(|own| own.is_ascii_alphanumeric() || own == '_');
    let unquoted = ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
    is_name.then_some((name, unquoted.unwrap_or(value)))
}

fn take_words(mut text: &str, count: usize) -> (Vec<&str>, &str) {
    let mut take = || {
        let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        text = rest.trim_start();
        word
    };
    ((0..count).map(|_| take()).collect(), text)
}

/// In a crontab the first bare `%` begins standard input, and each further one is a line break.
fn split_input(text: &str) -> (String, Option<String>) {
    let (mut parts, mut characters) = (vec![String::new()], text.chars());
    while let Some(character) = characters.next() {
        let part = parts.last_mut().expect("there is one");
        match character {
            '%' => parts.push(String::new()),
            '\\' => match characters.next() {
                Some('%') => part.push('%'),
                next => part.extend([character].into_iter().chain(next)),
            },
            _ => part.push(character),
        }
    }
    let input = parts.split_off(1).join("\n");
    (parts.remove(0), (!input.is_empty()).then(|| input.strip_suffix('\n').unwrap_or(&input).to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str, is_system: bool) -> Result<Table, String> {
        let mut table = Table { is_system, zone: "UTC".into(), ..Table::default() };
        table.read(text).map(|()| table)
    }

    #[test]
    fn variables_zones_comments_and_percent_signs_hold_as_in_cron() {
        let text = "A = 'b c'\r\n# Nightly\r\n 0\t3 * * MON  X=1 /bin/date +\\%F\r\nCRON_TZ=Asia/Tokyo\nSHELL=/bin/bash\n@daily cat%it's%two\n@reboot x";
        let table = read(text, false).unwrap();
        let [first, second] = &table.jobs[..] else { panic!("{:?}", table.jobs) };
        assert!(first.job_name.as_ref().unwrap().starts_with("date-"));
        assert_eq!(
            json!([first.cron, first.command, first.env, first.description, first.time_zone]),
            json!(["0 3 * * MON", "cd; X=1 /bin/date +%F", { "A": "b c" }, "Nightly", "UTC"])
        );
        let piped = "cd; printf '%s\\n' 'it'\\''s\ntwo' | { cat\n}";
        assert_eq!(
            json!([second.command, second.time_zone]),
            json!([["/bin/bash", "-c", piped], "Asia/Tokyo"])
        );
        assert_eq!(table.warnings.len(), 2);
    }

    #[test]
    fn a_line_keeps_its_name_at_another_time_and_those_that_are_switched_off_leave_no_trace() {
        let [early, late] = ["0 3", "0 4"].map(|time| {
            read(&format!("0 0 30 2 * never\n#0 4 * * * old --password=x\n{time} * * * backup"), false)
                .unwrap()
        });
        assert_eq!((early.jobs.len(), early.warnings.len()), (1, 1));
        assert!(early.jobs[0].job_name == late.jobs[0].job_name && early.jobs[0].description.is_none());
    }

    #[test]
    fn a_repeated_line_is_two_jobs_and_a_bad_one_is_named() {
        let table = read("* * * * * root true\n* * * * * root true", true).unwrap();
        assert!(json!(table.jobs[0].command) == "cd; true" && table.names.len() == 2);
        assert_eq!(
            read("\n61 * * * * true", false).err().unwrap(),
            "line 2: cron: minute must be from 0 to 59, not '61'"
        );
        assert_eq!(read("* * * * *", false).err().unwrap(), "line 1: it has no command");
        for (line, said) in [
            ("0 0 5 * * ? job", "sixth"),
            ("0 0 5 * * 1-5 job", "sixth"),
            ("17 * * * * root job", "--system"),
        ] {
            assert!(read(line, false).err().unwrap().contains(said), "{line}");
        }
    }
}
