package belfry.sdk;

import java.time.Instant;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Set;

/** Stores a job's definition in the scheduler, once in the life of the application. */
final class Registration {
    /** Instances that start together write the same job at the same time. */
    private static final int MAX_CONFLICTS = 20;

    private final Client client;
    private final JobConfiguration configuration;
    private final Definition definition;
    private final Instant startAt;
    private volatile Map<String, Object> stored;

    Registration(Belfry belfry, JobConfiguration configuration) {
        this.client = belfry.client;
        this.configuration = configuration;
        this.startAt = belfry.startAt;
        this.definition = new Definition(configuration, belfry.group, belfry.startAt);
    }

    boolean isDone() {
        return stored != null;
    }

    /** Whether any instance takes the next run, in place of each having its own shards. */
    boolean isQueue() {
        return stored.get("cron") == null
                && stored.get("every") == null
                && !Boolean.TRUE.equals(stored.get("broadcast"))
                && Json.number(stored, "shardingTotalCount") <= 1;
    }

    synchronized void ensure() {
        for (int conflicts = 0; stored == null; conflicts++) {
            try {
                stored = register();
            } catch (BelfryException error) {
                if (error.getStatus() != 412 || conflicts == MAX_CONFLICTS) {
                    throw error.isTemporary()
                            ? error
                            : error.within("cannot register job '" + configuration.jobName + "'");
                }
            }
        }
    }

    private Map<String, Object> register() {
        Map<String, Object> existing = find();
        Client.Call put = client.call("PUT", "/jobs/%s", configuration.jobName);
        if (existing == null) {
            return put.header("If-None-Match", "*").send(definition.ofNewJob());
        }
        if (!Boolean.TRUE.equals(existing.get("pull"))) {
            throw new BelfryException(409, "a job of that name runs on agents; rename one of the two", null);
        }
        Map<String, Object> job = configuration.overwrite ? definition.over(existing) : new LinkedHashMap<>(existing);
        boolean movesStart = needsStartAt(job);
        if (movesStart) {
            job.put("startAt", startAt.toString());
        }
        if (configuration.overwrite || movesStart) {
            job = put.header("If-Match", "\"" + Json.number(existing, "revision") + "\"")
                    .send(job);
        }
        if (movesStart) {
            Belfry.LOG.info("Job '" + configuration.jobName + "' was already stored, and its startAt is now " + startAt
                    + ", from belfry.start-at");
        }
        if (!configuration.overwrite) {
            warnOfDifferences(existing);
        }
        return job;
    }

    /** A job that a trial start has stored would otherwise run beside ElasticJob-Lite until the move. */
    private boolean needsStartAt(Map<String, Object> job) {
        return startAt != null
                && startAt.isAfter(Instant.now())
                && (job.get("cron") != null || job.get("every") != null)
                && !startAt.toString().equals(job.get("startAt"));
    }

    private void warnOfDifferences(Map<String, Object> existing) {
        Set<String> fields = definition.differencesFrom(existing);
        if (!fields.isEmpty()) {
            Belfry.LOG.warning("Job '" + configuration.jobName + "' is stored with other values of "
                    + String.join(", ", fields) + ", which stay in force; set overwrite to replace them");
        }
    }

    private Map<String, Object> find() {
        try {
            return client.call("GET", "/jobs/%s", configuration.jobName).send();
        } catch (BelfryException error) {
            if (error.getStatus() == 404) {
                return null;
            }
            throw error;
        }
    }
}
