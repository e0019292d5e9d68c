package belfry.sdk;

import java.lang.reflect.Constructor;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;

/** Finds the job for an attempt, and calls it as its kind asks. */
final class Jobs {
    private final List<?> given;
    private final List<Object> known;
    private final Function<String, ?> beanLookup;

    Jobs(List<?> given, Function<String, ?> beanLookup) {
        this.given = given;
        this.known = new ArrayList<>(given);
        this.beanLookup = beanLookup;
    }

    Object find(String jobClass, String beanName) throws ReflectiveOperationException {
        if (isSet(beanName) && beanLookup != null) {
            return Objects.requireNonNull(beanLookup.apply(beanName), "there is no bean '" + beanName + "'");
        }
        Object job = given.size() == 1 ? given.get(0) : null;
        Class<?> type = null;
        if (isSet(jobClass)) {
            type = Class.forName(jobClass.trim(), true, Thread.currentThread().getContextClassLoader());
            // A proxy of interfaces does not show which class it stands for.
            job = knownOfClass(type, job != null && Proxy.isProxyClass(job.getClass()) ? job : null);
        }
        if (job != null) {
            return job;
        }
        // An instance without its injected beans would fail in stranger ways.
        if (isSet(beanName)) {
            throw new IllegalStateException(
                    "the job has the beanName '" + beanName + "'; call JobBootstrap.setBeanLookup before execute");
        }
        if (type == null) {
            throw new IllegalStateException("set the job's jobClass, or give JobBootstrap.execute exactly one job");
        }
        return make(type);
    }

    static void run(Object job, ShardingContext context) {
        ElasticJob adapted = ElasticJobAdapters.job(job);
        if (adapted instanceof SimpleJob) {
            ((SimpleJob) adapted).execute(context);
        } else {
            flow((DataflowJob<?>) adapted, context);
        }
    }

    private Object knownOfClass(Class<?> type, Object otherwise) {
        for (Object job : known) {
            // A framework's proxy is of a subclass, with `$$` in its name.
            if (job.getClass() == type
                    || type.isInstance(job) && job.getClass().getName().contains("$$")) {
                return job;
            }
        }
        return otherwise;
    }

    private Object make(Class<?> type) throws ReflectiveOperationException {
        if (!ElasticJobAdapters.isJob(type)) {
            throw new IllegalArgumentException(type + " is neither a SimpleJob nor a DataflowJob");
        }
        Constructor<?> constructor = type.getDeclaredConstructor();
        constructor.setAccessible(true);
        Object job = constructor.newInstance();
        known.add(job);
        return job;
    }

    private static <T> void flow(DataflowJob<T> job, ShardingContext context) {
        String flag = context.getProperty(DataflowJobProperties.STREAM_PROCESS_KEY);
        boolean streams = flag != null && Boolean.parseBoolean(flag.trim());
        do {
            List<T> data = job.fetchData(context);
            if (data == null || data.isEmpty()) {
                return;
            }
            job.processData(context, data);
        } while (streams && !context.isCancelled() && !context.isStopping.getAsBoolean());
    }

    private static boolean isSet(String field) {
        return field != null && !field.trim().isEmpty();
    }
}
