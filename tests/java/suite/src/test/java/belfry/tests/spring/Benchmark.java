package belfry.tests.spring;

import static org.assertj.core.api.Assertions.assertThat;

import belfry.boot.BelfryJob;
import belfry.sdk.ShardingContext;
import belfry.tests.support.Scheduler;
import java.time.Duration;
import java.time.Instant;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Measures one Spring Boot instance against a scheduler that syncs to disk. Only benches/java.sh runs it. */
class Benchmark {
    private static final int WARM_UP_SHARDS = 500;
    private static final int TIMED_SHARDS = 2000;

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    static class Jobs {
        final Queue<Duration> delays = new ConcurrentLinkedQueue<>();
        final Semaphore calls = new Semaphore(0);

        @BelfryJob(every = "100ms", shardingTotalCount = 10)
        void timed(ShardingContext context) {
            Instant now = Instant.now();
            delays.add(Duration.between(context.getScheduledAt(), now));
            calls.release();
        }
    }

    static class EmptyJobs {
        final Semaphore calls = new Semaphore(0);

        @BelfryJob(shardingTotalCount = 10)
        void ten() {
            calls.release();
        }

        @BelfryJob(shardingTotalCount = 100)
        void hundred() {
            calls.release();
        }

        @BelfryJob(maxConcurrentRuns = 1000)
        void queue() {
            calls.release();
        }

        @BelfryJob(maxConcurrentRuns = 1000, threads = 64)
        void wideQueue() {
            calls.release();
        }
    }

    @Test
    void dueTimeToFirstLine() throws InterruptedException {
        Jobs jobs = Applications.start(scheduler, Jobs.class).getBean(Jobs.class);
        jobs.calls.acquire(WARM_UP_SHARDS + TIMED_SHARDS);
        List<Double> millis = jobs.delays.stream()
                .skip(WARM_UP_SHARDS)
                .limit(TIMED_SHARDS)
                .map(delay -> delay.toNanos() / 1e6)
                .sorted()
                .toList();
        assertThat(millis.get(0)).as("no shard is early").isNotNegative();
        System.out.printf(
                "RESULT due time to first line, %d shards: median %.1f ms, 99th percentile %.1f ms%n",
                TIMED_SHARDS, millis.get(TIMED_SHARDS / 2), millis.get(TIMED_SHARDS * 99 / 100));
    }

    @Test
    void emptyShardsPerSecond() throws InterruptedException {
        EmptyJobs jobs = Applications.start(scheduler, EmptyJobs.class).getBean(EmptyJobs.class);
        runAll(jobs, "hundred", 100, 100);
        report(jobs, "hundred", 500, 100, "runs of 100 shards, one run at a time");
        report(jobs, "ten", 2000, 10, "runs of 10 shards, one run at a time");
        report(jobs, "wideQueue", 9000, 1, "a queue of single shards, 64 threads");
        report(jobs, "queue", 9000, 1, "a queue of single shards, the default threads");
    }

    private void report(EmptyJobs jobs, String job, int runs, int shards, String title) throws InterruptedException {
        long began = System.nanoTime();
        runAll(jobs, job, runs, shards);
        System.out.printf(
                "RESULT %s: %.0f shards a second%n", title, runs * shards * 1e9 / (System.nanoTime() - began));
    }

    /** From the submission until the scheduler has stored every result. */
    private void runAll(EmptyJobs jobs, String job, int runs, int shards) throws InterruptedException {
        String count = "/run-count?state=succeeded&job=" + job;
        int before = scheduler.get(count).read("count");
        scheduler.call(
                "POST",
                "/jobs/" + job + "/runs",
                Collections.nCopies(runs, "{}").toString());
        jobs.calls.acquire(runs * shards);
        Scheduler.await("all results", () -> scheduler.get(count).<Integer>read("count") == before + runs);
    }
}
