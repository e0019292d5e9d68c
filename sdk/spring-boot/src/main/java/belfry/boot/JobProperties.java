package belfry.boot;

import belfry.sdk.JobConfiguration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** One job of {@code elasticjob.jobs}. As in ElasticJob's starter, misfire is off by default. */
final class JobProperties {
    /** The class of the bean that is the job. */
    private String elasticJobClass;

    /** SCRIPT or HTTP, in place of a class. */
    private String elasticJobType;

    /** When it runs. A job without it is a one-off job. */
    private String cron;

    /** The zone of its schedule. The default is the JVM's. */
    private String timeZone;

    /** The name of its bootstrap bean, which a one-off job needs. */
    private String jobBootstrapBeanName;

    /** How many shards each run has. */
    private int shardingTotalCount;

    /** A parameter for each shard, such as 0=east,1=west. */
    private String shardingItemParameters;

    /** The parameter of a run that has none of its own. */
    private String jobParameter;

    /** Whether the shards of a lost instance run again. */
    private boolean failover;

    /** Whether any number of missed times is made up with one run. */
    private boolean misfire;

    /** AVG_ALLOCATION, ODEVITY or ROUND_ROBIN. */
    private String jobShardingStrategyType;

    /** CPU, SINGLE_THREAD or the type of your own thread pool. */
    private String jobExecutorServiceHandlerType;

    /** ElasticJob 3.0.5's name for the same. */
    private String jobExecutorThreadPoolSizeProviderType;

    /** One of the scheduler's handlers, such as LOG or EMAIL, or the type of your own. */
    private String jobErrorHandlerType;

    /** The types of its listeners. */
    private List<String> jobListenerTypes = new ArrayList<>();

    /** A note for people. */
    private String description;

    /** Its properties, such as script.command.line. */
    private final Map<String, String> props = new LinkedHashMap<>();

    /** Whether it begins disabled. */
    private boolean disabled;

    /** Whether these settings replace those of a job that the scheduler already has. */
    private boolean overwrite;

    /** Has no effect with Belfry. */
    private Boolean monitorExecution;

    /** Has no effect with Belfry. */
    private Integer maxTimeDiffSeconds;

    /** Has no effect with Belfry. */
    private Integer reconcileIntervalMinutes;

    /** Has no effect with Belfry. */
    private Boolean staticSharding;

    /** Has no effect with Belfry. */
    private String label;

    public String getElasticJobClass() {
        return elasticJobClass;
    }

    public void setElasticJobClass(String elasticJobClass) {
        this.elasticJobClass = elasticJobClass;
    }

    public String getElasticJobType() {
        return elasticJobType;
    }

    public void setElasticJobType(String elasticJobType) {
        this.elasticJobType = elasticJobType;
    }

    public String getCron() {
        return cron;
    }

    public void setCron(String cron) {
        this.cron = cron;
    }

    public String getTimeZone() {
        return timeZone;
    }

    public void setTimeZone(String timeZone) {
        this.timeZone = timeZone;
    }

    public String getJobBootstrapBeanName() {
        return jobBootstrapBeanName;
    }

    public void setJobBootstrapBeanName(String jobBootstrapBeanName) {
        this.jobBootstrapBeanName = jobBootstrapBeanName;
    }

    public int getShardingTotalCount() {
        return shardingTotalCount;
    }

    public void setShardingTotalCount(int shardingTotalCount) {
        this.shardingTotalCount = shardingTotalCount;
    }

    public String getShardingItemParameters() {
        return shardingItemParameters;
    }

    public void setShardingItemParameters(String shardingItemParameters) {
        this.shardingItemParameters = shardingItemParameters;
    }

    public String getJobParameter() {
        return jobParameter;
    }

    public void setJobParameter(String jobParameter) {
        this.jobParameter = jobParameter;
    }

    public boolean isFailover() {
        return failover;
    }

    public void setFailover(boolean failover) {
        this.failover = failover;
    }

    public boolean isMisfire() {
        return misfire;
    }

    public void setMisfire(boolean misfire) {
        this.misfire = misfire;
    }

    public String getJobShardingStrategyType() {
        return jobShardingStrategyType;
    }

