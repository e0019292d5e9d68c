//! How an image says that it is to be run.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use cap_std::fs::Dir;
use serde::{Deserialize, Serialize};

use crate::sandbox::User;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_TABLE_BYTES: u64 = 16 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Config {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
}

impl Config {
    pub fn command(&self) -> Vec<String> {
        [&self.entrypoint, &self.cmd].into_iter().flatten().flatten().cloned().collect()
    }

    pub fn environment(&self) -> BTreeMap<String, String> {
        let own = self.env.iter().flatten().filter_map(|pair| pair.split_once('='));
        [("PATH", DEFAULT_PATH)]
            .into_iter()
            .chain(own)
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    }

    pub fn work_dir(&self) -> PathBuf {
        Path::new("/").join(self.working_dir.as_deref().unwrap_or_default())
    }

    /// `USER` or `USER:GROUP`, each a name or a number. `layers` begins with the topmost.
    pub fn user(&self, layers: &[PathBuf]) -> anyhow::Result<User> {
        match self.user.as_deref().filter(|text| !text.is_empty()) {
            Some(text) => {
                find_user(text, &read_table(layers, "etc/passwd"), &read_table(layers, "etc/group"))
            }
            None => Ok(User::default()),
        }
    }
}

fn read_table(layers: &[PathBuf], path: &str) -> String {
    let read = |layer: &PathBuf| {
        // No link of the image is followed out of its layer.
        let layer = Dir::open_ambient_dir(layer, cap_std::ambient_authority()).ok()?;
        let mut bytes = Vec::new();
        if layer.metadata(path).ok()?.is_file() {
            layer.open(path).ok()?.take(MAX_TABLE_BYTES).read_to_end(&mut bytes).ok()?;
        }
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    layers.iter().find_map(read).unwrap_or_default()
}

fn find_user(text: &str, passwd: &str, groups: &str) -> anyhow::Result<User> {
    /// Each row's name, its id, and the field after that.
    fn rows(table: &str) -> impl Iterator<Item = (&str, u32, &str)> {
        table.lines().filter_map(|line| match Vec::from_iter(line.split(':'))[..] {
            [name, _, id, next, ..] => Some((name, id.parse().ok()?, next)),
            _ => None,
        })
    }
    let (user, group) = text.split_once(':').unwrap_or((text, ""));
    let account = rows(passwd).find(|(name, id, _)| *name == user || user.parse() == Ok(*id));
    let uid = account.map(|(_, id, _)| id).or(user.parse().ok()).or((user == "root").then_some(0));
    let uid = uid.with_context(|| format!("its user '{user}' is not in its /etc/passwd"))?;
    if !group.is_empty() {
        let gid = group
            .parse()
            .ok()
            .or_else(|| rows(groups).find(|(name, ..)| *name == group).map(|(_, id, _)| id));
        return Ok(User {
            uid,
            gid: gid.with_context(|| format!("its group '{group}' is not in its /etc/group"))?,
            groups: Vec::new(),
        });
    }
    let is_member =
        |members: &str| account.is_some_and(|(name, ..)| members.split(',').any(|member| member == name));
    let groups = rows(groups).filter(|(_, _, members)| is_member(members)).map(|(_, id, _)| id).collect();
    Ok(User { uid, gid: account.and_then(|(_, _, gid)| gid.parse().ok()).unwrap_or(0), groups })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_found_as_docker_finds_it() {
        let find = |text| {
            let found = find_user(
                text,
                "root:x:0:0::/:\n\napp:x:1000:50::/:\n",
                "staff:x:50:\nvideo:x:44:other,app\n",
            );
            found.map(|user| (user.uid, user.gid, user.groups)).map_err(|error| error.to_string())
        };
        assert_eq!(find("app"), Ok((1000, 50, vec![44])));
        assert_eq!(find("1000"), Ok((1000, 50, vec![44])));
        assert_eq!(find("app:video"), Ok((1000, 44, vec![])));
        assert_eq!(find("7"), Ok((7, 0, vec![])));
        assert_eq!(find("7:8"), Ok((7, 8, vec![])));
        assert_eq!(find("ap"), Err("its user 'ap' is not in its /etc/passwd".into()));
    }
}
