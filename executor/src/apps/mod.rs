//! Apps: fetched, checked, unpacked and cached.

mod cache;
mod compression;
mod confined;
mod fetch;
mod inventory;
mod layout;
mod portable;
mod unpack;

#[cfg(test)]
mod tests;

pub use cache::{AppCache, AppCopy, CachedApp, Setup};
pub use compression::decompress;
pub use fetch::{ArtifactSources, client};
pub use unpack::{Entry, try_unpacking};
