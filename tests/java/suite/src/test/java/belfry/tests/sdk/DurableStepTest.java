package belfry.tests.sdk;

import static org.assertj.core.api.Assertions.assertThat;

import belfry.sdk.Belfry;
import belfry.sdk.JobConfiguration;
import belfry.sdk.LocalTaskExecutor;
import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.SimpleJob;
import belfry.tests.support.Scheduler;
import com.jayway.jsonpath.JsonPath;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class DurableStepTest {
    private static final JobConfiguration PARENT =
            JobConfiguration.newBuilder("parent", 1).build();
    private static final SimpleJob STEPS = context -> {
        if (context.getStateVersion() == 0) {
            context.saveState("slept", 1);
            context.resumeAfter(Duration.ofDays(3));
        } else if (context.getState().equals("slept")) {
            context.saveState("spawned", 1);
            context.spawn("child", "a", null);
            context.spawn("child", "b", Map.of("n", 2));
        } else if (context.getState().equals("spawned")) {
            context.saveState(JsonPath.read(context.getInputs(), "$[*].shards[0].output"), 2);
            context.resumeAt(Instant.now());
        } else {
            context.setOutput(context.getState());
        }
    };

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    @Test
    void aTaskSleepsPastItsInstanceAndGathersItsChildren() {
        Belfry first = scheduler.connect();
        String run = new OneOffJobBootstrap(first, STEPS, PARENT).execute();
        scheduler.awaitRun(run, "blocked");
        first.close();

        Belfry second = scheduler.connect();
        SimpleJob child = context -> context.setOutput(context.getJobParameter() + " " + context.getState());
        new OneOffJobBootstrap(
                second, child, JobConfiguration.newBuilder("child", 1).build());
        new OneOffJobBootstrap(second, STEPS, PARENT);
        scheduler.call("POST", "/runs/" + run + "/wake", "");
        assertThat(scheduler.awaitRun(run, "succeeded").<List<String>>read("shards[0].output"))
                .containsExactly("a null", "b {n=2}");
    }

    @Test
    void theSameStepsRunInAUnitTest() {
        LocalTaskExecutor executor = new LocalTaskExecutor(STEPS, PARENT, 0);
        executor.setInputs(List.of(Map.of("shards", List.of(Map.of("output", "made up")))));
        do {
            executor.execute();
        } while (executor.hasNextStep());
        assertThat(executor.getOutput()).isEqualTo(List.of("made up"));
    }
}
