package belfry.sdk;

import java.util.List;

/**
 * A job that fetches a batch and, if that is not empty, processes it. With the prop {@code streaming.process=true}
 * it repeats until a batch is null or empty, the attempt is cancelled, or its instance is stopping.
 */
public interface DataflowJob<T> extends ElasticJob {
    List<T> fetchData(ShardingContext shardingContext);

    void processData(ShardingContext shardingContext, List<T> data);
}
