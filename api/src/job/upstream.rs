//! One item of a job's `after`.

use std::fmt;

use belfry_common::proto::{self, Condition};
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::openapi::schema::{SchemaType, Type};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::values::Choice;

type ConditionChoice = Choice<Condition>;

/// A request may give only the job's name.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Upstream {
    pub job: String,
    pub on: ConditionChoice,
    #[serde(rename = "byShard", skip_serializing_if = "std::ops::Not::not")]
    pub by_shard: bool,
}

/// A job to wait for. A request may give only its name as a string, which means that it must succeed.
#[derive(Deserialize, ToSchema)]
struct ObjectForm {
    /// Its name.
    #[schema(required = false)]
    job: String,
    /// How its run must end. The default is `succeeded`.
    #[schema(inline)]
    on: Option<ConditionChoice>,
    /// Whether each shard waits only for the upstream shard of its own number, and gets only that one's inputs.
    #[serde(rename = "byShard")]
    by_shard: Option<bool>,
}

impl PartialSchema for Upstream {
    fn schema() -> RefOr<Schema> {
        let mut schema = ObjectForm::schema();
        if let RefOr::T(Schema::Object(object)) = &mut schema {
            object.schema_type = SchemaType::from_iter([Type::Object, Type::String]);
        }
        schema
    }
}

impl ToSchema for Upstream {}

impl Upstream {
    pub fn of(upstream: &proto::Upstream) -> Self {
        Self { job: upstream.job.clone(), on: Choice(upstream.on()), by_shard: upstream.by_shard }
    }

    pub(super) fn into_spec(self) -> proto::Upstream {
        proto::Upstream { job: self.job, on: self.on.0.into(), groups: Vec::new(), by_shard: self.by_shard }
    }
}

impl<'de> Deserialize<'de> for Upstream {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_struct("Upstream", &["job", "on", "byShard"], NameOrObject)
    }
}

struct NameOrObject;

impl<'de> Visitor<'de> for NameOrObject {
    type Value = Upstream;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name, or an object with job and on")
    }

    fn visit_str<E>(self, job: &str) -> Result<Upstream, E> {
        Ok(Upstream { job: job.to_owned(), on: Choice(Condition::Succeeded), by_shard: false })
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Upstream, A::Error> {
        let ObjectForm { job, on, by_shard } = ObjectForm::deserialize(MapAccessDeserializer::new(fields))?;
        Ok(Upstream {
            job,
            on: on.unwrap_or(Choice(Condition::Succeeded)),
            by_shard: by_shard.unwrap_or(false),
        })
    }
}
