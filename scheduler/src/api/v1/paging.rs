//! `limit`, `cursor` and the shape of a list.

use axum::Json;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use belfry_api::input::Input;
use belfry_api::page::{Page, PageQuery};
use belfry_common::invalid::{Invalid, require};

use crate::api::error::Reply;
use crate::api::services::Services;
use crate::core::Core;

pub struct Paging {
    pub limit: usize,
    /// The key of the last item of the page before.
    pub after: Option<String>,
}

impl Paging {
    /// Takes the last of a query's parameters, and refuses any that are left.
    pub fn read(query: Input) -> Result<Self, Invalid> {
        let PageQuery { limit, cursor } = query.read()?;
        let limit = limit.unwrap_or(100);
        require((1..=1000).contains(&limit), "limit", "must be from 1 to 1,000")?;
        let decode = |cursor| String::from_utf8(URL_SAFE_NO_PAD.decode(cursor).ok()?).ok();
        let after = cursor.map(|cursor| decode(cursor).ok_or_else(bad_cursor)).transpose()?;
        Ok(Self { limit: limit as usize, after })
    }
}

pub fn bad_cursor() -> Invalid {
    Invalid::new("cursor", "must be the `next` of an earlier page of this list")
}

pub fn page<T>(items: Vec<T>, next_after: Option<&str>) -> Json<Page<T>> {
    Json(Page { items, next: next_after.map(|key| URL_SAFE_NO_PAD.encode(key)), partial: false })
}

/// A list in the order of its items' names or ids, which `key` gives.
pub async fn by_name<T: Send + 'static, Shown>(
    services: &Services,
    query: Input,
    fetch: impl FnOnce(&Core, &str, usize) -> Vec<T> + Send + 'static,
    show: fn(&T) -> Shown,
    key: fn(&Shown) -> Option<&str>,
) -> Reply<Json<Page<Shown>>> {
    let Paging { limit, after } = Paging::read(query)?;
    let found = services.driver.read(move |core| fetch(core, &after.unwrap_or_default(), limit + 1)).await?;
    let items: Vec<_> = found.iter().take(limit).map(show).collect();
    let last = items.last().filter(|_| found.len() > limit).and_then(key).map(str::to_owned);
    Ok(page(items, last.as_deref()))
}
