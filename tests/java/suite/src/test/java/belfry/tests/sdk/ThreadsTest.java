package belfry.tests.sdk;

import static org.assertj.core.api.Assertions.assertThat;

import belfry.sdk.Belfry;
import belfry.sdk.JobConfiguration;
import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.SimpleJob;
import belfry.tests.support.Gate;
import belfry.tests.support.Program;
import belfry.tests.support.Scheduler;
import java.time.Duration;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.shardingsphere.elasticjob.infra.handler.threadpool.JobExecutorServiceHandler;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class ThreadsTest {
    private static final SimpleJob NOTHING = context -> {};

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    public static class Pools implements JobExecutorServiceHandler {
        static volatile ExecutorService latest;

        @Override
        public String getType() {
            return "WATCHED";
        }

        @Override
        public ExecutorService createExecutorService(String jobName) {
            latest = Executors.newCachedThreadPool(work -> {
                if (jobName.equals("starved")) {
                    throw new OutOfMemoryError("unable to create native thread");
                }
                return new Thread(work);
            });
            return latest;
        }
    }

    private static JobConfiguration watched(String name) {
        return JobConfiguration.newBuilder(name, 1)
                .jobExecutorServiceHandlerType("WATCHED")
                .build();
    }

    @Test
    void anAttemptThatGetsNoThreadFails() {
        String run = new OneOffJobBootstrap(scheduler.connect(), NOTHING, watched("starved")).execute();
        assertThat(scheduler.awaitRun(run, "failed").jsonString()).contains("unable to create native thread");
    }

    @Test
    void aReplacedJobsPoolEndsAfterItsShards() {
        Belfry belfry = scheduler.connect();
        Gate gate = new Gate();
        OneOffJobBootstrap old = new OneOffJobBootstrap(belfry, gate, watched("job"));
        ExecutorService oldPool = Pools.latest;
        String run = old.execute();
        gate.awaitEntered(1);
        old.shutdown();
        OneOffJobBootstrap replacement = new OneOffJobBootstrap(belfry, NOTHING, watched("job"));
        gate.open();
        scheduler.awaitRun(run, "succeeded");
        Scheduler.await("the old pool to end", oldPool::isTerminated);
        scheduler.awaitRun(replacement.execute(), "succeeded");
    }

    public static class Slow {
        public static void main(String[] arguments) {
            Belfry belfry = Belfry.newBuilder(System.getenv("BELFRY_URL"), System.getenv("BELFRY_TOKEN"))
                    .shutdownTimeout(Duration.ofSeconds(1))
                    .build();
            Gate gate = new Gate();
            SimpleJob job = context -> {
                System.out.println("it has begun");
                gate.execute(context);
            };
            new OneOffJobBootstrap(
                            belfry, job, JobConfiguration.newBuilder("slow", 1).build())
                    .execute();
        }
    }

    @Test
    void shardsThatOutlastSigtermAreWarnedOf() {
        Program program = scheduler.java("-cp", System.getProperty("java.class.path"), Slow.class.getName());
        program.awaitOutput("it has begun");
        program.terminate();
        program.awaitExit();
        assertThat(program.output()).containsOnlyOnce("within the shutdown timeout");
    }
}
