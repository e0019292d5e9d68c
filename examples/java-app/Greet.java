import belfry.sdk.ShardingContext;
import belfry.sdk.SimpleJob;
import java.lang.management.ManagementFactory;

/** Waits for as many seconds as its parameter says, and fails if that is not a number. */
public final class Greet implements SimpleJob {
    private final String greeting;

    public Greet() {
        this("hello");
    }

    Greet(String greeting) {
        this.greeting = greeting;
    }

    @Override
    public void execute(ShardingContext context) {
        long pid = Long.parseLong(ManagementFactory.getRuntimeMXBean().getName().split("@")[0]);
        System.out.println(greeting + " " + context.getShardingParameter() + " from process " + pid);
        if (!context.getJobParameter().isEmpty()) {
            context.reportProgress(50, "waiting");
            try {
                Thread.sleep(1000 * Long.parseLong(context.getJobParameter()));
            } catch (InterruptedException cancelled) {
                return;
            }
        }
        context.setOutput(pid);
    }
}
