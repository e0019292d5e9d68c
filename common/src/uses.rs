//! What a shard takes beside CPU and memory: counted resources, and an agent's devices. They share their names.

use std::collections::{BTreeMap, BTreeSet};

use crate::invalid::{Invalid, require};
use crate::proto::ResourceSpec;

/// An amount for each name.
pub type Uses = BTreeMap<String, u32>;
/// An agent's devices: for each name, the ids that a process is told.
pub type Devices = BTreeMap<String, Vec<String>>;

/// The device that CUDA and Mesos know.
pub const GPU: &str = "gpu";

const MAX_NAMES: usize = 32;
const MAX_NAME_BYTES: usize = 64;
const MAX_COUNT: u32 = 1_000_000;
const MAX_DEVICES: usize = 1024;

impl ResourceSpec {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_resource_name("name", &self.name)?;
        require(self.count <= MAX_COUNT, "count", "is over the limit of 1,000,000")
    }
}

pub fn check_uses(field: &str, uses: &Uses) -> Result<(), Invalid> {
    require(uses.len() <= MAX_NAMES, field, "is over the limit of 32 names")?;
    for (name, amount) in uses {
        check_resource_name(field, name)?;
        require((1..=MAX_COUNT).contains(amount), &format!("{field}.{name}"), "must be from 1 to 1,000,000")?;
    }
    Ok(())
}

/// Reads lists such as `gpu=0,1`. One text may have several, as in `gpu=0,1; fpga=a`.
pub fn parse_devices<'a>(field: &str, texts: impl IntoIterator<Item = &'a str>) -> Result<Devices, Invalid> {
    let (mut lists, mut variables) = (Vec::<(&str, Vec<String>)>::new(), BTreeSet::new());
    for text in texts {
        let how = || Invalid::new(field, format!("write '{}' as NAME=ID,ID, such as gpu=0,1", text.trim()));
        for (index, piece) in text.split([',', ';']).enumerate() {
            let id = match piece.split_once('=') {
                Some((name, id)) => {
                    lists.push((name.trim(), Vec::new()));
                    id.trim()
                }
                None if index == 0 => return Err(how()),
                None => piece.trim(),
            };
            if id.is_empty() || id.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control()) {
                return Err(how());
            }
            let is_range = id
                .split_once('-')
                .is_some_and(|(first, last)| [first, last].iter().all(|end| end.parse::<u16>().is_ok()));
            require(
                !is_range,
                field,
                &format!("'{id}' would be one device's id; list each, as in gpu=0,1,2,3"),
            )?;
            lists.last_mut().expect("the first piece has a name").1.push(id.to_owned());
        }
    }
    let mut devices = Devices::new();
    for (name, ids) in lists {
        check_resource_name(field, name)?;
        require(ids.len() <= MAX_DEVICES, field, "is over the limit of 1,024 devices of one name")?;
        require(
            BTreeSet::from_iter(&ids).len() == ids.len(),
            field,
            &format!("'{name}' lists a device twice"),
        )?;
        let twice = format!("'{name}' is given twice; list all its devices at once, as in gpu=0,1");
        require(variables.insert(device_variable(name)), field, &twice)?;
        devices.insert(name.to_owned(), ids);
    }
    check_uses(field, &count_devices(&devices))?;
    Ok(devices)
}

pub fn count_devices(devices: &Devices) -> Uses {
    devices.iter().map(|(name, ids)| (name.clone(), ids.len() as u32)).collect()
}

/// The variable in which a process finds its devices of this name.
pub fn device_variable(name: &str) -> String {
    format!("BELFRY_RESOURCE_{}", name.to_uppercase().replace(['-', '.'], "_"))
}

fn check_resource_name(field: &str, name: &str) -> Result<(), Invalid> {
    require(name.len() <= MAX_NAME_BYTES, field, "a resource's name is over the limit of 64 characters")?;
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let problem = format!(
        "{name:?} is not a resource's name: use letters and digits, and after the first also '-', '_' and '.'"
    );
    require(is_plain, field, &problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_are_read_as_people_type_them_and_mistakes_are_named() {
        let devices = parse_devices("--resource", [" gpu = 0, 1; usb-key=/dev/ttyUSB0"]).unwrap();
        assert_eq!((&devices["gpu"][..], devices["usb-key"].len()), (&["0".to_owned(), "1".into()][..], 1));
        assert_eq!(device_variable("usb-key"), "BELFRY_RESOURCE_USB_KEY");
        for (lists, problem) in [
            (&["gpu"][..], "as NAME=ID,ID"),
            (&["gpu="], "as NAME=ID,ID"),
            (&["gpu=0 1"], "as NAME=ID,ID"),
            (&["gpu=0,0"], "a device twice"),
            (&["gpu=0", "GPU=1"], "given twice"),
            (&["my gpu=0"], "not a resource's name"),
        ] {
            let error = parse_devices("--resource", lists.iter().copied()).unwrap_err();
            assert!(error.problem.contains(problem), "{lists:?}: {error}");
        }
    }
}
