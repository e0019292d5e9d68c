//! The runs in memory by job, state, tag and time, so that a page costs the same however many there are.

use std::collections::BTreeSet;

use belfry_common::id::RunId;
use belfry_common::proto::{RunRecord, RunState, RunTags};
use belfry_common::time::UnixMillis;
use foldhash::HashMap;
use sha2::{Digest, Sha256};

/// A run's place in lists, which go from the latest to the earliest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunPosition {
    pub scheduled_at: UnixMillis,
    pub id: RunId,
}

impl RunPosition {
    pub const LAST: Self = Self { scheduled_at: UnixMillis::MAX, id: RunId(i64::MAX as u64) };

    pub fn of(run: &RunRecord) -> Self {
        Self { scheduled_at: run.scheduled_at, id: RunId(run.id) }
    }

    /// Before every run of this time.
    pub fn first_at(scheduled_at: UnixMillis) -> Self {
        Self { scheduled_at, id: RunId(0) }
    }
}

/// Stands for one thing that runs can be looked up by. Part of the history's stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(pub i64);

impl Tag {
    pub fn new(field: &str, value: &str) -> Self {
        let digest = Sha256::new().chain_update(field).chain_update([0]).chain_update(value).finalize();
        Self(i64::from_be_bytes(digest[..8].try_into().expect("a digest is longer")))
    }

    pub fn group(name: &str) -> Self {
        Self::new("group", name)
    }

    pub fn all_in(tags: &RunTags) -> impl Iterator<Item = Self> {
        let labels = tags.labels.iter().map(|(key, value)| Self::new("label", &format!("{key}={value}")));
        tags.ids().map(|(field, value)| Self::new(field, value)).chain(labels)
    }

    pub fn all_of(run: &RunRecord) -> impl Iterator<Item = Self> {
        Self::all_in(run.tags()).chain((!run.group.is_empty()).then(|| Self::group(&run.group)))
    }

    /// The index keeps the bucket in the lowest bits, which makes its entries a quarter smaller.
    fn on(self, bucket: Bucket) -> i64 {
        self.0 & !7 | bucket as i64
    }
}

#[derive(Clone, Debug)]
pub struct RunFilter {
    pub job: Option<String>,
    pub state: Option<RunState>,
    /// All must match. The search goes by the first.
    pub tags: Vec<Tag>,
    pub group: Option<Tag>,
    pub earliest: UnixMillis,
    pub before: RunPosition,
    pub limit: usize,
}

impl Default for RunFilter {
    fn default() -> Self {
        let (earliest, before) = (UnixMillis::MIN, RunPosition::LAST);
        Self { job: None, state: None, tags: Vec::new(), group: None, earliest, before, limit: usize::MAX }
    }
}

impl RunFilter {
    pub fn of_job(name: &str) -> Self {
        Self { job: Some(name.to_owned()), ..Self::default() }
    }

    /// For a run that is at hand, in place of a search.
    pub fn matches(&self, run: &RunRecord) -> bool {
        self.job.as_ref().is_none_or(|job| *job == run.job_name)
            && self.state.is_none_or(|state| state == run.state())
            && (RunPosition::first_at(self.earliest)..self.before).contains(&RunPosition::of(run))
            && self.tags.iter().chain(&self.group).all(|wanted| Tag::all_of(run).any(|tag| tag == *wanted))
    }

    pub fn in_state(self, state: RunState) -> Self {
        Self { state: Some(state), ..self }
    }

    pub fn latest_at(self, time: UnixMillis) -> Self {
        Self { earliest: time, before: RunPosition::first_at(time + 1), limit: 1, ..self }
    }
}

/// A `RunState` by its number, or `DELAYED`.
pub(in crate::core) type Bucket = usize;

/// The pending runs that are kept packed until they are due.
pub(in crate::core) const DELAYED: Bucket = 7;
pub(in crate::core) const UNFINISHED: [Bucket; 4] =
    [RunState::Pending as Bucket, RunState::Running as Bucket, RunState::Blocked as Bucket, DELAYED];

type Buckets = [BTreeSet<RunPosition>; DELAYED + 1];

#[derive(Default)]
pub(in crate::core) struct RunIndex {
    all: Buckets,
    by_job: HashMap<String, Box<Buckets>>,
    by_tag: BTreeSet<(i64, RunPosition)>,
}

impl RunIndex {
    pub fn insert(&mut self, run: &RunRecord) {
        self.insert_on(run.state() as Bucket, run);
    }

