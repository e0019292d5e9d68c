package belfry.sdk;

/** A job that is called once for each attempt. */
public interface SimpleJob extends ElasticJob {
    /** Whatever it throws fails the attempt. When the attempt is cancelled, its thread is interrupted. */
    void execute(ShardingContext shardingContext);
}
