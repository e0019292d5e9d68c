#!/bin/sh
# Lints all Java, installs the SDK and its Spring modules in the local Maven repository, and tests them as users get them.
# BELFRY_BINARY names the scheduler. Without it the tests that need one are skipped, or fail with BELFRY_TEST_NO_SKIP=1.
# Arguments go to every call of Maven, such as -o.
set -eu
cd "$(dirname -- "$0")/../.."
[ -n "${BELFRY_BINARY:-}" ] || echo "SKIPPED: the Java tests that start a scheduler need BELFRY_BINARY" >&2
mvn -B -ntp -q -Plint install "$@"

# The example is built outside the checkout, so that it can find only what was installed.
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
cp -R examples/spring-app/pom.xml examples/spring-app/src "$outside"
mvn -B -ntp -q -f "$outside" verify "$@"

BELFRY_EXAMPLE_JAR=$outside/target/shop.jar mvn -B -ntp -f tests/java/suite test "$@"
mvn -B -ntp -f tests/java/suite -Pboot4 test "$@"
