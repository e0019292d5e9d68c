package belfry.sdk;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.concurrent.CancellationException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Semaphore;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.logging.Level;

/** A job as this application runs it: its code, threads, listeners and error handler. */
final class LocalJob {
    private static final int MAX_HELD_SHARDS = 1000;

    final String name;
    final Registration registration;
    final List<ElasticJobListener> listeners = new ArrayList<>();
    final boolean isOwnPool;
    final boolean failsWithListener;
    /** False once it is shut down. It stays known, because a poll that is under way may still bring shards. */
    volatile boolean isActive = true;

    private final Belfry belfry;
    private final ElasticJob code;
    private final int threads;
    /** A shard that runs on its listeners' thread counts against the limit of threads too. */
    private final Semaphore places;

    /** It takes the place of the failure, such as "run ID", and the error. */
    private final BiConsumer<String, Throwable> errorHandler;

    private final Supplier<ExecutorService> newPool;
    /** Null once a replacement has ended it. The job gets another if it is scheduled again. */
    private volatile ExecutorService pool;

    private boolean isReplaced;
    private int unreportedAttempts;

    private LocalJob(Belfry belfry, Object job, JobConfiguration configuration) {
        this.belfry = belfry;
        name = configuration.jobName;
        registration = new Registration(belfry, configuration);
        code = job instanceof String ? ofType((String) job, configuration) : ElasticJobAdapters.job(job);
        configuration.listenerTypes.forEach(type -> listeners.add(belfry.listener(type)));
        listeners.sort(Comparator.comparingInt(ElasticJobListener::order));
        errorHandler = errorHandler(configuration);
        failsWithListener = "THROW".equals(configuration.errorHandlerType);
        String type = configuration.executorType == null ? "CPU" : configuration.executorType;
        int usualThreads =
                type.equals("SINGLE_THREAD") ? 1 : 2 * Runtime.getRuntime().availableProcessors();
        threads = configuration.threads > 0 ? configuration.threads : usualThreads;
        isOwnPool = configuration.threads == 0 && !type.equals("CPU") && !type.equals("SINGLE_THREAD");
        newPool = () -> isOwnPool ? Extensions.threadPool(type, name) : Threads.pool("belfry-" + name, threads);
        pool = newPool.get();
        places = new Semaphore(isOwnPool ? Integer.MAX_VALUE : threads, true);
        configuration.settingsWithNoEffect.forEach(belfry::warnOfNoEffect);
    }

    /** The job is an object, or the name of a type. */
    static LocalJob of(Belfry belfry, Object job, JobConfiguration configuration) {
        try {
            return new LocalJob(belfry, job, configuration);
        } catch (IllegalArgumentException error) {
            throw new IllegalArgumentException("job '" + configuration.jobName + "': " + error.getMessage(), error);
        }
    }

    /** Its own shards may wait here for a thread, but a queue's runs must stay free for the other instances. */
    int maxShards() {
        return registration.isQueue() ? Math.min(threads, MAX_HELD_SHARDS) : MAX_HELD_SHARDS;
    }

    synchronized ExecutorService pool() {
        if (pool == null) {
            pool = newPool.get();
        }
        return pool;
    }

    /** The job that now has its name, or null. An application's handler may give both the same pool, which stays. */
    synchronized void setReplacement(LocalJob replacement) {
        isReplaced = replacement != null && replacement.pool != pool;
        countAttempts(0);
    }

    /** A replaced job keeps its pool until its attempts have ended, since some may not have been submitted yet. */
    synchronized void countAttempts(int change) {
        unreportedAttempts += change;
        if (isReplaced && unreportedAttempts == 0) {
            shutDownPool();
            pool = null;
        }
    }

    synchronized void shutDownPool() {
        if (pool != null) {
            pool.shutdown();
        }
    }

    /** Runs the attempt on this thread, unless it was cancelled or failed while it waited. */
    void run(Attempt attempt) {
        places.acquireUninterruptibly();
        try {
            runInPlace(attempt);
        } finally {
            places.release();
        }
    }

    private void runInPlace(Attempt attempt) {
        if (!attempt.begin()) {
            attempt.fail(new CancellationException("it was cancelled before it began"));
        }
        if (attempt.failure() != null) {
            return;
        }
        long began = System.nanoTime();
        attempt.log.bind();
        attempt.run(() -> Jobs.run(code, attempt.context));
        Duration duration = Duration.ofNanos(System.nanoTime() - began);
        if (attempt.failure() != null && !attempt.context.isCancelled()) {
            handle(
                    "shard " + attempt.context.getShardingItem() + " of run " + attempt.context.getRunId(),
                    attempt.failure());
        }
        ShardLog.unbind();
        belfry.attemptEnded(attempt.context, duration, attempt.failure());
    }

    void handle(String place, Throwable error) {
        try {
            errorHandler.accept(place, error);
        } catch (Throwable own) {
            Belfry.LOG.log(Level.SEVERE, "The error handler of job '" + name + "' failed", own);
        }
    }

    private BiConsumer<String, Throwable> errorHandler(JobConfiguration configuration) {
        String type = configuration.errorHandlerType;
        if ("IGNORE".equals(type)) {
            return (place, error) -> {};
        }
        if (type == null || Definition.SCHEDULERS_HANDLERS.contains(type)) {
            return (place, error) -> Belfry.LOG.log(Level.SEVERE, "Job '" + name + "' failed in " + place, error);
        }
        Consumer<Throwable> own = Extensions.errorHandler(type, name, configuration.props);
        return (place, error) -> own.accept(error);
    }

    private static ElasticJob ofType(String type, JobConfiguration configuration) {
        switch (type.trim()) {
            case "SCRIPT":
                return new ScriptJob(configuration.props);
            case "HTTP":
                return new HttpJob(configuration.props);
            default:
                throw new IllegalArgumentException("the type '" + type + "' is neither SCRIPT nor HTTP");
        }
    }
}
