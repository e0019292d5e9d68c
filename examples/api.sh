# shellcheck shell=sh
# What the examples share. They need curl, jq and a running scheduler, and honour BELFRY_URL and BELFRY_TOKEN.
set -eu
: "${BELFRY_URL:=http://127.0.0.1:8899}"
: "${BELFRY_TOKEN:=$(curl -fsS "$BELFRY_URL/api/login" -d '{"username": "root", "password": "pwd"}' | jq -r .accessToken)}"
export BELFRY_URL BELFRY_TOKEN

# Takes a method, a path below /api/v1 and perhaps a body.
api() {
    curl -sS --fail-with-body -X "$1" -H "Authorization: Bearer $BELFRY_TOKEN" "$BELFRY_URL/api/v1/$2" ${3:+-d "$3"}
}

# Takes a name, a shell command and perhaps more fields.
put_job() {
    api PUT "jobs/$1" "$(jq -n --arg command "$2" "{command: \$command, ${3:-}}")" > /dev/null
}

# Takes a path and a jq filter, and prints the filter's value once it has one.
wait_for() {
    until api GET "$1" | jq -er "$2 // empty" 2> /dev/null; do sleep 0.1; done
}
