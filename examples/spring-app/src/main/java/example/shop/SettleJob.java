package example.shop;

import org.apache.shardingsphere.elasticjob.api.ShardingContext;
import org.apache.shardingsphere.elasticjob.simple.job.SimpleJob;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.stereotype.Component;

/** A job as it was written for ElasticJob-Lite. Its parameter is the milliseconds that it waits in place of work. */
@Component
public class SettleJob implements SimpleJob {
    private static final Logger LOG = LoggerFactory.getLogger(SettleJob.class);

    @Override
    public void execute(ShardingContext context) {
        LOG.info("Settling shard {} in task {}", context.getShardingItem(), context.getTaskId());
        try {
            Thread.sleep(Long.parseLong(context.getJobParameter()));
        } catch (InterruptedException cancelled) {
            Thread.currentThread().interrupt();
        }
    }
}
