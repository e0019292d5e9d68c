//! Reading a crontab's lines into jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use belfry_api::job::Job;
use belfry_api::values::{Choice, Duration, TextOrList};
use belfry_common::hash::stable_hash;
use belfry_common::labels::NAME_LABEL;
use belfry_common::proto::{Overlap, ScheduleSpec};
use belfry_common::schedule::Schedule;

use super::naming::{is_built_in, is_only_flock, lock_conflict_code, program_in_first_release, program_of};
use super::schedule::{as_job_cron, is_time_field};

/// Those that a system's crontab often names, whether or not this machine has them.
const USUAL_USERS: [&str; 9] =
    ["root", "nobody", "www-data", "apache", "nginx", "postgres", "mysql", "ubuntu", "ec2-user"];
const MAX_HOST_CHARACTERS: usize = 50;

#[derive(Default)]
pub(super) struct Options {
    pub is_system: bool,
    pub memory_mb: u64,
    pub host: Option<String>,
    pub zone: String,
}

/// A crontab as far as it has been read.
#[derive(Default)]
pub(super) struct Table {
    options: Options,
    line: u64,
    zone: Option<String>,
    random_delay_minutes: u64,
    variables: BTreeMap<String, String>,
    comment: Option<String>,
    /// Each program with the hash of its command.
    names: BTreeSet<String>,
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
}

pub(super) struct Entry {
    pub job: Job,
    pub line: u64,
    /// The names that it has without `--host`: from release 0.1, and today.
    pub hostless_names: [String; 2],
}

impl Table {
    /// Fails with all that is wrong.
    pub fn read(text: &str, options: Options) -> Result<Self, Vec<String>> {
        let (mut table, mut problems) = (Self { options, ..Self::default() }, Vec::new());
        for line in text.split("\r\n").flat_map(|part| part.split(['\n', '\r'])) {
            table.line += 1;
            if let Err(problem) = table.read_line(line.trim()) {
                problems.push(format!("line {}: {problem}", table.line));
            }
        }
        if problems.is_empty() { Ok(table) } else { Err(problems) }
    }

    fn read_line(&mut self, line: &str) -> Result<(), String> {
        let comment = self.comment.take();
        if let Some(comment) = line.strip_prefix('#') {
            self.comment = Some(comment.trim().to_owned()).filter(|comment| {
                !comment.is_empty() && !comment.starts_with("m h ") && !is_switched_off_line(comment)
            });
            return Ok(());
        }
        match assignment(line) {
            _ if line.contains(char::REPLACEMENT_CHARACTER) => {
                Err("it is not UTF-8; save the file as that".to_owned())
            }
            Some((name, value)) => self.assign(name, value),
            None if line.is_empty() => Ok(()),
            // For cronie a leading minus keeps the line out of the system's log.
            None => self.add_job(line.strip_prefix('-').unwrap_or(line).trim_start(), comment),
        }
    }

    fn warn(&mut self, warning: impl std::fmt::Display) {
        self.warnings.push(format!("line {}: {warning}", self.line));
    }

