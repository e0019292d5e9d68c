package belfry.sdk;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TimeZone;
import java.util.TreeMap;

/** A job's settings, with ElasticJob-Lite's names and defaults. */
public final class JobConfiguration {
    final String jobName;
    final int shardingTotalCount;
    final String cron;
    final String timeZone;
    final String jobParameter;
    final Map<Integer, String> shardingItemParameters;
    final boolean failover;
    final boolean misfire;
    final String shardingStrategyType;
    final String executorType;
    final int threads;
    final String errorHandlerType;
    final List<String> listenerTypes;
    final String description;
    final Map<String, String> props;
    final boolean disabled;
    final boolean overwrite;
    final Map<String, Object> fields;
    final Set<String> settingsWithNoEffect;

    private JobConfiguration(Builder builder) {
        jobName = builder.jobName;
        shardingTotalCount = builder.shardingTotalCount;
        cron = builder.cron;
        timeZone = builder.timeZone;
        jobParameter = builder.jobParameter;
        shardingItemParameters = new TreeMap<>(builder.shardingItemParameters);
        failover = builder.failover;
        misfire = builder.misfire;
        shardingStrategyType = builder.shardingStrategyType;
        executorType = builder.executorType;
        threads = builder.threads;
        errorHandlerType = builder.errorHandlerType;
        listenerTypes = new ArrayList<>(builder.listenerTypes);
        description = builder.description;
        props = new TreeMap<>(builder.props);
        disabled = builder.disabled;
        overwrite = builder.overwrite;
        fields = new LinkedHashMap<>(builder.fields);
        settingsWithNoEffect = new LinkedHashSet<>(builder.settingsWithNoEffect);
    }

    public static Builder newBuilder(String jobName, int shardingTotalCount) {
        return new Builder(jobName, shardingTotalCount);
    }

    public String getJobName() {
        return jobName;
    }

    /** For every text, null and the empty string both mean that it is not set. */
    public static final class Builder {
        private final String jobName;
        private final int shardingTotalCount;
        private final Map<Integer, String> shardingItemParameters = new TreeMap<>();
        private final Map<String, String> props = new TreeMap<>();
        private final Set<String> listenerTypes = new LinkedHashSet<>();
        private final Map<String, Object> fields = new LinkedHashMap<>();
        private final Set<String> settingsWithNoEffect = new LinkedHashSet<>();
        private String cron;
        private String timeZone;
        private String jobParameter = "";
        private boolean failover;
        private boolean misfire = true;
        private String shardingStrategyType;
        private String executorType;
        private int threads;
        private String errorHandlerType;
        private String description;
        private boolean disabled;
        private boolean overwrite;

        private Builder(String jobName, int shardingTotalCount) {
            this.jobName = jobName;
            this.shardingTotalCount = shardingTotalCount;
        }

        /** A Quartz expression, or any other that Belfry reads. */
        public Builder cron(String cron) {
            this.cron = trimmed(cron);
            return this;
        }

        /** Such as {@code GMT+08:00} or {@code Europe/Berlin}. The default is the JVM's. */
        public Builder timeZone(String timeZone) {
            String id = trimmed(timeZone);
            TimeZone zone = id == null ? null : TimeZone.getTimeZone(id);
            // The JDK gives GMT for a name that it does not know.
            if (zone != null && zone.getID().equals("GMT") && !id.equals("GMT")) {
                throw new IllegalArgumentException(
                        "timeZone: '" + id + "' is not a zone such as GMT+08:00 or Asia/Tokyo");
            }
            this.timeZone = zone == null ? null : zone.toZoneId().getId();
            return this;
        }

        /** Such as {@code 0=east,1=west}. */
        public Builder shardingItemParameters(String pairs) {
            shardingItemParameters.clear();
            for (String pair :
                    trimmed(pairs) == null ? new String[0] : pairs.trim().split(",")) {
                String[] halves = pair.split("=", 2);
                if (halves.length < 2 || !halves[0].trim().matches("[0-9]{1,9}")) {
                    throw new IllegalArgumentException(
                            "Sharding item parameters '" + pairs + "' format error, should be int=xx,int=xx");
                }
                shardingItemParameters.put(Integer.valueOf(halves[0].trim()), halves[1].trim());
            }
            return this;
        }

