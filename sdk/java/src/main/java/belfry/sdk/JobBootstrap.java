package belfry.sdk;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.function.Function;

/** What an app's {@code main} calls to serve its jobs. */
public final class JobBootstrap {
    private static volatile Function<String, ?> beanLookup;

    private JobBootstrap() {}

    /** Resolves a job's {@code beanName}. With Spring, pass {@code applicationContext::getBean}. */
    public static void setBeanLookup(Function<String, ?> lookup) {
        beanLookup = lookup;
    }

    /**
     * Runs the agent's attempts on this thread, one at a time, and exits the JVM when the agent has no more.
     *
     * <p>An attempt gets the bean that its job's {@code beanName} names, if there is a look-up. Otherwise it gets the
     * job of its {@code jobClass}: one of those given, or one that is made with the class's constructor and kept.
     * With neither field, it gets the only job that is given.
     */
    public static void execute(ElasticJob... jobs) {
        serve(Arrays.asList(jobs));
    }

    /** The same for one job, which may implement ElasticJob 3's own {@code SimpleJob} or {@code DataflowJob}. */
    public static void execute(Object job) {
        ElasticJobAdapters.requireJob(job);
        serve(Collections.singletonList(job));
    }

    private static void serve(List<?> jobs) {
        String address = System.getenv("BELFRY_SOCKET");
        if (address == null) {
            throw new IllegalStateException(
                    "BELFRY_SOCKET is not set; Belfry must start this program, and LocalTaskExecutor runs a job"
                            + " without it");
        }
        try (Worker worker = new Worker(address, new Jobs(jobs, beanLookup))) {
            worker.serve(System.getenv("BELFRY_SOCKET_KEY"));
        } catch (IOException error) {
            throw new UncheckedIOException("cannot speak to the agent at " + address, error);
        }
        // A framework's threads would otherwise keep the JVM alive. Shutdown hooks still run.
        System.exit(0);
    }
}
