package belfry.spring;

import belfry.sdk.JobConfiguration;
import java.util.Map;
import java.util.Properties;
import java.util.function.Consumer;
import org.springframework.core.convert.ConversionException;
import org.springframework.core.convert.support.DefaultConversionService;
import org.springframework.util.StringUtils;

/** Turns the attributes of {@code <job>} into a {@link JobConfiguration}. An empty one counts as absent. */
final class JobAttributes {
    private final Map<String, String> values;

    private JobAttributes(Map<String, String> values) {
        this.values = values;
    }

    static JobConfiguration toConfiguration(Map<String, String> values, Properties props) {
        try {
            JobConfiguration.Builder builder = new JobAttributes(values).toBuilder();
            props.stringPropertyNames().forEach(name -> builder.setProperty(name, props.getProperty(name)));
            return builder.build();
        } catch (IllegalArgumentException error) {
            throw new IllegalArgumentException("job '" + values.get("id") + "': " + error.getMessage(), error);
        }
    }

    private JobConfiguration.Builder toBuilder() {
        Integer shards = value("sharding-total-count", Integer.class);
        JobConfiguration.Builder job = JobConfiguration.newBuilder(values.get("id"), shards == null ? 0 : shards);
        set("cron", String.class, job::cron);
        set("time-zone", String.class, job::timeZone);
        set("timeZone", String.class, job::timeZone);
        set("sharding-item-parameters", String.class, job::shardingItemParameters);
        set("job-parameter", String.class, job::jobParameter);
        set("failover", Boolean.class, job::failover);
        set("misfire", Boolean.class, job::misfire);
        set("job-sharding-strategy-type", String.class, job::jobShardingStrategyType);
        set("job-executor-service-handler-type", String.class, job::jobExecutorServiceHandlerType);
        set("job-executor-thread-pool-size-provider-type", String.class, job::jobExecutorServiceHandlerType);
        set("job-error-handler-type", String.class, job::jobErrorHandlerType);
        set("job-listener-types", String[].class, job::jobListenerTypes);
        set("description", String.class, job::description);
        set("disabled", Boolean.class, job::disabled);
        set("overwrite", Boolean.class, job::overwrite);
        set("tracing-ref", String.class, job::addExtraConfigurations);
        set("monitor-execution", Boolean.class, job::monitorExecution);
        set("max-time-diff-seconds", Integer.class, job::maxTimeDiffSeconds);
        set("reconcile-interval-minutes", Integer.class, job::reconcileIntervalMinutes);
        set("label", String.class, job::label);
        set("static-sharding", Boolean.class, job::staticSharding);
        return job;
    }

    private <T> void set(String name, Class<T> type, Consumer<T> setter) {
        T value = value(name, type);
        if (value != null) {
            setter.accept(value);
        }
    }

    private <T> T value(String name, Class<T> type) {
        String text = values.get(name);
        try {
            return StringUtils.hasText(text)
                    ? DefaultConversionService.getSharedInstance().convert(text, type)
                    : null;
        } catch (ConversionException error) {
            String wanted = type == Boolean.class ? "true or false" : "a whole number";
            throw new IllegalArgumentException(name + " must be " + wanted + ", not '" + text + "'");
        }
    }
}
