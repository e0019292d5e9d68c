package belfry.boot;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Calls a bean's method again when it throws. After the local attempts, the arguments go to a queue in Belfry, from
 * which any instance of the application calls the method until it succeeds or becomes a dead letter.
 *
 * <p>The arguments travel as JSON of their declared types, through the application's Jackson, and may have 32 KiB.
 */
@Documented
@Target(ElementType.METHOD)
@Retention(RetentionPolicy.RUNTIME)
public @interface BelfryRetry {
    /** The name of the queue's job. The default is {@code APPLICATION.Class.method}. */
    String value() default "";

    /** How many times the caller's thread calls the method, with the first. */
    int localAttempts() default 3;

    /** The pause between those calls. */
    String localDelay() default "100ms";

    /** How many times the queue calls the method. */
    int maxAttempts() default 5;

    /** The pause after the queue's first call, which then doubles up to an hour. */
    String delay() default "10s";

    /** The exceptions that are retried. */
    Class<? extends Throwable>[] on() default Exception.class;

    /** Those among them that are not. */
    Class<? extends Throwable>[] except() default {};

    /**
     * An expression such as {@code #order.id}. A call is not queued while another with the same key is unfinished. The
     * default is a hash of all the arguments.
     */
    String key() default "";

    /** Whether the caller still gets the exception once the call is queued. Only a void method may turn this off. */
    boolean rethrow() default true;
}
