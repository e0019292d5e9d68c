package belfry.sdk;

import java.time.Duration;
import java.time.Instant;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.BiConsumer;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;

/** One attempt of one shard. */
public final class ShardingContext {
    static final ThreadLocal<ShardingContext> CURRENT = new ThreadLocal<>();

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
    Consumer<String> onLog = line -> System.out.println(line);
    BooleanSupplier isStopping = () -> false;
    boolean isOnInstance;
    Object state;
    long stateVersion;
    List<Map<String, Object>> inputs = Collections.emptyList();
    final NextStep nextStep = new NextStep();
    /** Ends a wait that an interrupt does not end. */
    volatile Runnable onCancel = () -> {};

    volatile boolean cancelled;
    volatile boolean mayRetry = true;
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

    /** The attempt that this thread runs. A job that implements ElasticJob's own interface reaches it this way. */
    public static Optional<ShardingContext> current() {
        return Optional.ofNullable(CURRENT.get());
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

    /** Whether the attempt was cancelled or timed out. Its thread is then interrupted too. */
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
        this.output = Json.copy(output);
    }

    /** If the attempt then throws, the shard fails for good, whatever the job's {@code retry} says. */
    public void preventRetry() {
        mayRetry = false;
    }

    /** Adds a line to the attempt's log, from any thread. */
    public void log(String line) {
        onLog.accept(line);
    }

    /** What the step before saved, or else the submission's state, or null. Its numbers are BigDecimal. */
    public Object getState() {
        return state;
    }

    /** The version that was saved with the state. A submission's state has version 0. */
    public long getStateVersion() {
        return stateVersion;
    }

    /** The children that the shard spawned last, or else its upstream runs, as the API shows them. */
    public List<Map<String, Object>> getInputs() {
        return inputs;
    }

    /** Gives the shard's next attempt this state, which takes the same values as {@link #setOutput}. */
    public void saveState(Object state) {
        saveState(state, 0);
    }

    /** Raise the version when the state's form changes. */
    public void saveState(Object state, long version) {
        nextStep.save(state, version);
    }

    /** Once the job has returned, has it called again after this long. It holds no thread meanwhile. */
    public void resumeAfter(Duration duration) {
        nextStep.resumeAfter(duration);
    }

    /** Once the job has returned, has it called again at this time. */
    public void resumeAt(Instant time) {
        nextStep.resumeAt(time);
    }

    /**
     * Once the job has returned, starts a run of another job, and has this one called again when all its children have
     * ended. The parameter and the initial state may be null.
     */
    public void spawn(String job, String parameter, Object state) {
        nextStep.spawn(job, parameter, state);
    }

    /** ElasticJob-Lite gives null for a shard without a parameter, and ElasticJob-Cloud an empty string. */
    String parameterForElasticJob() {
        return isOnInstance && shardingParameter.isEmpty() ? null : shardingParameter;
    }

    /** What a script gets as its last argument, and an HTTP job in a header. */
    String toJson() {
        Map<String, Object> fields = Json.object("jobName", jobName, "taskId", taskId);
        fields.put("shardingTotalCount", shardingTotalCount);
        fields.put("jobParameter", jobParameter);
        fields.put("shardingItem", shardingItem);
        if (parameterForElasticJob() != null) {
            fields.put("shardingParameter", shardingParameter);
        }
        return Json.inAscii(Json.write(fields));
    }

    @Override
    public String toString() {
        return String.format(
                "ShardingContext(jobName=%s, taskId=%s, shardingTotalCount=%d, jobParameter=%s, shardingItem=%d,"
                        + " shardingParameter=%s)",
                jobName, taskId, shardingTotalCount, jobParameter, shardingItem, shardingParameter);
    }
}
