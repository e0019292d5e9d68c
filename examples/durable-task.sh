#!/bin/sh
# A durable task: it spawns children, adds up their outputs, and sleeps, with no process in between.
# The single quotes keep variables for the job's own shell.
# shellcheck disable=SC2016 source=examples/api.sh
. "$(dirname -- "$0")/api.sh"

put_job square 'jq -n "{output: ($BELFRY_JOB_PARAMETER | . * .)}" > "$BELFRY_RESULT"' 'overlap: "allow"'
put_job sum-of-squares '
    jq --slurpfile children "$BELFRY_INPUTS" "
        if .step == 0 then {state: {step: 1}, spawn: [.numbers[] | {job: \"square\", parameter: tostring}]}
        elif .step == 1 then {state: {step: 2, sum: ([\$children[0][].shards[0].output] | add)}, sleep: \"200ms\"}
        else {output: .sum} end" "$BELFRY_STATE" > "$BELFRY_RESULT"'

id=$(api POST jobs/sum-of-squares/runs '{"state": {"step": 0, "numbers": [1, 2, 3]}}' | jq -r .id)
wait_for "runs/$id" 'select(.endedAt) | .shards[0] | "\(.state) with \(.output) after \(.attempts | length) steps"'
