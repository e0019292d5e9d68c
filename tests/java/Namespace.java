import org.apache.shardingsphere.elasticjob.api.JobConfiguration;
import org.apache.shardingsphere.elasticjob.api.ShardingContext;
import org.apache.shardingsphere.elasticjob.lite.api.bootstrap.impl.OneOffJobBootstrap;
import org.apache.shardingsphere.elasticjob.lite.api.bootstrap.impl.ScheduleJobBootstrap;
import org.apache.shardingsphere.elasticjob.reg.zookeeper.ZookeeperConfiguration;
import org.apache.shardingsphere.elasticjob.reg.zookeeper.ZookeeperRegistryCenter;
import org.apache.shardingsphere.elasticjob.simple.job.SimpleJob;

/** An instance of ElasticJob-Lite with jobs of several kinds to import. Its argument is ZooKeeper's address. */
public final class Namespace implements SimpleJob {
    @Override
    public void execute(ShardingContext context) {}

    public static void main(String[] arguments) {
        ZookeeperRegistryCenter registry =
                new ZookeeperRegistryCenter(new ZookeeperConfiguration(arguments[0], "shop"));
        registry.init();
        JobConfiguration settle = JobConfiguration.newBuilder("settle", 2)
                .cron("* * * * * ?")
                .timeZone("GMT+08:00")
                .shardingItemParameters("0=Beijing,1=\u4e0a\u6d77")
                .jobParameter("007")
                .failover(true)
                .jobShardingStrategyType("ROUND_ROBIN")
                .jobErrorHandlerType("IGNORE")
                .jobExecutorServiceHandlerType("SINGLE_THREAD")
                .description("no")
                .setProperty("streaming.process", "true")
                .build();
        new ScheduleJobBootstrap(registry, new Namespace(), settle).schedule();
        JobConfiguration report = JobConfiguration.newBuilder("report", 1)
                .cron("0 0 3 * * ?")
                .misfire(false)
                .disabled(true)
                .setProperty("script.command.line", "true")
                .build();
        new ScheduleJobBootstrap(registry, "SCRIPT", report).schedule();
        new OneOffJobBootstrap(
                registry,
                new Namespace(),
                JobConfiguration.newBuilder("once", 3).build());
        System.out.println("registered");
    }
}
