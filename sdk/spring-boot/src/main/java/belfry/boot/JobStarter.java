package belfry.boot;

import belfry.sdk.ScheduleJobBootstrap;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.CommandLineRunner;

/** Starts the jobs where ElasticJob's starter does: in a runner, which comes after the application's own. */
final class JobStarter implements CommandLineRunner {
    private final ConfigurableListableBeanFactory beans;
    private final JobFactory jobs;
    private final RetryQueues queues;

    JobStarter(ConfigurableListableBeanFactory beans, JobFactory jobs, RetryQueues queues) {
        this.beans = beans;
        this.jobs = jobs;
        this.queues = queues;
    }

    @Override
    public void run(String... arguments) {
        // All are made before any starts, so that a mistake in one stops the application before a job has run.
        List<ScheduleJobBootstrap> bootstraps =
                new ArrayList<>(beans.getBeansOfType(ScheduleJobBootstrap.class).values());
        List<MethodJob> methods = new ArrayList<>();
        for (BeanMethod<BelfryJob> method : BeanMethod.findAll(beans, BelfryJob.class)) {
            methods.add(new MethodJob(method, JsonMapping.find(beans)));
        }
        while (!methods.isEmpty()) {
            MethodJob job = removeNext(methods);
            bootstraps.add(jobs.scheduled(job, job.configuration()));
        }
        queues.openAll();
        jobs.startOneOffs();
        bootstraps.forEach(ScheduleJobBootstrap::schedule);
    }

    /** One that follows none of the others, since the scheduler takes a step only once it has its upstream jobs. */
    private static MethodJob removeNext(List<MethodJob> waiting) {
        Set<String> names = waiting.stream().map(MethodJob::name).collect(Collectors.toSet());
        for (int index = 0; index < waiting.size(); index++) {
            if (Collections.disjoint(waiting.get(index).upstreamJobs(), names)) {
                return waiting.remove(index);
            }
        }
        throw new IllegalStateException("@BelfryJob: `after` makes a cycle among the jobs " + names);
    }
}
