package belfry.sdk;

import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** The SDK's tests, as a program that fails if one does. */
public final class Checks {
    private Checks() {}

    public static void main(String[] arguments) throws Exception {
        jsonSurvivesBothWays();
        aShardGetsItsParameters();
        aDataflowTakesOneBatchUnlessItStreams();
        aJobIsFoundByBeanThenClassThenAlone();
        aHugeErrorIsCutAndAHugeOutputFailsTheAttempt();
    }

    private static void jsonSurvivesBothWays() {
        String text = " { \"a\\n\\\"\" : [1801411200001204, -2.5e3, true, null, {}, [], \"\\ud83d\\ude42\\/\"] }";
        String plain = "{\"a\\u000a\\u0022\":[1801411200001204,-2.5E+3,true,null,{},[],\"\ud83d\ude42/\"]}";
        same(plain, Json.write(Json.parse(text)));
        same(Json.parse(text), Json.parse(plain));
        fails(() -> Json.write(Double.NaN), "JSON cannot hold");
    }

    private static void aShardGetsItsParameters() {
        JobConfiguration.Builder builder =
                JobConfiguration.newBuilder("job", 3).jobParameter("p").cron("* * * * * ?");
        SimpleJob job = context -> context.setOutput(context.getJobParameter() + context.getShardingParameter());
        LocalTaskExecutor executor = new LocalTaskExecutor(
                job, builder.shardingItemParameters("0=a, 1=b=c,").build(), 1);
        executor.execute();
        same("pb=c", executor.getOutput());
        fails(() -> new LocalTaskExecutor(job, builder.build(), 3), "the job has no shard 3");
        fails(() -> builder.shardingItemParameters("east"), "Sharding item parameters 'east' format error");
    }

    private static void aDataflowTakesOneBatchUnlessItStreams() {
        Counter counter = new Counter();
        JobConfiguration.Builder builder = JobConfiguration.newBuilder("job", 1);
        new LocalTaskExecutor(counter, builder.build(), 0).execute();
        same(Arrays.asList(0), counter.seen);
        new LocalTaskExecutor(
                        counter,
                        builder.setProperty("streaming.process", "TRUE").build(),
                        0)
                .execute();
        same(Arrays.asList(0, 1, 2), counter.seen);
    }

    private static void aJobIsFoundByBeanThenClassThenAlone() throws Exception {
        SimpleJob only = context -> {};
        String counter = Counter.class.getName();
        Jobs jobs = new Jobs(Collections.singletonList(only), name -> "bean " + name);
        same("bean b", jobs.find(counter, "b"));
        same(Counter.class, jobs.find(counter, null).getClass());
        same(jobs.find(counter, ""), jobs.find(counter, null));
        same(only, jobs.find("", null));
        fails(() -> new Jobs(Collections.emptyList(), null).find(counter, "b"), "the job has the beanName 'b'");
        fails(() -> new Jobs(Collections.singletonList(only), null).find(counter, "b"), "the job has the beanName 'b'");
        fails(() -> new Jobs(Collections.emptyList(), name -> null).find(null, "b"), "there is no bean 'b'");
        ElasticJob proxy = (ElasticJob) Proxy.newProxyInstance(
                Checks.class.getClassLoader(), new Class<?>[] {SimpleJob.class}, (self, method, arguments) -> null);
        same(true, proxy == new Jobs(Collections.singletonList(proxy), null).find(counter, "b"));
    }

    private static void aHugeErrorIsCutAndAHugeOutputFailsTheAttempt() {
        String huge = new String(new char[5_000_000]).replace('\0', 'x');
        Map<String, Object> result = new HashMap<>(Collections.singletonMap("error", huge));
        same(Collections.singletonMap("error", huge.substring(0, 4096)), Attempt.withinLimits(result));
        result.put("output", huge);
        same("failed", Attempt.withinLimits(result).get("status"));
    }

    private static void same(Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError("expected " + expected + ", not " + actual);
        }
    }

    private static void fails(java.util.concurrent.Callable<?> call, String start) {
        try {
            call.call();
        } catch (Exception error) {
            same(start, error.getMessage().substring(0, start.length()));
            return;
        }
        throw new AssertionError("expected: " + start);
    }

    private static final class Counter implements DataflowJob<Integer> {
        final List<Integer> seen = new ArrayList<>();

        @Override
        public List<Integer> fetchData(ShardingContext context) {
            return seen.size() < 3 ? Collections.singletonList(seen.size()) : null;
        }

        @Override
        public void processData(ShardingContext context, List<Integer> data) {
            seen.addAll(data);
        }
    }
}
