//! Gives libFuzzer's inputs to the target that `BELFRY_FUZZ_TARGET` names. `run.sh` builds it.

#![no_main]

use std::sync::LazyLock;

use belfry_fuzz::{Check, TARGETS};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let wanted = std::env::var("BELFRY_FUZZ_TARGET").unwrap_or_default();
    TARGETS.into_iter().find(|(name, _)| *name == wanted).expect("there is a target of this name").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHECK(input));
