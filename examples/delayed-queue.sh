#!/bin/sh
# A delayed queue with an outside consumer: two reminders for one order, of which the first to succeed
# closes the other.
# shellcheck source=examples/api.sh
. "$(dirname -- "$0")/api.sh"

api PUT jobs/reminders '{"pull": true, "closeAlternatives": true}' > /dev/null
order=order-$$
api POST jobs/reminders/runs "$(jq -n --arg order "$order" '
    [{parameter: "mail", delay: "300ms"}, {parameter: "letter", delay: "7d"}]
    | map(. + {tenant: "shop", correlationId: $order, idempotencyKey: "\($order) \(.parameter)"})')" > /dev/null

# The consumer. Its first try fails, and names the time of the next.
for report in '{"retryDelay": "200ms", "message": "the mail server is busy"}' '{"status": "succeeded"}'; do
    lease=$(api POST jobs/reminders/leases '{"tenant": "shop", "wait": "20s", "duration": "30s"}' | jq '.items[0]')
    echo "$lease" | jq -r '"leased \(.parameter), attempt \(.attempt)"'
    api POST "leases/$(echo "$lease" | jq -r .id)/finish?brief=true" "$report" > /dev/null
done

api GET "runs?correlationId=$order" | jq -r '.items | reverse[] | "\(.parameter): \(.state)"'
