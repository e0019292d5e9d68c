package belfry.boot;

import belfry.sdk.JobConfiguration;
import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.ShardingContext;
import belfry.sdk.SimpleJob;
import java.lang.reflect.Modifier;
import java.lang.reflect.UndeclaredThrowableException;
import java.time.Duration;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Map;
import org.aopalliance.intercept.MethodInvocation;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.aop.ProxyMethodInvocation;
import org.springframework.boot.convert.DurationStyle;

/** Retries one {@link BelfryRetry} method: first on the caller's thread, and then as the runs of a job. */
final class RetryQueue implements SimpleJob {
    private static final Log LOG = LogFactory.getLog("belfry");
    private static final Duration MAX_DELAY = Duration.ofHours(1);

    private final BeanMethod<BelfryRetry> target;
    private final BelfryRetry settings;
    private final RetryArguments arguments;
    private final JobFactory jobs;
    private final long localDelayMillis;
    private final JobConfiguration configuration;
    /** Set while the queue itself calls the method, which must not retry and queue the call again. */
    private final ThreadLocal<Boolean> isServing = new ThreadLocal<>();

    private OneOffJobBootstrap bootstrap;

    RetryQueue(BeanMethod<BelfryRetry> target, JsonMapping json, JobFactory jobs) {
        this.target = target;
        this.settings = target.annotation;
        this.jobs = jobs;
        if ((target.method.getModifiers() & (Modifier.PRIVATE | Modifier.STATIC | Modifier.FINAL)) != 0) {
            throw target.mistake("a proxy cannot intercept a private, static or final method");
        }
        if (!settings.rethrow() && target.method.getReturnType() != void.class) {
            throw target.mistake("rethrow = false needs a void method, since there would be nothing to return");
        }
        if (settings.localAttempts() < 1 || settings.maxAttempts() < 1) {
            throw target.mistake("localAttempts and maxAttempts must be 1 or more");
        }
        this.arguments = new RetryArguments(target, json);
        this.localDelayMillis = millis("localDelay", settings.localDelay());
        this.configuration = configuration();
    }

    String beanName() {
        return target.beanName;
    }

    synchronized OneOffJobBootstrap open() {
        if (bootstrap == null) {
            bootstrap = jobs.oneOff(this, configuration);
        }
        return bootstrap;
    }

    /** Is called in place of the method. */
    Object call(MethodInvocation invocation) throws Throwable {
        if (isServing.get() != null) {
            isServing.remove();
            return invocation.proceed();
        }
        for (int attempt = 1; ; attempt++) {
            try {
                // Only a copy goes through the inner advice again.
                return ((ProxyMethodInvocation) invocation).invocableClone().proceed();
            } catch (Throwable error) {
                if (!isRetried(error)) {
                    throw error;
                }
                if (attempt == settings.localAttempts() || !pause()) {
                    enqueue(invocation.getArguments(), error);
                    return null;
                }
            }
        }
    }

    @Override
    public void execute(ShardingContext context) {
        Object[] values;
        try {
            values = arguments.read(context.getJobParameter());
        } catch (RuntimeException unreadable) {
            context.preventRetry();
            throw unreadable;
        }
        isServing.set(true);
        try {
            target.invoke(values);
        } catch (RuntimeException | Error error) {
            Throwable own = error instanceof UndeclaredThrowableException ? error.getCause() : error;
            if (!isRetried(own) && !context.isCancelled()) {
                context.preventRetry();
            }
            throw error;
        } finally {
            isServing.remove();
        }
    }

    /** The caller always gets the error if the call could not be queued, since it would be lost otherwise. */
    private void enqueue(Object[] values, Throwable error) throws Throwable {
        try {
            String json = arguments.write(values);
            String runId = open().executeUnlessUnfinished(json, arguments.key(values, json));
            LOG.warn(target + " failed with " + error + ", and is queued as run " + runId);
        } catch (RuntimeException notQueued) {
            LOG.error(target + " failed, and could not be queued: " + notQueued.getMessage());
            error.addSuppressed(notQueued);
            throw error;
        }
        if (settings.rethrow()) {
            throw error;
        }
    }

    /** False if the thread is interrupted, which ends the local attempts. */
    private boolean pause() {
        try {
            Thread.sleep(localDelayMillis);
            return true;
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
            return false;
        }
    }

    private boolean isRetried(Throwable error) {
        return !(error instanceof InterruptedException)
                && Arrays.stream(settings.on()).anyMatch(type -> type.isInstance(error))
                && Arrays.stream(settings.except()).noneMatch(type -> type.isInstance(error));
    }

    private JobConfiguration configuration() {
        String application = target.resolve("${spring.application.name:}");
        String usualName = (application.isEmpty() ? "" : application + ".") + target;
        long delay = millis("delay", settings.delay());
        Map<String, Object> retry = new LinkedHashMap<>();
        retry.put("maxAttempts", settings.maxAttempts());
        retry.put("delay", delay + "ms");
        retry.put("maxDelay", Math.max(delay, MAX_DELAY.toMillis()) + "ms");
        return JobConfiguration.newBuilder(settings.value().isEmpty() ? usualName : target.resolve(settings.value()), 1)
                .description("Failed calls of " + target)
                .failover(true)
                .overwrite(true)
                .setField("retry", retry)
                // With a limit, the calls that wait for a retry would hold up the others.
                .setField("maxConcurrentRuns", null)
                .build();
    }

    private long millis(String attribute, String text) {
        try {
            Duration duration = DurationStyle.detectAndParse(target.resolve(text));
            if (duration.isNegative()) {
                throw target.mistake(attribute + " must not be negative");
            }
            return duration.toMillis();
        } catch (IllegalArgumentException error) {
            throw target.mistake(attribute + ": " + error.getMessage());
        }
    }
}
