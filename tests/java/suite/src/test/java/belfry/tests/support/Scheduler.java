package belfry.tests.support;

import static org.junit.jupiter.api.Assertions.assertTrue;

import belfry.sdk.Belfry;
import com.jayway.jsonpath.DocumentContext;
import com.jayway.jsonpath.JsonPath;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.BeforeEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.springframework.util.FileSystemUtils;

/** A real scheduler on loopback for each test, with its API as the admin. In JSON given here, ' stands for ". */
public final class Scheduler implements BeforeEachCallback, AfterEachCallback {
    private static final HttpClient HTTP =
            HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    private final List<AutoCloseable> resources = new ArrayList<>();
    private Path folder;
    private Program process;
    private String url;
    private String token;

    public static void await(String what, Callable<Boolean> condition) {
        Awaitility.await(what)
                .atMost(Duration.ofSeconds(60))
                .pollDelay(Duration.ZERO)
                .pollInterval(Duration.ofMillis(20))
                .pollInSameThread()
                .until(condition);
    }

    @Override
    public void beforeEach(ExtensionContext context) throws IOException {
        Program.required("BELFRY_BINARY");
        folder = Files.createTempDirectory("belfry-test");
        start();
        token = send("POST", "/api/login", "{'username': 'root', 'password': 'pwd'}")
                .body();
        token = JsonPath.read(token, "accessToken");
        token = call("PUT", "/tokens/tests", "{'role': 'admin'}").read("token");
    }

    @Override
    public void afterEach(ExtensionContext context) throws Exception {
        if (folder == null) {
            return;
        }
        try {
            for (AutoCloseable resource : resources) {
                resource.close();
            }
        } finally {
            process.close();
            FileSystemUtils.deleteRecursively(folder);
        }
    }

    /** After {@link #kill}, it has the same port and data as before. */
    public void start() {
        int port = url == null ? 0 : URI.create(url).getPort();
        List<String> command = new ArrayList<>(List.of(System.getenv("BELFRY_BINARY"), "scheduler"));
        for (String setting : List.of("data_dir=" + folder.resolve("data"), "http_port=" + port, "local_agent=false")) {
            command.addAll(List.of("--set", setting));
        }
        process = new Program(folder, Map.of(), command);
        process.awaitOutput(", with data in");
        url = process.output().split("listening on ")[1].split(",")[0];
    }

    public void kill() {
        process.close();
    }

    public String url() {
        return url;
    }

    public String token() {
        return token;
    }

    public Path folder() {
        return folder;
    }

    public <T extends AutoCloseable> T closedAtEnd(T resource) {
        resources.add(resource);
        return resource;
    }

    public Belfry.Builder connection() {
        return Belfry.newBuilder(url, token).shutdownTimeout(Duration.ofSeconds(20));
    }

    /** A new instance. */
    public Belfry connect() {
        return closedAtEnd(connection().build());
    }

    /** Starts a JVM that has the scheduler's address and a token in its environment. */
    public Program java(String... arguments) {
        List<String> command = new ArrayList<>();
        command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
        command.addAll(List.of("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx128m"));
        command.addAll(List.of(arguments));
        return closedAtEnd(new Program(folder, Map.of("BELFRY_URL", url, "BELFRY_TOKEN", token), command));
    }

    /** Starts an agent, for jobs that do not run inside an application. */
    public void startAgent() {
        String binary = System.getenv("BELFRY_BINARY");
        Program agent = new Program(
                folder,
                Map.of(),
                List.of(
                        binary,
                        "agent",
                        "--join",
                        url,
                        "--token-file",
                        folder + "/data/agent-token",
                        "--data-dir",
                        folder + "/agent"));
        closedAtEnd(() -> {
            agent.terminate();
            agent.awaitExit();
        });
    }

    public DocumentContext call(String method, String path, String body) {
        HttpResponse<String> response = send(method, "/api/v1" + path, body);
        assertTrue(response.statusCode() < 300, () -> method + " " + path + ": " + response.body());
        return JsonPath.parse(response.body().isEmpty() ? "{}" : response.body());
    }

    public DocumentContext get(String path) {
        return call("GET", path, "");
    }

    public DocumentContext job(String name) {
        return get("/jobs/" + URLEncoder.encode(name, StandardCharsets.UTF_8).replace("+", "%20"));
    }

    public boolean hasJob(String name) {
        return send("GET", "/api/v1/jobs/" + name, "").statusCode() == 200;
    }

    /** Changes some fields, as an operator does in the console. */
    public void editJob(String name, String fields) {
        Map<String, Object> job = job(name).json();
        job.putAll(JsonPath.parse(fields.replace('\'', '"')).json());
        call("PUT", "/jobs/" + name, JsonPath.parse(job).jsonString());
    }

    public String submit(String job, String submission) {
        return call("POST", "/jobs/" + job + "/runs", submission).read("id");
    }

    public DocumentContext awaitRun(String id, String state) {
        await("run " + id + " to be " + state, () -> {
            DocumentContext run = get("/runs/" + id);
            assertTrue(run.read("state").equals(state) || run.read("endedAt") == null, run::jsonString);
            return run.read("state").equals(state);
        });
        return get("/runs/" + id);
    }

    /** The ids of the job's runs that are in the state, newest first. */
    public List<String> runs(String job, String state) {
        return get("/runs?limit=1000&job=" + job + "&state=" + state).read("items[*].id");
    }

    public String awaitAnyRun(String job, String state) {
        await(
                "a run of " + job + " to be " + state,
                () -> hasJob(job) && !runs(job, state).isEmpty());
        return runs(job, state).get(0);
    }

    public List<String> instances(String job) {
        return hasJob(job) ? get("/jobs/" + job + "/instances").read("items[*].id") : List.of();
    }

    public void awaitInstances(String job, int count) {
        await(count + " instances of " + job, () -> instances(job).size() == count);
    }

    public String log(String run, int shard) {
        return send("GET", "/api/v1/runs/" + run + "/logs?shard=" + shard, "").body();
    }

    private HttpResponse<String> send(String method, String path, String body) {
        HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(url + path))
                .method(method, HttpRequest.BodyPublishers.ofString(body.replace('\'', '"')));
        if (token != null) {
            request.header("Authorization", "Bearer " + token);
        }
        try {
            return HTTP.send(request.build(), HttpResponse.BodyHandlers.ofString());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }
}
