package belfry.tests.spring;

import static belfry.tests.spring.Applications.start;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import belfry.sdk.Belfry;
import belfry.sdk.OneOffJobBootstrap;
import belfry.tests.lite.Lite;
import belfry.tests.spring.Applications.NoBeans;
import belfry.tests.support.Scheduler;
import com.jayway.jsonpath.JsonPath;
import java.io.IOException;
import java.io.InputStream;
import java.net.URL;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.boot.test.system.CapturedOutput;
import org.springframework.boot.test.system.OutputCaptureExtension;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.Import;

/** An ElasticJob-Lite application's own YAML and classes, with ElasticJob's starter still on the class path. */
@ExtendWith(OutputCaptureExtension.class)
class ConfiguredJobsTest {
    private static final String LITE_YML = "spring.config.location=classpath:lite.yml";

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    @Import({Lite.Simple.class, Lite.Dataflow.class})
    static class Shop {
        @Autowired
        @Qualifier("dataflowBean")
        OneOffJobBootstrap dataflow;
    }

    @Test
    void anUnchangedFileRunsItsJobs(CapturedOutput output) {
        ApplicationContext context = start(scheduler, Shop.class, LITE_YML);

        String simple = scheduler.awaitAnyRun("simpleJob", "succeeded");
        assertThat(scheduler.log(simple, 0)).contains("before {0=北京, 1=Zürich}").containsOnlyOnce("shard 0 has 北京");
        assertThat(scheduler.job("simpleJob").<Map<String, Object>>json())
                .containsAllEntriesOf(Map.of("timeZone", "GMT+08:00", "failover", true, "overlap", "queueOne"))
                .containsEntry("jobShardingStrategyType", "ROUND_ROBIN");

        String dataflow = context.getBean(Shop.class).dataflow.execute();
        assertThat(scheduler.awaitRun(dataflow, "succeeded").<String>read("jobName"))
                .isEqualTo("dataflow_job");
        assertThat(scheduler.log(dataflow, 0)).contains("processed [1, 2]", "processed [3]");

        assertThat(scheduler.job("scriptJob").<Map<String, Object>>json())
                .containsAllEntriesOf(Map.of("disabled", true, "overlap", "skip", "jobErrorHandlerType", "WECHAT"));
        assertThat(scheduler.job("scriptJob").<Map<String, String>>read("props"))
                .containsEntry("wechat.connectTimeoutMilliseconds", "1234");
        scheduler.call("POST", "/jobs/scriptJob/enable", "");
        String script = scheduler.submit("scriptJob", "{}");
        scheduler.awaitRun(script, "succeeded");
        assertThat(scheduler.log(script, 0)).startsWith("from a script: {\"jobName\":\"scriptJob\"");

        assertThat(output.getAll())
                .containsOnlyOnce("elasticjob.reg-center has no effect")
                .containsOnlyOnce("elasticjob.tracing has no effect")
                .containsOnlyOnce("monitorExecution has no effect");
        assertThat(context.getBeanDefinitionNames()).noneMatch(name -> name.contains("shardingsphere"));
    }

    @Test
    void aMoveBeginsAtItsTimeAndARestartKeepsThat() {
        String[] move = {
            LITE_YML, "elasticjob.jobs.simpleJob.overwrite=true", "belfry.start-at=2099-01-01T01:00:00+01:00"
        };
        start(scheduler, Shop.class, move).close();
        start(scheduler, Shop.class, move[0], move[1]);
        assertThat(scheduler.job("simpleJob").<String>read("nextFireAt")).isEqualTo("2099-01-01T00:00:00Z");
        assertThat(scheduler.runs("simpleJob", "succeeded")).isEmpty();
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            elasticjob.jobs.simpleJob.shardingTotalCont=3   | elasticjob.jobs.simplejob.shardingtotalcont
            elasticjob.jobs.simpleJob.shardingTotalCount=0  | job 'simpleJob': shardingTotalCount must be 1 or more
            elasticjob.jobs.simpleJob.cron=0 0 25 * * ?     | cannot register job 'simpleJob': cron
            elasticjob.jobs.simpleJob.cron=                 | simpleJob: give it a cron, or a jobBootstrapBeanName
            elasticjob.jobs.simpleJob.elasticJobClass=a.B   | simpleJob: elasticJobClass: there is no class a.B
            elasticjob.jobs.scriptJob.elasticJobType=SHELL  | the type 'SHELL' is neither SCRIPT nor HTTP
            belfry.instance-timout=5s                       | belfry.instance-timout
            belfry.token=                                   | belfry.token is not set
            """)
    void aMistakeStopsTheStart(String setting, String problem) {
        assertThatThrownBy(() -> start(scheduler, Shop.class, LITE_YML, setting))
                .hasStackTraceContaining(problem);
    }

    @Test
    void anApplicationWithItsJobsTurnedOffNeedsNoScheduler() {
        ApplicationContext context = start(scheduler, NoBeans.class, LITE_YML, "elasticjob.enabled=false");
        assertThat(context.getBeanNamesForType(OneOffJobBootstrap.class)).isEmpty();
        context = start(scheduler, NoBeans.class, LITE_YML, "elasticjob.enabled=false", "belfry.enabled=false");
        assertThat(context.getBeanNamesForType(Belfry.class)).isEmpty();
        assertThat(scheduler.get("/jobs").<List<?>>read("items")).isEmpty();
    }

    @Test
    void editorsFindMetadata() throws IOException {
        URL metadata =
                Collections.list(
                                getClass().getClassLoader().getResources("META-INF/spring-configuration-metadata.json"))
                        .stream()
                        .filter(url -> url.toString().contains("belfry-spring-boot-starter"))
                        .findFirst()
                        .orElseThrow();
        try (InputStream json = metadata.openStream()) {
            assertThat(JsonPath.<List<String>>read(json, "properties[?(@.description)].name"))
                    .contains("belfry.url", "belfry.token", "belfry.task.enabled", "elasticjob.jobs");
        }
    }
}
