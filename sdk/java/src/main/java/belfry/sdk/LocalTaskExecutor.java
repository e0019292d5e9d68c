package belfry.sdk;

import java.util.Collections;
import java.util.List;
import java.util.Map;

/** Runs one shard of a job on this thread, with no scheduler. For tests and debugging. */
public final class LocalTaskExecutor {
    private final ElasticJob job;
    private final JobConfiguration configuration;
    private final int shardingItem;
    private ShardingContext last;
    private Object state;
    private long stateVersion;
    private List<Map<String, Object>> inputs = Collections.emptyList();

    public LocalTaskExecutor(ElasticJob job, JobConfiguration configuration, int shardingItem) {
        if (shardingItem < 0 || shardingItem >= configuration.shardingTotalCount) {
            throw new IllegalArgumentException("the job has no shard " + shardingItem);
        }
        this.job = job;
        this.configuration = configuration;
        this.shardingItem = shardingItem;
    }

    /** Runs one step, from the state that the step before saved. Throws what the job throws. */
    public void execute() {
        last = newContext();
        ShardingContext.CURRENT.set(last);
        try {
            Jobs.run(job, last);
        } finally {
            ShardingContext.CURRENT.remove();
        }
        Map<String, Object> saved = last.nextStep.keys();
        if (saved.containsKey("state")) {
            state = saved.get("state");
            stateVersion = Json.number(saved, "stateVersion");
        }
    }

    /** Whether the last step asked to be resumed or spawned children. No child is run here. */
    public boolean hasNextStep() {
        return last != null && last.nextStep.isWanted();
    }

    /** Sets what the next steps get from {@link ShardingContext#getInputs}. */
    public void setInputs(List<Map<String, Object>> inputs) {
        this.inputs = inputs;
    }

    /** What the job gave to {@link ShardingContext#setOutput}, with its numbers as BigDecimal; or null. */
    public Object getOutput() {
        return last == null ? null : last.output;
    }

    private ShardingContext newContext() {
        ShardingContext context = new ShardingContext(
                configuration.jobName,
                configuration.jobName + "@-@" + shardingItem + "@-@READY@-@local@-@local",
                configuration.shardingTotalCount,
                configuration.jobParameter,
                shardingItem,
                configuration.shardingItemParameters.getOrDefault(shardingItem, ""));
        context.props = configuration.props;
        context.state = state;
        context.stateVersion = stateVersion;
        context.inputs = inputs;
        return context;
    }
}
