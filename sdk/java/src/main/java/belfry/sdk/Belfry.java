package belfry.sdk;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.logging.Level;
import java.util.logging.Logger;

/**
 * An application's connection to the schedulers, which stands where ElasticJob-Lite has its registry center.
 *
 * <p>With its first job, the application becomes an instance, and the JVM stays alive until {@link #close}.
 */
public final class Belfry implements AutoCloseable {
    static final Logger LOG = Logger.getLogger("belfry");

    final Client client;
    final String group;
    final Instant startAt;
    final long instanceTimeoutMillis;
    private final long shutdownTimeoutMillis;
    private final Instance instance;
    private final Map<String, ElasticJobListener> listeners = new ConcurrentHashMap<>();
    private final List<AttemptObserver> observers = new CopyOnWriteArrayList<>();
    private final Set<String> warnedSettings = ConcurrentHashMap.newKeySet();
    private final Thread shutdownHook = new Thread(this::close, "belfry-shutdown");
    private boolean isClosed;

    private Belfry(Builder builder) {
        client = new Client(builder.url, builder.token);
        group = builder.group;
        startAt = builder.startAt;
        instanceTimeoutMillis = builder.instanceTimeout.toMillis();
        shutdownTimeoutMillis = builder.shutdownTimeout.toMillis();
        instance = new Instance(client, instanceTimeoutMillis);
        Runtime.getRuntime().addShutdownHook(shutdownHook);
    }

    /** The URL may list several schedulers, with commas between them. The token must be an admin's. */
    public static Builder newBuilder(String url, String token) {
        return new Builder(url, token);
    }

    /** Makes a listener known by its type to the jobs that are made after this. */
    public void addListener(ElasticJobListener listener) {
        listeners.put(listener.getType(), listener);
    }

    public void addObserver(AttemptObserver observer) {
        observers.add(observer);
    }

    /** The name under which the scheduler shows this instance and its attempts. */
    public String getInstanceId() {
        return instance.id;
    }

    /** Why the instance cannot do all its work now, such as that no scheduler answers. Empty if all is well. */
    public List<String> getProblems() {
        return instance.problems.list();
    }

    /** How many attempts are running here or waiting for a thread. */
    public int getActiveAttempts() {
        return instance.held.unfinishedCount();
    }

    /**
     * Takes no more shards, waits up to the shutdown timeout for those that it has, and leaves. It is also called when
     * the JVM exits. One-off jobs can still be submitted afterwards, for the other instances.
     */
    @Override
    public synchronized void close() {
        if (isClosed) {
            return;
        }
        isClosed = true;
        instance.stop(shutdownTimeoutMillis);
        try {
            Runtime.getRuntime().removeShutdownHook(shutdownHook);
        } catch (IllegalStateException alreadyExiting) {
            return;
        }
    }

    Instance instance() {
        return instance;
    }

    ElasticJobListener listener(String type) {
        return listeners.containsKey(type) ? listeners.get(type) : Extensions.listener(type);
    }

    void warnOfNoEffect(String setting) {
        if (warnedSettings.add(setting)) {
            LOG.warning("The job setting " + setting + " has no effect with Belfry, and can be removed");
        }
    }

    void attemptEnded(ShardingContext context, Duration duration, Throwable failure) {
        for (AttemptObserver observer : observers) {
            try {
                observer.attemptEnded(context, duration, failure);
            } catch (RuntimeException error) {
                LOG.log(Level.WARNING, "An AttemptObserver failed", error);
            }
        }
    }

    /** The settings of a connection. */
    public static final class Builder {
        private final String url;
        private final String token;
        private String group;
        private Instant startAt;
        private Duration instanceTimeout = Duration.ofSeconds(10);
        private Duration shutdownTimeout = Duration.ofSeconds(30);

        private Builder(String url, String token) {
            this.url =
                    required(url, "belfry.url is not set; give a scheduler's address, such as http://127.0.0.1:8899");
            this.token = required(token, "belfry.token is not set; give an API token that has the role admin");
        }

        /** The group of its jobs. A token that is limited to one group needs none. */
        public Builder group(String group) {
            this.group = group == null || group.trim().isEmpty() ? null : group.trim();
            return this;
        }

        /** When its jobs' schedules begin. While that is ahead, stored jobs get it too. Null means at once. */
        public Builder startAt(Instant time) {
            startAt = time;
            return this;
        }

        /** How long the process may be silent before it counts as lost, from 1 s to 1 h. The default is 10 s. */
        public Builder instanceTimeout(Duration timeout) {
            if (timeout.compareTo(Duration.ofSeconds(1)) < 0 || timeout.compareTo(Duration.ofHours(1)) > 0) {
                throw new IllegalArgumentException(
                        "belfry.instance-timeout must be from 1s to 1h, not " + timeout.toMillis() + "ms");
            }
            instanceTimeout = timeout;
            return this;
        }

        /** How long {@link Belfry#close} lets shards run before it interrupts them. The default is 30 s. */
        public Builder shutdownTimeout(Duration timeout) {
            if (Objects.requireNonNull(timeout, "timeout").isNegative()) {
                throw new IllegalArgumentException("belfry.shutdown-timeout must not be negative");
            }
            shutdownTimeout = timeout;
            return this;
        }

        /** Makes no call yet. */
        public Belfry build() {
            return new Belfry(this);
        }

        private static String required(String value, String problem) {
            if (value == null || value.trim().isEmpty()) {
                throw new IllegalArgumentException(problem);
            }
            return value;
        }
    }
}
