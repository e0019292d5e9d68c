//! A filter of runs as SQL that every database takes.

use belfry_common::proto::{RunRecord, RunState};
use belfry_common::time::UnixMillis;

use crate::core::{RunFilter, RunPosition, Tag};

/// Its one parameter is the job's name, if the filter has one. All else in it is a number.
pub(super) struct Search {
    sql: String,
    order: &'static str,
    /// A quicker way to count than `sql`, where there is one.
    shortcut: Option<String>,
}

impl Search {
    pub fn of(filter: &RunFilter, prefix: &str) -> Self {
        let mut tags = filter.tags.iter().chain(&filter.group);
        let has_lead = !filter.tags.is_empty() || filter.job.is_none();
        let lead = has_lead.then(|| tags.next()).flatten();
        let lead = lead.map(|tag| filter.state.map_or(*tag, |state| in_state(*tag, state)));
        let (mut sql, [time, id], order) = match lead {
            Some(Tag(tag)) => (
                format!(
                    "FROM {prefix}run_tags t CROSS JOIN {prefix}runs r WHERE t.tag = {tag} AND r.id = t.run_id AND"
                ),
                ["t.scheduled_at", "t.run_id"],
                "t.scheduled_at DESC, t.run_id DESC",
            ),
            None => (
                format!("FROM {prefix}runs r WHERE"),
                ["r.scheduled_at", "r.id"],
                "r.scheduled_at DESC, r.id DESC",
            ),
        };
        let needs_run = tags.clone().next().is_some() || filter.job.is_some() || filter.state.is_some();
        for Tag(tag) in tags {
            sql += &format!(
                " EXISTS (SELECT 1 FROM {prefix}run_tags WHERE tag = {tag} AND scheduled_at = r.scheduled_at AND run_id = r.id) AND"
            );
        }
        sql.extend(filter.job.as_ref().map(|_| " r.job = ? AND"));
        sql.extend(filter.state.map(|state| format!(" r.state = {} AND", i32::from(state))));
        let mut times = Vec::from_iter(
            (filter.earliest > UnixMillis::MIN).then(|| format!("{time} >= {}", filter.earliest)),
        );
        let (before, before_id) = (filter.before.scheduled_at, filter.before.id.0);
        times.extend(match before_id {
            _ if filter.before == RunPosition::LAST => None,
            0 => Some(format!("{time} < {before}")),
            // Spelt out, because MariaDB uses no index to compare rows.
            _ => Some(format!("{time} <= {before} AND ({time} < {before} OR {id} < {before_id})")),
        });
        let within = if times.is_empty() { "1 = 1".to_owned() } else { times.join(" AND ") };
        let shortcut = match lead {
            _ if needs_run => None,
            Some(Tag(tag)) => {
                Some(format!("SELECT count(*) FROM {prefix}run_tags t WHERE t.tag = {tag} AND {within}"))
            }
            // `sum` gives another type on each kind of database.
            None => times
                .is_empty()
                .then(|| format!("SELECT runs * count(*) FROM {prefix}run_counts GROUP BY runs")),
        };
        Self { sql: format!("{sql} {within}"), order, shortcut }
    }

    pub fn page(&self, limit: usize) -> String {
        format!("SELECT r.run {} ORDER BY {} LIMIT {}", self.sql, self.order, limit.min(i64::MAX as usize))
    }

    pub fn has_shortcut(&self) -> bool {
        self.shortcut.is_some()
    }

    /// Its rows add up to the count.
    pub fn count(&self) -> String {
        self.shortcut.clone().unwrap_or_else(|| format!("SELECT count(*) {}", self.sql))
    }
}

/// A run that did not succeed has each tag twice, so that a few failures are found among many successes.
pub(super) fn stored_tags(run: &RunRecord) -> impl Iterator<Item = Tag> {
    Tag::all_of(run)
        .flat_map(|tag| [tag].into_iter().chain(Some(in_state(tag, run.state())).filter(|own| *own != tag)))
}

fn in_state(tag: Tag, state: RunState) -> Tag {
    if state == RunState::Succeeded { tag } else { Tag(tag.0 ^ ((i64::from(i32::from(state)) + 1) << 8)) }
}
