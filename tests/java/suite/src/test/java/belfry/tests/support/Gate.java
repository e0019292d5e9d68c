package belfry.tests.support;

import belfry.sdk.ShardingContext;
import belfry.sdk.SimpleJob;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;

/** A job whose shards wait until the test lets them go, or until they are interrupted. */
public final class Gate implements SimpleJob {
    public final AtomicInteger entered = new AtomicInteger();
    public final AtomicInteger interrupted = new AtomicInteger();
    private final CountDownLatch isOpen = new CountDownLatch(1);

    @Override
    public void execute(ShardingContext context) {
        entered.incrementAndGet();
        try {
            isOpen.await();
        } catch (InterruptedException cancelled) {
            interrupted.addAndGet(context.isCancelled() ? 1 : 0);
        }
    }

    public void awaitEntered(int count) {
        Scheduler.await(count + " shards to begin", () -> entered.get() >= count);
    }

    public void open() {
        isOpen.countDown();
    }
}