    fn assign(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "CRON_TZ" => self.zone = Some(value.to_owned()).filter(|zone| !zone.is_empty()),
            "RANDOM_DELAY" => {
                let minutes = value.parse::<u16>().ok().filter(|minutes| *minutes <= 24 * 60);
                self.random_delay_minutes =
                    minutes.ok_or("RANDOM_DELAY must be a number of minutes, up to 1440")?.into();
                self.warn("RANDOM_DELAY becomes jitter, which delays each job by an amount of its own");
            }
            "MAILTO" | "MAILFROM" if value.is_empty() => {}
            "MAILTO" | "MAILFROM" => {
                self.warn(
                    "output is kept as each run's log, and is not mailed; an alert rule can mail failures",
                );
            }
            _ => {
                if name.ends_with("PATH") && value.contains(['$', '~']) {
                    self.warn(format!(
                        "as in cron, no variable or ~ in {name} is expanded; write the folders out"
                    ));
                }
                self.variables.insert(name.to_owned(), value.to_owned());
            }
        }
        Ok(())
    }

    fn add_job(&mut self, line: &str, comment: Option<String>) -> Result<(), String> {
        let (fields, rest) = take_words(line, if line.starts_with('@') { 1 } else { 5 });
        if fields[0] == "export" {
            return Err("cron takes a variable as NAME=VALUE, without export".to_owned());
        }
        if fields[0].eq_ignore_ascii_case("@reboot") {
            self.warn("it is left out; for @reboot, make a DAEMON job without a schedule");
            return Ok(());
        }
        let (cron, notes) =
            as_job_cron(&fields, &format!("{}{rest}", self.options.host.as_deref().unwrap_or_default()));
        let time_zone = self.zone.as_ref().unwrap_or(&self.options.zone).clone();
        let schedule =
            ScheduleSpec { cron: Some(cron.clone()), time_zone: time_zone.clone(), ..Default::default() };
        if Schedule::from_spec(&schedule)
            .map_err(|error| error.to_string())?
            .is_some_and(|own| own.is_impossible())
        {
            self.warn("it is left out, since its day never comes");
            return Ok(());
        }
        for note in notes {
            self.warn(note);
        }
        let written = self.without_user(rest)?;
        // The BSDs allow a group behind it.
        let user = self
            .options
            .is_system
            .then(|| rest.split([':', ' ', '\t']).next().unwrap_or_default().to_owned());
        let (overlap, rest) = self.without_options(written)?;
        let (command, input) = split_input(rest);
        if command.trim().is_empty() {
            return Err("it has no command".to_owned());
        }
        if command.ends_with('\\') {
            return Err(
                "it ends with a backslash, but cron does not join lines; write the command on one".to_owned()
            );
        }
        if input.is_some() {
            self.warn("as in cron, what follows its first bare % is standard input");
        }
        let conflict_code = lock_conflict_code(&command).filter(|code| *code != 0);
        let success_exit_codes =
            conflict_code.filter(|code| *code != 1 || is_only_flock(&command)).map(|code| vec![0, code]);
        if conflict_code.is_some() && success_exit_codes.is_none() {
            self.warn("a held lock may show as a failure, since other steps can exit with 1 too; `flock -E 75` tells them apart");
        } else if conflict_code == Some(1) {
            self.warn("exit code 1 succeeds, since flock gives it while the lock is held; `flock -E 75` tells that from a failure");
        }
        let hostless_names = self.name(&command, written);
        let host = self.options.host.as_ref();
        let prefix = host.map(|host| host.chars().take(MAX_HOST_CHARACTERS).chain(['-']).collect::<String>());
        let job = Job {
            job_name: Some(prefix.unwrap_or_default() + &hostless_names[1]),
            description: comment,
            cron: Some(cron),
            time_zone: Some(time_zone),
            jitter: (self.random_delay_minutes > 0).then_some(Duration(self.random_delay_minutes * 60_000)),
            command: Some(self.as_job_command(&command, input)),
            env: (!self.variables.is_empty()).then(|| self.variables.clone()),
            memory_mb: Some(self.options.memory_mb as f64),
            overlap: Some(Choice(overlap)),
            catch_up: Some(0),
            wait_for_children: Some(true),
            success_exit_codes,
            user,
            constraints: host.map(|host| [(NAME_LABEL.to_owned(), host.clone())].into()),
            ..Job::default()
        };
        self.entries.push(Entry { job, line: self.line, hostless_names });
        Ok(())
    }

    /// Also notices the kind of crontab being mistaken, which would give a wrong command.
    fn without_user<'a>(&mut self, rest: &'a str) -> Result<&'a str, String> {
        let (first, command) = take_words(rest, 1);
        let word = first[0];
        if is_time_field(word) {
            return Err(format!(
                "'{word}' is a sixth time field, which cron does not take; put a Quartz expression in a job's cron"
            ));
        }
        let is_name = word
            .chars()
            .all(|own| own.is_alphanumeric() || "-_.:@".contains(own) || own == '/' && word.contains(':'))
            && !word.starts_with(['-', '.']);
        let is_user = USUAL_USERS.contains(&word) || is_local_user(word);
        let is_program = is_built_in(word) || self.is_on_the_path(word);

        match self.options.is_system {
            true if !is_name || is_program && !is_user => {
                return Err(format!(
                    "'{word}' is not a user, which each line of a system's crontab names after its time"
                ));
            }
            true => {
                if let Some((user, _)) = word.split_once(':') {
                    self.warn(format!("it will run with the groups of {user}, not as {word}"));
                }
                return Ok(command);
            }
            // The other users may be programs too, as `nginx` is.
            false if matches!(word, "root" | "nobody" | "www-data") => {
                return Err(format!("'{word}' is a user, as in /etc/crontab; add --system"));
            }
            false
                if is_name
                    && (is_user || !is_program)
                    && !command.is_empty()
                    && !command.starts_with('-') =>
            {
                self.warn(format!(
                    "'{word}' is taken for the program; if it is a user, as in /etc/cron.d, add --system"
                ));
            }
            false => {}
        }
        Ok(rest)
    }

    /// Those that cronie and the BSDs take before the command.
    fn without_options<'a>(&mut self, mut rest: &'a str) -> Result<(Overlap, &'a str), String> {
        let mut overlap = Overlap::Allow;
        while let (words, command) = take_words(rest, 1)
            && let Some(letters) = words[0].strip_prefix('-')
        {
            if letters.is_empty() || !letters.chars().all(|letter| "nqs".contains(letter)) {
                return Err(format!(
                    "'-{letters}' is neither a command nor one of cron's options -n, -q and -s"
                ));
            }
            if letters.contains('n') {
                self.warn("-n, which mails only failures, is left out; an alert rule can do that");
            }
            overlap = if letters.contains('s') { Overlap::Skip } else { overlap };
            rest = command;
        }
        Ok((overlap, rest))
    }

    fn is_on_the_path(&self, word: &str) -> bool {
        let own = std::env::var("PATH").unwrap_or_default();
        let folders = self.variables.get("PATH").into_iter().chain([&own]).flat_map(|path| path.split(':'));
        folders.map(Path::new).any(|folder| folder.join(word).is_file())
    }

    /// The same command gives the same name, so importing again, even at another time of day, adds no job.
    fn name(&mut self, command: &str, written: &str) -> [String; 2] {
        let programs = [program_in_first_release(&split_input(written).0), program_of(command)];
        let names = |repeat| {
            programs.clone().map(|program| format!("{program}-{:06x}", stable_hash(repeat, written) >> 40))
        };
        let free = (0..).map(names).find(|names| names.iter().all(|name| !self.names.contains(name)));
        let free = free.expect("there is no end to them");
        self.names.extend(free.clone());
        free
    }

    fn as_job_command(&self, command: &str, input: Option<String>) -> TextOrList {
        // Cron starts a command in its user's home.
        let script = input.map_or(format!("cd; {command}"), |input| {
            format!("cd; printf '%s\\n' '{}' | {{ {command}\n}}", input.replace('\'', r"'\''"))
        });
        match self.variables.get("SHELL").filter(|shell| *shell != "/bin/sh") {
            Some(shell) => TextOrList::List(vec![shell.clone(), "-c".to_owned(), script]),
            None => TextOrList::Text(script),
        }
    }
}

fn is_local_user(name: &str) -> bool {
    nix::unistd::User::from_name(name).is_ok_and(|user| user.is_some())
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
