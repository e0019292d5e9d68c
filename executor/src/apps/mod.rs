//! Apps: fetched, checked, unpacked and cached.

mod cache;
mod confined;
mod fetch;
mod layout;
mod portable;
mod unpack;

#[cfg(test)]
mod tests;

pub use cache::{AppCache, CachedApp};
pub use fetch::ArtifactSources;
pub use unpack::try_unpacking;
