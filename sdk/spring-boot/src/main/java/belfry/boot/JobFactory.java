package belfry.boot;

import belfry.sdk.Belfry;
import belfry.sdk.ElasticJobListener;
import belfry.sdk.JobConfiguration;
import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.ScheduleJobBootstrap;
import org.springframework.beans.factory.ObjectProvider;

/** Makes bootstraps on the application's connection, where jobs can name the listeners that are beans. */
final class JobFactory {
    private final ObjectProvider<Belfry> connection;
    private final ObjectProvider<ElasticJobListener> listeners;

    JobFactory(ObjectProvider<Belfry> connection, ObjectProvider<ElasticJobListener> listeners) {
        this.connection = connection;
        this.listeners = listeners;
    }

    ScheduleJobBootstrap scheduled(Object job, JobConfiguration configuration) {
        return new ScheduleJobBootstrap(belfry(), job, configuration);
    }

    OneOffJobBootstrap oneOff(Object job, JobConfiguration configuration) {
        return new OneOffJobBootstrap(belfry(), job, configuration);
    }

    private Belfry belfry() {
        Belfry belfry = connection.getObject();
        listeners.forEach(belfry::addListener);
        return belfry;
    }
}
