//! Replies mask secrets. A request that sends a masked value back keeps the stored one.

use belfry_common::invalid::{Invalid, require};
use belfry_common::secret::{MASK, mask_value};

use crate::values::TextMap;

pub fn mask_each(values: &mut TextMap) {
    for (name, value) in values {
        *value = mask_value(name, value);
    }
}

pub fn unmask_each(
    field: &str,
    values: Option<TextMap>,
    stored: Option<&TextMap>,
) -> Result<TextMap, Invalid> {
    let mut unmasked = TextMap::new();
    for (name, value) in values.unwrap_or_default() {
        let value =
            unmask(&format!("{field}.{name}"), &name, value, stored.and_then(|stored| stored.get(&name)))?;
        unmasked.insert(name, value);
    }
    Ok(unmasked)
}

pub fn unmask(field: &str, name: &str, value: String, stored: Option<&String>) -> Result<String, Invalid> {
    if let Some(secret) = stored.filter(|secret| mask_value(name, secret) == value) {
        return Ok(secret.clone());
    }
    check_not_beside_mask(field, &value, stored.is_some_and(|secret| mask_value(name, secret) == MASK))?;
    let has_text_at_mask = value.contains(MASK) && !mask_value(name, &value).starts_with(&value);
    check_not_beside_mask(field, &value, has_text_at_mask && stored.is_some())?;
    let is_masked = value.contains(MASK) && mask_value(name, &value.replace(MASK, "x")) == value;
    require(!is_masked, field, "is masked, and matches no stored value; send the secret")?;
    Ok(value)
}

/// Typing into a field that shows the mask gives the mask and the new value together.
pub fn check_not_beside_mask(field: &str, value: &str, was_masked: bool) -> Result<(), Invalid> {
    let has_mask = was_masked && value != MASK && value.contains(MASK);
    require(!has_mask, field, "still holds the mask ******; send only the new value")
}
