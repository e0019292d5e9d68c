package belfry.sdk;

/** A listener that is called once for a whole run, on the instance that has the run's first shard. */
public abstract class AbstractDistributeOnceElasticJobListener implements ElasticJobListener {
    final long startedTimeoutMillis;
    final long completedTimeoutMillis;

    /**
     * The first timeout limits how long other instances wait for the call before the run. The second limits how long
     * the call after the run waits for their shards. Zero or less means no limit.
     */
    public AbstractDistributeOnceElasticJobListener(
            long startedTimeoutMilliseconds, long completedTimeoutMilliseconds) {
        startedTimeoutMillis = startedTimeoutMilliseconds > 0 ? startedTimeoutMilliseconds : Long.MAX_VALUE;
        completedTimeoutMillis = completedTimeoutMilliseconds > 0 ? completedTimeoutMilliseconds : Long.MAX_VALUE;
    }

    /** Is called before any shard of the run begins. */
    public abstract void doBeforeJobExecutedAtLastStarted(ShardingContexts shardingContexts);

    /** Is called when all shards of the run have returned, and before the run ends. */
    public abstract void doAfterJobExecutedAtLastCompleted(ShardingContexts shardingContexts);

    @Override
    public final void beforeJobExecuted(ShardingContexts shardingContexts) {
        doBeforeJobExecutedAtLastStarted(shardingContexts);
    }

    @Override
    public final void afterJobExecuted(ShardingContexts shardingContexts) {
        doAfterJobExecutedAtLastCompleted(shardingContexts);
    }
}
