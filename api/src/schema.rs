//! The OpenAPI schemas that are not derived: those of plain values, and of lists.

use std::borrow::Cow;

use belfry_common::proto::Named;
use serde_json::{Value, json};
use utoipa::openapi::schema::{ArrayBuilder, ObjectBuilder, SchemaFormat, SchemaType, Type};
use utoipa::openapi::{KnownFormat, Ref, RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

pub use utoipa::ToSchema as Described;

use crate::page::Page;
use crate::values::{Choice, Confidential, Duration, Megabytes, TextOrList, Time};

/// Begins the name of a schema that the document writes out at each field instead of listing it.
pub const INLINE_PREFIX: &str = "_";

macro_rules! inline_schemas {
    ($($type:ident => $schema:expr;)*) => {$(
        impl PartialSchema for $type {
            fn schema() -> RefOr<Schema> {
                $schema.into()
            }
        }

        impl ToSchema for $type {
            fn name() -> Cow<'static, str> {
                format!("{INLINE_PREFIX}{}", stringify!($type)).into()
            }
        }
    )*};
}

inline_schemas! {
    Duration => of_type(Type::String).examples(["500ms", "30s", "5m", "2h", "30d"]);
    Time => of_type(Type::String).format(Some(SchemaFormat::KnownFormat(KnownFormat::DateTime)));
    Megabytes => of_type(Type::Number);
    Confidential => of_type(Type::String);
    TextOrList => ArrayBuilder::new()
        .schema_type(SchemaType::from_iter([Type::String, Type::Array]))
        .items(of_type(Type::String));
}

impl<T: Named> PartialSchema for Choice<T> {
    fn schema() -> RefOr<Schema> {
        of_type(Type::String).enum_values(Some(T::ALL.iter().map(|value| value.name()))).into()
    }
}

impl<T: Named> ToSchema for Choice<T> {
    fn name() -> Cow<'static, str> {
        format!("{INLINE_PREFIX}{}", T::ALL.iter().map(|value| value.name()).collect::<String>()).into()
    }
}

impl<T: ToSchema> PartialSchema for Page<T> {
    fn schema() -> RefOr<Schema> {
        let items = ArrayBuilder::new().items(Ref::from_schema_name(T::name()));
        let next = ObjectBuilder::new().schema_type(SchemaType::from_iter([Type::String, Type::Null]));
        let partial =
            "True if some may be missing, because the history cannot be read or each scheduler has its own.";
        ObjectBuilder::new()
            .description(Some("One page of a list."))
            .property("items", items.description(Some("At most `limit` of them.")))
            .required("items")
            .property("next", next.description(Some("The `cursor` of the next page, or null on the last.")))
            .property("partial", of_type(Type::Boolean).description(Some(partial)))
            .into()
    }
}

impl<T: ToSchema> ToSchema for Page<T> {
    fn name() -> Cow<'static, str> {
        format!("{}List", T::name()).into()
    }

    fn schemas(all: &mut Vec<(String, RefOr<Schema>)>) {
        all.push((T::name().into(), T::schema()));
        T::schemas(all);
    }
}

/// What a tool that handles definitions as plain JSON or YAML must know of one of their fields.
pub struct Field {
    pub name: String,
    pub kind: FieldKind,
    pub is_read_only: bool,
    /// Null if leaving the field out is not the same as giving any one value.
    pub default: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldKind {
    Text,
    TextMap,
    TextOrList,
    Other,
}

pub fn fields_of<T: ToSchema>() -> Vec<Field> {
    let describe = |(name, field): (&String, &Value)| Field {
        name: name.clone(),
        kind: match field {
            _ if field["type"] == json!(["string", "null"]) => FieldKind::Text,
            _ if field["additionalProperties"]["type"] == "string" => FieldKind::TextMap,
            _ if field.to_string().contains(r#""properties":"#) => FieldKind::Other,
            _ if field.to_string().contains(&*TextOrList::name()) => FieldKind::TextOrList,
            _ => FieldKind::Other,
        },
        is_read_only: field.to_string().contains(r#""readOnly":true"#),
        default: field["default"].clone(),
    };
    json!(T::schema())["properties"].as_object().into_iter().flatten().map(describe).collect()
}

fn of_type(kind: Type) -> ObjectBuilder {
    ObjectBuilder::new().schema_type(kind)
}
