package belfry.sdk;

import java.util.HashMap;
import java.util.Map;

/** A job as {@link LocalTaskExecutor} runs it. */
public final class JobConfiguration {
    final String jobName;
    final int shardingTotalCount;
    final String jobParameter;
    final Map<Integer, String> shardingItemParameters;
    final Map<String, String> props;

    private JobConfiguration(Builder builder) {
        jobName = builder.jobName;
        shardingTotalCount = builder.shardingTotalCount;
        jobParameter = builder.jobParameter;
        shardingItemParameters = new HashMap<>(builder.shardingItemParameters);
        props = new HashMap<>(builder.props);
    }

    public static Builder newBuilder(String jobName, int shardingTotalCount) {
        return new Builder(jobName, shardingTotalCount);
    }

    /** It also takes the settings that only a scheduler acts on, so that existing tests compile. */
    public static final class Builder {
        private final String jobName;
        private final int shardingTotalCount;
        private final Map<Integer, String> shardingItemParameters = new HashMap<>();
        private final Map<String, String> props = new HashMap<>();
        private String jobParameter = "";

        private Builder(String jobName, int shardingTotalCount) {
            this.jobName = jobName;
            this.shardingTotalCount = shardingTotalCount;
        }

        /** Such as {@code 0=east,1=west}. */
        public Builder shardingItemParameters(String pairs) {
            shardingItemParameters.clear();
            for (String pair : pairs == null || pairs.trim().isEmpty() ? new String[0] : pairs.trim().split(",")) {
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

        public Builder setProperty(String name, String value) {
            props.put(name, value);
            return this;
        }

        public Builder cron(String cron) {
            return this;
        }

        public Builder description(String description) {
            return this;
        }

        public Builder failover(boolean failover) {
            return this;
        }

        public Builder misfire(boolean misfire) {
            return this;
        }

        public JobConfiguration build() {
            return new JobConfiguration(this);
        }
    }
}
