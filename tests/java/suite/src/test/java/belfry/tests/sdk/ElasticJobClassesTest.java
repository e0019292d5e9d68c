package belfry.tests.sdk;

import static org.assertj.core.api.Assertions.assertThat;

import belfry.sdk.Belfry;
import belfry.sdk.JobBootstrap;
import belfry.sdk.JobConfiguration;
import belfry.sdk.OneOffJobBootstrap;
import belfry.tests.lite.Lite;
import belfry.tests.support.Gate;
import belfry.tests.support.Scheduler;
import java.time.Duration;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.apache.shardingsphere.elasticjob.infra.handler.threadpool.JobExecutorServiceHandler;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Classes that implement the interfaces of ElasticJob's released jars. */
class ElasticJobClassesTest {
    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    @BeforeEach
    void forgetEvents() {
        Lite.EVENTS.clear();
    }

    @Test
    void aJobRunsBetweenBothKindsOfListenerAndItsLinesReachItsShard() {
        JobConfiguration job = JobConfiguration.newBuilder("job", 2)
                .shardingItemParameters("0=east")
                .jobExecutorServiceHandlerType("SINGLE_THREAD")
                .jobListenerTypes("each", "once")
                .build();
        String run = new OneOffJobBootstrap(scheduler.connect(), new Lite.Simple(), job).execute();

        scheduler.awaitRun(run, "succeeded");
        assertThat(Lite.EVENTS)
                .containsExactly(
                        "once before",
                        "before {0=east, 1=null}",
                        "shard 0",
                        "shard 1",
                        "once after",
                        "after {0=east, 1=null}");
        assertThat(scheduler.log(run, 0))
                .contains("before {0=east", "shard 0 has east")
                .doesNotContain("shard 1");
        assertThat(scheduler.log(run, 1)).containsOnlyOnce("INFO belfry.tests.lite.Lite: shard 1 has null");
    }

    @Test
    void anApplicationsOwnErrorHandlerAndThreadPoolAreUsed() {
        JobConfiguration job = JobConfiguration.newBuilder("job", 1)
                .jobErrorHandlerType("PAGER")
                .setProperty("pager", "on call")
                .jobExecutorServiceHandlerType("OWN")
                .build();
        String run = new OneOffJobBootstrap(scheduler.connect(), new Lite.Simple(), job).execute("fail");

        assertThat(scheduler.awaitRun(run, "failed").<String>read("shards[0].attempts[0].message"))
                .isEqualTo("java.lang.IllegalStateException: failed on own-job");
        assertThat(Lite.EVENTS).containsExactly("shard 0", "on call: job failed on own-job");
    }

    @Test
    void aPoolThatRunsWorkOnItsCallerDoesNotStopThePolls() throws InterruptedException {
        Gate gate = new Gate();
        JobConfiguration job = JobConfiguration.newBuilder("job", 2)
                .jobExecutorServiceHandlerType("CALLER_RUNS")
                .build();
        Belfry belfry = scheduler.closedAtEnd(
                scheduler.connection().instanceTimeout(Duration.ofSeconds(3)).build());
        String run = new OneOffJobBootstrap(belfry, gate, job).execute();
        gate.awaitEntered(2);
        Thread.sleep(4000);
        gate.open();
        scheduler.awaitRun(run, "succeeded");
    }

    public static final class CallerRuns implements JobExecutorServiceHandler {
        @Override
        public ExecutorService createExecutorService(String jobName) {
            return new ThreadPoolExecutor(
                    1, 1, 0, TimeUnit.SECONDS, new SynchronousQueue<>(), new ThreadPoolExecutor.CallerRunsPolicy());
        }

        @Override
        public String getType() {
            return "CALLER_RUNS";
        }
    }

    @Test
    void aCloudAppsJobClassRunsOnAnAgent() {
        scheduler.startAgent();
        String java = System.getProperty("java.home") + "/bin/java";
        scheduler.call(
                "PUT",
                "/jobs/cloud",
                "{'command': ['%s', '%s'], 'env': {'CLASSPATH': '%s'}, 'jobClass': '%s', 'memoryMB': 512}"
                        .formatted(
                                java,
                                CloudApp.class.getName(),
                                System.getProperty("java.class.path"),
                                Lite.Dataflow.class.getName()));

        String run = scheduler.submit("cloud", "{}");
        scheduler.awaitRun(run, "succeeded");
        assertThat(scheduler.log(run, 0)).contains("processed [1, 2]");
    }

    static final class CloudApp {
        public static void main(String[] arguments) {
            JobBootstrap.execute();
        }
    }
}
