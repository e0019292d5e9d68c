package belfry.tests.example;

import static belfry.tests.support.Scheduler.await;
import static org.assertj.core.api.Assertions.assertThat;

import belfry.tests.support.Program;
import belfry.tests.support.Scheduler;
import com.jayway.jsonpath.DocumentContext;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** The jar of examples/spring-app, whose job {@code settle} has ten shards every second. */
class FaultTest {
    private static final Pattern BEGUN = Pattern.compile("Settling shard \\d in task (\\S+)");

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    private final List<Program> everStarted = new ArrayList<>();

    @Test
    void everyTimeRunsOnceThroughAKillARollingRestartAndASchedulerRestart() {
        Program.required("BELFRY_EXAMPLE_JAR");
        // With these an operator asks for every time to run. Lite's misfire would count some as skipped.
        scheduler.call(
                "PUT",
                "/jobs/settle",
                "{'pull': true, 'maxConcurrentRuns': 1, 'overlap': 'queueAll', 'catchUp': 1000}");
        List<Program> instances = new ArrayList<>(List.of(launch(), launch(), launch()));
        scheduler.awaitInstances("settle", 3);
        awaitRunOverThreeInstances();

        String killed = idOf(instances.get(0));
        killDuringAShard(instances.get(0));
        instances.set(0, launch());
        awaitRunOverThreeInstances();

        for (Program old : instances) {
            old.terminate();
            old.awaitExit();
            launch();
            awaitRunOverThreeInstances();
        }

        scheduler.kill();
        Instant down = Instant.now();
        await("a time to be missed", () -> Instant.now().isAfter(down.plusMillis(1500)));
        scheduler.start();
        awaitRunOverThreeInstances();

        scheduler.editJob("settle", "{'cron': null}");
        await(
                "the last runs",
                () -> scheduler.runs("settle", "pending").isEmpty()
                        && scheduler.runs("settle", "running").isEmpty());
        checkLedger(killed);
        checkTheOtherJobs();
    }

    private Program launch() {
        Program instance = scheduler.java("-jar", System.getenv("BELFRY_EXAMPLE_JAR"), "--belfry.instance-timeout=6s");
        everStarted.add(instance);
        return instance;
    }

    private String idOf(Program instance) {
        return scheduler.instances("settle").stream()
                .filter(id -> id.contains("-" + instance.pid() + "-"))
                .findFirst()
                .orElseThrow();
    }

    /** The run's parameter makes its shards slow, so that the kill is sure to hit some. */
    private void killDuringAShard(Program instance) {
        String id = idOf(instance);
        String run = scheduler.submit("settle", "{'parameter': '2000'}");
        await(
                "a slow shard",
                () -> scheduler
                        .get("/runs/" + run)
                        .<List<String>>read("shards[*].attempts[*].agent")
                        .contains(id));
        instance.close();
    }

    /** It waits for a run of a time that is still to come, so the backlog is worked off too. */
    private void awaitRunOverThreeInstances() {
        Instant now = Instant.now();
        await("a run with 3, 3 and 4 shards on its instances", () -> {
            List<String> runs = scheduler
                    .get("/runs?job=settle&state=succeeded&limit=1&from=" + now)
                    .read("items[*].id");
            List<String> owners = runs.isEmpty()
                    ? List.of()
                    : scheduler.get("/runs/" + runs.get(0)).read("shards[*].attempts[*].agent");
            return owners.stream()
                    .distinct()
                    .map(id -> Collections.frequency(owners, id))
                    .sorted()
                    .toList()
                    .equals(List.of(3, 3, 4));
        });
    }

    private void checkLedger(String killed) {
        List<Instant> times = new ArrayList<>();
        List<String> attemptsOfOthers = new ArrayList<>();
        int lost = 0;
        for (String id : scheduler.get("/runs?job=settle&limit=1000").<List<String>>read("items[*].id")) {
            DocumentContext run = scheduler.get("/runs/" + id);
            assertThat(run.<String>read("state")).as(run.jsonString()).isEqualTo("succeeded");
            if (!run.read("trigger").equals("api")) {
                times.add(Instant.parse(run.read("scheduledAt")));
            }
            assertThat(run.<List<?>>read("shards")).hasSize(10);
            for (int shard = 0; shard < 10; shard++) {
                List<Map<String, Object>> attempts = run.read("shards[" + shard + "].attempts");
                for (Map<String, Object> earlier : attempts.subList(0, attempts.size() - 1)) {
                    assertThat(earlier).containsEntry("state", "lost").containsEntry("agent", killed);
                    lost++;
                }
                attemptsOfOthers.add((String) attempts.get(attempts.size() - 1).get("agent"));
            }
        }
        Collections.sort(times);
        assertThat(times)
                .isEqualTo(Stream.iterate(times.get(0), time -> time.plusSeconds(1))
                        .limit(times.size())
                        .toList());
        assertThat(lost).isPositive();
        attemptsOfOthers.removeIf(killed::equals);

        // What the applications themselves say: each began exactly the attempts that the ledger has for it.
        List<String> begun = everStarted.stream()
                .flatMap(own -> BEGUN.matcher(own.output()).results())
                .map(match -> match.group(1))
                .toList();
        assertThat(begun).doesNotHaveDuplicates();
        assertThat(begun.stream()
                        .map(task -> task.split("@-@")[3])
                        .filter(id -> !id.equals(killed))
                        .sorted()
                        .toList())
                .isEqualTo(attemptsOfOthers.stream().sorted().toList());
        System.out.println(times.size() + " times ran once each, and " + lost + " shards failed over");
    }

    private void checkTheOtherJobs() {
        String run = scheduler.submit("welcome", "{'parameter': 'nobody'}");
        scheduler.awaitRun(run, "blocked");
        assertThat(scheduler.get("/runs?job=shop.Mailer.send").<List<String>>read("items[*].parameter"))
                .containsExactly("[{\"to\":\"nobody\",\"subject\":\"Welcome\"}]");
    }
}
