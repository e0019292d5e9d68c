package belfry.sdk;

import java.time.Instant;
import java.util.Collections;
import java.util.Map;
import java.util.function.BiConsumer;

/** One attempt of one shard. */
public final class ShardingContext {
    private final String jobName;
    private final String taskId;
    private final int shardingTotalCount;
    private final String jobParameter;
    private final int shardingItem;
    private final String shardingParameter;

    String runId = "local";
    Instant scheduledAt = Instant.EPOCH;
    int attempt = 1;
    long fencingToken = 1;
    Map<?, ?> props = Collections.emptyMap();
    BiConsumer<Integer, String> onProgress = (percent, text) -> {};
    volatile boolean cancelled;
    volatile String message;
    volatile Object output;

    public ShardingContext(
            String jobName,
            String taskId,
            int shardingTotalCount,
            String jobParameter,
            int shardingItem,
            String shardingParameter) {
        this.jobName = jobName;
        this.taskId = taskId;
        this.shardingTotalCount = shardingTotalCount;
        this.jobParameter = jobParameter;
        this.shardingItem = shardingItem;
        this.shardingParameter = shardingParameter;
    }

    public String getJobName() {
        return jobName;
    }

    public String getTaskId() {
        return taskId;
    }

    public int getShardingTotalCount() {
        return shardingTotalCount;
    }

    /** The run's parameter, or else the job's. Empty if there is none. */
    public String getJobParameter() {
        return jobParameter;
    }

    /** Counts from 0. */
    public int getShardingItem() {
        return shardingItem;
    }

    /** Empty if it has none. */
    public String getShardingParameter() {
        return shardingParameter;
    }

    public String getRunId() {
        return runId;
    }

    public Instant getScheduledAt() {
        return scheduledAt;
    }

    /** Counts from 1. */
    public int getAttempt() {
        return attempt;
    }

    /** Is higher for every later attempt. */
    public long getFencingToken() {
        return fencingToken;
    }

    /** One of the job's props, or null. */
    public String getProperty(String name) {
        return (String) props.get(name);
    }

    /** Whether the attempt was cancelled or timed out. It then has the job's {@code killGrace} to return. */
    public boolean isCancelled() {
        return cancelled;
    }

    public void reportProgress(int percent, String text) {
        onProgress.accept(percent, text);
    }

    /** Is kept on the attempt. */
    public void setMessage(String message) {
        this.message = message;
    }

    /** Is kept on the shard as JSON: a string, number or boolean, or a map or collection of those. */
    public void setOutput(Object output) {
        this.output = Json.parse(Json.write(output));
    }

    @Override
    public String toString() {
        return String.format(
                "ShardingContext(jobName=%s, taskId=%s, shardingTotalCount=%d, jobParameter=%s, shardingItem=%d,"
                        + " shardingParameter=%s)",
                jobName, taskId, shardingTotalCount, jobParameter, shardingItem, shardingParameter);
    }
}
