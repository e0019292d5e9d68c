package belfry.tests.sdk;

import static belfry.tests.support.Scheduler.await;
import static org.assertj.core.api.Assertions.assertThat;

import belfry.sdk.AbstractDistributeOnceElasticJobListener;
import belfry.sdk.Belfry;
import belfry.sdk.JobConfiguration;
import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.ShardingContexts;
import belfry.sdk.SimpleJob;
import belfry.tests.support.Gate;
import belfry.tests.support.Scheduler;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Listeners that are called once for a run, over two instances. */
class ListenerTest {
    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    private final List<String> events = new CopyOnWriteArrayList<>();
    private final List<Belfry> instances = new CopyOnWriteArrayList<>();
    private Runnable before = () -> {};
    private long completedTimeoutMillis;

    private OneOffJobBootstrap start(SimpleJob code, JobConfiguration.Builder job) {
        OneOffJobBootstrap bootstrap = null;
        for (int count = 0; count < 2; count++) {
            Belfry belfry = scheduler.connect();
            instances.add(belfry);
            belfry.addListener(new Once());
            bootstrap = new OneOffJobBootstrap(
                    belfry, code, job.jobListenerTypes("once").build());
        }
        scheduler.awaitInstances("job", 2);
        return bootstrap;
    }

    @Test
    void noShardBeginsBeforeTheFirstCallAndTheSecondWaitsForAll() {
        Gate slowShard = new Gate();
        before = () -> await(
                "both instances to have their shards",
                () -> instances.stream().allMatch(own -> own.getActiveAttempts() == 2));
        SimpleJob code = context -> {
            if (context.getShardingItem() == 3) {
                slowShard.execute(context);
            }
            events.add("shard");
        };
        String run = start(code, JobConfiguration.newBuilder("job", 4)).execute();
        await("the other shards", () -> events.size() == 4);
        slowShard.open();
        scheduler.awaitRun(run, "succeeded");
        assertThat(events).containsExactly("before", "shard", "shard", "shard", "shard", "after");
    }

    @Test
    void retriesDoNotRepeatTheCallsAndARepeatedRunHasItsOwn() {
        SimpleJob code = context -> {
            if (context.getShardingItem() == 1 || context.getAttempt() == 1) {
                throw new IllegalStateException("not yet");
            }
        };
        JobConfiguration.Builder job =
                JobConfiguration.newBuilder("job", 2).setField("retry", Map.of("maxAttempts", 2, "delay", "10ms"));
        String run = start(code, job).execute();
        scheduler.awaitRun(run, "failed");
        assertThat(events).containsExactly("before", "after");

        scheduler.awaitRun(scheduler.call("POST", "/runs/" + run + "/retry", "").read("id"), "failed");
        assertThat(events).containsExactly("before", "after", "before", "after");
    }

    @Test
    void theSecondCallIsGivenUpAtItsTimeout() {
        Gate gate = new Gate();
        completedTimeoutMillis = 50;
        SimpleJob code = context -> {
            if (context.getShardingItem() == 1) {
                gate.execute(context);
            }
        };
        String run = start(code, JobConfiguration.newBuilder("job", 2)).execute();
        await(
                "shard 0",
                () -> scheduler.get("/runs/" + run).read("shards[0].state").equals("succeeded"));
        gate.open();
        scheduler.awaitRun(run, "succeeded");
        assertThat(scheduler.log(run, 0)).contains("waited 50 ms for the other shards");
        assertThat(events).containsExactly("before");
    }

    @Test
    void aListenersErrorStopsItsShardsOnlyWithThrow() {
        before = () -> {
            throw new IllegalStateException("no licence");
        };
        SimpleJob code = context -> events.add("shard");
        scheduler.awaitRun(start(code, JobConfiguration.newBuilder("job", 1)).execute(), "succeeded");
        assertThat(events).containsExactly("shard", "after");

        instances.forEach(Belfry::close);
        events.clear();
        String run = start(code, JobConfiguration.newBuilder("job", 1).jobErrorHandlerType("THROW"))
                .execute();
        assertThat(scheduler.awaitRun(run, "failed").jsonString()).contains("no licence");
        assertThat(events).doesNotContain("shard");
    }

    @Test
    void theLimitOfThreadsHoldsAcrossRuns() throws InterruptedException {
        Gate gate = new Gate();
        JobConfiguration.Builder job =
                JobConfiguration.newBuilder("job", 2).threads(1).setField("maxConcurrentRuns", 2);
        OneOffJobBootstrap bootstrap = start(gate, job);
        List<String> runs = List.of(bootstrap.execute(), bootstrap.execute());
        await("both runs", () -> instances.stream().allMatch(own -> own.getActiveAttempts() == 2));
        gate.awaitEntered(2);
        Thread.sleep(700);
        int entered = gate.entered.get();
        gate.open();
        runs.forEach(run -> scheduler.awaitRun(run, "succeeded"));
        assertThat(entered).isEqualTo(2);
    }

    private final class Once extends AbstractDistributeOnceElasticJobListener {
        Once() {
            super(0, completedTimeoutMillis);
        }

        @Override
        public String getType() {
            return "once";
        }

        @Override
        public void doBeforeJobExecutedAtLastStarted(ShardingContexts contexts) {
            before.run();
            events.add("before");
        }

        @Override
        public void doAfterJobExecutedAtLastCompleted(ShardingContexts contexts) {
            events.add("after");
        }
    }
}
