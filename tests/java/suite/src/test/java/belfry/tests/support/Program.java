package belfry.tests.support;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;

/** A process that a test has started, with its output. */
public final class Program implements AutoCloseable {
    private final Process process;
    private final Path output;

    Program(Path folder, Map<String, String> variables, List<String> command) {
        try {
            output = Files.createTempFile(folder, "output", ".log");
            ProcessBuilder builder = new ProcessBuilder(command).directory(folder.toFile());
            builder.environment().keySet().removeIf(name -> name.startsWith("BELFRY_"));
            builder.environment().putAll(variables);
            process = builder.redirectErrorStream(true)
                    .redirectOutput(output.toFile())
                    .start();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Skips the test if the variable is not set. */
    public static String required(String variable) {
        String value = System.getenv(variable);
        assertFalse(value == null && "1".equals(System.getenv("BELFRY_TEST_NO_SKIP")), "it needs " + variable);
        assumeTrue(value != null, "SKIPPED: it needs " + variable);
        return value;
    }

    public long pid() {
        return process.pid();
    }

    public String output() {
        try {
            return new String(Files.readAllBytes(output), StandardCharsets.UTF_8);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public void awaitOutput(String text) {
        Scheduler.await(text, () -> {
            assertTrue(process.isAlive() || output().contains(text), this::output);
            return output().contains(text);
        });
    }

    public int awaitExit() {
        Scheduler.await("the process to exit", () -> !process.isAlive());
        return process.exitValue();
    }

    /** Sends SIGTERM. */
    public void terminate() {
        process.destroy();
    }

    /** Sends SIGKILL, and waits. */
    @Override
    public void close() {
        process.destroyForcibly().onExit().join();
    }
}
