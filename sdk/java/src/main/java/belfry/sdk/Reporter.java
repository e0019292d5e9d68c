package belfry.sdk;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.Iterator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.function.Consumer;

/** Sends an instance's results and progress. Whatever has come during one call goes together in the next. */
final class Reporter implements Runnable {
    private static final int MAX_ENTRIES = 1000;
    private static final int MAX_PROGRESS_ENTRIES = 200;
    /** At three bytes each, and with one more result and the progress, a body stays below its limit of 16 MiB. */
    private static final int MAX_CHARACTERS = 2_000_000;

    private static final long RETRY_PAUSE_MILLIS = 200;

    private final Client client;
    private final String instanceId;
    private final Consumer<String> onDelivered;
    private final Deque<Result> results = new ArrayDeque<>();
    private final Map<String, Object> progress = new LinkedHashMap<>();

    Reporter(Client client, String instanceId, Consumer<String> onDelivered) {
        this.client = client;
        this.instanceId = instanceId;
        this.onDelivered = onDelivered;
    }

    void addResult(Attempt attempt) {
        Result result = new Result(attempt.id, attempt.result(), attempt.log.text());
        synchronized (this) {
            results.add(result);
            notifyAll();
        }
    }

    synchronized void addProgress(String id, int percent, String text) {
        String shown = text == null ? "" : Attempt.shortened(text);
        progress.put(id, Json.object("id", id, "percent", Math.max(0, Math.min(100, percent)), "text", shown));
        notifyAll();
    }

    /** Runs until its thread is interrupted. */
    @Override
    public void run() {
        try {
            while (true) {
                awaitNews();
                deliver(takeResults(), takeProgress());
            }
        } catch (InterruptedException closed) {
            Thread.currentThread().interrupt();
        }
    }

    private synchronized void awaitNews() throws InterruptedException {
        while (results.isEmpty() && progress.isEmpty()) {
            wait();
        }
    }

    private synchronized List<Result> takeResults() {
        List<Result> batch = new ArrayList<>();
        int characters = 0;
        while (!results.isEmpty() && batch.size() < MAX_ENTRIES && characters < MAX_CHARACTERS) {
            characters += results.peek().json.length();
            batch.add(results.remove());
        }
        return batch;
    }

    private synchronized List<Object> takeProgress() {
        List<Object> batch = new ArrayList<>();
        Iterator<Object> waiting = progress.values().iterator();
        while (waiting.hasNext() && batch.size() < MAX_PROGRESS_ENTRIES) {
            batch.add(waiting.next());
            waiting.remove();
        }
        return batch;
    }

    private void deliver(List<Result> batch, List<Object> progressBatch) throws InterruptedException {
        String refusal = send(batch, progressBatch);
        for (Result result : batch) {
            // The body was refused. Sending each result alone finds the one that is to blame.
            if (refusal != null && !deliverAlone(result)) {
                // A log that is too long must not fail a shard that has done its work.
                Result brief = new Result(result.id, result.fields, "The log is left out: " + refusal + "\n");
                if (!deliverAlone(brief)) {
                    Map<String, Object> failed = Json.object(
                            "id", result.id, "status", "failed", "message", "its result was refused: " + refusal);
                    deliverAlone(new Result(result.id, failed, ""));
                }
            }
            onDelivered.accept(result.id);
        }
    }

    private boolean deliverAlone(Result result) throws InterruptedException {
        return send(Collections.singletonList(result), new ArrayList<>()) == null;
    }

    /** Tries until a scheduler answers. Gives the reason if the body is refused, and otherwise null. */
    private String send(List<Result> batch, List<Object> progressBatch) throws InterruptedException {
        StringJoiner body =
                new StringJoiner(",", "{\"progress\":" + Json.write(progressBatch) + ",\"results\":[", "]}");
        batch.forEach(result -> body.add(result.json));
        while (true) {
            try {
                client.call("POST", "/instances/%s/reports", instanceId).sendText(body.toString());
                return null;
            } catch (BelfryException error) {
                if (error.getStatus() == 400 || error.getStatus() == 413 || error.getStatus() == 422) {
                    return error.getMessage();
                }
                // The poll meets the same trouble, and logs it.
                Thread.sleep(RETRY_PAUSE_MILLIS);
            }
        }
    }

    private static final class Result {
        final String id;
        final Map<String, Object> fields;
        final String json;

        Result(String id, Map<String, Object> fields, String log) {
            Map<String, Object> whole = new LinkedHashMap<>(fields);
            if (!log.isEmpty()) {
                whole.put("log", log);
            }
            this.id = id;
            this.fields = fields;
            this.json = Json.write(whole);
        }
    }
}
