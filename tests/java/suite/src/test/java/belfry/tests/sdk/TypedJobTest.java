package belfry.tests.sdk;

import static belfry.tests.support.Scheduler.await;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import belfry.sdk.HttpJobProperties;
import belfry.sdk.JobConfiguration;
import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.ScriptJobProperties;
import belfry.tests.support.Scheduler;
import com.jayway.jsonpath.JsonPath;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

/** Script and HTTP jobs, which run from the application. */
class TypedJobTest {
    private static final String AWKWARD = "$(touch x); 'zoë'\r\n北京";

    @RegisterExtension
    final Scheduler scheduler = new Scheduler();

    private OneOffJobBootstrap script(String line) {
        JobConfiguration job = JobConfiguration.newBuilder("job", 1)
                .setProperty(ScriptJobProperties.SCRIPT_KEY, line)
                .build();
        return new OneOffJobBootstrap(scheduler.connect(), "SCRIPT", job);
    }

    private static JobConfiguration.Builder request(int port) {
        return JobConfiguration.newBuilder("job", 1)
                .setProperty(HttpJobProperties.URI_KEY, "http://127.0.0.1:" + port + "/sync")
                .setProperty(HttpJobProperties.METHOD_KEY, "POST");
    }

    private OneOffJobBootstrap http(JobConfiguration.Builder job) {
        return new OneOffJobBootstrap(scheduler.connect(), "HTTP", job.build());
    }

    @Test
    void aScriptGetsItsWordsAndTheContextAsText() {
        String run = script("printf '%s\\n'  \"a b\" x'y' '' $HOME").execute(AWKWARD);
        scheduler.awaitRun(run, "succeeded");
        List<String> lines = scheduler.log(run, 0).lines().toList();
        assertThat(lines).hasSize(5).startsWith("a b", "xy", "", "$HOME");
        assertThat(JsonPath.<String>read(lines.get(4), "jobParameter")).isEqualTo(AWKWARD);
        assertThat(scheduler.job("job").jsonString()).doesNotContain("printf");
    }

    @Test
    void aScriptThatFailsFailsItsRun() {
        String run = script("sh -c 'echo broken >&2; exit 3'").execute();
        assertThat(scheduler.awaitRun(run, "failed").jsonString()).contains("the script exited with 3");
        assertThat(scheduler.log(run, 0)).startsWith("broken\n");
    }

    @Test
    void aCancelEndsAScriptWithItsChild() throws IOException {
        Path file = Files.createFile(scheduler.folder().resolve("pid"));
        String run = script("sh -c 'sleep 120 & echo $! > " + file + "; wait'").execute();
        await("the child", () -> Files.readString(file).endsWith("\n"));
        ProcessHandle child =
                ProcessHandle.of(Long.parseLong(Files.readString(file).trim())).orElseThrow();
        scheduler.call("POST", "/runs/" + run + "/cancel", "");
        scheduler.awaitRun(run, "cancelled");
        await("the child to end", () -> child.info().command().isEmpty());
    }

    @Test
    void aRequestCarriesTheContextAndAnErrorStatusFails() throws IOException {
        List<String> seen = new CopyOnWriteArrayList<>();
        HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
        server.createContext("/sync", exchange -> {
            String parameter = JsonPath.read(exchange.getRequestHeaders().getFirst("shardingContext"), "jobParameter");
            String body = new String(exchange.getRequestBody().readAllBytes(), StandardCharsets.UTF_8);
            seen.addAll(List.of(parameter, body, exchange.getRequestHeaders().getFirst("X-Shop")));
            exchange.sendResponseHeaders(parameter.isEmpty() ? 503 : 200, 0);
            exchange.getResponseBody().write("the answer".getBytes(StandardCharsets.UTF_8));
            exchange.close();
        });
        server.start();
        scheduler.closedAtEnd(() -> server.stop(0));
        OneOffJobBootstrap job = http(request(server.getAddress().getPort())
                .setProperty(HttpJobProperties.DATA_KEY, "city=Zürich")
                .setProperty("http.header.X-Shop", "north"));

        String run = job.execute(AWKWARD);
        scheduler.awaitRun(run, "succeeded");
        assertThat(seen).containsExactly(AWKWARD, "city=Zürich", "north");
        assertThat(scheduler.log(run, 0)).isEqualTo("the answer\n");
        assertThat(scheduler.awaitRun(job.execute(), "failed").jsonString()).contains("the server answered 503");
    }

    @Test
    void aCancelEndsARequestThatWaits() throws IOException {
        try (ServerSocket silent = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
            String run = http(request(silent.getLocalPort()).setProperty(HttpJobProperties.READ_TIMEOUT_KEY, "600000"))
                    .execute();
            try (Socket call = silent.accept()) {
                assertThat(call.getInputStream().read()).isEqualTo('P');
                scheduler.call("POST", "/runs/" + run + "/cancel", "");
                scheduler.awaitRun(run, "cancelled");
            }
        }
    }

    @Test
    void badPropsAreRefusedAtTheStart() {
        assertThatThrownBy(() -> script("echo 'open")).hasMessage("job 'job': script.command.line has an unclosed '");
        assertThatThrownBy(() -> script(" ")).hasMessageContaining("needs the prop script.command.line");
        assertThatThrownBy(() -> http(request(1).setProperty("http.uri", "file:///tmp")))
                .hasMessageContaining("http.uri must be");
        assertThatThrownBy(() -> http(request(1).setProperty("http.methd", "GET")))
                .hasMessageContaining("http.methd is none of");
    }
}
