package belfry.sdk;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** What a durable step leaves for the next one: a state, a time and children, as the keys of its result. */
final class NextStep {
    private final Map<String, Object> keys = new LinkedHashMap<>();
    private final List<Object> children = new ArrayList<>();

    synchronized void save(Object state, long version) {
        keys.put("state", Json.copy(state));
        keys.put("stateVersion", version);
    }

    synchronized void resumeAfter(Duration duration) {
        keys.remove("wakeAt");
        // Rounded up, so that the step never runs early.
        keys.put("sleep", Math.max(0, duration.plusNanos(999_999).toMillis()) + "ms");
    }

    synchronized void resumeAt(Instant time) {
        keys.remove("sleep");
        keys.put("wakeAt", time.toString());
    }

    synchronized void spawn(String job, String parameter, Object state) {
        Map<String, Object> child = Json.object(
                "job", Objects.requireNonNull(job, "job"), "parameter", parameter, "state", Json.copy(state));
        child.values().removeIf(Objects::isNull);
        children.add(child);
        keys.put("spawn", children);
    }

    synchronized boolean isWanted() {
        return keys.containsKey("sleep") || keys.containsKey("wakeAt") || keys.containsKey("spawn");
    }

    synchronized Map<String, Object> keys() {
        return new LinkedHashMap<>(keys);
    }
}
