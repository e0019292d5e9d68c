package belfry.sdk;

import java.io.BufferedReader;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** The worker's side of the protocol on {@code BELFRY_SOCKET}. */
final class Worker implements Closeable {
    private static final int VERSION = 1;
    /** More than the agent keeps of a message or an error. */
    private static final int MAX_TEXT_CHARACTERS = 4096;
    /** The agent ends a worker that sends a line of over 4 MiB. */
    private static final int MAX_RESULT_BYTES = 4_000_000;

    private static final Attempt NO_MORE = new Attempt(null, null);

    private final Socket socket = new Socket(Proxy.NO_PROXY);
    private final BufferedReader reader;
    private final Jobs jobs;
    private final BlockingQueue<Attempt> attempts = new LinkedBlockingQueue<>();

    Worker(String address, Jobs jobs) throws IOException {
        int colon = address.lastIndexOf(':');
        socket.connect(
                new InetSocketAddress(address.substring(0, colon), Integer.parseInt(address.substring(colon + 1))));
        socket.setTcpNoDelay(true);
        this.reader = new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8));
        this.jobs = jobs;
    }

    void serve(String key) throws IOException {
        send(object("type", "hello", "version", VERSION, "key", key));
        Map<?, ?> hello = read();
        if (hello == null || !"hello".equals(hello.get("type"))) {
            throw new IOException("the agent refused this worker: " + hello);
        }
        start("belfry-heartbeat", () -> beat(number(hello, "heartbeatMs")));
        start("belfry-orders", this::readOrders);
        for (Attempt attempt = next(); attempt != NO_MORE; attempt = next()) {
            Map<String, Object> result = run(attempt);
            System.out.flush();
            System.err.flush();
            send(result);
        }
    }

    @Override
    public void close() throws IOException {
        socket.close();
    }

    private Attempt next() {
        while (true) {
            try {
                return attempts.take();
            } catch (InterruptedException leftByTheLastJob) {
                continue;
            }
        }
    }

    private Map<String, Object> run(Attempt attempt) {
        Map<String, Object> result = object("type", "result", "id", attempt.order.get("id"), "status", "succeeded");
        attempt.runOn(Thread.currentThread());
        try {
            Jobs.run(jobs.find(text(attempt.order, "jobClass"), text(attempt.order, "beanName")), attempt.context);
            result.put("message", attempt.context.message);
        } catch (Throwable error) {
            StringWriter trace = new StringWriter();
            error.printStackTrace(new PrintWriter(trace));
            System.err.print(trace);
            result.putAll(object("status", "failed", "message", error.toString(), "error", trace.toString()));
        }
        attempt.runOn(null);
        if (attempt.context.output != null) {
            result.put("output", attempt.context.output);
        }
        return fitInALine(result);
    }

    static Map<String, Object> fitInALine(Map<String, Object> result) {
        for (String name : new String[] {"message", "error"}) {
            String text = text(result, name);
            if (text != null && text.length() > MAX_TEXT_CHARACTERS) {
                result.put(name, text.substring(0, MAX_TEXT_CHARACTERS));
            }
        }
        if (Json.write(result).getBytes(StandardCharsets.UTF_8).length > MAX_RESULT_BYTES) {
            result.remove("output");
            result.putAll(object("status", "failed", "message", "its result is over the limit of 4 MB"));
        }
        return result;
    }

    private void readOrders() {
        Attempt current = null;
        try {
            for (Map<?, ?> order = read(); order != null; order = read()) {
                if ("attempt".equals(order.get("type"))) {
                    current = new Attempt(order, contextOf(order));
                    attempts.add(current);
                } else if ("cancel".equals(order.get("type"))
                        && current != null
                        && current.order.get("id").equals(order.get("id"))) {
                    current.cancel();
                }
            }
        } catch (IOException agentIsGone) {
            return;
        } finally {
            if (current != null) {
                current.cancel();
            }
            attempts.add(NO_MORE);
        }
    }

    private ShardingContext contextOf(Map<?, ?> order) {
        ShardingContext context = new ShardingContext(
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
        context.props = (Map<?, ?>) order.get("props");
        context.onProgress = (percent, text) ->
                trySend(object("type", "progress", "id", order.get("id"), "percent", percent, "text", text));
        return context;
    }

    private void beat(long pauseMillis) {
        try {
            while (trySend(object("type", "heartbeat"))) {
                Thread.sleep(pauseMillis);
            }
        } catch (InterruptedException stop) {
            Thread.currentThread().interrupt();
        }
    }

    private Map<?, ?> read() throws IOException {
        String line = reader.readLine();
        return line == null ? null : (Map<?, ?>) Json.parse(line);
    }

    private synchronized void send(Map<String, Object> message) throws IOException {
        socket.getOutputStream().write((Json.write(message) + "\n").getBytes(StandardCharsets.UTF_8));
    }

    private boolean trySend(Map<String, Object> message) {
        try {
            send(message);
            return true;
        } catch (IOException agentIsGone) {
            return false;
        }
    }

    private static void start(String name, Runnable work) {
        Thread thread = new Thread(work, name);
        thread.setDaemon(true);
        thread.start();
    }

    private static Map<String, Object> object(Object... namesAndValues) {
        Map<String, Object> object = new LinkedHashMap<>();
        for (int index = 0; index < namesAndValues.length; index += 2) {
            object.put((String) namesAndValues[index], namesAndValues[index + 1]);
        }
        return object;
    }

    private static String text(Map<?, ?> message, String name) {
        return (String) message.get(name);
    }

    private static long number(Map<?, ?> message, String name) {
        return ((Number) message.get(name)).longValue();
    }

    /** Makes sure that a cancel interrupts its own attempt and no other. */
    private static final class Attempt {
        final Map<?, ?> order;
        final ShardingContext context;
        private Thread thread;

        Attempt(Map<?, ?> order, ShardingContext context) {
            this.order = order;
            this.context = context;
        }

        synchronized void runOn(Thread current) {
            thread = current;
            if (context.cancelled) {
                cancel();
            }
        }

        synchronized void cancel() {
            context.cancelled = true;
            if (thread != null) {
                thread.interrupt();
            }
        }
    }
}
