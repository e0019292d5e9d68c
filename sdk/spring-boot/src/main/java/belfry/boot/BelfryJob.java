package belfry.boot;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Makes a bean's method a job, which is called once for each shard of each run.
 *
 * <p>The method may take a {@link belfry.sdk.ShardingContext}, and a {@code String} for the run's parameter. What it
 * returns is the shard's output. Every text here may be a placeholder such as {@code ${report.cron}}.
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface BelfryJob {
    /** The job's name in the whole cluster. The default is the method's name. */
    String value() default "";

    /** When it runs; "-" means none. Without this, {@link #every} or {@link #after}, it runs when it is triggered. */
    String cron() default "";

    /** An interval such as {@code 30s}, in place of {@link #cron}. */
    String every() default "";

    /** The jobs whose runs it follows. */
    String[] after() default {};

    /** The default is the JVM's zone. */
    String timeZone() default "";

    int shardingTotalCount() default 1;

    /** Such as {@code 0=east,1=west}. */
    String shardingItemParameters() default "";

    String jobParameter() default "";

    String description() default "";

    /** Whether each run has one shard on every instance. */
    boolean broadcast() default false;

    /** Whether the shards of a lost instance run again. */
    boolean failover() default false;

    /** Whether any number of missed times is made up with one run. */
    boolean misfire() default true;

    /** How many attempts a shard gets, with the first. */
    int maxAttempts() default 1;

    /** The pause before the first retry, which then doubles. The default is {@code 1s}. */
    String retryDelay() default "";

    /** How long an attempt may take before it is interrupted, such as {@code 10m}. */
    String timeout() default "";

    int maxConcurrentRuns() default 1;

    /** How many shards run at once on an instance. The default is two for each core. */
    int threads() default 0;

    /** The types of its listeners. */
    String[] jobListenerTypes() default {};

    /** Whether each start of the application stores these settings again. */
    boolean overwrite() default true;
}
