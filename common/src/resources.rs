//! CPU and memory as integers, so that taking and giving back returns to exactly the start.

use std::ops::{Add, AddAssign, SubAssign};

use crate::invalid::Invalid;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resources {
    pub cpu_milli: u64,
    pub memory_mb: u64,
}

impl Resources {
    pub fn covers(self, wanted: Self) -> bool {
        self.cpu_milli >= wanted.cpu_milli && self.memory_mb >= wanted.memory_mb
    }

    /// One number by which to compare sizes: the milli-CPU or the memory, whichever is more, with 4 GiB as one CPU.
    pub fn magnitude(self) -> u64 {
        self.cpu_milli.max(self.memory_mb * 1000 / 4096)
    }

    pub fn each_min(self, other: Self) -> Self {
        Self {
            cpu_milli: self.cpu_milli.min(other.cpu_milli),
            memory_mb: self.memory_mb.min(other.memory_mb),
        }
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            cpu_milli: self.cpu_milli.saturating_sub(other.cpu_milli),
            memory_mb: self.memory_mb.saturating_sub(other.memory_mb),
        }
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { cpu_milli: self.cpu_milli + other.cpu_milli, memory_mb: self.memory_mb + other.memory_mb }
    }
}

impl AddAssign for Resources {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Resources {
    fn sub_assign(&mut self, other: Self) {
        self.cpu_milli -= other.cpu_milli;
        self.memory_mb -= other.memory_mb;
    }
}

/// Keeps sums over any number of shards far from overflow.
const MAX_AMOUNT: f64 = 1e9;

/// Rounds to thousandths. Less than one thousandth is 0, so that a minimum can be checked.
pub fn cpu_to_milli(field: &str, cpus: f64) -> Result<u64, Invalid> {
    check_amount(field, cpus)?;
    Ok(if cpus < 0.001 { 0 } else { (cpus * 1000.0).round() as u64 })
}

/// Rounds up to whole MiB. Less than one is 0, so that a minimum can be checked.
pub fn memory_to_mb(field: &str, megabytes: f64) -> Result<u64, Invalid> {
    check_amount(field, megabytes)?;
    Ok(if megabytes < 1.0 { 0 } else { megabytes.ceil() as u64 })
}

pub fn milli_to_cpu(cpu_milli: u64) -> f64 {
    cpu_milli as f64 / 1000.0
}

fn check_amount(field: &str, amount: f64) -> Result<(), Invalid> {
    if (0.0..=MAX_AMOUNT).contains(&amount) {
        Ok(())
    } else {
        Err(Invalid::new(field, format!("must be a number from 0 to {MAX_AMOUNT}, not {amount}")))
    }
}
