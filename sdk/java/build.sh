#!/bin/sh
# Builds the SDK as the jar that is named, for Java 8 and later. It needs only a JDK of version 9 or later.
set -eu
classes=$(mktemp -d)
trap 'rm -rf "$classes"' EXIT
javac --release 8 -Xlint:all,-options -Werror -d "$classes" "$(dirname -- "$0")"/src/main/java/belfry/sdk/*.java
jar cf "${1:-belfry-sdk.jar}" -C "$classes" .
