//! The checks of `apply` that need no scheduler.

use belfry_common::schedule::system_zone_name;
use serde_json::Value;

use super::changes::Stored;
use super::reading::{Errors, list_entries, read_manifest};
use crate::api::caller::{Caller, CallerKind};
use crate::core::doubt_step;

/// Each message begins with its definition, such as `job 'sync': `.
pub struct Findings {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

/// What the manifest names and does not define may be stored already, so that is no error.
pub fn check_manifest(manifest: Value) -> Findings {
    let admin = Caller::unlimited(CallerKind::Account, String::new(), true, None);
    let (mut errors, mut warnings) = (Errors::default(), Vec::new());
    let entries = list_entries(manifest, &admin, &mut errors);
    let entries = errors.keep(entries).unwrap_or_default();
    let [_, _, _, jobs, _, calendars] =
        entries.each_ref().map(|entries| Vec::from_iter(entries.keys().cloned()));
    let definitions =
        read_manifest(&Stored::default(), &system_zone_name(), None, &admin, entries, &mut errors);
    errors.keep(definitions.check_cycles().map_err(Into::into));
    for (name, (job, _)) in &definitions.jobs {
        let upstream = job.spec().after.iter().map(|own| ("after", "job", own.job.as_str(), &jobs));
        let calendar = job.spec().calendar_name().map(|name| ("calendar", "calendar", name, &calendars));
        let outside = upstream
            .chain(calendar)
            .filter(|(.., name, defined)| defined.binary_search_by(|own| own.as_str().cmp(name)).is_err());
        let outside = outside.map(|(field, kind, name, _)| {
            format!("{field}: {kind} '{name}' is not in these files, so it must be stored already")
        });
        let of_step = doubt_step(job, |name| definitions.jobs.get(name).map(|(job, _)| job));
        warnings
            .extend(outside.chain(job.doubts()).chain(of_step).map(|doubt| format!("job '{name}': {doubt}")));
    }
    Findings { errors: errors.0.into_iter().map(|error| error.detail).collect(), warnings }
}
