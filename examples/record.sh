#!/bin/sh
# A command that Belfry does not start, recorded as a run. `belfry` must be on the PATH.
# The single quotes keep variables for the job's own shell.
# shellcheck disable=SC2016 source=examples/api.sh
. "$(dirname -- "$0")/api.sh"

ticket=ticket-$$
# The inner record finds the job's lock taken, and so does not run its command.
belfry record migrate --external-id "$ticket" -- sh -c '
    belfry record migrate -- echo twice 2> /dev/null || echo "a second copy was refused"
    echo "{\"message\": \"3 tables changed\"}" > "$BELFRY_RESULT"'

id=$(api GET "runs?externalId=$ticket" | jq -r '.items[0].id')
api GET "runs/$id" | jq -r '"\(.state): " + (.shards[0].attempts[0] | "exit code \(.exitCode), \(.message)")'
