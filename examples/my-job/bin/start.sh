#!/bin/sh
# An app's entry point. Its last argument is ElasticJob's sharding context, as JSON;
# the same facts are in the BELFRY_ variables.
echo "shard $BELFRY_SHARD of $BELFRY_SHARD_COUNT ($BELFRY_SHARD_PARAMETER), due at $BELFRY_SCHEDULED_AT, pid $$"
echo "context: $1"
