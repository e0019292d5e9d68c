package belfry.boot;

import belfry.sdk.Belfry;
import belfry.sdk.ElasticJobListener;
import belfry.sdk.JobConfiguration;
import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.ScheduleJobBootstrap;
import java.util.ArrayList;
import java.util.List;
import org.springframework.beans.factory.ObjectProvider;

/** Makes bootstraps on the application's connection, where jobs can name the listeners that are beans. */
final class JobFactory {
    private final ObjectProvider<Belfry> connection;
    private final ObjectProvider<ElasticJobListener> listeners;
    private final List<OneOffJobBootstrap> oneOffs = new ArrayList<>();
    private boolean hasStarted;

    JobFactory(ObjectProvider<Belfry> connection, ObjectProvider<ElasticJobListener> listeners) {
        this.connection = connection;
        this.listeners = listeners;
    }

    ScheduleJobBootstrap scheduled(Object job, JobConfiguration configuration) {
        return new ScheduleJobBootstrap(belfry(), job, configuration);
    }

    /** It can submit runs at once, but takes no shards before {@link #startOneOffs}. */
    OneOffJobBootstrap oneOff(Object job, JobConfiguration configuration) {
        OneOffJobBootstrap bootstrap = OneOffJobBootstrap.deferred(belfry(), job, configuration);
        synchronized (this) {
            oneOffs.add(bootstrap);
            if (hasStarted) {
                bootstrap.start();
            }
        }
        return bootstrap;
    }

    synchronized void startOneOffs() {
        hasStarted = true;
        oneOffs.forEach(OneOffJobBootstrap::start);
    }

    private Belfry belfry() {
        Belfry belfry = connection.getObject();
        listeners.forEach(belfry::addListener);
        return belfry;
    }
}
