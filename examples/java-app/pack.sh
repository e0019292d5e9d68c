#!/bin/sh
# Packs the app as the tarball that is named. Its bootstrapScript is bin/start.sh.
set -eu
here=$(cd "$(dirname -- "$0")" && pwd)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/bin"
"$here/../../sdk/java/build.sh" "$stage/belfry-sdk.jar"
javac --release 8 -Xlint:all,-options -Werror -cp "$stage/belfry-sdk.jar" -d "$stage" "$here"/*.java
printf '#!/bin/sh\nexec java -Xmx32m -cp .:belfry-sdk.jar App\n' > "$stage/bin/start.sh"
tar -czf "${1:?give the name of the tarball}" -C "$stage" .
