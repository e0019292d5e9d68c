package belfry.sdk;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;

/**
 * A job that runs when the application asks for it. Making this registers the job, and begins to take its shards.
 *
 * <p>Each {@code execute} returns the run's id once the scheduler has stored the run, which any instance may then take.
 * It throws a {@link BelfryException} if that is refused, or if no scheduler answers.
 */
public final class OneOffJobBootstrap {
    private static final List<String> UNFINISHED = Arrays.asList("pending", "running", "blocked");
    private static final int MAX_CONFLICTS = 10;

    private final Belfry belfry;
    private final LocalJob job;
    private boolean mayStart = true;

    /** The job is a {@link SimpleJob} or a {@link DataflowJob}, or implements ElasticJob 3's interface of that name. */
    public OneOffJobBootstrap(Belfry belfry, Object job, JobConfiguration configuration) {
        this(belfry, localJob(belfry, job, configuration));
        start();
    }

    private OneOffJobBootstrap(Belfry belfry, LocalJob job) {
        this.belfry = belfry;
        this.job = job;
    }

    private static LocalJob localJob(Belfry belfry, Object job, JobConfiguration configuration) {
        if (configuration.cron != null) {
            throw new IllegalArgumentException(
                    "job '" + configuration.jobName + "' has a cron expression, so it needs a ScheduleJobBootstrap");
        }
        return LocalJob.of(belfry, job, configuration);
    }

    /** The type is {@code SCRIPT} or {@code HTTP}. */
    public OneOffJobBootstrap(Belfry belfry, String jobType, JobConfiguration configuration) {
        this(belfry, (Object) jobType, configuration);
    }

    /** For a job whose class has ElasticJob's {@code @ElasticJobConfiguration}. */
    public OneOffJobBootstrap(Belfry belfry, Object job) {
        this(belfry, job, AnnotatedConfiguration.of(job));
    }

    /**
     * Makes one that can submit runs at once, but takes no shards until {@link #start}, for an application that is
     * still starting. The configuration is null for a job whose class has {@code @ElasticJobConfiguration}.
     */
    public static OneOffJobBootstrap deferred(Belfry belfry, Object job, JobConfiguration configuration) {
        return new OneOffJobBootstrap(
                belfry, localJob(belfry, job, configuration == null ? AnnotatedConfiguration.of(job) : configuration));
    }

    /** Registers a {@link #deferred} job and begins to take its shards, unless it has been started or shut down. */
    public synchronized void start() {
        if (mayStart) {
            belfry.instance().add(job);
            mayStart = false;
        }
    }

    /** Submits a run. */
    public String execute() {
        return execute(null);
    }

    /** Submits a run whose parameter replaces the job's. */
    public String execute(String parameter) {
        // The key makes it safe to send the call to a second scheduler.
        return Json.text(submit(parameter, UUID.randomUUID().toString(), null), "id");
    }

    /**
     * Submits a run, unless one with this key is unfinished, whose id it then returns. The key has up to 200 bytes, and
     * becomes the run's {@code externalId}.
     */
    public String executeUnlessUnfinished(String parameter, String key) {
        Objects.requireNonNull(key, "key");
        Map<String, Object> latest = latestRun(key);
        int conflicts = 0;
        while (latest == null || !UNFINISHED.contains(latest.get("state"))) {
            // Callers that saw the same last run send the same idempotency key, and so make one run between them.
            String idempotencyKey = latest == null ? key : key + " after " + latest.get("id");
            try {
                latest = submit(parameter, idempotencyKey, key);
            } catch (BelfryException error) {
                // Another caller was first, with another parameter.
                conflicts++;
                if (error.getStatus() != 409 || conflicts == MAX_CONFLICTS) {
                    throw error;
                }
                latest = latestRun(key);
            }
        }
        return Json.text(latest, "id");
    }

    /** Takes no more of the job's shards. Those that it has go on, and the job stays with the other instances. */
    public synchronized void shutdown() {
        mayStart = false;
        belfry.instance().remove(job);
    }

    private Map<String, Object> latestRun(String key) {
        List<Map<String, Object>> runs = Json.list(
                belfry.client
                        .call("GET", "/runs?job=%s&externalId=%s&limit=1", job.name, key)
                        .send(),
                "items");
        return runs.isEmpty() ? null : runs.get(0);
    }

    private Map<String, Object> submit(String parameter, String idempotencyKey, String externalId) {
        job.registration.ensure();
        Map<String, Object> submission =
                Json.object("parameter", parameter, "idempotencyKey", idempotencyKey, "externalId", externalId);
        submission.values().removeIf(Objects::isNull);
        try {
            return belfry.client.call("POST", "/jobs/%s/runs", job.name).send(submission);
        } catch (BelfryException error) {
            throw error.within("cannot submit a run of job '" + job.name + "'");
        }
    }
}
