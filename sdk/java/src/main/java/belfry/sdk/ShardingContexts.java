package belfry.sdk;

import java.util.Map;

/** The shards of a run that one instance was given together, as a listener sees them. */
public final class ShardingContexts {
    private final String taskId;
    private final String jobName;
    private final int shardingTotalCount;
    private final String jobParameter;
    private final Map<Integer, String> shardingItemParameters;

    public ShardingContexts(
            String taskId,
            String jobName,
            int shardingTotalCount,
            String jobParameter,
            Map<Integer, String> shardingItemParameters) {
        this.taskId = taskId;
        this.jobName = jobName;
        this.shardingTotalCount = shardingTotalCount;
        this.jobParameter = jobParameter;
        this.shardingItemParameters = shardingItemParameters;
    }

    /** That of the first of the shards. */
    public String getTaskId() {
        return taskId;
    }

    public String getJobName() {
        return jobName;
    }

    public int getShardingTotalCount() {
        return shardingTotalCount;
    }

    public String getJobParameter() {
        return jobParameter;
    }

    /** Has a key for each of the shards, with null for one that has no parameter. */
    public Map<Integer, String> getShardingItemParameters() {
        return shardingItemParameters;
    }

    @Override
    public String toString() {
        return "ShardingContexts(taskId=" + taskId + ", jobName=" + jobName + ", shardingTotalCount="
                + shardingTotalCount + ", jobParameter=" + jobParameter + ", shardingItemParameters="
                + shardingItemParameters + ")";
    }
}
