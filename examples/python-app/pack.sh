#!/bin/sh
# Packs the app as the tarball that is named. Its bootstrapScript is bin/start.sh.
set -eu
here=$(cd "$(dirname -- "$0")" && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/bin"
cp -R "$here/app.py" "$here/../../sdk/python/belfry_sdk" "$stage"
printf '#!/bin/sh\nexec python3 app.py\n' > "$stage/bin/start.sh"
tar -czf "${1:?give the name of the tarball}" -C "$stage" .
