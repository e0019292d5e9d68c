#!/bin/sh
# A group's job that climbs a ladder of retries, ends as dead letters, and is retried in bulk once it is mended.
# The single quotes keep variables for the job's own shell.
# shellcheck disable=SC2016 source=examples/api.sh
. "$(dirname -- "$0")/api.sh"

api PUT groups/billing '{"cpuCount": 1, "maxConcurrentShards": 2}' > /dev/null
policy='group: "billing", overlap: "allow", retry: {delays: ["100ms", "300ms"], deadline: "1m"}'
put_job charge 'echo "{\"message\": \"the bank is down\"}" > "$BELFRY_RESULT"; exit 75' "$policy"
api POST jobs/charge/runs '[{"parameter": "invoice-1"}, {"parameter": "invoice-2"}]' > /dev/null

id=$(wait_for 'dead-letters?job=charge' '.items[1].id')
api GET "runs/$id" | jq -r '.shards[0].attempts | "gave up after \(length) attempts: \(last.message)"'

put_job charge 'echo "charged $BELFRY_JOB_PARAMETER"' "$policy"
for id in $(api POST dead-letters/retry '{"job": "charge"}' | jq -r '.retried[].id'); do
    api GET "runs/$id/logs?follow=true"
done