    pub fn remove(&mut self, run: &RunRecord) {
        self.remove_from(run.state() as Bucket, run);
    }

    pub fn insert_on(&mut self, bucket: Bucket, run: &RunRecord) {
        let position = RunPosition::of(run);
        self.all[bucket].insert(position);
        match self.by_job.get_mut(&run.job_name) {
            Some(buckets) => buckets[bucket].insert(position),
            None => self.by_job.entry(run.job_name.clone()).or_default()[bucket].insert(position),
        };
        self.by_tag.extend(Tag::all_of(run).map(|tag| (tag.on(bucket), position)));
    }

    pub fn remove_from(&mut self, bucket: Bucket, run: &RunRecord) {
        let position = RunPosition::of(run);
        self.all[bucket].remove(&position);
        self.edit_job(&run.job_name, |buckets| buckets[bucket].remove(&position));
        for tag in Tag::all_of(run) {
            self.by_tag.remove(&(tag.on(bucket), position));
        }
    }

    pub fn delayed_of(&self, job: &str) -> Option<&BTreeSet<RunPosition>> {
        Some(&self.by_job.get(job)?[DELAYED]).filter(|runs| !runs.is_empty())
    }

    /// Takes the job's delayed runs from under its name.
    pub fn disown_delayed(&mut self, job: &str) -> BTreeSet<RunPosition> {
        self.edit_job(job, |buckets| std::mem::take(&mut buckets[DELAYED])).unwrap_or_default()
    }

    pub fn page(&self, filter: &RunFilter) -> Vec<RunId> {
        let latest = |bucket| self.matches(bucket, filter).rev().take(filter.limit);
        let mut page: Vec<_> = buckets_of(filter).flat_map(latest).collect();
        page.sort_unstable_by(|a, b| b.cmp(a));
        page.into_iter().take(filter.limit).map(|position| position.id).collect()
    }

    /// In no order, and without the limit.
    pub fn find<'a>(&'a self, filter: &'a RunFilter) -> impl Iterator<Item = (Bucket, RunId)> {
        buckets_of(filter)
            .flat_map(move |bucket| self.matches(bucket, filter).map(move |found| (bucket, found.id)))
    }

    pub fn unfinished<'a>(&'a self, filter: &'a RunFilter) -> impl Iterator<Item = RunId> {
        UNFINISHED.into_iter().flat_map(|bucket| self.matches(bucket, filter)).map(|position| position.id)
    }

    /// Earliest first.
    pub fn matches<'a>(
        &'a self,
        bucket: Bucket,
        filter: &'a RunFilter,
    ) -> impl DoubleEndedIterator<Item = RunPosition> {
        let runs = filter.job.as_ref().map_or(Some(&self.all), |job| self.by_job.get(job).map(Box::as_ref));
        let runs = runs.map(|buckets| &buckets[bucket]);
        let (first, end) = (RunPosition::first_at(filter.earliest).min(filter.before), filter.before);
        let lead = filter.tags.first().copied().or(filter.group.filter(|_| filter.job.is_none()));
        let tagged = lead.map(|tag| self.by_tag.range((tag.on(bucket), first)..(tag.on(bucket), end)));
        let tagged = tagged.into_iter().flatten().map(|(_, position)| position);
        let tagged = tagged.filter(move |position| runs.is_some_and(|runs| runs.contains(position)));
        let untagged =
            runs.filter(|_| lead.is_none()).into_iter().flat_map(move |runs| runs.range(first..end));
        tagged.chain(untagged).copied().filter(move |position| {
            filter
                .tags
                .iter()
                .chain(&filter.group)
                .all(|tag| self.by_tag.contains(&(tag.on(bucket), *position)))
        })
    }

    fn edit_job<T>(&mut self, job: &str, edit: impl FnOnce(&mut Buckets) -> T) -> Option<T> {
        let buckets = self.by_job.get_mut(job)?;
        let outcome = edit(buckets);
        if buckets.iter().all(BTreeSet::is_empty) {
            self.by_job.remove(job);
        }
        Some(outcome)
    }
}

fn buckets_of(filter: &RunFilter) -> impl Iterator<Item = Bucket> {
    (0..=DELAYED).filter(|bucket| {
        filter.state.is_none_or(|state| {
            *bucket == state as Bucket || *bucket == DELAYED && state == RunState::Pending
        })
    })
}
