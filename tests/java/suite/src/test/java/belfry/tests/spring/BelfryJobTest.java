package belfry.tests.spring;

import static belfry.tests.spring.Applications.start;
import static belfry.tests.support.Scheduler.await;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import belfry.boot.BelfryJob;
import belfry.sdk.ElasticJobListener;
import belfry.sdk.ShardingContext;
import belfry.sdk.ShardingContexts;
import belfry.tests.support.Gate;
import belfry.tests.support.Scheduler;
import com.jayway.jsonpath.DocumentContext;
import io.micrometer.core.instrument.MeterRegistry;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.logging.Logger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Import;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.test.util.ReflectionTestUtils;

class BelfryJobTest {
    private static final Logger LOG = Logger.getLogger("reports");

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    public record Total(String region, int orders) {}

    static class Reports implements ElasticJobListener, DisposableBean {
        final Gate gate = new Gate();
        volatile boolean isDestroyed;

        // Its name sorts before that of the job that it follows.
        @BelfryJob(after = "count", jobListenerTypes = "audit")
        int announce(ShardingContext context) {
            return context.getInputs().size();
        }

        @BelfryJob(every = "${count.every:200ms}", shardingTotalCount = 2, shardingItemParameters = "0=east,1=west")
        Total count(ShardingContext context) {
            LOG.info("counting " + context.getShardingParameter());
            return new Total(context.getShardingParameter(), 12);
        }

        @BelfryJob(value = "export", maxAttempts = 2, retryDelay = "10ms", timeout = "1h")
        void write(String file) throws IOException {
            throw new IOException("cannot write " + file);
        }

        @BelfryJob(broadcast = true)
        boolean slow(ShardingContext context) {
            gate.execute(context);
            return isDestroyed;
        }

        @Override
        public String getType() {
            return "audit";
        }

        @Override
        public void beforeJobExecuted(ShardingContexts contexts) {}

        @Override
        public void afterJobExecuted(ShardingContexts contexts) {
            LOG.info("audited");
        }

        @Override
        public void destroy() {
            isDestroyed = true;
        }
    }

    /** Spring shuts this kind of executor down as soon as it hears that the context closes. */
    @Import(ThreadPoolTaskScheduler.class)
    static class Delegating {
        final Gate gate = new Gate();

        @Autowired
        ThreadPoolTaskScheduler executor;

        @BelfryJob
        void delegate(ShardingContext context) throws Exception {
            gate.execute(context);
            executor.submit(() -> {}).get();
        }
    }

    static class BadParameter {
        @BelfryJob
        void count(int region) {}
    }

    @Test
    void methodsAreJobsAlsoOnLazyBeans() {
        start(scheduler, Reports.class, "spring.main.lazy-initialization=true");

        String count = scheduler.awaitAnyRun("count", "succeeded");
        assertThat(scheduler.get("/runs/" + count).<Map<String, Object>>read("shards[1].output"))
                .isEqualTo(Map.of("region", "west", "orders", 12));
        assertThat(scheduler.log(count, 1)).containsOnlyOnce("counting west");

        String announce = scheduler.awaitAnyRun("announce", "succeeded");
        assertThat(scheduler.get("/runs/" + announce).<Integer>read("shards[0].output"))
                .isEqualTo(1);
        assertThat(scheduler.log(announce, 0)).contains("audited");

        DocumentContext export = scheduler.awaitRun(scheduler.submit("export", "{'parameter': 'a.csv'}"), "failed");
        assertThat(export.<List<String>>read("shards[0].attempts[*].message"))
                .hasSize(2)
                .containsOnly("java.io.IOException: cannot write a.csv");
        assertThat(scheduler.job("export").<String>read("timeout")).isEqualTo("1h");
    }

    @Test
    void aScheduleFromTheConsoleOutlivesARestart() {
        start(scheduler, Reports.class).close();
        scheduler.editJob("export", "{'cron': '0 0 3 1 1 ?'}");
        start(scheduler, Reports.class, "count.every=1h");
        assertThat(scheduler.job("export").<String>read("cron")).isEqualTo("0 0 3 1 1 ?");
        assertThat(scheduler.job("count").<String>read("every")).isEqualTo("1h");
    }

    @Test
    void aShardFinishesBeforeItsBeanIsDestroyed() {
        ConfigurableApplicationContext context = start(scheduler, Reports.class);
        Gate gate = context.getBean(Reports.class).gate;
        scheduler.awaitInstances("slow", 1);
        String run = scheduler.submit("slow", "{}");
        gate.awaitEntered(1);
        CompletableFuture<Void> closing = CompletableFuture.runAsync(context::close);
        await("it to be stopping", () -> scheduler.get("/jobs/slow/instances").read("items[0].stopping"));
        gate.open();
        closing.join();
        assertThat(scheduler.awaitRun(run, "succeeded").<Boolean>read("shards[0].output"))
                .isFalse();
    }

    @Test
    void aShardFinishesBeforeOtherBeansHearOfTheClose() {
        ConfigurableApplicationContext context = start(scheduler, Delegating.class);
        Gate gate = context.getBean(Delegating.class).gate;
        String run = scheduler.submit("delegate", "{}");
        gate.awaitEntered(1);
        CompletableFuture<Void> closing = CompletableFuture.runAsync(context::close);
        await(
                "it to be stopping",
                () -> scheduler.get("/jobs/delegate/instances").read("items[0].stopping"));
        gate.open();
        closing.join();
        scheduler.awaitRun(run, "succeeded");
    }

    @Test
    void healthAndMetricsFollowTheScheduler() {
        scheduler.kill();
        ApplicationContext context = start(scheduler, Reports.class);
        MeterRegistry meters = context.getBean(MeterRegistry.class);
        assertThat(status(context, "belfryHealthIndicator")).isEqualTo("DEGRADED");
        assertThat(meters.get("belfry.problems").gauge().value()).isEqualTo(1);

        scheduler.start();
        scheduler.awaitAnyRun("announce", "succeeded");
        await("it to be healthy", () -> status(context, "belfryHealthIndicator").equals("UP"));
        assertThat(meters.get("belfry.attempts")
                        .tags("job.name", "count", "outcome", "succeeded")
                        .timer()
                        .count())
                .isGreaterThanOrEqualTo(2);
    }

    @Test
    void theApplicationIsUpWhileNoSchedulerAnswers() {
        scheduler.kill();
        ApplicationContext context = start(
                scheduler,
                Reports.class,
                "spring.jmx.enabled=true",
                "management.endpoints.jmx.exposure.include=health");
        Object whole = ReflectionTestUtils.invokeMethod(context.getBean("healthEndpoint"), "health");
        assertThat(ReflectionTestUtils.<Map<String, ?>>invokeMethod(whole, "getComponents"))
                .containsKey("belfry");
        assertThat(status(context, "healthEndpoint")).isEqualTo("UP");
    }

    @Test
    void aParameterThatNoRunCanGiveIsRefused() {
        assertThatThrownBy(() -> start(scheduler, BadParameter.class))
                .hasStackTraceContaining("@BelfryJob on BadParameter.count: it may take");
    }

    /** By reflection, since the classes of health differ between the versions of Spring Boot. */
    private static String status(ApplicationContext context, String bean) {
        Object health = ReflectionTestUtils.invokeMethod(context.getBean(bean), "health");
        return String.valueOf(ReflectionTestUtils.<Object>invokeMethod(health, "getStatus"));
    }
}
