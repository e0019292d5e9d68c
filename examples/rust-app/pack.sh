#!/bin/sh
# Packs the app as the tarball that is named. Its bootstrapScript is bin/start.sh.
set -eu
here=$(cd "$(dirname -- "$0")" && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/bin"
cargo install --quiet --locked --no-track --path "$here" --example rust-app --root "$stage"
printf '#!/bin/sh\nexec bin/rust-app\n' > "$stage/bin/start.sh"
tar -czf "${1:?give the name of the tarball}" -C "$stage" .
