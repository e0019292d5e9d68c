package belfry.tests.spring;

import static belfry.tests.spring.Applications.start;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import belfry.tests.support.Program;
import belfry.tests.support.Scheduler;
import com.jayway.jsonpath.DocumentContext;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;
import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.CommandLineRunner;
import org.springframework.boot.ExitCodeExceptionMapper;
import org.springframework.boot.ExitCodeGenerator;
import org.springframework.boot.SpringApplication;

class TaskTest {
    private static final String ENABLED = "belfry.task.enabled=true";

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    static class Export implements CommandLineRunner, ExitCodeGenerator, ExitCodeExceptionMapper {
        @Value("${mode:succeed}")
        String mode;

        public static void main(String[] arguments) {
            SpringApplication.run(new Class<?>[] {Applications.AutoConfigured.class, Export.class}, arguments);
        }

        @Override
        public void run(String... arguments) throws InterruptedException {
            LoggerFactory.getLogger(Export.class).info("exporting");
            if (mode.equals("throw")) {
                throw new IllegalStateException("the disk is full");
            }
            if (mode.equals("wait")) {
                new CountDownLatch(1).await();
            }
        }

        @Override
        public int getExitCode() {
            return mode.equals("generate") ? 4 : 0;
        }

        @Override
        public int getExitCode(Throwable error) {
            return mode.equals("throw") ? 7 : 0;
        }
    }

    private Program waitingTask() {
        Program task = scheduler.java(
                "-cp",
                System.getProperty("java.class.path"),
                Export.class.getName(),
                "--" + ENABLED,
                "--belfry.task.name=shop",
                "--belfry.instance-timeout=3s",
                "--mode=wait");
        task.awaitOutput("exporting");
        return task;
    }

    private DocumentContext lastRun(String state) {
        return scheduler.get("/runs/" + scheduler.awaitAnyRun("shop", state));
    }

    @Test
    void aRunHasItsArgumentsWithoutSecretsAndItsLog() {
        start(
                scheduler,
                Export.class,
                ENABLED,
                "belfry.task.external-id=CHG-41",
                "db.password=hunter2",
                "jdbc=jdbc:postgresql://db/shop?user=ann&password=hunter2&ssl=true",
                "spring.application.json={\"db\": {\"password\": \"hunter2\"}}",
                "db=pg://ann:hunter2@db");
        DocumentContext run = lastRun("succeeded");
        assertThat(run.<String>read("externalId")).isEqualTo("CHG-41");
        assertThat(run.<List<String>>read("arguments"))
                .contains("--" + ENABLED, "--db.password=******", "--db=pg://ann:******@db")
                .contains("--jdbc=jdbc:postgresql://db/shop?user=ann&password=******")
                .noneMatch(argument -> argument.contains("hunter2"));
        assertThat(run.<Integer>read("shards[0].attempts[0].exitCode")).isZero();
        assertThat(scheduler.log(run.read("id"), 0)).contains("exporting");
    }

    @Test
    void exitCodesComeFromGeneratorsAndExceptions() {
        start(scheduler, Export.class, ENABLED, "mode=generate");
        assertThat(lastRun("failed").<Integer>read("shards[0].attempts[0].exitCode"))
                .isEqualTo(4);

        assertThatThrownBy(() -> start(scheduler, Export.class, ENABLED, "mode=throw"))
                .hasStackTraceContaining("the disk is full");
        DocumentContext run = lastRun("failed");
        assertThat(run.<Integer>read("shards[0].attempts[0].exitCode")).isEqualTo(7);
        assertThat(run.<String>read("shards[0].attempts[0].error")).contains("the disk is full");
    }

    @Test
    void aSecondCopyIsRefusedUntilTheFirstIsKilled() {
        Program first = waitingTask();
        assertThatThrownBy(() -> start(scheduler, Export.class, ENABLED)).hasStackTraceContaining("already running");
        first.close();
        assertThat(lastRun("failed").<String>read("shards[0].attempts[0].state"))
                .isEqualTo("lost");
        start(scheduler, Export.class, ENABLED);
        assertThat(scheduler.runs("shop", "succeeded")).hasSize(1);
    }

    @Test
    void aCancelInterruptsTheRunner() {
        Program task = waitingTask();
        String run = scheduler.awaitAnyRun("shop", "running");
        scheduler.call("POST", "/runs/" + run + "/cancel", "");
        assertThat(task.awaitExit()).isEqualTo(1);
        assertThat(task.output()).contains("InterruptedException");
        scheduler.awaitRun(run, "cancelled");
    }
}
