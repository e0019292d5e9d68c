package belfry.sdk;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;

/** What keeps an instance from its work now. Each problem is logged when it begins and when it ends. */
final class Problems {
    /** The subject of a problem that is no job's. No job has this name. */
    static final String CONNECTION = "/";

    private final Map<String, String> bySubject = new ConcurrentSkipListMap<>();

    void set(String subject, String message) {
        if (bySubject.put(subject, message) == null) {
            Belfry.LOG.warning("Belfry will keep trying: " + message);
        }
    }

    void clear(String subject) {
        if (bySubject.remove(subject) != null) {
            Belfry.LOG.info(subject.equals(CONNECTION) ? "A scheduler answers" : "Job '" + subject + "' is accepted");
        }
    }

    void forget(String subject) {
        bySubject.remove(subject);
    }

    boolean has(String subject) {
        return bySubject.containsKey(subject);
    }

    List<String> list() {
        return new ArrayList<>(bySubject.values());
    }
}