    public void setJobShardingStrategyType(String jobShardingStrategyType) {
        this.jobShardingStrategyType = jobShardingStrategyType;
    }

    public String getJobExecutorServiceHandlerType() {
        return jobExecutorServiceHandlerType;
    }

    public void setJobExecutorServiceHandlerType(String jobExecutorServiceHandlerType) {
        this.jobExecutorServiceHandlerType = jobExecutorServiceHandlerType;
    }

    public String getJobExecutorThreadPoolSizeProviderType() {
        return jobExecutorThreadPoolSizeProviderType;
    }

    public void setJobExecutorThreadPoolSizeProviderType(String jobExecutorThreadPoolSizeProviderType) {
        this.jobExecutorThreadPoolSizeProviderType = jobExecutorThreadPoolSizeProviderType;
    }

    public String getJobErrorHandlerType() {
        return jobErrorHandlerType;
    }

    public void setJobErrorHandlerType(String jobErrorHandlerType) {
        this.jobErrorHandlerType = jobErrorHandlerType;
    }

    public List<String> getJobListenerTypes() {
        return jobListenerTypes;
    }

    public void setJobListenerTypes(List<String> jobListenerTypes) {
        this.jobListenerTypes = jobListenerTypes;
    }

    public String getDescription() {
        return description;
    }

    public void setDescription(String description) {
        this.description = description;
    }

    public Map<String, String> getProps() {
        return props;
    }

    public boolean isDisabled() {
        return disabled;
    }

    public void setDisabled(boolean disabled) {
        this.disabled = disabled;
    }

    public boolean isOverwrite() {
        return overwrite;
    }

    public void setOverwrite(boolean overwrite) {
        this.overwrite = overwrite;
    }

    public Boolean getMonitorExecution() {
        return monitorExecution;
    }

    public void setMonitorExecution(Boolean monitorExecution) {
        this.monitorExecution = monitorExecution;
    }

    public Integer getMaxTimeDiffSeconds() {
        return maxTimeDiffSeconds;
    }

    public void setMaxTimeDiffSeconds(Integer maxTimeDiffSeconds) {
        this.maxTimeDiffSeconds = maxTimeDiffSeconds;
    }

    public Integer getReconcileIntervalMinutes() {
        return reconcileIntervalMinutes;
    }

    public void setReconcileIntervalMinutes(Integer reconcileIntervalMinutes) {
        this.reconcileIntervalMinutes = reconcileIntervalMinutes;
    }

    public Boolean getStaticSharding() {
        return staticSharding;
    }

    public void setStaticSharding(Boolean staticSharding) {
        this.staticSharding = staticSharding;
    }

    public String getLabel() {
        return label;
    }

    public void setLabel(String label) {
        this.label = label;
    }

    JobConfiguration toConfiguration(String name) {
        JobConfiguration.Builder job = JobConfiguration.newBuilder(name, shardingTotalCount)
                .cron(cron)
                .timeZone(timeZone)
                .shardingItemParameters(shardingItemParameters)
                .jobParameter(jobParameter)
                .failover(failover)
                .misfire(misfire)
                .jobShardingStrategyType(jobShardingStrategyType)
                .jobExecutorServiceHandlerType(jobExecutorServiceHandlerType)
                .jobErrorHandlerType(jobErrorHandlerType)
                .jobListenerTypes(jobListenerTypes.toArray(new String[0]))
                .description(description)
                .disabled(disabled)
                .overwrite(overwrite);
        props.forEach(job::setProperty);
        Optional.ofNullable(jobExecutorThreadPoolSizeProviderType).ifPresent(job::jobExecutorServiceHandlerType);
        Optional.ofNullable(monitorExecution).ifPresent(job::monitorExecution);
        Optional.ofNullable(maxTimeDiffSeconds).ifPresent(job::maxTimeDiffSeconds);
        Optional.ofNullable(reconcileIntervalMinutes).ifPresent(job::reconcileIntervalMinutes);
        Optional.ofNullable(staticSharding).ifPresent(job::staticSharding);
        Optional.ofNullable(label).ifPresent(job::label);
        return job.build();
    }
}
