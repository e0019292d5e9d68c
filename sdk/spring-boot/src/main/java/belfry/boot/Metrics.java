package belfry.boot;

import belfry.sdk.Belfry;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import io.micrometer.core.instrument.binder.MeterBinder;

/** The meters of an instance. */
final class Metrics implements MeterBinder {
    private final Belfry belfry;

    Metrics(Belfry belfry) {
        this.belfry = belfry;
    }

    @Override
    public void bindTo(MeterRegistry registry) {
        Gauge.builder("belfry.active.attempts", belfry, Belfry::getActiveAttempts)
                .description("Attempts that run here or wait for a thread")
                .register(registry);
        Gauge.builder("belfry.problems", belfry, own -> own.getProblems().size())
                .description("Jobs that the scheduler refuses, plus one while no scheduler answers")
                .register(registry);
        belfry.addObserver((context, duration, failure) -> {
            String outcome = failure == null ? "succeeded" : "failed";
            Timer.builder("belfry.attempts")
                    .description("How long the job's code ran")
                    // Prometheus keeps the label `job` for itself.
                    .tag("job.name", context.getJobName())
                    .tag("outcome", context.isCancelled() ? "cancelled" : outcome)
                    .register(registry)
                    .record(duration);
        });
    }
}
