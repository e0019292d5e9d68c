package belfry.boot;

import java.util.LinkedHashMap;
import java.util.Map;
import org.springframework.boot.context.properties.ConfigurationProperties;

/** The {@code elasticjob.*} properties of ElasticJob's own starter. */
@ConfigurationProperties("elasticjob")
final class ElasticJobProperties {
    /** Whether the jobs in elasticjob.jobs are run. */
    private boolean enabled = true;

    /** The jobs, by their names. */
    private final Map<String, JobProperties> jobs = new LinkedHashMap<>();

    /** Has no effect with Belfry. */
    private final Map<String, String> regCenter = new LinkedHashMap<>();

    /** Has no effect with Belfry. */
    private final Map<String, String> tracing = new LinkedHashMap<>();

    /** Has no effect with Belfry. */
    private final Map<String, String> dump = new LinkedHashMap<>();

    public boolean isEnabled() {
        return enabled;
    }

    public void setEnabled(boolean enabled) {
        this.enabled = enabled;
    }

    public Map<String, JobProperties> getJobs() {
        return jobs;
    }

    public Map<String, String> getRegCenter() {
        return regCenter;
    }

    public Map<String, String> getTracing() {
        return tracing;
    }

    public Map<String, String> getDump() {
        return dump;
    }
}
