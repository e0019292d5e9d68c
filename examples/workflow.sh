#!/bin/sh
# A workflow with a fan-in, whose failed step is mended and retried.
# The single quotes keep variables for the job's own shell.
# shellcheck disable=SC2016 source=examples/api.sh
. "$(dirname -- "$0")/api.sh"

put_job orders 'echo "{\"output\": 40}" > "$BELFRY_RESULT"'
put_job returns 'exit 1' 'after: ["orders"]'
put_job report 'jq -r "map(.shards[0].output) | \"kept \(.[0] - .[1])\"" "$BELFRY_INPUTS"' 'after: ["orders", "returns"]'

time=$(api POST jobs/orders/runs | jq -r .scheduledAt)
runs="runs?from=$time&to=$time"
wait_for "$runs&job=report" '.items[0] // empty | "\(.state): \(.reason.message)"'

put_job returns 'echo "{\"output\": 3}" > "$BELFRY_RESULT"' 'after: ["orders"]'
api POST "runs/$(wait_for "$runs&job=returns" '.items[0].id')/retry" > /dev/null
api GET "runs/$(wait_for "$runs&job=report&state=succeeded" '.items[0].id')/logs"
