package belfry.boot;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import org.springframework.boot.context.properties.ConfigurationProperties;

/** The {@code belfry.*} properties. The comments on its fields become the help that editors show. */
@ConfigurationProperties(prefix = "belfry", ignoreUnknownFields = false)
final class BelfryProperties {
    /** Whether the application runs its jobs with Belfry. */
    private boolean enabled = true;

    /** The address of a scheduler, or of several. */
    private List<String> url = new ArrayList<>();

    /** An API token that has the role admin. It may be limited to groups. */
    private String token;

    /** The group of the application's jobs. A token that is limited to one group needs none. */
    private String group;

    /** When the schedules of the jobs that the application creates begin, such as 2027-01-31T16:00:00Z. */
    private Instant startAt;

    /** How long the application may be silent before it counts as lost, from 1s to 1h. */
    private Duration instanceTimeout = Duration.ofSeconds(10);

    /** How long a stopping application lets its shards run before it interrupts them. */
    private Duration shutdownTimeout = Duration.ofSeconds(30);

    /** The settings of an application that is itself one run. */
    private final Task task = new Task();

    public boolean isEnabled() {
        return enabled;
    }

    public void setEnabled(boolean enabled) {
        this.enabled = enabled;
    }

    public List<String> getUrl() {
        return url;
    }

    public void setUrl(List<String> url) {
        this.url = url;
    }

    public String getToken() {
        return token;
    }

    public void setToken(String token) {
        this.token = token;
    }

    public String getGroup() {
        return group;
    }

    public void setGroup(String group) {
        this.group = group;
    }

    public Instant getStartAt() {
        return startAt;
    }

    public void setStartAt(Instant startAt) {
        this.startAt = startAt;
    }

    public Duration getInstanceTimeout() {
        return instanceTimeout;
    }

    public void setInstanceTimeout(Duration instanceTimeout) {
        this.instanceTimeout = instanceTimeout;
    }

    public Duration getShutdownTimeout() {
        return shutdownTimeout;
    }

    public void setShutdownTimeout(Duration shutdownTimeout) {
        this.shutdownTimeout = shutdownTimeout;
    }

    public Task getTask() {
        return task;
    }

    static final class Task {
        /** Whether the application's runners are recorded as a run, of which only one may go on at a time. */
        private boolean enabled;

        /** The job of that run. The default is spring.application.name. */
        private String name;

        /** Your own id for the run. */
        private String externalId;

        /** The run that started this one. The default is the variable BELFRY_RUN_ID. */
        private String parentId;

        public boolean isEnabled() {
            return enabled;
        }

        public void setEnabled(boolean enabled) {
            this.enabled = enabled;
        }

        public String getName() {
            return name;
        }

        public void setName(String name) {
            this.name = name;
        }

        public String getExternalId() {
            return externalId;
        }

        public void setExternalId(String externalId) {
            this.externalId = externalId;
        }

        public String getParentId() {
            return parentId;
        }

        public void setParentId(String parentId) {
            this.parentId = parentId;
        }
    }
}
