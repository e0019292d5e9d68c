package belfry.sdk;

/**
 * Is called on each instance, before and after the shards of a run that it was given together. A job names it in
 * {@code jobListenerTypes}. List its class in {@code META-INF/services}, or give it to {@link Belfry#addListener}.
 */
public interface ElasticJobListener {
    /** The order of a listener that goes last. */
    int LOWEST = Integer.MAX_VALUE;

    /** The name by which jobs ask for it. */
    String getType();

    void beforeJobExecuted(ShardingContexts shardingContexts);

    void afterJobExecuted(ShardingContexts shardingContexts);

    /** A job's listeners are called in ascending order. */
    default int order() {
        return LOWEST;
    }
}
