#!/bin/sh
# Fuzzes each named target, or all, for SECONDS_EACH (60). It needs a C++ compiler, and works on stable Rust.
# An input that fails is written among the target's seeds, where `cargo test` replays it.
set -eu
cd "$(dirname -- "$0")"
host=$(rustc -vV | sed -n 's/^host: //p')
work=${CARGO_TARGET_DIR:-$PWD/../target}/fuzz
flags='-Cpasses=sancov-module -Copt-level=2 -Cllvm-args=-sanitizer-coverage-level=4'
for feature in inline-8bit-counters pc-table trace-compares; do
    flags="$flags -Cllvm-args=-sanitizer-coverage-$feature"
done
# With --target, the flags do not reach build scripts.
RUSTFLAGS=$flags cargo build --locked --features libfuzzer --example fuzz --target "$host" --target-dir "$work"

[ $# -gt 0 ] || set -- seeds/*
for target; do
    target=${target#seeds/}
    mkdir -p "$work/corpus/$target"
    BELFRY_FUZZ_TARGET=$target "$work/$host/debug/examples/fuzz" "$work/corpus/$target" "seeds/$target" \
        -max_total_time="${SECONDS_EACH:-60}" -max_len=512 -timeout=10 -rss_limit_mb=512 -artifact_prefix="seeds/$target/"
done
