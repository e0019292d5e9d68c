package belfry.tests.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import belfry.sdk.Belfry;
import belfry.sdk.OneOffJobBootstrap;
import belfry.tests.support.Scheduler;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.context.ApplicationContext;
import org.springframework.context.annotation.ImportResource;
import org.springframework.context.support.GenericXmlApplicationContext;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.io.ByteArrayResource;
import org.springframework.core.io.ClassPathResource;
import org.springframework.util.StreamUtils;

class XmlNamespaceTest {
    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    private static String jobsXml() throws IOException {
        try (var file = new ClassPathResource("jobs.xml").getInputStream()) {
            return StreamUtils.copyToString(file, StandardCharsets.UTF_8);
        }
    }

    private GenericXmlApplicationContext start(String xml) {
        GenericXmlApplicationContext context = scheduler.closedAtEnd(new GenericXmlApplicationContext());
        Map<String, Object> properties = Map.of(
                "belfry.url",
                scheduler.url(),
                "belfry.token",
                scheduler.token(),
                "belfry.instance-timeout",
                "20s",
                "belfry.start-at",
                "2020-01-01T01:00:00+01:00",
                "simple.name",
                "fromXml",
                "simple.cron",
                "* * * * * ?",
                "simple.shards",
                "2");
        context.getEnvironment().getPropertySources().addFirst(new MapPropertySource("test", properties));
        context.load(new ByteArrayResource(xml.getBytes(StandardCharsets.UTF_8)));
        context.refresh();
        return context;
    }

    @Test
    void anUnchangedFileRunsItsJobs() throws IOException {
        GenericXmlApplicationContext context = start(jobsXml());

        String simple = scheduler.awaitAnyRun("fromXml", "succeeded");
        assertThat(scheduler.log(simple, 0)).contains("before {0=east, 1=west}", "shard 0 has east");
        assertThat(scheduler.job("fromXml").<Map<String, Object>>json())
                .containsAllEntriesOf(
                        Map.of("timeZone", "GMT+08:00", "description", "From XML", "overlap", "queueOne"));

        assertThat(scheduler.job("fromXml").<String>read("startAt")).isEqualTo("2020-01-01T00:00:00Z");

        String script = context.getBean("script", OneOffJobBootstrap.class).execute();
        scheduler.awaitRun(script, "succeeded");
        assertThat(scheduler.log(script, 0)).startsWith("fromXml {");

        String byClass = context.getBean("byClass", OneOffJobBootstrap.class).execute();
        scheduler.awaitRun(byClass, "succeeded");
        assertThat(scheduler.log(byClass, 0)).contains("processed [1, 2]").doesNotContain("[3]");

        assertThat(scheduler.log(scheduler.awaitAnyRun("annotated", "succeeded"), 0))
                .contains("shard 0 has only");
        assertThat(scheduler.job("annotated").<String>read("props.colour")).isEqualTo("green");

        context.close();
        assertThat(scheduler.instances("fromXml")).isEmpty();
    }

    @ImportResource("classpath:jobs.xml")
    static class ImportsXml {}

    @Test
    void underSpringBootTheFileAndTheStarterShareOneConnection() {
        ApplicationContext context = Applications.start(
                scheduler, ImportsXml.class, "simple.name=fromXml", "simple.cron=* * * * * ?", "simple.shards=1");
        scheduler.awaitAnyRun("fromXml", "succeeded");
        assertThat(context.getBeanNamesForType(Belfry.class)).containsExactly("regCenter");
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', textBlock = """
            failover="true"   | failovr="true"   | Attribute 'failovr' is not allowed
            failover="true"   | failover="ja"    | job 'fromXml': failover must be true or false, not 'ja'
            job-type="SCRIPT" | label="x"        | job 'script' needs exactly one of job-ref, job-type and class
            id="script"       | id="simple"      | the job 'simple' has the id of another bean
            """)
    void aMistakeStopsTheStart(String right, String wrong, String problem) {
        assertThatThrownBy(() -> start(jobsXml().replace(right, wrong))).hasStackTraceContaining(problem);
    }
}
