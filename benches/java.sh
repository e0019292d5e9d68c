#!/bin/sh
# Measures jobs inside a Spring Boot application. Takes a release build of belfry, and then any arguments for Maven.
set -eu
BELFRY_BINARY=$(realpath "${1:?give the path of a release build of belfry}")
export BELFRY_BINARY
shift
cd "$(dirname -- "$0")/.."
mvn -B -q install "$@"
mvn -B -q -f tests/java/suite test -Dtest=Benchmark -DargLine= "$@"
sed -n 's/^RESULT //p' tests/java/suite/target/*/surefire-reports/*.Benchmark-output.txt
