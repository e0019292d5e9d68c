#!/bin/sh
# Builds the release tarball, and prints its path. It needs jq. An argument names a binary to pack instead of building one.
set -eu
binary=${1:+$(readlink -f -- "$1")}
cd "$(dirname -- "$0")/.."
host=$(rustc -vV | sed -n 's/^host: //p')
target=$(readlink -m -- "${CARGO_TARGET_DIR:-target}")
if [ -z "$binary" ]; then
    cargo build --profile dist --locked
    binary=$target/dist/belfry
fi
name=belfry-$("$binary" --version | cut -d ' ' -f 2)-$host
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
home=$stage/$name

mkdir -p "$home/bin" "$home/examples" "$target/package"
cp "$binary" "$home/bin/belfry"
cp bin/start.sh "$home/bin"
cp -R LICENSE README.md conf deploy docs "$home"
cp -R examples/my-job examples/*.sh "$home/examples"

# Most of the crates' licences ask that their text go with the binary.
cargo tree --locked --package belfry --edges normal --prefix none --format '{p}' | cut -d ' ' -f 1,2 > "$stage/linked"
cargo metadata --locked --format-version 1 --filter-platform "$host" |
    jq -r --rawfile linked "$stage/linked" '.packages[] | select(.source and ("\(.name) v\(.version)" | IN($linked | split("\n")[])))
        | [.name, .version, .license, (.manifest_path | rtrimstr("/Cargo.toml"))] | @tsv' > "$stage/crates"
while IFS=$(printf '\t') read -r crate version licence folder; do
    printf '\n======== %s %s (%s)\n\n' "$crate" "$version" "$licence"
    find "$folder" -maxdepth 2 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
done < "$stage/crates" > "$home/THIRD-PARTY-LICENSES"

chmod -R u+rwX,go+rX,go-w "$home"
tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner -c "$name" | gzip -n "-${GZIP_LEVEL:-6}" > "$target/package/$name.tar.gz"
echo "$target/package/$name.tar.gz"
