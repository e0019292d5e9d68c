package belfry.sdk;

import java.time.Instant;
import java.time.ZoneId;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

/** Turns a {@link JobConfiguration} into the scheduler's definition of a pull job. It makes no calls. */
final class Definition {
    static final List<String> SCHEDULERS_HANDLERS =
            Arrays.asList("LOG", "THROW", "IGNORE", "EMAIL", "WECHAT", "DINGTALK", "LARK", "WEBHOOK");
    static final List<String> STRATEGIES = Arrays.asList("AVG_ALLOCATION", "ODEVITY", "ROUND_ROBIN");
    /** Lists the fields that the configuration has set, so that the next overwrite can tell them from an operator's. */
    private static final String CONFIGURED_PROP = "belfry.configured";

    private static final String MASK = "******";
    private static final List<String> UNITS = Arrays.asList("ms", "s", "m", "h", "d");
    private static final long[] UNIT_MILLIS = {1, 1000, 60_000, 3_600_000, 86_400_000};
    private static final Pattern DURATION_PART = Pattern.compile("([0-9]+)(" + String.join("|", UNITS) + ")");
    private static final List<String> EMPTY_VALUES = Arrays.asList("null", "false", "0", "\"\"", "[]", "{}");

    private final JobConfiguration configuration;
    private final String group;
    private final Instant startAt;

    /** It refuses the mistakes that need no scheduler to find. */
    Definition(JobConfiguration configuration, String group, Instant startAt) {
        this.configuration = configuration;
        this.group = group;
        this.startAt = startAt;
        if (configuration.jobName == null || configuration.jobName.trim().isEmpty()) {
            throw new IllegalArgumentException("jobName must not be empty");
        }
        if (configuration.shardingTotalCount < 1) {
            throw new IllegalArgumentException("shardingTotalCount must be 1 or more");
        }
        String strategy = configuration.shardingStrategyType;
        if (strategy != null && !STRATEGIES.contains(strategy)) {
            throw new IllegalArgumentException("jobShardingStrategyType: '" + strategy + "' is none of " + STRATEGIES
                    + "; the scheduler deals the shards, so it cannot use a strategy of your own");
        }
    }

    /** What a script or an HTTP job runs is never stored, so the scheduler cannot make the application run another. */
    static boolean staysInApplication(String prop) {
        return prop.startsWith("script.") || prop.startsWith("http.");
    }

    Map<String, Object> ofNewJob() {
        String start = startAt != null && hasSchedule() ? startAt.toString() : null;
        return over(Json.object("pull", true, "maxConcurrentRuns", 1, "startAt", start));
    }

    /** Replaces the fields that ElasticJob has, and keeps those that only Belfry knows. */
    Map<String, Object> over(Map<String, Object> stored) {
        Map<String, Object> job = new LinkedHashMap<>(stored);
        List<String> earlier = Arrays.asList(Json.<String>map(stored, "props")
                .getOrDefault(CONFIGURED_PROP, "")
                .split(","));
        job.keySet().removeAll(earlier);
        if (earlier.contains("maxConcurrentRuns")) {
            job.put("maxConcurrentRuns", 1);
        }
        job.put("shardingTotalCount", configuration.shardingTotalCount);
        job.put("shardingItemParameters", shardParameters());
        job.put("jobParameter", configuration.jobParameter.isEmpty() ? null : configuration.jobParameter);
        job.put("description", configuration.description);
        job.put("jobShardingStrategyType", configuration.shardingStrategyType);
        String handler = configuration.errorHandlerType;
        job.put("jobErrorHandlerType", SCHEDULERS_HANDLERS.contains(handler) ? handler : null);
        job.put("props", props());
        job.put("failover", configuration.failover);
        // Alone, Belfry's failover would also repeat a shard that throws, which ElasticJob-Lite never does.
        if (configuration.failover && job.get("retry") == null) {
            job.put("retry", Collections.singletonMap("maxAttempts", 1));
        }
        boolean wasDisabled = earlier.contains("disabled");
        job.put("disabled", wasDisabled == configuration.disabled ? null : (Object) configuration.disabled);
        if (group != null) {
            job.put("group", group);
        }
        Map<String, Object> fields = new LinkedHashMap<>(configuration.fields);
        if (!Json.list(job, "after").isEmpty() && !fields.containsKey("after")) {
            // An operator has made it a step of a workflow, and a step has no schedule.
            fields.remove("every");
        } else if (hasSchedule()) {
            putSchedule(job);
        }
        job.putAll(fields);
        job.values().removeIf(Objects::isNull);
        return job;
    }

