package belfry.tests.spring;

import static belfry.tests.spring.Applications.start;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import belfry.boot.BelfryJob;
import belfry.sdk.OneOffJobBootstrap;
import belfry.tests.lite.Lite;
import belfry.tests.support.Scheduler;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.ImportResource;

@ExtendWith(OutputCaptureExtension.class)
class StartTest {
    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    static class Early {
        static Scheduler observed;
        final String run;

        Early(@Qualifier("byClass") OneOffJobBootstrap job) throws InterruptedException {
            run = job.execute();
            // Long enough for a poll, if there were any.
            Thread.sleep(1000);
            assertThat(observed.instances("byClass")).isEmpty();
        }
    }

    @Import({Early.class, Lite.Dataflow.class})
    static class FromProperties {}

    @Import(Early.class)
    @ImportResource("classpath:jobs.xml")
    static class FromXml {}

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void aOneOffJobSubmitsButTakesNoShardsWhileBeansAreMade(boolean isXml) {
        Early.observed = scheduler;
        var context = isXml
                ? start(scheduler, FromXml.class, "simple.name=fromXml", "simple.cron=0 0 3 1 1 ?", "simple.shards=1")
                : start(
                        scheduler,
                        FromProperties.class,
                        "elasticjob.jobs.byClass.elasticJobClass=" + Lite.Dataflow.class.getName(),
                        "elasticjob.jobs.byClass.shardingTotalCount=1",
                        "elasticjob.jobs.byClass.jobBootstrapBeanName=byClass");
        scheduler.awaitRun(context.getBean(Early.class).run, "succeeded");
    }

    static class Unscheduled {
        @BelfryJob(cron = "-")
        public void report() {}
    }

    @Test
    void aDashIsNoSchedule() {
        start(scheduler, Unscheduled.class);
        assertThat(scheduler.job("report").jsonString()).doesNotContain("cron");
    }

    @Test
    void aWrongTokenIsExplainedBriefly(CapturedOutput output) {
        assertThatThrownBy(() -> start(scheduler, Unscheduled.class, "belfry.token=wrong"));
        assertThat(output.getAll())
                .contains("APPLICATION FAILED TO START", "belfry.token", "API token")
                .doesNotContain("/api/login", "at belfry.sdk");
    }
}
