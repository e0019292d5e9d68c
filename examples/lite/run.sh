#!/bin/sh
# Three processes share ten items. One is killed while it works, and the others take its items over.
# It starts Debian's ZooKeeper on loopback, unless ZK_SERVERS names one. LITE_EXAMPLE may name a built main.rs.
set -eu
cd "$(dirname -- "$0")/../.."
folder=$(mktemp -d)
started=
# shellcheck disable=SC2086
trap 'kill $started 2> /dev/null || true; wait; rm -rf "$folder"' EXIT
trap 'exit 130' INT TERM

if [ -z "${LITE_EXAMPLE:-}" ]; then
    cargo build -p belfry-sdk --features lite --example lite
    LITE_EXAMPLE=${CARGO_TARGET_DIR:-target}/debug/examples/lite
fi
if [ -z "${ZK_SERVERS:-}" ]; then
    jar=/usr/share/java/zookeeper.jar
    [ -f $jar ] || { echo "Install the zookeeper package, or set ZK_SERVERS." >&2 && exit 1; }
    ZK_SERVERS=127.0.0.1:${ZK_PORT:=21810}
    printf 'dataDir=%s\nclientPortAddress=127.0.0.1\nclientPort=%s\ntickTime=500\nadmin.enableServer=false\n' \
        "$folder" "$ZK_PORT" > "$folder/zoo.cfg"
    java -cp $jar org.apache.zookeeper.server.ZooKeeperServerMain "$folder/zoo.cfg" > "$folder/zookeeper.log" 2>&1 &
    started=$!
fi

: > "$folder/log"
for _ in 1 2 3; do
    "$LITE_EXAMPLE" "$ZK_SERVERS" >> "$folder/log" 2>&1 &
    victim=$!
    started="$started $victim"
done

wait_for() {
    until [ "$(grep -c "$2" "$folder/log")" -ge "$1" ]; do
        kill -0 "$survivor" || { cat "$folder/log" && exit 1; }
        sleep 0.05
    done
}
survivor=$(echo "$started" | awk '{ print $(NF - 1) }')
echo "Three processes are running. Process $victim will be killed in its second firing."
wait_for 5 "process $victim "
kill -KILL "$victim"
wait_for 1 'taken over'
wait_for $(($(grep -c 'has item' "$folder/log") + 12)) 'has item'
grep 'has item' "$folder/log"
