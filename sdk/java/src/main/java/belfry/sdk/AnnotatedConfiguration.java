package belfry.sdk;

import java.lang.annotation.Annotation;

/** Reads ElasticJob's {@code @ElasticJobConfiguration} from a job's class. */
final class AnnotatedConfiguration {
    private final Annotation annotation;

    private AnnotatedConfiguration(Annotation annotation) {
        this.annotation = annotation;
    }

    static JobConfiguration of(Object job) {
        // A framework's proxy is a subclass, which does not inherit the annotation.
        for (Class<?> type = job.getClass(); type != null; type = type.getSuperclass()) {
            for (Annotation annotation : type.getDeclaredAnnotations()) {
                String name = annotation.annotationType().getName();
                if (name.equals(ElasticJobAdapters.PACKAGE + "annotation.ElasticJobConfiguration")) {
                    return new AnnotatedConfiguration(annotation).read();
                }
            }
        }
        throw new IllegalArgumentException(
                job.getClass().getName() + " has no @ElasticJobConfiguration, so it needs a JobConfiguration");
    }

    private JobConfiguration read() {
        JobConfiguration.Builder builder = JobConfiguration.newBuilder(get("jobName"), get("shardingTotalCount"))
                .cron(get("cron"))
                .timeZone(get("timeZone"))
                .shardingItemParameters(get("shardingItemParameters"))
                .jobParameter(get("jobParameter"))
                .failover(get("failover"))
                .misfire(get("misfire"))
                .jobShardingStrategyType(get("jobShardingStrategyType"))
                .jobExecutorServiceHandlerType(get("jobExecutorServiceHandlerType"))
                .jobErrorHandlerType(get("jobErrorHandlerType"))
                .jobListenerTypes(this.<String[]>get("jobListenerTypes"))
                .description(get("description"))
                .disabled(get("disabled"))
                .overwrite(get("overwrite"));
        for (Annotation prop : this.<Annotation[]>get("props")) {
            AnnotatedConfiguration pair = new AnnotatedConfiguration(prop);
            builder.setProperty(pair.get("key"), pair.get("value"));
        }
        if (isChanged("monitorExecution")) {
            builder.monitorExecution(get("monitorExecution"));
        }
        if (isChanged("maxTimeDiffSeconds")) {
            builder.maxTimeDiffSeconds(get("maxTimeDiffSeconds"));
        }
        if (isChanged("reconcileIntervalMinutes")) {
            builder.reconcileIntervalMinutes(get("reconcileIntervalMinutes"));
        }
        for (Object extra : this.<Object[]>get("extraConfigurations")) {
            builder.addExtraConfigurations(extra);
        }
        return builder.build();
    }

    private boolean isChanged(String name) {
        return !get(name)
                .equals(Reflection.method(annotation.annotationType(), name, 0).getDefaultValue());
    }

    @SuppressWarnings("unchecked")
    private <T> T get(String name) {
        return (T) Reflection.invoke(Reflection.method(annotation.annotationType(), name, 0), annotation);
    }
}
