package belfry.tests.sdk;

import static belfry.tests.support.Scheduler.await;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import belfry.sdk.Belfry;
import belfry.sdk.BelfryException;
import belfry.sdk.JobConfiguration;
import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.ScheduleJobBootstrap;
import belfry.sdk.SimpleJob;
import belfry.tests.support.Scheduler;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.logging.Logger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class RegistrationTest {
    private static final SimpleJob NOTHING = context -> {};

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    private static JobConfiguration.Builder nightly() {
        return JobConfiguration.newBuilder("job", 2).cron("0 0 3 1 1 ?").overwrite(true);
    }

    /** One life of an application. Gives the job as it is then stored. */
    private Map<String, Object> start(JobConfiguration.Builder job) {
        try (Belfry belfry = scheduler.connection().build()) {
            new ScheduleJobBootstrap(belfry, NOTHING, job.build()).schedule();
        }
        return scheduler.job("job").json();
    }

    @Test
    void liteSettingsBecomeAPullJob() {
        assertThat(start(nightly().timeZone("GMT+8:00").failover(true).jobShardingStrategyType("Odevity")))
                .containsAllEntriesOf(Map.of(
                        "pull",
                        true,
                        "maxConcurrentRuns",
                        1,
                        "timeZone",
                        "GMT+08:00",
                        "overlap",
                        "queueOne",
                        "catchUp",
                        1,
                        "misfire",
                        false,
                        "jobShardingStrategyType",
                        "ODEVITY"));
        assertThat(start(nightly().misfire(false)))
                .containsAllEntriesOf(Map.of("overlap", "skip", "catchUp", 0, "failover", false))
                .doesNotContainKey("jobShardingStrategyType");
    }

    @Test
    void theStoredJobWinsWithoutOverwriteAndAnEqualOneIsNotChanged() {
        Map<String, Object> first = start(nightly().description("first"));
        assertThat(start(nightly().description("second").overwrite(false))).isEqualTo(first);
        assertThat(start(nightly().description("first"))).isEqualTo(first);
    }

    /** One life of an application. Gives what it logs. */
    private List<String> logOfStart(String startAt, JobConfiguration.Builder job) {
        List<String> lines = new ArrayList<>();
        Logger logger = Logger.getLogger("belfry");
        logger.setFilter(line -> lines.add(line.getMessage()));
        try (Belfry belfry = scheduler
                .connection()
                .startAt(startAt == null ? null : Instant.parse(startAt))
                .build()) {
            new ScheduleJobBootstrap(belfry, NOTHING, job.build()).schedule();
        } finally {
            logger.setFilter(null);
        }
        return lines;
    }

    @Test
    void aStartThatIsAheadReachesAStoredJob() {
        start(nightly());
        for (String time : List.of("2098-01-01T00:00:00Z", "2099-01-01T00:00:00Z")) {
            JobConfiguration.Builder job = nightly().overwrite(time.startsWith("2099"));
            assertThat(logOfStart(time, job)).singleElement().asString().contains("startAt is now " + time);
            assertThat(logOfStart(time, job)).isEmpty();
            assertThat(logOfStart("2020-01-01T00:00:00Z", job)).isEmpty();
            assertThat(scheduler.job("job").<String>read("startAt")).isEqualTo(time);
        }
    }

    @Test
    void onlyTheFieldsThatDifferAreNamed() {
        JobConfiguration.Builder job = nightly()
                .overwrite(false)
                .failover(true)
                .disabled(true)
                .shardingItemParameters("0=a,1=b")
                .setProperty("email.password", "p")
                .setField("timeout", "60s")
                .setField("retry", Map.of("maxAttempts", 2, "delay", "1000ms"));
        start(job);
        assertThat(logOfStart(null, job)).isEmpty();
        scheduler.editJob("job", "{'shardingTotalCount': 3}");
        assertThat(logOfStart(null, job.cron("0 0 4 1 1 ?")))
                .singleElement()
                .asString()
                .contains("Job 'job'", "values of cron, shardingTotalCount, which");
    }

    @Test
    void aUrlThatIsNotASchedulersIsNamed() throws IOException {
        HttpServer other = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        other.start();
        scheduler.closedAtEnd(() -> other.stop(0));
        String otherUrl = "http://127.0.0.1:" + other.getAddress().getPort();
        for (String url : List.of(scheduler.url() + "/api/v1", scheduler.url() + "/api", otherUrl)) {
            Belfry belfry = scheduler.closedAtEnd(
                    Belfry.newBuilder(url, scheduler.token()).build());
            assertThatThrownBy(() ->
                            new ScheduleJobBootstrap(belfry, NOTHING, nightly().build()).schedule())
                    .hasMessageContainingAll(url, "belfry.url");
        }
    }

    @Test
    void anOverwriteKeepsWhatAnOperatorHasSet() {
        start(nightly());
        scheduler.call("PUT", "/groups/billing", "{}");
        scheduler.editJob(
                "job",
                "{'startAt': '2099-01-01', 'group': 'billing', 'retry': {'maxAttempts': 7}, 'overlap': 'queueAll',"
                        + " 'catchUp': 9, 'maxConcurrentRuns': 3, 'disabled': true}");
        Map<String, Object> edited = scheduler.job("job").json();

        Map<String, Object> job = start(nightly().cron("0 0 4 1 1 ?").failover(true));
        assertThat(job).containsEntry("cron", "0 0 4 1 1 ?");
        for (String kept :
                List.of("startAt", "group", "retry", "overlap", "catchUp", "maxConcurrentRuns", "disabled")) {
            assertThat(job.get(kept)).as(kept).isNotNull().isEqualTo(edited.get(kept));
        }
    }

    @Test
    void aJobThatAnOperatorMadeAStepStaysOne() {
        scheduler.call("PUT", "/jobs/first", "{'pull': true}");
        start(nightly());
        scheduler.editJob("job", "{'after': ['first'], 'cron': null}");
        assertThat(start(nightly())).containsKey("after").doesNotContainKey("cron");
    }

    @Test
    void whatTheConfigurationNoLongerSetsIsRemoved() {
        scheduler.call("PUT", "/jobs/first", "{'pull': true}");
        assertThat(start(nightly().disabled(true).setField("timeout", "1m"))).containsEntry("disabled", true);
        assertThat(start(nightly().cron(null).setField("after", List.of("first"))))
                .containsEntry("disabled", false)
                .containsKey("after")
                .doesNotContainKeys("timeout", "cron");
        assertThat(start(nightly())).containsKey("cron").doesNotContainKey("after");
    }

    @Test
    void aJobThatAnOperatorEnabledStaysEnabled() {
        start(nightly().disabled(true));
        scheduler.call("POST", "/jobs/job/enable", "");
        assertThat(start(nightly().disabled(true))).containsEntry("disabled", false);
    }

    @Test
    void mistakesNameTheirCause() {
        assertThatThrownBy(() -> start(nightly().cron("soon")))
                .isInstanceOf(BelfryException.class)
                .hasMessageStartingWith("cannot register job 'job': cron");
        assertThatThrownBy(() -> nightly().timeZone("GMT+8h")).hasMessageContaining("'GMT+8h' is not a zone");
        assertThatThrownBy(() -> start(nightly().jobListenerTypes("gone"))).hasMessageContaining("the type 'gone'");
        assertThatThrownBy(() -> start(nightly().jobErrorHandlerType("SMS"))).hasMessageContaining("'SMS' is none of");
        assertThatThrownBy(() -> start(nightly().jobShardingStrategyType("MINE")))
                .hasMessageContaining("'MINE'");
        assertThatThrownBy(() -> start(nightly().jobExecutorServiceHandlerType("BIG")))
                .hasMessageContaining("'BIG'");
        assertThatThrownBy(() -> Belfry.newBuilder("localhost:8899", "t").build())
                .hasMessageContaining("belfry.url");
        assertThatThrownBy(() -> Belfry.newBuilder(scheduler.url(), "a\nb").build())
                .hasMessageContaining("belfry.token");

        Belfry stranger = scheduler.closedAtEnd(
                Belfry.newBuilder(scheduler.url(), "wrong").build());
        assertThatThrownBy(() ->
                        new ScheduleJobBootstrap(stranger, NOTHING, nightly().build()).schedule())
                .hasMessageContaining("check belfry.token");
        scheduler.call("PUT", "/jobs/job", "{'command': 'true'}");
        assertThatThrownBy(() -> start(nightly())).hasMessageContaining("runs on agents");
    }

    @Test
    void aNameIsOnlyText() {
        String name = "zoë 100% a+b?c#d&e";
        JobConfiguration job = JobConfiguration.newBuilder(name, 1).build();
        OneOffJobBootstrap bootstrap = new OneOffJobBootstrap(scheduler.connect(), NOTHING, job);
        String run = bootstrap.executeUnlessUnfinished("\"", "a&b=c");
        assertThat(scheduler.awaitRun(run, "succeeded").<Map<String, Object>>json())
                .containsAllEntriesOf(Map.of("jobName", name, "parameter", "\"", "externalId", "a&b=c"));
    }

    @Test
    void aTokenThatIsLimitedToAGroupIsEnough() {
        scheduler.call("PUT", "/groups/billing", "{}");
        String token = scheduler
                .call("PUT", "/tokens/app", "{'role': 'admin', 'groups': ['billing']}")
                .read("token");
        Belfry belfry =
                scheduler.closedAtEnd(Belfry.newBuilder(scheduler.url(), token).build());
        String run =
                new OneOffJobBootstrap(belfry, NOTHING, nightly().cron(null).build()).execute();
        assertThat(scheduler.awaitRun(run, "succeeded").<String>read("group")).isEqualTo("billing");
    }

    @Test
    void anApplicationStartsWithoutASchedulerAndSkipsOneThatIsDown() {
        scheduler.kill();
        Belfry belfry = scheduler.closedAtEnd(
                Belfry.newBuilder("http://127.0.0.1:1, " + scheduler.url() + "/", scheduler.token())
                        .build());
        new ScheduleJobBootstrap(belfry, NOTHING, nightly().cron("* * * * * ?").build()).schedule();
        OneOffJobBootstrap oneOff = new OneOffJobBootstrap(
                belfry, NOTHING, JobConfiguration.newBuilder("once", 1).build());
        assertThat(belfry.getProblems()).singleElement().asString().startsWith("no scheduler answers");
        assertThatThrownBy(oneOff::execute).isInstanceOf(BelfryException.class);

        scheduler.start();
        scheduler.awaitAnyRun("job", "succeeded");
        scheduler.awaitRun(oneOff.execute(), "succeeded");
        assertThat(belfry.getProblems()).isEmpty();
    }

    @Test
    void aDeletedJobStaysAwayUntilSomeoneMakesItAgain() {
        Belfry belfry = scheduler.connect();
        new ScheduleJobBootstrap(belfry, NOTHING, nightly().build()).schedule();
        scheduler.call("DELETE", "/jobs/job", "");
        await("the refusal", () -> !belfry.getProblems().isEmpty());
        assertThat(belfry.getProblems()).singleElement().asString().startsWith("job 'job' is refused");
        assertThat(scheduler.hasJob("job")).isFalse();

        scheduler.call("PUT", "/jobs/job", "{'pull': true}");
        scheduler.awaitRun(scheduler.submit("job", "{}"), "succeeded");
        await("the problem to end", () -> belfry.getProblems().isEmpty());
    }
}
