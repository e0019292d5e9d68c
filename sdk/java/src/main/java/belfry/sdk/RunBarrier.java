package belfry.sdk;

import static belfry.sdk.Json.list;
import static belfry.sdk.Json.number;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.Predicate;

/**
 * Lets the instances of a run agree on its once-listeners, by reading the run from the scheduler.
 *
 * <p>The instance that has the run's first shard <em>leads</em>. It calls the listeners, and then reports progress on
 * that shard, which the others wait for. At the end it keeps that shard's result back until the others have ended.
 */
final class RunBarrier {
    private static final long MAX_PAUSE_MILLIS = 500;
    private static final List<String> UNFINISHED = Arrays.asList("pending", "starting", "running");

    private final Client client;
    private final ShardingContext first;
    private long leadingItem = -1;
    private boolean opensRun;
    private boolean closesRun;

    /** The context is that of the lowest shard that this instance was given. */
    RunBarrier(Client client, ShardingContext first) {
        this.client = client;
        this.first = first;
    }

    /** Finds out who leads. A later attempt of the first shard makes only the calls that no earlier one has made. */
    void join(long timeoutMillis) throws InterruptedException, TimeoutException {
        await("the scheduler", timeoutMillis, shards -> {
            // A repeat of a run skips the shards that have succeeded before.
            Map<String, Object> leading = shards.stream()
                    .filter(shard -> !"skipped".equals(shard.get("state")))
                    .findFirst()
                    .orElse(shards.get(0));
            leadingItem = number(leading, "item");
            opensRun = leads() && !hasPassedStart(shards);
            closesRun = leads() && !hasReported(leading);
            return true;
        });
    }

    boolean opensRun() {
        return opensRun;
    }

    boolean closesRun() {
        return closesRun;
    }

    void passStart(long timeoutMillis) throws InterruptedException, TimeoutException {
        if (leads()) {
            signalStart();
        } else if (leadingItem >= 0) {
            await("the listener before the run", timeoutMillis, this::hasPassedStart);
        }
    }

    void awaitOtherShards(long timeoutMillis) throws InterruptedException, TimeoutException {
        await("the other shards", timeoutMillis, shards -> {
            // A new leader of the schedulers has not seen the earlier progress.
            if (!hasPassedStart(shards)) {
                signalStart();
            }
            return shards.stream()
                    .noneMatch(
                            shard -> number(shard, "item") != leadingItem && UNFINISHED.contains(shard.get("state")));
        });
    }

    private boolean leads() {
        return leadingItem == first.getShardingItem();
    }

    private void signalStart() {
        first.reportProgress(0, "the listeners before the run have returned");
    }

    private boolean hasPassedStart(List<Map<String, Object>> shards) {
        for (Map<String, Object> shard : shards) {
            List<Map<String, Object>> own = list(shard, "attempts");
            boolean hasProgress = own.stream().anyMatch(attempt -> attempt.get("progress") != null);
            boolean hasEnded = !UNFINISHED.contains(shard.get("state"));
            if (hasReported(shard) || number(shard, "item") == leadingItem && (hasProgress || hasEnded)) {
                return true;
            }
        }
        return false;
    }

    private static boolean hasReported(Map<String, Object> shard) {
        List<Map<String, Object>> own = list(shard, "attempts");
        return own.stream()
                .anyMatch(attempt -> Arrays.asList("succeeded", "failed").contains(attempt.get("state")));
    }

    private void await(String what, long timeoutMillis, Predicate<List<Map<String, Object>>> condition)
            throws InterruptedException, TimeoutException {
        long began = System.nanoTime();
        for (long pause = 5; !holds(condition); pause = Math.min(2 * pause, MAX_PAUSE_MILLIS)) {
            if (first.isCancelled()) {
                throw new CancellationException("the run was cancelled");
            }
            if (TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - began) >= timeoutMillis) {
                throw new TimeoutException("waited " + timeoutMillis + " ms for " + what);
            }
            Thread.sleep(pause);
        }
    }

    private boolean holds(Predicate<List<Map<String, Object>>> condition) {
        try {
            return condition.test(
                    list(client.call("GET", "/runs/%s", first.getRunId()).send(), "shards"));
        } catch (BelfryException error) {
            if (error.isTemporary()) {
                return false;
            }
            throw error;
        }
    }
}
