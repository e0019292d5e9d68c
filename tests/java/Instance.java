import org.apache.shardingsphere.elasticjob.api.JobConfiguration;
import org.apache.shardingsphere.elasticjob.lite.api.bootstrap.impl.ScheduleJobBootstrap;
import org.apache.shardingsphere.elasticjob.reg.zookeeper.ZookeeperConfiguration;
import org.apache.shardingsphere.elasticjob.reg.zookeeper.ZookeeperRegistryCenter;

/** An instance of ElasticJob-Lite for the script job "sync". Its arguments are ZooKeeper's address and the script. */
public final class Instance {
    private Instance() {}

    public static void main(String[] arguments) {
        ZookeeperConfiguration zookeeper = new ZookeeperConfiguration(arguments[0], "shop");
        zookeeper.setSessionTimeoutMilliseconds(3000);
        ZookeeperRegistryCenter registry = new ZookeeperRegistryCenter(zookeeper);
        registry.init();
        JobConfiguration job = JobConfiguration.newBuilder("sync", 10)
                .cron("0/2 * * * * ?")
                .setProperty("script.command.line", "sh " + arguments[1])
                .build();
        new ScheduleJobBootstrap(registry, "SCRIPT", job).schedule();
    }
}
