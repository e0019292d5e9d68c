package belfry.sdk;

import static belfry.sdk.Json.number;
import static belfry.sdk.Json.object;

import java.io.BufferedReader;
import java.io.Closeable;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetSocketAddress;
import java.net.Proxy;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** The worker's side of the protocol on {@code BELFRY_SOCKET}. */
final class Worker implements Closeable {
    private static final int VERSION = 1;
    private static final Optional<Attempt> NO_MORE = Optional.empty();

    private final Socket socket = new Socket(Proxy.NO_PROXY);
    private final BufferedReader reader;
    private final Jobs jobs;
    private final BlockingQueue<Optional<Attempt>> attempts = new LinkedBlockingQueue<>();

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
        Threads.startDaemon("belfry-heartbeat", () -> beat(number(hello, "heartbeatMs")));
        Threads.startDaemon("belfry-orders", this::readOrders);
        for (Optional<Attempt> attempt = next(); attempt.isPresent(); attempt = next()) {
            Map<String, Object> result = run(attempt.get());
            System.out.flush();
            System.err.flush();
            send(result);
        }
    }

    @Override
    public void close() throws IOException {
        socket.close();
    }

    private Optional<Attempt> next() {
        while (true) {
            try {
                return attempts.take();
            } catch (InterruptedException leftByTheLastJob) {
                continue;
            }
        }
    }

    private Map<String, Object> run(Attempt attempt) {
        attempt.run(() -> Jobs.run(jobs.find(attempt.jobClass, attempt.beanName), attempt.context));
        if (attempt.failure() != null) {
            attempt.failure().printStackTrace();
        }
        Map<String, Object> result = attempt.result();
        result.put("type", "result");
        return result;
    }

    private void readOrders() {
        Attempt current = null;
        try {
            for (Map<?, ?> order = read(); order != null; order = read()) {
                if ("attempt".equals(order.get("type"))) {
                    current = attemptOf(order);
                    attempts.add(Optional.of(current));
                } else if ("cancel".equals(order.get("type"))
                        && current != null
                        && current.id.equals(order.get("id"))) {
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

    private Attempt attemptOf(Map<?, ?> order) {
        Attempt attempt = new Attempt(order);
        attempt.context.onProgress = (percent, text) ->
                trySend(object("type", "progress", "id", attempt.id, "percent", percent, "text", text));
        return attempt;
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
}
