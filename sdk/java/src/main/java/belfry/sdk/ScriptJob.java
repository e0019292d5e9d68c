package belfry.sdk;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;

/** Runs a command line beside the application, with the sharding context as its last argument and no shell. */
final class ScriptJob implements SimpleJob {
    private static final long KILL_GRACE_SECONDS = 3;
    /** A process that the script leaves behind may hold the pipe open for ever. */
    private static final long OUTPUT_TIMEOUT_MILLIS = 1000;

    private final List<String> words;

    ScriptJob(Map<String, String> props) {
        words = split(props.getOrDefault(ScriptJobProperties.SCRIPT_KEY, ""));
        if (words.isEmpty()) {
            throw new IllegalArgumentException("a SCRIPT job needs the prop " + ScriptJobProperties.SCRIPT_KEY);
        }
    }

    /** As ElasticJob does: only a space separates, quotes group, and a backslash is an ordinary character. */
    static List<String> split(String line) {
        List<String> words = new ArrayList<>();
        StringBuilder word = new StringBuilder();
        boolean isInWord = false;
        char quote = 0;
        for (char character : (line.trim() + " ").toCharArray()) {
            if (quote == 0 && character == ' ') {
                if (isInWord) {
                    words.add(word.toString());
                }
                word.setLength(0);
                isInWord = false;
                continue;
            }
            isInWord = true;
            if (quote == 0 && (character == '"' || character == '\'')) {
                quote = character;
            } else if (character == quote) {
                quote = 0;
            } else {
                word.append(character);
            }
        }
        if (quote != 0) {
            throw new IllegalArgumentException(ScriptJobProperties.SCRIPT_KEY + " has an unclosed " + quote);
        }
        return words;
    }

    @Override
    public void execute(ShardingContext context) {
        List<String> command = new ArrayList<>(words);
        command.add(context.toJson());
        Process process;
        try {
            process = new ProcessBuilder(command).redirectErrorStream(true).start();
            process.getOutputStream().close();
        } catch (IOException error) {
            throw new UncheckedIOException(error.getMessage(), error);
        }
        Thread copier = Threads.startDaemon("belfry-script-output", () -> copyOutput(process, context));
        try {
            int exitCode = process.waitFor();
            copier.join(OUTPUT_TIMEOUT_MILLIS);
            if (exitCode != 0) {
                throw new IllegalStateException("the script exited with " + exitCode);
            }
        } catch (InterruptedException cancelled) {
            stop(process);
            throw new CancellationException("the script was stopped");
        }
    }

    private static void copyOutput(Process process, ShardingContext context) {
        try (BufferedReader lines =
                new BufferedReader(new InputStreamReader(process.getInputStream(), StandardCharsets.UTF_8))) {
            for (String line = lines.readLine(); line != null; line = lines.readLine()) {
                System.out.println(line);
                context.log(line);
            }
        } catch (IOException closed) {
            return;
        }
    }

    /** Java 8 cannot list a process's descendants, so there only the script itself is stopped. */
    private static void stop(Process process) {
        Class<?> handle = Reflection.findClass("java.lang.ProcessHandle");
        Object[] descendants = handle == null
                ? new Object[0]
                : ((Stream<?>) Reflection.invoke(Reflection.method(Process.class, "descendants", 0), process))
                        .toArray();
        process.destroy();
        for (Object descendant : descendants) {
            Reflection.invoke(Reflection.method(handle, "destroy", 0), descendant);
        }
        try {
            process.waitFor(KILL_GRACE_SECONDS, TimeUnit.SECONDS);
        } catch (InterruptedException again) {
            Thread.currentThread().interrupt();
        }
        process.destroyForcibly();
        for (Object descendant : descendants) {
            Reflection.invoke(Reflection.method(handle, "destroyForcibly", 0), descendant);
        }
    }
}
