package belfry.sdk;

import java.time.Duration;

/** Is told of each attempt that an instance has run, on the attempt's thread. It is meant for metrics. */
public interface AttemptObserver {
    /** The failure is null if the attempt succeeded. */
    void attemptEnded(ShardingContext context, Duration duration, Throwable failure);
}
