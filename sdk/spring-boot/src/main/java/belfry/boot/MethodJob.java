package belfry.boot;

import belfry.sdk.JobConfiguration;
import belfry.sdk.ShardingContext;
import belfry.sdk.SimpleJob;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** A {@link BelfryJob} method as a job. */
final class MethodJob implements SimpleJob {
    /** As in Spring's {@code @Scheduled}. */
    private static final String NO_CRON = "-";

    private final BeanMethod<BelfryJob> target;
    private final Class<?>[] parameterTypes;
    private final JsonMapping json;

    /** Without a mapping, the method can return only what {@link ShardingContext#setOutput} takes. */
    MethodJob(BeanMethod<BelfryJob> target, JsonMapping json) {
        this.target = target;
        this.parameterTypes = target.method.getParameterTypes();
        this.json = json;
        for (Class<?> type : parameterTypes) {
            if (type != ShardingContext.class && type != String.class) {
                throw target.mistake("it may take a belfry.sdk.ShardingContext and a String, not a " + type.getName());
            }
        }
    }

    @Override
    public void execute(ShardingContext context) {
        Object[] arguments = new Object[parameterTypes.length];
        for (int index = 0; index < arguments.length; index++) {
            arguments[index] = parameterTypes[index] == String.class ? context.getJobParameter() : context;
        }
        Object output = target.invoke(arguments);
        if (output != null) {
            context.setOutput(json == null ? output : json.toPlainValue(output));
        }
    }

    String name() {
        String name = target.annotation.value();
        return name.isEmpty() ? target.method.getName() : target.resolve(name);
    }

    List<String> upstreamJobs() {
        return Arrays.stream(target.annotation.after()).map(target::resolve).collect(Collectors.toList());
    }

    JobConfiguration configuration() {
        BelfryJob job = target.annotation;
        try {
            String cron = target.resolve(job.cron());
            JobConfiguration.Builder builder = JobConfiguration.newBuilder(name(), job.shardingTotalCount())
                    .cron(cron.trim().equals(NO_CRON) ? null : cron)
                    .timeZone(target.resolve(job.timeZone()))
                    .shardingItemParameters(target.resolve(job.shardingItemParameters()))
                    .jobParameter(target.resolve(job.jobParameter()))
                    .description(target.resolve(job.description()))
                    .failover(job.failover())
                    .misfire(job.misfire())
                    .jobListenerTypes(Arrays.stream(job.jobListenerTypes())
                            .map(target::resolve)
                            .toArray(String[]::new))
                    .overwrite(job.overwrite());
            if (job.threads() != 0) {
                builder.threads(job.threads());
            }
            belfryFields(job).forEach(builder::setField);
            return builder.build();
        } catch (IllegalArgumentException error) {
            throw target.mistake(error.getMessage());
        }
    }

    /** Only those that differ from their defaults, so that the others are left to an operator. */
    private Map<String, Object> belfryFields(BelfryJob job) {
        Map<String, Object> fields = new LinkedHashMap<>();
        putText(fields, "every", job.every());
        putText(fields, "timeout", job.timeout());
        if (job.after().length > 0) {
            fields.put("after", upstreamJobs());
        }
        if (job.broadcast()) {
            fields.put("broadcast", true);
        }
        if (job.maxConcurrentRuns() != 1) {
            fields.put("maxConcurrentRuns", job.maxConcurrentRuns());
        }
        if (job.maxAttempts() != 1) {
            Map<String, Object> retry = new LinkedHashMap<>();
            retry.put("maxAttempts", job.maxAttempts());
            putText(retry, "delay", job.retryDelay());
            fields.put("retry", retry);
        } else if (!job.retryDelay().isEmpty()) {
            throw new IllegalArgumentException("retryDelay needs a maxAttempts of 2 or more");
        }
        return fields;
    }

    private void putText(Map<String, Object> fields, String name, String value) {
        String resolved = target.resolve(value);
        if (!resolved.isEmpty()) {
            fields.put(name, resolved);
        }
    }
}
