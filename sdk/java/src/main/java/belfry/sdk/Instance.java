package belfry.sdk;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.logging.Level;
import java.util.logging.Logger;

/** This process as an instance of its jobs. It polls for their shards, and starts them. */
final class Instance {
    private static final long RETRY_PAUSE_MILLIS = 250;
    private static final long MAX_WAIT_MILLIS = 25_000;
    private static final long SHORTEST_WAIT_MILLIS = 50;
    private static final long INTERRUPT_GRACE_MILLIS = 5000;
    private static final long LEAVE_TIMEOUT_MILLIS = 3000;
    private static final long REFUSED_REGISTRATION_PAUSE_NANOS = TimeUnit.SECONDS.toNanos(10);

    final String id = Host.newInstanceId();
    final HeldAttempts held = new HeldAttempts();
    final Problems problems = new Problems();

    private final Client client;
    private final long timeoutMillis;
    private final Map<String, LocalJob> jobs = new ConcurrentHashMap<>();
    /** In the order in which they came, since a step of a workflow must come after its upstream jobs. */
    private final Queue<LocalJob> unregistered = new ConcurrentLinkedQueue<>();

    private final Reporter reporter;
    private final ExecutorService listenerThreads = Executors.newCachedThreadPool(Threads.daemons("belfry-listeners"));
    private final Thread poller = new Thread(this::pollUntilLeaving, "belfry-poll");
    private Thread reporterThread;
    private long nextRegistration = System.nanoTime();
    private Client.Call poll;
    private long waitMillis;
    private volatile boolean isStopping;
    private volatile boolean isLeaving;

    Instance(Client client, long timeoutMillis) {
        this.client = client;
        this.timeoutMillis = timeoutMillis;
        this.reporter = new Reporter(client, id, held::remove);
        // As in ElasticJob-Lite, scheduled jobs keep the JVM alive after main has returned.
        poller.setDaemon(false);
    }

    /** A scheduler's refusal is thrown. If none answers, the job is registered when one does. */
    void add(LocalJob job) {
        requireFreeName(job.name);
        // Once one job waits for an absent scheduler, the others line up behind it.
        if (!problems.has(Problems.CONNECTION) && unregistered.isEmpty()) {
            try {
                job.registration.ensure();
            } catch (BelfryException error) {
                if (!error.isTemporary() || error.isWrongUrl) {
                    throw error;
                }
                problems.set(Problems.CONNECTION, error.getMessage());
            }
        }
        synchronized (this) {
            requireFreeName(job.name);
            job.isActive = true;
            job.setReplacement(null);
            LocalJob replaced = jobs.put(job.name, job);
            if (replaced != null) {
                replaced.setReplacement(job);
            }
            if (!job.registration.isDone()) {
                unregistered.add(job);
            }
            if (reporterThread == null) {
                reporterThread = Threads.startDaemon("belfry-report", reporter);
                poller.start();
            }
            pollAgain();
        }
    }

    void remove(LocalJob job) {
        job.isActive = false;
        if (jobs.get(job.name) == job) {
            problems.forget(job.name);
        }
        pollAgain();
    }

    /** Takes no more shards, lets those that it holds finish, and leaves. */
    void stop(long shutdownTimeoutMillis) {
        synchronized (this) {
            isStopping = true;
            if (reporterThread == null) {
                return;
            }
            pollAgain();
        }
        int abandoned = held.close(shutdownTimeoutMillis);
        if (abandoned > 0) {
            warnWhileExiting(abandoned + " attempts were not finished and reported within the shutdown timeout");
        }
        // While a shard's code still runs, leaving would let another instance run it at the same time.
        boolean mayLeave = held.awaitReturned(INTERRUPT_GRACE_MILLIS);
        isLeaving = true;
        pollAgain();
        reporterThread.interrupt();
        jobs.values().forEach(LocalJob::shutDownPool);
        listenerThreads.shutdown();
        try {
            poller.join(LEAVE_TIMEOUT_MILLIS);
            if (mayLeave) {
                if (abandoned > 0) {
                    listWhatHasBegun();
                }
                client.call("DELETE", "/instances/%s", id)
                        .timeout(LEAVE_TIMEOUT_MILLIS)
                        .send();
            }
        } catch (InterruptedException impatient) {
            Thread.currentThread().interrupt();
        } catch (BelfryException error) {
            Belfry.LOG.fine("Could not leave, so the scheduler will wait for the timeout: " + error.getMessage());
        }
    }

    /** When the JVM exits, java.util.logging removes all its handlers in a shutdown hook of its own. */
    private static void warnWhileExiting(String message) {
        Logger logger = Belfry.LOG;
        while (logger != null && logger.getHandlers().length == 0) {
            logger = logger.getParent();
        }
        if (logger == null) {
            System.err.println("WARNING belfry: " + message);
        } else {
            Belfry.LOG.warning(message);
        }
    }

    /** The attempts that the last poll does not list run elsewhere at no cost, also without failover. */
    private void listWhatHasBegun() {
        Map<String, Object> request = held.describe();
        request.putAll(Json.object("host", Host.name(), "timeout", timeoutMillis + "ms", "stopping", true));
        client.call("POST", "/instances/%s/poll", id)
                .timeout(LEAVE_TIMEOUT_MILLIS)
                .send(request);
    }

