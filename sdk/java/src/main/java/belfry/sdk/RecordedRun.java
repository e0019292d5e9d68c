package belfry.sdk;

import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;

/**
 * Records work that Belfry did not start as a run, as {@code belfry record} does. The job's {@code maxConcurrentRuns}
 * is a lock, which is free again within the instance timeout if the process is killed.
 */
public final class RecordedRun {
    private static final long REPORT_TIMEOUT_SECONDS = 60;
    private static final long RETRY_PAUSE_MILLIS = 250;
    private static final long MAX_EXTEND_PAUSE_MILLIS = 2000;
    private static final int MAX_ARGUMENTS = 400;
    private static final int MAX_ARGUMENT_CHARACTERS = 600;

    private final Client client;
    private final String leaseId;
    private final String runId;
    private final Thread owner = Thread.currentThread();
    private final ShardLog log = new ShardLog();
    private final CountDownLatch ended = new CountDownLatch(1);

    private RecordedRun(Client client, Map<String, Object> lease) {
        this.client = client;
        this.leaseId = Json.text(lease, "id");
        this.runId = Json.text(Json.map(lease, "run"), "id");
    }

    /**
     * Begins a run, and makes the job if there is none. The calling thread's log lines go to the run, and the thread is
     * interrupted if the run is cancelled or its lock is lost. Both ids may be null.
     *
     * @throws BelfryException if the job is already running, or no scheduler answers
     */
    public static RecordedRun begin(
            Belfry belfry, String jobName, List<String> arguments, String externalId, String parentId) {
        Map<String, Object> request = Json.object("externalId", externalId, "parentId", parentId);
        request.put("consumer", belfry.getInstanceId());
        request.put("duration", belfry.instanceTimeoutMillis + "ms");
        request.put(
                "arguments",
                arguments.stream()
                        .limit(MAX_ARGUMENTS)
                        .map(word -> word.substring(0, Math.min(word.length(), MAX_ARGUMENT_CHARACTERS)))
                        .collect(Collectors.toList()));
        request.values().removeIf(Objects::isNull);
        RecordedRun run;
        try {
            if (belfry.group != null) {
                new Registration(belfry, JobConfiguration.newBuilder(jobName, 1).build()).ensure();
            }
            run = new RecordedRun(
                    belfry.client,
                    belfry.client.call("POST", "/jobs/%s/records", jobName).send(request));
        } catch (BelfryException error) {
            throw error.within("cannot begin a run of job '" + jobName + "'");
        }
        LogCapture.install();
        run.log.bind();
        Threads.startDaemon("belfry-lease", () -> run.holdLease(belfry.instanceTimeoutMillis));
        return run;
    }

    public String getRunId() {
        return runId;
    }

    /**
     * Ends the run, which succeeds if the exit code is 0. The error may be null. Only the first call counts. If no
     * scheduler answers for a minute, it logs that and returns.
     */
    public synchronized void finish(int exitCode, Throwable error) {
        if (ended.getCount() == 0) {
            return;
        }
        ended.countDown();
        if (ShardLog.ofThread() == log) {
            ShardLog.unbind();
        }
        Map<String, Object> result = Json.object("exitCode", exitCode, "log", log.text());
        if (error != null) {
            result.putAll(Json.object("message", Attempt.textOf(error), "error", Attempt.traceOf(error)));
        }
        // The interrupt of a cancel must not cut the report short.
        boolean wasInterrupted = Thread.interrupted();
        try {
            report(Attempt.withinLimits(result));
        } catch (BelfryException | InterruptedException failure) {
            wasInterrupted |= failure instanceof InterruptedException;
            Belfry.LOG.warning("The result of run " + runId + " was not recorded: " + failure.getMessage());
        }
        if (wasInterrupted) {
            Thread.currentThread().interrupt();
        }
    }

    private void report(Map<String, Object> result) throws InterruptedException {
        long began = System.nanoTime();
        while (true) {
            try {
                client.call("POST", "/leases/%s/finish?brief=true", leaseId).send(result);
                return;
            } catch (BelfryException error) {
                if (!error.isTemporary()
                        || System.nanoTime() - began > TimeUnit.SECONDS.toNanos(REPORT_TIMEOUT_SECONDS)) {
                    throw error;
                }
                Thread.sleep(RETRY_PAUSE_MILLIS);
            }
        }
    }

    /** It goes on after a cancel, so that the lock is held until the work has really ended. */
    private void holdLease(long durationMillis) {
        boolean hasInterrupted = false;
        try {
            while (!ended.await(Math.min(MAX_EXTEND_PAUSE_MILLIS, durationMillis / 5), TimeUnit.MILLISECONDS)) {
                String reason = extend(durationMillis);
                if (reason != null && !hasInterrupted) {
                    hasInterrupted = true;
                    interruptOwner(reason);
                }
            }
        } catch (InterruptedException stop) {
            Thread.currentThread().interrupt();
        }
    }

    /** Gives the reason why the work must stop, or null. */
    private String extend(long durationMillis) {
        try {
            Client.Call call = client.call("POST", "/leases/%s/extend", leaseId).timeout(durationMillis / 3);
            return Boolean.TRUE.equals(call.send(Collections.emptyMap()).get("stop")) ? "it was cancelled" : null;
        } catch (BelfryException error) {
            return error.isTemporary() ? null : error.getMessage();
        }
    }

    private synchronized void interruptOwner(String reason) {
        if (ended.getCount() > 0) {
            Belfry.LOG.warning("Interrupting run " + runId + ": " + reason);
            owner.interrupt();
        }
    }
}
