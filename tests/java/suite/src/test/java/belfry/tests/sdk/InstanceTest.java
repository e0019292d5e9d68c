package belfry.tests.sdk;

import static belfry.tests.support.Scheduler.await;
import static org.assertj.core.api.Assertions.assertThat;

import belfry.sdk.Belfry;
import belfry.sdk.DataflowJob;
import belfry.sdk.JobConfiguration;
import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.ScheduleJobBootstrap;
import belfry.sdk.ShardingContext;
import belfry.sdk.SimpleJob;
import belfry.tests.support.Gate;
import belfry.tests.support.Program;
import belfry.tests.support.Scheduler;
import com.jayway.jsonpath.DocumentContext;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpHandler;
import com.sun.net.httpserver.HttpServer;
import java.io.File;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.logging.Logger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class InstanceTest {
    private static final SimpleJob NOTHING = context -> {};

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    private static JobConfiguration.Builder job(int shards) {
        return JobConfiguration.newBuilder("job", shards);
    }

    private OneOffJobBootstrap start(Object code, JobConfiguration.Builder job) {
        return new OneOffJobBootstrap(scheduler.connect(), code, job.build());
    }

    private List<String> instancesOf(String run) {
        return scheduler.awaitRun(run, "succeeded").read("shards[*].attempts[*].agent");
    }

    @Test
    void shardsAreSpreadStayPutAndMoveWhenAJobIsShutDown() {
        OneOffJobBootstrap first = start(NOTHING, job(4));
        OneOffJobBootstrap second = start(NOTHING, job(4));
        scheduler.awaitInstances("job", 2);
        List<String> owners = instancesOf(first.execute());
        assertThat(owners).filteredOn(owners.get(0)::equals).hasSize(2);
        assertThat(instancesOf(second.execute())).isEqualTo(owners);

        second.shutdown();
        scheduler.awaitInstances("job", 1);
        assertThat(instancesOf(first.execute()))
                .hasSize(4)
                .containsOnly(scheduler.instances("job").get(0));
    }

    @Test
    void aBroadcastReachesEveryInstance() {
        start(NOTHING, job(1).setField("broadcast", true));
        OneOffJobBootstrap second = start(NOTHING, job(1).setField("broadcast", true));
        scheduler.awaitInstances("job", 2);
        assertThat(instancesOf(second.execute())).containsExactlyInAnyOrderElementsOf(scheduler.instances("job"));
    }

    @Test
    void aQueueTakesNoMoreRunsThanItHasThreads() {
        Gate gate = new Gate();
        OneOffJobBootstrap queue = start(gate, job(1).threads(2).setField("maxConcurrentRuns", null));
        scheduler.call("POST", "/jobs/job/runs", "[{}, {}, {}, {}, {}]");
        gate.awaitEntered(2);
        assertThat(scheduler.runs("job", "pending")).hasSize(3);
        gate.open();
        scheduler.awaitRun(queue.execute(), "succeeded");
        await("all runs", () -> scheduler.runs("job", "succeeded").size() == 6);
    }

    @Test
    void aShardThatThrowsIsNotRepeatedByFailoverButIsByRetry() {
        SimpleJob failing = context -> {
            throw new IllegalStateException("no stock");
        };
        OneOffJobBootstrap job = start(failing, job(1).failover(true));
        String run = job.execute();
        assertThat(scheduler.awaitRun(run, "failed").<List<String>>read("shards[0].attempts[*].error"))
                .singleElement()
                .asString()
                .contains("IllegalStateException: no stock", "InstanceTest");
        assertThat(scheduler.log(run, 0)).containsOnlyOnce("Job 'job' failed in shard 0 of run " + run);

        scheduler.editJob("job", "{'retry': {'maxAttempts': 3, 'delay': '10ms'}}");
        assertThat(scheduler.awaitRun(job.execute(), "failed").<List<?>>read("shards[0].attempts"))
                .hasSize(3);
    }

    @Test
    void aCancelInterruptsTheRunningShardAndDropsTheWaitingOne() {
        Gate gate = new Gate();
        OneOffJobBootstrap job = start(gate, job(2).jobExecutorServiceHandlerType("SINGLE_THREAD"));
        String run = job.execute();
        gate.awaitEntered(1);
        scheduler.call("POST", "/runs/" + run + "/cancel", "");
        scheduler.awaitRun(run, "cancelled");
        assertThat(gate.interrupted).hasValue(1);
        assertThat(gate.entered).hasValue(1);

        gate.open();
        scheduler.awaitRun(job.execute(), "succeeded");
        assertThat(gate.interrupted).hasValue(1);
    }

    @Test
    void aTimeoutInterrupts() {
        Gate gate = new Gate();
        String run = start(gate, job(1).setField("timeout", "1s")).execute();
        await("the interrupt", () -> gate.interrupted.get() == 1);
        assertThat(scheduler.awaitRun(run, "failed").<String>read("reason.code"))
                .isEqualTo("timeout");
    }

    @Test
    void aStoppingInstanceFinishesItsShardAndTakesNoOther() {
        Gate gate = new Gate();
        Belfry belfry = scheduler.connect();
        OneOffJobBootstrap job = new OneOffJobBootstrap(
                belfry, gate, job(1).setField("maxConcurrentRuns", 5).build());
        String run = job.execute();
        gate.awaitEntered(1);
        CompletableFuture<Void> closing = CompletableFuture.runAsync(belfry::close);
        await("it to be stopping", () -> scheduler.get("/jobs/job/instances").read("items[0].stopping"));
        String later = job.execute();
        gate.open();
        closing.join();

        assertThat(scheduler.get("/runs/" + run).<String>read("state")).isEqualTo("succeeded");
        assertThat(scheduler.get("/runs/" + later).<String>read("state")).isEqualTo("pending");
        assertThat(scheduler.instances("job")).isEmpty();
        assertThat(gate.interrupted).hasValue(0);
    }

    @Test
    void aShardThatOutlastsTheShutdownTimeoutFailsOver() {
        Gate gate = new Gate();
        Belfry hasty = scheduler.connection().shutdownTimeout(Duration.ZERO).build();
        String run = new OneOffJobBootstrap(hasty, gate, job(1).failover(true).build()).execute();
        gate.awaitEntered(1);
        start(NOTHING, job(1));
        hasty.close();

        assertThat(gate.interrupted).hasValue(1);
        assertThat(scheduler.awaitRun(run, "succeeded").<List<String>>read("shards[0].attempts[*].state"))
                .containsExactly("lost", "succeeded");
    }

    @Test
    void aShardThatHasNotBegunAtTheShutdownTimeoutMovesWithoutFailover() {
        Gate gate = new Gate();
        Belfry hasty = scheduler.connection().shutdownTimeout(Duration.ZERO).build();
        String run = new OneOffJobBootstrap(hasty, gate, job(3).threads(1).build()).execute();
        gate.awaitEntered(1);
        start(NOTHING, job(3));
        scheduler.awaitInstances("job", 2);
        hasty.close();

        assertThat(scheduler.awaitRun(run, "failed").<List<String>>read("shards[*].state"))
                .containsExactly("failed", "succeeded", "succeeded");
        assertThat(gate.entered).hasValue(1);
    }

    @Test
    void aResultWaitsForTheSchedulerToComeBack() {
        Gate gate = new Gate();
        Belfry belfry = scheduler.connect();
        String run = new OneOffJobBootstrap(belfry, gate, job(2).build()).execute();
        gate.awaitEntered(2);
        scheduler.kill();
        gate.open();
        await("the shards to return", () -> belfry.getActiveAttempts() == 0);
        scheduler.start();
        assertThat(instancesOf(run)).hasSize(2);
        assertThat(gate.entered).hasValue(2);
    }

    @Test
    void aStreamEndsWhenItsInstanceStops() {
        AtomicInteger batches = new AtomicInteger();
        DataflowJob<Integer> endless = new DataflowJob<>() {
            @Override
            public List<Integer> fetchData(ShardingContext context) {
                return List.of(1);
            }

            @Override
            public void processData(ShardingContext context, List<Integer> data) {
                batches.incrementAndGet();
            }
        };
        Belfry belfry = scheduler.connect();
        String run = new OneOffJobBootstrap(
                        belfry,
                        endless,
                        job(1).setProperty("streaming.process", "true").build())
                .execute();
        await("several batches", () -> batches.get() > 3);
        belfry.close();
        scheduler.awaitRun(run, "succeeded");
    }

    @Test
    void progressIsShownAndALongLogKeepsItsEnd() {
        Gate gate = new Gate();
        SimpleJob chatty = context -> {
            context.reportProgress(40, "orders");
            gate.execute(context);
            for (int line = 0; line < 50_000; line++) {
                context.log("line " + line);
            }
        };
        String run = start(chatty, job(1)).execute();
        await("the progress", () -> scheduler.get("/runs/" + run).jsonString().contains("orders"));
        gate.open();
        scheduler.awaitRun(run, "succeeded");
        assertThat(scheduler.log(run, 0)).endsWith("line 49999\n").doesNotContain("line 1\n");
    }

    @Test
    void aResultThatTheSchedulerCannotReadFailsOnlyItsOwnShard() {
        SimpleJob nested = context -> {
            Object output = "leaf";
            for (int level = 0; level < 200 * context.getShardingItem(); level++) {
                output = List.of(output);
            }
            context.setOutput(output);
        };
        DocumentContext run = scheduler.awaitRun(start(nested, job(2)).execute(), "failed");
        assertThat(run.<List<String>>read("shards[*].state")).containsExactly("succeeded", "failed");
    }

    @Test
    void anExceptionThatCannotBePrintedStillEndsItsShard() {
        SimpleJob failing = context -> {
            throw new IllegalStateException() {
                private static final long serialVersionUID = 1;

                @Override
                public String getMessage() {
                    throw new UnsupportedOperationException("its session is closed");
                }
            };
        };
        scheduler.awaitRun(start(failing, job(1)).execute(), "failed");
    }

    @Test
    void aResultThatAProxyRefusesDoesNotHoldUpTheOthers() throws IOException {
        HttpClient http =
                HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
        String proxy = serve(exchange -> {
            byte[] body = exchange.getRequestBody().readAllBytes();
            if (body.length > 10_000) {
                answer(exchange, 413, "<html>Request Entity Too Large</html>");
                return;
            }
            HttpRequest request = HttpRequest.newBuilder(URI.create(scheduler.url() + exchange.getRequestURI()))
                    .method(exchange.getRequestMethod(), HttpRequest.BodyPublishers.ofByteArray(body))
                    .header("Authorization", "Bearer " + scheduler.token())
                    .build();
            HttpResponse<String> reply = http.sendAsync(request, HttpResponse.BodyHandlers.ofString())
                    .join();
            answer(exchange, reply.statusCode(), reply.body());
        });
        SimpleJob code = context -> {
            context.log(context.getJobParameter().equals("log") ? "x".repeat(20_000) : "");
            context.setOutput(context.getJobParameter().equals("output") ? "x".repeat(20_000) : "");
        };
        try (Belfry belfry = Belfry.newBuilder(proxy, scheduler.token())
                .shutdownTimeout(Duration.ZERO)
                .build()) {
            OneOffJobBootstrap job = new OneOffJobBootstrap(belfry, code, job(1).build());
            assertThat(scheduler.awaitRun(job.execute("output"), "failed").jsonString())
                    .contains("its result was refused");
            String run = job.execute("log");
            scheduler.awaitRun(run, "succeeded");
            assertThat(scheduler.log(run, 0)).contains("The log is left out");
        }
    }

    @Test
    void aPostWithoutDataIsNotSentAgainAfterABrokenReply() throws IOException {
        AtomicInteger requests = new AtomicInteger();
        String url = serve(exchange -> {
            requests.incrementAndGet();
            exchange.close();
        });
        JobConfiguration.Builder job = job(1).setProperty("http.uri", url).setProperty("http.method", "POST");
        scheduler.awaitRun(start("HTTP", job).execute(), "failed");
        assertThat(requests).hasValue(1);
    }

    private String serve(HttpHandler handler) throws IOException {
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        ExecutorService threads = Executors.newCachedThreadPool();
        server.setExecutor(threads);
        server.createContext("/", handler);
        server.start();
        scheduler.closedAtEnd(() -> {
            server.stop(0);
            threads.shutdown();
        });
        return "http://127.0.0.1:" + server.getAddress().getPort();
    }

    private static void answer(HttpExchange exchange, int status, String text) throws IOException {
        byte[] body = text.getBytes(StandardCharsets.UTF_8);
        exchange.sendResponseHeaders(status, body.length == 0 ? -1 : body.length);
        exchange.getResponseBody().write(body);
        exchange.close();
    }

    @Test
    void theCoreJarAloneOutlivesMainLogsThroughTheJdkAndLeavesOnSigterm() {
        Program program = scheduler.java(
                "-cp", placeOf(Belfry.class) + File.pathSeparator + placeOf(Plain.class), Plain.class.getName());
        String run = scheduler.awaitAnyRun("plain", "succeeded");
        assertThat(scheduler.log(run, 0)).containsOnlyOnce("INFO plain: shard 0");
        program.terminate();
        program.awaitExit();
        assertThat(scheduler.instances("plain")).isEmpty();
    }

    private static String placeOf(Class<?> type) {
        return type.getProtectionDomain().getCodeSource().getLocation().getPath();
    }

    static final class Plain {
        public static void main(String[] arguments) {
            Belfry belfry = Belfry.newBuilder(System.getenv("BELFRY_URL"), System.getenv("BELFRY_TOKEN"))
                    .build();
            SimpleJob job = context -> Logger.getLogger("plain").info("shard " + context.getShardingItem());
            new ScheduleJobBootstrap(
                            belfry,
                            job,
                            JobConfiguration.newBuilder("plain", 1)
                                    .cron("* * * * * ?")
                                    .build())
                    .schedule();
        }
    }
}
