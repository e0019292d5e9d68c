//! Telling a store that cannot be used from one that is only down.

/// A fault that waiting cannot fix, so the program ends.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(pub String);

/// Refuses a format that a later release wrote.
pub fn check_format(what: impl std::fmt::Display, found: i64, readable: i64) -> Result<(), Unusable> {
    if found > readable {
        return Err(Unusable(format!(
            "{what} has format version {found}, and this Belfry reads up to {readable}; it was left untouched, so \
             use a newer release"
        )));
    }
    Ok(())
}
