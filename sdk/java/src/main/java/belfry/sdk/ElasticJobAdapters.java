package belfry.sdk;

import static belfry.sdk.Reflection.invoke;
import static belfry.sdk.Reflection.method;

import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.List;
import java.util.Map;

/**
 * Runs jobs and listeners that implement ElasticJob 3's own interfaces. Its releases keep those in different packages,
 * so they are found by their simple names, and the contexts' classes are read from the methods' parameters.
 */
final class ElasticJobAdapters {
    static final String PACKAGE = "org.apache.shardingsphere.elasticjob.";

    private ElasticJobAdapters() {}

    static boolean isJob(Class<?> type) {
        return SimpleJob.class.isAssignableFrom(type)
                || DataflowJob.class.isAssignableFrom(type)
                || supertype(type, "SimpleJob") != null
                || supertype(type, "DataflowJob") != null;
    }

    static void requireJob(Object job) {
        if (job == null || !isJob(job.getClass())) {
            throw new IllegalArgumentException(job + " is neither a SimpleJob nor a DataflowJob");
        }
    }

    /** Gives a {@link SimpleJob} or a {@link DataflowJob}. */
    static ElasticJob job(Object job) {
        if (job instanceof SimpleJob || job instanceof DataflowJob) {
            return (ElasticJob) job;
        }
        requireJob(job);
        Class<?> simple = supertype(job.getClass(), "SimpleJob");
        if (simple == null) {
            return new Dataflow(job);
        }
        Method execute = method(simple, "execute", 1);
        return (SimpleJob) context -> invoke(execute, job, contextFor(execute, context));
    }

    static ElasticJobListener listener(Object listener) {
        Class<?> once = supertype(listener.getClass(), "AbstractDistributeOnceElasticJobListener");
        return once == null ? new Listener(listener) : new OnceListener(listener, once);
    }

    private static Class<?> supertype(Class<?> type, String simpleName) {
        return Reflection.supertype(type, PACKAGE, simpleName);
    }

    private static Object contextFor(Method method, ShardingContext context) {
        try {
            return method.getParameterTypes()[0]
                    .getConstructor(String.class, String.class, int.class, String.class, int.class, String.class)
                    .newInstance(
                            context.getJobName(),
                            context.getTaskId(),
                            context.getShardingTotalCount(),
                            context.getJobParameter(),
                            context.getShardingItem(),
                            context.parameterForElasticJob());
        } catch (ReflectiveOperationException error) {
            throw unsupported(error);
        }
    }

    private static void callListener(Object listener, Class<?> type, String name, ShardingContexts contexts) {
        Method method = method(type, name, 1);
        try {
            Object theirs = method.getParameterTypes()[0]
                    .getConstructor(String.class, String.class, int.class, String.class, Map.class)
                    .newInstance(
                            contexts.getTaskId(),
                            contexts.getJobName(),
                            contexts.getShardingTotalCount(),
                            contexts.getJobParameter(),
                            contexts.getShardingItemParameters());
            invoke(method, listener, theirs);
        } catch (ReflectiveOperationException error) {
            throw unsupported(error);
        }
    }

    private static IllegalStateException unsupported(Exception cause) {
        return new IllegalStateException("this release of ElasticJob is not supported; use 3.0.3 or 3.0.4", cause);
    }

    private static final class Dataflow implements DataflowJob<Object> {
        private final Object job;
        private final Method fetch;
        private final Method process;

        Dataflow(Object job) {
            Class<?> type = supertype(job.getClass(), "DataflowJob");
            this.job = job;
            this.fetch = method(type, "fetchData", 1);
            this.process = method(type, "processData", 2);
        }

        @Override
        @SuppressWarnings("unchecked")
        public List<Object> fetchData(ShardingContext context) {
            return (List<Object>) invoke(fetch, job, contextFor(fetch, context));
        }

        @Override
        public void processData(ShardingContext context, List<Object> data) {
            invoke(process, job, contextFor(process, context), data);
        }
    }

    private static final class Listener implements ElasticJobListener {
        private final Object listener;
        private final Class<?> type;

        Listener(Object listener) {
            this.listener = listener;
            this.type = supertype(listener.getClass(), "ElasticJobListener");
        }

        @Override
        public String getType() {
            return (String) invoke(method(type, "getType", 0), listener);
        }

        @Override
        public int order() {
            return (Integer) invoke(method(type, "order", 0), listener);
        }

        @Override
        public void beforeJobExecuted(ShardingContexts contexts) {
            callListener(listener, type, "beforeJobExecuted", contexts);
        }

        @Override
        public void afterJobExecuted(ShardingContexts contexts) {
            callListener(listener, type, "afterJobExecuted", contexts);
        }
    }

    private static final class OnceListener extends AbstractDistributeOnceElasticJobListener {
        private final Object listener;
        private final Class<?> type;
        private final Listener named;

        OnceListener(Object listener, Class<?> type) {
            super(
                    timeout(listener, type, "startedTimeoutMilliseconds"),
                    timeout(listener, type, "completedTimeoutMilliseconds"));
            this.listener = listener;
            this.type = type;
            this.named = new Listener(listener);
        }

        /** ElasticJob's class has no getter for it. */
        private static long timeout(Object listener, Class<?> type, String name) {
            try {
                Field field = type.getDeclaredField(name);
                field.setAccessible(true);
                return field.getLong(listener);
            } catch (ReflectiveOperationException error) {
                throw unsupported(error);
            }
        }

        @Override
        public String getType() {
            return named.getType();
        }

        @Override
        public int order() {
            return named.order();
        }

        @Override
        public void doBeforeJobExecutedAtLastStarted(ShardingContexts contexts) {
            callListener(listener, type, "doBeforeJobExecutedAtLastStarted", contexts);
        }

        @Override
        public void doAfterJobExecutedAtLastCompleted(ShardingContexts contexts) {
            callListener(listener, type, "doAfterJobExecutedAtLastCompleted", contexts);
        }
    }
}
