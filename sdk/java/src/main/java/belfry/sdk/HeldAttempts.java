package belfry.sdk;

import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.stream.Collectors;

/** The attempts that an instance holds, from the poll that gives each until its result is delivered or it is lost. */
final class HeldAttempts {
    private final Map<String, Attempt> held = new HashMap<>();
    /** Those whose code has not returned. A lost one is no longer held, but may still be among these. */
    private final Set<Attempt> unfinished = new HashSet<>();

    private boolean isClosed;

    /** False if it must not run: it is held already, or the instance is about to leave. */
    synchronized boolean add(Attempt attempt) {
        return !isClosed && held.putIfAbsent(attempt.id, attempt) == null && unfinished.add(attempt);
    }

    /** Notes that its code has returned, and says whether its result is still wanted. */
    synchronized boolean finish(Attempt attempt) {
        unfinished.remove(attempt);
        notifyAll();
        return !isClosed && held.containsKey(attempt.id);
    }

    synchronized void cancel(Collection<String> ids) {
        List<Attempt> attempts =
                ids.stream().map(held::get).filter(Objects::nonNull).collect(Collectors.toList());
        // All are marked first, or a thread that one interrupt frees would begin the next of them.
        for (Attempt attempt : attempts) {
            attempt.context.cancelled = true;
        }
        attempts.forEach(Attempt::cancel);
    }

    synchronized void remove(String id) {
        held.remove(id);
        notifyAll();
    }

    synchronized int unfinishedCount() {
        return unfinished.size();
    }

    /** The fields {@code held} and {@code cancelled} of a poll. */
    synchronized Map<String, Object> describe() {
        List<String> cancelled = new ArrayList<>();
        for (Attempt attempt : held.values()) {
            if (attempt.context.isCancelled()) {
                cancelled.add(attempt.id);
            }
        }
        return Json.object("held", new ArrayList<>(held.keySet()), "cancelled", cancelled);
    }

    /**
     * Waits until none is held, and takes no more. Those that are left at the timeout are interrupted. Their results
     * are dropped, so that they count as lost and can fail over. One whose code has not begun is no longer held, which
     * gives it back to the scheduler. Gives how many were left.
     */
    synchronized int close(long timeoutMillis) {
        await(held::isEmpty, timeoutMillis);
        isClosed = true;
        cancel(held.keySet());
        int left = held.size();
        held.values().removeIf(attempt -> unfinished.contains(attempt) && !attempt.hasBegun());
        return left;
    }

    synchronized boolean awaitReturned(long timeoutMillis) {
        await(unfinished::isEmpty, timeoutMillis);
        return unfinished.isEmpty();
    }

    private void await(BooleanSupplier condition, long timeoutMillis) {
        long began = System.nanoTime();
        long left = timeoutMillis;
        try {
            while (left > 0 && !condition.getAsBoolean()) {
                wait(left);
                left = timeoutMillis - TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - began);
            }
        } catch (InterruptedException impatient) {
            Thread.currentThread().interrupt();
        }
    }
}
