package belfry.sdk;

/** Runs one shard of a job on this thread, with no scheduler. For tests and debugging. */
public final class LocalTaskExecutor {
    private final ElasticJob job;
    private final ShardingContext context;

    public LocalTaskExecutor(ElasticJob job, JobConfiguration configuration, int shardingItem) {
        if (shardingItem < 0 || shardingItem >= configuration.shardingTotalCount) {
            throw new IllegalArgumentException("the job has no shard " + shardingItem);
        }
        this.job = job;
        this.context = new ShardingContext(
                configuration.jobName,
                configuration.jobName + "@-@" + shardingItem + "@-@READY@-@local@-@local",
                configuration.shardingTotalCount,
                configuration.jobParameter,
                shardingItem,
                configuration.shardingItemParameters.getOrDefault(shardingItem, ""));
        context.props = configuration.props;
    }

    /** Throws what the job throws. */
    public void execute() {
        Jobs.run(job, context);
    }

    /** What the job gave to {@link ShardingContext#setOutput}, with its numbers as BigDecimal; or null. */
    public Object getOutput() {
        return context.output;
    }
}
