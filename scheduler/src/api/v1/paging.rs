//! `limit`, `cursor` and the shape of a list.

use axum::Json;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use belfry_common::invalid::{Invalid, require};
use serde_json::{Value, json};

use crate::api::json::Fields;
use crate::api::{Reply, Services};
use crate::core::Core;

pub struct Paging {
    pub limit: usize,
    /// The key of the last item of the page before.
    pub after: Option<String>,
}

impl Paging {
    /// Takes the last of a query's parameters, and refuses any that are left.
    pub fn read(query: &mut Fields) -> Result<Self, Invalid> {
        let limit = query.integer("limit")?.unwrap_or(100);
        require((1..=1000).contains(&limit), "limit", "must be from 1 to 1,000")?;
        let decode = |cursor| String::from_utf8(URL_SAFE_NO_PAD.decode(cursor).ok()?).ok();
        let after = query.text("cursor")?.map(|cursor| decode(cursor).ok_or_else(bad_cursor)).transpose()?;
        query.finish()?;
        Ok(Self { limit: limit as usize, after })
    }
}

pub fn bad_cursor() -> Invalid {
    Invalid::new("cursor", "must be the `next` of an earlier page of this list")
}

pub fn page(items: Vec<Value>, next_after: Option<&str>) -> Json<Value> {
    Json(json!({ "items": items, "next": next_after.map(|key| URL_SAFE_NO_PAD.encode(key)) }))
}

/// A list in the order of its items' names, which each shows in `name_field`.
pub async fn by_name<T: Send + 'static>(
    services: &Services,
    mut query: Fields,
    fetch: impl FnOnce(&Core, &str, usize) -> Vec<T> + Send + 'static,
    show: fn(&T) -> Value,
    name_field: &str,
) -> Reply {
    let Paging { limit, after } = Paging::read(&mut query)?;
    let found = services.driver.read(move |core| fetch(core, &after.unwrap_or_default(), limit + 1)).await?;
    let items: Vec<_> = found.iter().take(limit).map(show).collect();
    let last = items.last().filter(|_| found.len() > limit).map(|item| item[name_field].clone());
    Ok(page(items, last.as_ref().and_then(Value::as_str)))
}
