package belfry.sdk;

import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;

/** The attempts of one run that came in one poll. It runs them between the calls of the job's listeners. */
final class Firing {
    private final LocalJob job;
    private final List<Attempt> attempts;
    private final Consumer<Attempt> report;
    private final RunBarrier barrier;

    Firing(LocalJob job, List<Attempt> attempts, Client client, Consumer<Attempt> report) {
        attempts.sort(Comparator.comparingInt(attempt -> attempt.context.getShardingItem()));
        this.job = job;
        this.attempts = attempts;
        this.report = attempt -> {
            report.accept(attempt);
            job.countAttempts(-1);
        };
        this.barrier = new RunBarrier(client, attempts.get(0).context);
    }

    /**
     * Listeners get a thread outside the job's pool, since they wait for shards that need that pool. The application's
     * own pool is called from such a thread too, since it may block its caller or run the shard there.
     */
    void start(Executor listenerThreads) {
        job.countAttempts(attempts.size());
        if (!job.listeners.isEmpty()) {
            executeOrFail(listenerThreads, this::runWithListeners, attempts, report);
        } else if (job.isOwnPool) {
            executeOrFail(listenerThreads, this::submitAll, attempts, report);
        } else {
            submitAll();
        }
    }

    private void submitAll() {
        attempts.forEach(attempt -> submit(attempt, report));
    }

    private void submit(Attempt attempt, Consumer<Attempt> then) {
        Runnable work = () -> {
            try {
                job.run(attempt);
            } finally {
                then.accept(attempt);
            }
        };
        executeOrFail(task -> job.pool().execute(task), work, Collections.singletonList(attempt), then);
    }

    /** Fails the attempts if the work gets no thread, as when the JVM can start no more. */
    private static void executeOrFail(Executor threads, Runnable work, List<Attempt> affected, Consumer<Attempt> then) {
        // A pool that throws may still have queued the work, or have run it on this thread.
        AtomicBoolean isTaken = new AtomicBoolean();
        try {
            threads.execute(() -> {
                if (!isTaken.getAndSet(true)) {
                    work.run();
                }
            });
        } catch (Throwable error) {
            if (!isTaken.getAndSet(true)) {
                affected.forEach(attempt -> attempt.fail(error));
                affected.forEach(then);
            }
        }
    }

    private void runWithListeners() {
        ShardingContexts contexts = contexts();
        attempts.get(0).log.bind();
        callBefore(contexts);
        Attempt unreported = runShards();
        unreported.log.bind();
        callAfter(contexts, unreported);
        ShardLog.unbind();
        report.accept(unreported);
    }

    private void callBefore(ShardingContexts contexts) {
        long onceTimeout = 0;
        for (ElasticJobListener listener : job.listeners) {
            onceTimeout = Math.max(onceTimeout, isOnce(listener) ? once(listener).startedTimeoutMillis : 0);
        }
        long timeout = onceTimeout;
        if (timeout > 0) {
            guard(attempts, () -> barrier.join(timeout));
        }
        for (ElasticJobListener listener : job.listeners) {
            if (!isOnce(listener) || barrier.opensRun()) {
                guard(attempts, () -> listener.beforeJobExecuted(contexts));
            }
        }
        if (timeout > 0) {
            guard(attempts, () -> barrier.passStart(timeout));
        }
    }

    /** One result is kept back and returned, so that the run does not end before its listeners have. */
    private Attempt runShards() {
        Attempt first = attempts.get(0);
        if (attempts.size() == 1) {
            // As in ElasticJob, a single shard runs on the listeners' thread, and sees their thread-local values.
            job.run(first);
            return first;
        }
        AtomicInteger running = new AtomicInteger(attempts.size());
        CompletableFuture<Attempt> unreported = new CompletableFuture<>();
        boolean keepsFirst = barrier.closesRun();
        for (Attempt attempt : attempts) {
            submit(attempt, ended -> {
                boolean isLast = running.decrementAndGet() == 0;
                if (keepsFirst ? ended != first : !isLast) {
                    report.accept(ended);
                }
                if (isLast) {
                    unreported.complete(keepsFirst ? first : ended);
                }
            });
        }
        return unreported.join();
    }

    private void callAfter(ShardingContexts contexts, Attempt unreported) {
        for (ElasticJobListener listener : job.listeners) {
            if (!isOnce(listener) || barrier.closesRun()) {
                guard(Collections.singletonList(unreported), () -> {
                    if (isOnce(listener)) {
                        barrier.awaitOtherShards(once(listener).completedTimeoutMillis);
                    }
                    listener.afterJobExecuted(contexts);
                });
            }
        }
    }

    /** As in ElasticJob, a listener's error goes to the error handler, and only {@code THROW} lets it stop shards. */
    private void guard(List<Attempt> affected, Attempt.Work work) {
        try {
            work.run();
        } catch (Throwable error) {
            if (job.failsWithListener) {
                affected.forEach(attempt -> attempt.fail(error));
            }
            if (!affected.get(0).context.isCancelled()) {
                job.handle("a listener of run " + affected.get(0).context.getRunId(), error);
            }
        }
    }

    private ShardingContexts contexts() {
        Map<Integer, String> parameters = new TreeMap<>();
        for (Attempt attempt : attempts) {
            parameters.put(attempt.context.getShardingItem(), attempt.context.parameterForElasticJob());
        }
        ShardingContext first = attempts.get(0).context;
        return new ShardingContexts(
                first.getTaskId(), job.name, first.getShardingTotalCount(), first.getJobParameter(), parameters);
    }

    private static boolean isOnce(ElasticJobListener listener) {
        return listener instanceof AbstractDistributeOnceElasticJobListener;
    }

    private static AbstractDistributeOnceElasticJobListener once(ElasticJobListener listener) {
        return (AbstractDistributeOnceElasticJobListener) listener;
    }
}
