package belfry.sdk;

/** Runs the shards of a job that Belfry starts, by its schedule or after other jobs, in this application. */
public final class ScheduleJobBootstrap {
    private final Belfry belfry;
    private final LocalJob job;
    private boolean isScheduled;

    /** The job is a {@link SimpleJob} or a {@link DataflowJob}, or implements ElasticJob 3's interface of that name. */
    public ScheduleJobBootstrap(Belfry belfry, Object job, JobConfiguration configuration) {
        this.belfry = belfry;
        this.job = LocalJob.of(belfry, job, configuration);
    }

    /** The type is {@code SCRIPT} or {@code HTTP}. */
    public ScheduleJobBootstrap(Belfry belfry, String jobType, JobConfiguration configuration) {
        this(belfry, (Object) jobType, configuration);
    }

    /** For a job whose class has ElasticJob's {@code @ElasticJobConfiguration}. */
    public ScheduleJobBootstrap(Belfry belfry, Object job) {
        this(belfry, job, AnnotatedConfiguration.of(job));
    }

    /**
     * Registers the job and begins to take its shards. If no scheduler answers, that happens when one does.
     *
     * @throws BelfryException if a scheduler refuses the job or the token
     */
    public synchronized void schedule() {
        if (!isScheduled) {
            belfry.instance().add(job);
            isScheduled = true;
        }
    }

    /** Takes no more of the job's shards. Those that it has go on, and the job stays with the other instances. */
    public synchronized void shutdown() {
        if (isScheduled) {
            belfry.instance().remove(job);
            isScheduled = false;
        }
    }
}