    /** The fields that an overwrite would change. */
    Set<String> differencesFrom(Map<String, Object> stored) {
        Map<String, Object> wanted = over(stored);
        // Without this field, the scheduler leaves the job as it is.
        wanted.putIfAbsent("disabled", stored.get("disabled"));
        Set<String> fields = new TreeSet<>(wanted.keySet());
        fields.addAll(stored.keySet());
        fields.removeIf(field -> field.equals("props")
                ? ownProps(wanted).keySet().equals(ownProps(stored).keySet())
                        && isSame(ownProps(wanted), ownProps(stored))
                : isSame(wanted.get(field), stored.get(field)));
        return fields;
    }

    private static Map<String, String> ownProps(Map<String, Object> job) {
        Map<String, String> props = new TreeMap<>(Json.<String>map(job, "props"));
        props.remove(CONFIGURED_PROP);
        return props;
    }

    /** The scheduler masks secrets, leaves out empty values, fills in defaults, and has its own way to write some. */
    private static boolean isSame(Object wanted, Object stored) {
        if (wanted instanceof Map && stored instanceof Map) {
            return ((Map<?, ?>) wanted)
                    .entrySet().stream()
                            .allMatch(entry -> isSame(entry.getValue(), ((Map<?, ?>) stored).get(entry.getKey())));
        }
        if (wanted instanceof List && stored instanceof List) {
            List<?> ours = (List<?>) wanted;
            List<?> theirs = (List<?>) stored;
            return ours.size() == theirs.size()
                    && IntStream.range(0, ours.size()).allMatch(index -> isSame(ours.get(index), theirs.get(index)));
        }
        if (wanted instanceof String && stored instanceof Map) {
            // An entry of `after`.
            return wanted.equals(((Map<?, ?>) stored).get("job"));
        }
        return isSameValue(wanted, stored);
    }

    private static boolean isSameValue(Object wanted, Object stored) {
        if (wanted instanceof Number && stored instanceof Number) {
            return ((Number) wanted).doubleValue() == ((Number) stored).doubleValue();
        }
        if (wanted != null && MASK.equals(stored) || millis(wanted) >= 0 && millis(wanted) == millis(stored)) {
            return true;
        }
        String one = Json.write(wanted);
        String other = Json.write(stored);
        return one.equals(other) || EMPTY_VALUES.contains(one) && EMPTY_VALUES.contains(other);
    }

    /** Of a duration such as {@code 1m30s}. Negative for any other value. */
    private static double millis(Object value) {
        if (!(value instanceof String) || !((String) value).matches("(" + DURATION_PART + "){1,5}")) {
            return -1;
        }
        double total = 0;
        for (Matcher part = DURATION_PART.matcher((String) value); part.find(); ) {
            total += Double.parseDouble(part.group(1)) * UNIT_MILLIS[UNITS.indexOf(part.group(2))];
        }
        return total;
    }

    private boolean hasSchedule() {
        return configuration.cron != null || configuration.fields.get("every") != null;
    }

    private void putSchedule(Map<String, Object> job) {
        job.remove("every");
        job.put("cron", configuration.cron);
        job.put(
                "timeZone",
                configuration.timeZone != null
                        ? configuration.timeZone
                        : ZoneId.systemDefault().getId());
        // Belfry's own `misfire` makes up every missed time, and Lite's only one. Any other value is an operator's.
        job.remove("misfire");
        if (Arrays.asList(null, "queueOne", "skip").contains(job.get("overlap"))) {
            job.put("overlap", configuration.misfire ? "queueOne" : "skip");
        }
        if (Json.number(job, "catchUp") <= 1) {
            job.put("catchUp", configuration.misfire ? 1 : 0);
        }
    }

    private String shardParameters() {
        String pairs = configuration.shardingItemParameters.entrySet().stream()
                .filter(pair -> !pair.getValue().isEmpty())
                .map(pair -> pair.getKey() + "=" + pair.getValue())
                .collect(Collectors.joining(","));
        return pairs.isEmpty() ? null : pairs;
    }

    private Map<String, String> props() {
        Map<String, String> props = new TreeMap<>(configuration.props);
        props.keySet().removeIf(Definition::staysInApplication);
        Set<String> configured = new TreeSet<>(configuration.fields.keySet());
        if (configuration.cron != null) {
            configured.add("cron");
        }
        if (configuration.disabled) {
            configured.add("disabled");
        }
        if (!configured.isEmpty()) {
            props.put(CONFIGURED_PROP, String.join(",", configured));
        }
        return props;
    }
}
