//! The `config` node, in whichever version's form it has.

use belfry_common::secret::{MASK, is_secret_name, mask_value};

use super::{JobConfig, java, legacy, yaml};
use crate::lite::layout::{CONFIG, DISABLED, ENABLED, SERVERS, server_path};
use crate::lite::nodes::{Change, Nodes};
use crate::lite::{Error, Result};

pub(in crate::lite) struct Stored {
    text: String,
    version: i32,
    legacy: Option<legacy::Fields>,
}

impl Stored {
    /// `None` if these nodes are no job's. ElasticJob-Cloud has an empty node of the same name.
    pub fn find(job: &Nodes) -> Result<Option<Self>> {
        let node = job.get(CONFIG)?.filter(|node| !node.text.is_empty());
        Ok(node.map(|node| Self {
            legacy: legacy::recognise(&node.text),
            text: node.text,
            version: node.stat.version,
        }))
    }

    pub fn config(&self) -> Result<JobConfig> {
        let read = self.legacy.as_ref().map_or_else(|| yaml::read_stored(&self.text), legacy::read);
        read.map_err(|problem| Error::Conflict(format!("the stored config cannot be read: {problem}")))
    }

    pub fn is_legacy(&self) -> bool {
        self.legacy.is_some()
    }

    /// What a server's node holds.
    pub fn server_flag(&self, enabled: bool) -> &'static str {
        match (enabled, self.is_legacy()) {
            (false, _) => DISABLED,
            (true, false) => ENABLED,
            (true, true) => "",
        }
    }

    /// An operator's edit, with what it leaves masked or cannot say taken from the stored one.
    pub fn complete(&self, mut edit: JobConfig, is_java: bool) -> Result<JobConfig> {
        let old = self.config().unwrap_or_else(|_| JobConfig::blank());
        for (name, value) in &mut edit.props {
            match old.props.get(name) {
                Some(stored) if *value == mask_value(name, stored) => value.clone_from(stored),
                _ if value.contains(MASK) => {
                    return Err(Error::invalid(&format!("props.{name}"), "is masked; give its whole value"));
                }
                _ => {}
            }
        }
        if is_java || java::has_written(&self.text) {
            java::check_edit(&old, &edit)?;
        }
        let given_keys = Vec::from_iter(java::top_level_blocks(&edit.foreign).map(|(key, _)| key));
        let kept = java::top_level_blocks(&old.foreign).filter(|(key, _)| !given_keys.contains(key));
        let foreign = kept.map(|(_, block)| block).chain([edit.foreign.as_str()]).collect();
        Ok(JobConfig { foreign, ..edit })
    }

    /// False if another has changed it meanwhile.
    pub fn replace(&self, job: &Nodes, config: &JobConfig) -> Result<bool> {
        let old = self.config().ok();
        if old.as_ref() == Some(config) {
            return Ok(true);
        }
        let text = match &self.legacy {
            Some(fields) => legacy::write(fields, config)?,
            None if java::has_written(&self.text) => java::in_its_order(&config.to_yaml()),
            None => config.to_yaml(),
        };
        let mut changes = vec![Change::Set(CONFIG.into(), text, Some(self.version))];
        if old.is_some_and(|old| old.disabled != config.disabled) {
            let flag = self.server_flag(!config.disabled);
            changes.extend(
                job.children(SERVERS)?.iter().map(|ip| Change::Set(server_path(ip), flag.into(), None)),
            );
        }
        job.commit(&changes)
    }

    /// Without secrets. What cannot be parsed is masked line by line.
    pub fn shown(&self) -> String {
        match self.config() {
            Ok(config) => config.masked().to_yaml() + &mask_lines(&config.foreign),
            Err(_) => mask_lines(&self.text),
        }
    }
}

fn mask_lines(text: &str) -> String {
    let mut hidden_below = None;
    let mask = |line: &str| {
        let depth = line.len() - line.trim_start().len();
        hidden_below = hidden_below.filter(|limit| depth > *limit);
        match line.split_once(':') {
            _ if hidden_below.is_some() => String::new(),
            // The line may hold several pairs, and the value may go on below.
            Some((key, _)) if is_secret_name(line) => {
                hidden_below = Some(depth);
                format!("{key}: {MASK}\n")
            }
            Some((key, value)) if !value.trim().is_empty() => {
                format!("{key}: {}\n", mask_value(key, value.trim()))
            }
            _ => format!("{line}\n"),
        }
    };
    text.lines().map(mask).collect()
}
