#!/bin/bash
# A worker that does what each attempt's parameter says.
exec 3<> "/dev/tcp/${BELFRY_SOCKET/://}"
say() { echo "$1" >&3; }
say "{\"type\": \"hello\", \"version\": 2, \"key\": \"$BELFRY_SOCKET_KEY\"}"
(while sleep 0.1 && say '{"type": "heartbeat"}'; do :; done) &
heart=$!
while read -r order <&3; do
    [[ $order =~ \"type\":\"attempt\",\"id\":\"([0-9a-f]+)\".*\"jobParameter\":\"([a-z]*)\" ]] || continue
    id=${BASH_REMATCH[1]}
    echo "attempt in $$"
    case ${BASH_REMATCH[2]} in
        die) exit 9 ;;
        hang) kill "$heart" && sleep 600 ;;
        deaf) sleep 600 ;;
        babble) say 'not JSON' && sleep 600 ;;
        swell) head -c 200M /dev/zero | tail ;;
        work) (head -c 60M /dev/zero && ulimit -t 1 && while :; do :; done) 2> /dev/null | tail > /dev/null ;;
        flawed) say "{\"type\": \"result\", \"id\": \"$id\", \"status\": \"succeeded\", \"message\": 5}" && continue ;;
        leak) say "{\"type\": \"result\", \"id\": \"$id\", \"status\": \"failed\", \"message\": \"$DB_PASS\"}" && continue ;;
        echo) echo "$order" ;;
    esac
    say '{"type": "fromALaterVersion"}'
    say "{\"type\": \"result\", \"id\": \"$id\", \"status\": \"succeeded\", \"output\": $$}"
done
