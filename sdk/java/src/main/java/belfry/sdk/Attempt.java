package belfry.sdk;

import static belfry.sdk.Json.number;
import static belfry.sdk.Json.text;

import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.reflect.UndeclaredThrowableException;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.Map;

/** One attempt, from the message that orders it to its result. A cancel interrupts its thread and no other. */
final class Attempt {
    /** More than the scheduler keeps of a message or an error. */
    private static final int MAX_TEXT_CHARACTERS = 4096;
    /** The agent ends a worker that sends a line of over 4 MiB. */
    private static final int MAX_RESULT_BYTES = 4_000_000;

    final String id;
    final String jobClass;
    final String beanName;
    final ShardingContext context;
    final ShardLog log = new ShardLog();
    private Thread thread;
    private boolean hasBegun;
    private volatile Throwable failure;

    Attempt(Map<?, ?> order) {
        id = text(order, "id");
        jobClass = text(order, "jobClass");
        beanName = text(order, "beanName");
        context = new ShardingContext(
                text(order, "jobName"),
                text(order, "taskId"),
                (int) number(order, "shardingTotalCount"),
                text(order, "jobParameter"),
                (int) number(order, "shardingItem"),
                text(order, "shardingParameter"));
        context.runId = text(order, "runId");
        context.scheduledAt = Instant.parse(text(order, "scheduledAt"));
        context.attempt = (int) number(order, "attempt");
        context.fencingToken = number(order, "fencingToken");
        context.props = Json.map(order, "props");
        context.state = order.get("state");
        context.stateVersion = number(order, "stateVersion");
        context.inputs = Json.list(order, "inputs");
    }

    /** Code that may throw anything. */
    interface Work {
        void run() throws Exception;
    }

    /** Does the work on this thread. Whatever it throws fails the attempt. */
    void run(Work work) {
        runOn(Thread.currentThread());
        ShardingContext.CURRENT.set(context);
        try {
            work.run();
        } catch (Throwable error) {
            fail(error);
        } finally {
            ShardingContext.CURRENT.remove();
            runOn(null);
            // An interrupt that came late must not reach the thread's next work.
            Thread.interrupted();
        }
    }

    /** False if it was cancelled first, and so must not run. */
    synchronized boolean begin() {
        hasBegun = !context.cancelled;
        return hasBegun;
    }

    synchronized boolean hasBegun() {
        return hasBegun;
    }

    /** Only the first failure counts. */
    void fail(Throwable error) {
        boolean isWrapper = error instanceof UndeclaredThrowableException && error.getCause() != null;
        if (failure == null) {
            failure = isWrapper ? error.getCause() : error;
        }
    }

    Throwable failure() {
        return failure;
    }

    synchronized void cancel() {
        context.cancelled = true;
        context.onCancel.run();
        if (thread != null) {
            thread.interrupt();
        }
    }

    Map<String, Object> result() {
        Map<String, Object> result = Json.object("id", id, "status", "succeeded", "message", context.message);
        if (failure != null) {
            result.putAll(Json.object("status", "failed", "message", textOf(failure), "error", traceOf(failure)));
            if (!context.mayRetry) {
                result.put("retry", false);
            }
        }
        if (context.output != null) {
            result.put("output", context.output);
        }
        result.putAll(context.nextStep.keys());
        return withinLimits(result);
    }

    static Map<String, Object> withinLimits(Map<String, Object> result) {
        for (String name : new String[] {"message", "error"}) {
            result.computeIfPresent(name, (key, text) -> shortened((String) text));
        }
        if (Json.write(result).getBytes(StandardCharsets.UTF_8).length > MAX_RESULT_BYTES) {
            result.keySet().retainAll(Arrays.asList("id", "error"));
            result.putAll(Json.object("status", "failed", "message", "its result is over the limit of 4 MB"));
        }
        return result;
    }

    static String shortened(String text) {
        return text.length() > MAX_TEXT_CHARACTERS ? text.substring(0, MAX_TEXT_CHARACTERS) : text;
    }

    /** An exception's message is the application's code, which may throw too. */
    static String textOf(Throwable error) {
        try {
            return error.toString();
        } catch (RuntimeException | StackOverflowError unprintable) {
            return error.getClass().getName();
        }
    }

    static String traceOf(Throwable error) {
        StringWriter trace = new StringWriter();
        try {
            error.printStackTrace(new PrintWriter(trace));
        } catch (RuntimeException | StackOverflowError unprintable) {
            trace.append(textOf(error)).append(" at ").append(Arrays.toString(error.getStackTrace()));
        }
        return trace.toString();
    }

    private synchronized void runOn(Thread current) {
        thread = current;
        if (context.cancelled) {
            cancel();
        }
    }
}