        public Builder jobParameter(String jobParameter) {
            this.jobParameter = jobParameter == null ? "" : jobParameter;
            return this;
        }

        /** Whether the shards of a lost instance run again. A shard that throws does not. */
        public Builder failover(boolean failover) {
            this.failover = failover;
            return this;
        }

        /** Whether any number of missed times is made up with one run. The default is true. */
        public Builder misfire(boolean misfire) {
            this.misfire = misfire;
            return this;
        }

        /** {@code AVG_ALLOCATION}, {@code ODEVITY} or {@code ROUND_ROBIN}. */
        public Builder jobShardingStrategyType(String type) {
            shardingStrategyType = canonical(type, Definition.STRATEGIES);
            return this;
        }

        /** {@code CPU}, which is two threads for each core and the default; {@code SINGLE_THREAD}; or your own type. */
        public Builder jobExecutorServiceHandlerType(String type) {
            executorType = canonical(type, Arrays.asList("CPU", "SINGLE_THREAD"));
            return this;
        }

        /** How many shards run at once on an instance, in place of {@link #jobExecutorServiceHandlerType}. */
        public Builder threads(int threads) {
            if (threads < 1) {
                throw new IllegalArgumentException("threads must be 1 or more, not " + threads);
            }
            this.threads = threads;
            return this;
        }

        /** One of the scheduler's handlers, such as {@code LOG} or {@code EMAIL}, or your own type. */
        public Builder jobErrorHandlerType(String type) {
            errorHandlerType = canonical(type, Definition.SCHEDULERS_HANDLERS);
            return this;
        }

        /** Adds the listeners whose {@link ElasticJobListener#getType} these are. */
        public Builder jobListenerTypes(String... types) {
            for (String type : types) {
                if (trimmed(type) != null) {
                    listenerTypes.add(type.trim());
                }
            }
            return this;
        }

        public Builder description(String description) {
            this.description = trimmed(description);
            return this;
        }

        public Builder setProperty(String name, String value) {
            if (value == null) {
                props.remove(name);
            } else {
                props.put(name, value);
            }
            return this;
        }

        /** Whether the job begins disabled. With {@link #overwrite}, a change of this disables or enables it. */
        public Builder disabled(boolean disabled) {
            this.disabled = disabled;
            return this;
        }

        /** Whether these settings replace those of a job that the scheduler already has. */
        public Builder overwrite(boolean overwrite) {
            this.overwrite = overwrite;
            return this;
        }

        /**
         * Sets any field of a Belfry job, such as {@code timeout}, {@code retry}, {@code after} or {@code broadcast}.
         * The value is a string, number or boolean, or a map or collection of those. Null removes the field.
         */
        public Builder setField(String name, Object value) {
            fields.put(name, Json.copy(value));
            return this;
        }

        /** Has no effect, since every attempt is recorded. */
        public Builder monitorExecution(boolean monitorExecution) {
            return withNoEffect("monitorExecution");
        }

        /** Has no effect, since only the scheduler's clock is used. */
        public Builder maxTimeDiffSeconds(int seconds) {
            return withNoEffect("maxTimeDiffSeconds");
        }

        /** Has no effect, since each poll reconciles. */
        public Builder reconcileIntervalMinutes(int minutes) {
            return withNoEffect("reconcileIntervalMinutes");
        }

        /** Has no effect. Shards stay where they are while the instances do, and move when those change. */
        public Builder staticSharding(boolean staticSharding) {
            return withNoEffect("staticSharding");
        }

        /** Has no effect. */
        public Builder label(String label) {
            return withNoEffect("label");
        }

        /** Has no effect. ElasticJob takes its tracing here, and the scheduler keeps the trace tables itself. */
        public Builder addExtraConfigurations(Object extraConfiguration) {
            return withNoEffect("extraConfigurations");
        }

        public JobConfiguration build() {
            return new JobConfiguration(this);
        }

        private Builder withNoEffect(String setting) {
            settingsWithNoEffect.add(setting);
            return this;
        }

        /** A built-in type may be written in any case. */
        private static String canonical(String type, List<String> builtIn) {
            String name = trimmed(type);
            return builtIn.stream()
                    .filter(known -> known.equalsIgnoreCase(name))
                    .findFirst()
                    .orElse(name);
        }

        private static String trimmed(String text) {
            return text == null || text.trim().isEmpty() ? null : text.trim();
        }
    }
}