    private synchronized void requireFreeName(String name) {
        if (isStopping) {
            throw new IllegalStateException("cannot add job '" + name + "', since Belfry is closed");
        }
        if (jobs.containsKey(name) && jobs.get(name).isActive) {
            throw new IllegalArgumentException("the application has two jobs named '" + name + "'");
        }
    }

    /** Ends the waiting poll, which is out of date. An abort can come too early, so the next waits are short. */
    private synchronized void pollAgain() {
        waitMillis = 0;
        if (poll != null) {
            poll.abort();
        }
    }

    private void pollUntilLeaving() {
        while (!isLeaving) {
            try {
                registerTheRest();
                pollOnce();
                problems.clear(Problems.CONNECTION);
            } catch (CancellationException outOfDate) {
                continue;
            } catch (BelfryException error) {
                problems.set(Problems.CONNECTION, error.getMessage());
                pause();
            } catch (RuntimeException | Error error) {
                // Without this thread the application would run no job again, as after one OutOfMemoryError.
                Belfry.LOG.log(Level.SEVERE, "A poll of the scheduler failed", error);
                pause();
            }
        }
    }

    private void pause() {
        synchronized (this) {
            waitMillis = 0;
        }
        try {
            Thread.sleep(RETRY_PAUSE_MILLIS);
        } catch (InterruptedException ignored) {
            // Only stop() ends this thread, since the attempts that are held need its polls.
            return;
        }
    }

    private void registerTheRest() {
        if (isStopping || System.nanoTime() - nextRegistration < 0) {
            return;
        }
        for (LocalJob job : unregistered) {
            try {
                if (job.isActive) {
                    job.registration.ensure();
                }
                unregistered.remove(job);
            } catch (BelfryException error) {
                if (error.isTemporary()) {
                    // The poll that follows keeps the other jobs going, and reports the outage.
                    return;
                }
                problems.set(job.name, error.getMessage());
                nextRegistration = System.nanoTime() + REFUSED_REGISTRATION_PAUSE_NANOS;
            }
        }
    }

    private void pollOnce() {
        Map<String, Object> request = held.describe();
        List<String> names = new ArrayList<>();
        Client.Call call = client.call("POST", "/instances/%s/poll", id);
        synchronized (this) {
            if (isLeaving) {
                return;
            }
            List<Object> offered = new ArrayList<>();
            for (LocalJob job : jobs.values()) {
                if (job.isActive && job.registration.isDone()) {
                    names.add(job.name);
                    offered.add(Json.object("jobName", job.name, "maxShards", job.maxShards()));
                }
            }
            request.putAll(Json.object("host", Host.name(), "jobs", offered, "stopping", isStopping));
            request.putAll(Json.object("timeout", timeoutMillis + "ms", "wait", waitMillis + "ms"));
            // A scheduler that hangs is given up while there is still time to reach another.
            poll = call.timeout(waitMillis + Math.max(1000, timeoutMillis / 3));
            long longest = Math.min(MAX_WAIT_MILLIS, timeoutMillis / 3);
            waitMillis = Math.min(longest, Math.max(SHORTEST_WAIT_MILLIS, 2 * waitMillis));
        }
        Map<String, Object> reply = call.send(request);
        List<String> lost = Json.list(reply, "lost");
        held.cancel(Json.list(reply, "cancel"));
        held.cancel(lost);
        lost.forEach(held::remove);
        start(Json.list(reply, "attempts"));
        noteRefusals(names, Json.list(reply, "refused"));
    }

    private void start(List<Map<String, Object>> orders) {
        if (orders.isEmpty()) {
            return;
        }
        LogCapture.install();
        Map<String, List<Attempt>> byRun = new LinkedHashMap<>();
        for (Map<String, Object> order : orders) {
            Attempt attempt = new Attempt(order);
            LocalJob job = jobs.get(attempt.context.getJobName());
            attempt.context.isOnInstance = true;
            attempt.context.isStopping = () -> isStopping || !job.isActive;
            attempt.context.onLog = attempt.log::add;
            attempt.context.onProgress = (percent, text) -> reporter.addProgress(attempt.id, percent, text);
            if (held.add(attempt)) {
                byRun.computeIfAbsent(attempt.context.getRunId(), run -> new ArrayList<>())
                        .add(attempt);
            }
        }
        for (List<Attempt> attempts : byRun.values()) {
            LocalJob job = jobs.get(attempts.get(0).context.getJobName());
            new Firing(job, attempts, client, this::report).start(listenerThreads);
        }
    }

    private void report(Attempt attempt) {
        if (held.finish(attempt)) {
            reporter.addResult(attempt);
        }
    }

    /** A job that was deleted is not registered again, since whoever deleted it expects it to stay away. */
    private void noteRefusals(List<String> names, List<Map<String, Object>> refusals) {
        Map<String, String> messages = new HashMap<>();
        refusals.forEach(refusal -> messages.put(Json.text(refusal, "jobName"), Json.text(refusal, "message")));
        for (String name : names) {
            if (messages.containsKey(name) && jobs.get(name).isActive) {
                problems.set(name, "job '" + name + "' is refused: " + messages.get(name));
            } else {
                problems.clear(name);
            }
        }
    }
}
