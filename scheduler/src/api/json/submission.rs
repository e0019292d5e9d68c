//! A submission from JSON.

use belfry_common::invalid::Invalid;
use belfry_common::proto::RunTags;
use serde_json::Value;

use super::{Dialect, Fields};
use crate::core::{Due, Submission};

pub fn read_submission(value: Value) -> Result<Submission, Invalid> {
    let mut fields = Fields::of(value, Dialect::V1)?;
    let mut submission =
        Submission { idempotency_key: fields.text("idempotencyKey")?, ..Submission::default() };
    submission.tags.parent_id = fields.text("parentId")?;
    apply_changes(&mut fields, &mut submission)?;
    submission.validate().map(|()| submission)
}

/// The fields that can be edited later. One that is left out stays as it is, and null clears it.
pub fn apply_changes(fields: &mut Fields, run: &mut Submission) -> Result<(), Invalid> {
    let RunTags { tenant, correlation_id, external_id, labels, .. } = &mut run.tags;
    for (name, text) in [
        ("parameter", &mut run.parameter),
        ("tenant", tenant),
        ("correlationId", correlation_id),
        ("externalId", external_id),
    ] {
        let is_given = fields.has(name);
        *text = fields.text(name)?.or(text.take().filter(|_| !is_given));
    }
    let (has_labels, has_state) = (fields.has("labels"), fields.has("state"));
    let (new_labels, state) = (fields.text_map("labels")?, fields.raw("state"));
    if has_labels {
        *labels = new_labels;
    }
    if has_state {
        run.state = state.map(|state| state.to_string());
    }
    run.due = match (fields.time("at")?, fields.duration_ms("delay")?) {
        (Some(_), Some(_)) => return Err(Invalid::new("delay", "give at or delay, not both")),
        (Some(time), None) => Due::At(time),
        (None, delay) => delay.map_or(Due::Now, Due::After),
    };
    fields.finish()
}

pub fn read_tags(fields: &mut Fields) -> Result<RunTags, Invalid> {
    Ok(RunTags {
        tenant: fields.text("tenant")?,
        correlation_id: fields.text("correlationId")?,
        external_id: fields.text("externalId")?,
        parent_id: fields.text("parentId")?,
        labels: Default::default(),
    })
}
