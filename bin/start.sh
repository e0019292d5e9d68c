#!/bin/sh
# Runs a scheduler in the foreground, and in a checkout builds it first. Arguments go to `belfry scheduler`.
set -eu
BELFRY_HOME=$(CDPATH='' cd -- "$(dirname -- "$(readlink -f -- "$0")")/.." && pwd)
export BELFRY_HOME
[ ! -x "$BELFRY_HOME/bin/belfry" ] || exec "$BELFRY_HOME/bin/belfry" scheduler "$@"
target=${CARGO_TARGET_DIR:-$BELFRY_HOME/target}

if command -v cargo >/dev/null; then
    cargo build --release --locked --manifest-path "$BELFRY_HOME/Cargo.toml" --target-dir "$target"
elif [ ! -x "$target/release/belfry" ]; then
    echo "error: building Belfry needs Rust 1.95 or later (https://rustup.rs) and a C compiler" >&2
    exit 1
fi
exec "$target/release/belfry" scheduler "$@"
