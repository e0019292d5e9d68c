package belfry.tests.lite;

import java.util.ArrayList;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.shardingsphere.elasticjob.annotation.ElasticJobConfiguration;
import org.apache.shardingsphere.elasticjob.annotation.ElasticJobProp;
import org.apache.shardingsphere.elasticjob.api.ShardingContext;
import org.apache.shardingsphere.elasticjob.dataflow.job.DataflowJob;
import org.apache.shardingsphere.elasticjob.error.handler.JobErrorHandler;
import org.apache.shardingsphere.elasticjob.infra.handler.threadpool.JobExecutorServiceHandler;
import org.apache.shardingsphere.elasticjob.infra.listener.ElasticJobListener;
import org.apache.shardingsphere.elasticjob.infra.listener.ShardingContexts;
import org.apache.shardingsphere.elasticjob.lite.api.listener.AbstractDistributeOnceElasticJobListener;
import org.apache.shardingsphere.elasticjob.simple.job.SimpleJob;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** An application's classes as they are written for ElasticJob-Lite. They know nothing of Belfry. */
public final class Lite {
    public static final List<String> EVENTS = new CopyOnWriteArrayList<>();
    private static final Logger LOG = LoggerFactory.getLogger(Lite.class);

    private Lite() {}

    public static class Simple implements SimpleJob {
        @Override
        public void execute(ShardingContext context) {
            LOG.info("shard {} has {}", context.getShardingItem(), context.getShardingParameter());
            EVENTS.add("shard " + context.getShardingItem());
            if (context.getJobParameter().equals("fail")) {
                throw new IllegalStateException(
                        "failed on " + Thread.currentThread().getName());
            }
        }
    }

    public static class Dataflow implements DataflowJob<Integer> {
        private final List<Integer> open = new ArrayList<>(List.of(1, 2, 3));

        @Override
        public List<Integer> fetchData(ShardingContext context) {
            return List.copyOf(open.subList(0, Math.min(2, open.size())));
        }

        @Override
        public void processData(ShardingContext context, List<Integer> data) {
            LOG.info("processed {}", data);
            open.removeAll(data);
        }
    }

    @ElasticJobConfiguration(
            jobName = "annotated",
            cron = "* * * * * ?",
            shardingTotalCount = 1,
            shardingItemParameters = "0=only",
            props = @ElasticJobProp(key = "colour", value = "green"))
    public static class Annotated extends Simple {}

    public static class Listener implements ElasticJobListener {
        @Override
        public String getType() {
            return "each";
        }

        @Override
        public void beforeJobExecuted(ShardingContexts contexts) {
            LOG.info("before {}", contexts.getShardingItemParameters());
            EVENTS.add("before " + contexts.getShardingItemParameters());
        }

        @Override
        public void afterJobExecuted(ShardingContexts contexts) {
            EVENTS.add("after " + contexts.getShardingItemParameters());
        }
    }

    public static class OnceListener extends AbstractDistributeOnceElasticJobListener {
        public OnceListener() {
            super(60_000, 60_000);
        }

        @Override
        public String getType() {
            return "once";
        }

        @Override
        public int order() {
            return 1;
        }

        @Override
        public void doBeforeJobExecutedAtLastStarted(ShardingContexts contexts) {
            EVENTS.add("once before");
        }

        @Override
        public void doAfterJobExecutedAtLastCompleted(ShardingContexts contexts) {
            EVENTS.add("once after");
        }
    }

    public static class Handler implements JobErrorHandler {
        private String pager;

        @Override
        public String getType() {
            return "PAGER";
        }

        @Override
        public void init(Properties props) {
            pager = props.getProperty("pager");
        }

        @Override
        public void handleException(String jobName, Throwable cause) {
            EVENTS.add(pager + ": " + jobName + " " + cause.getMessage());
        }
    }

    public static class Pool implements JobExecutorServiceHandler {
        @Override
        public String getType() {
            return "OWN";
        }

        @Override
        public ExecutorService createExecutorService(String jobName) {
            return Executors.newSingleThreadExecutor(work -> new Thread(work, "own-" + jobName));
        }
    }
}
