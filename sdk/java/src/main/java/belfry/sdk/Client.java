package belfry.sdk;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.URI;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.CancellationException;

/** Calls {@code /api/v1} on the scheduler that answered last, and on the others when that one does not. */
final class Client {
    private static final int CONNECT_TIMEOUT_MILLIS = 2000;
    private static final int READ_TIMEOUT_MILLIS = 10_000;

    private final List<String> urls = new ArrayList<>();
    private final String token;
    private volatile int preferred;

    Client(String commaSeparatedUrls, String token) {
        for (String text : commaSeparatedUrls.trim().split("[,\\s]+")) {
            URL url = Http.url("belfry.url", text);
            if (url.getUserInfo() != null || url.getQuery() != null || url.getRef() != null) {
                throw new IllegalArgumentException(
                        "belfry.url must have no login or query; the token goes in belfry.token");
            }
            urls.add(url.toString().replaceAll("/+$", ""));
        }
        this.token = token.trim();
        if (!this.token.matches("[!-~]+")) {
            throw new IllegalArgumentException("belfry.token must be an API token, which has only ASCII and no spaces");
        }
    }

    /** Each {@code %s} of the path stands for a name, which is encoded. */
    Call call(String method, String path, String... names) {
        Object[] encoded = new Object[names.length];
        for (int index = 0; index < names.length; index++) {
            encoded[index] = Http.encode(names[index]);
        }
        return new Call(method, "/api/v1" + String.format(path, encoded));
    }

    /** One request. It may reach a scheduler twice, so it must be safe to repeat. */
    final class Call {
        private final String method;
        private final String path;
        private final Map<String, String> headers = new LinkedHashMap<>();
        private int timeoutMillis = READ_TIMEOUT_MILLIS;
        private volatile HttpURLConnection connection;
        private volatile boolean isAborted;

        private Call(String method, String path) {
            this.method = method;
            this.path = path;
        }

        Call header(String name, String value) {
            headers.put(name, value);
            return this;
        }

        Call timeout(long millis) {
            timeoutMillis = (int) millis;
            return this;
        }

        /** Makes {@link #send} throw a CancellationException, unless the answer comes first. */
        void abort() {
            isAborted = true;
            HttpURLConnection waiting = connection;
            if (waiting != null) {
                Http.abort(waiting);
            }
        }

        Map<String, Object> send() {
            return sendText(null);
        }

        Map<String, Object> send(Map<String, ?> body) {
            return sendText(Json.write(body));
        }

        Map<String, Object> sendText(String body) {
            StringJoiner failures = new StringJoiner("; ", "no scheduler answers: ", "");
            int first = preferred;
            int wrongUrls = 0;
            for (int offset = 0; offset < urls.size(); offset++) {
                int index = (first + offset) % urls.size();
                try {
                    Map<String, Object> answer = exchange(urls.get(index), body);
                    preferred = index;
                    return answer;
                } catch (BelfryException refusal) {
                    if (refusal.getStatus() < 500) {
                        throw refusal;
                    }
                    failures.add(urls.get(index) + " (" + refusal.getMessage() + ")");
                } catch (WrongUrl wrong) {
                    wrongUrls++;
                    failures.add(urls.get(index) + " (" + wrong.getMessage() + ")");
                } catch (IOException | RuntimeException error) {
                    // The JDK also throws unchecked exceptions for a connection that is closed under it.
                    failures.add(urls.get(index) + " (" + error + ")");
                } finally {
                    connection = null;
                }
                if (isAborted) {
                    throw new CancellationException();
                }
            }
            throw new BelfryException(0, failures.toString(), null, wrongUrls == urls.size());
        }

        private Map<String, Object> exchange(String url, String body) throws IOException {
            HttpURLConnection opened =
                    (HttpURLConnection) URI.create(url + path).toURL().openConnection();
            opened.setRequestMethod(method);
            opened.setConnectTimeout(Math.min(CONNECT_TIMEOUT_MILLIS, timeoutMillis));
            opened.setReadTimeout(timeoutMillis);
            opened.setInstanceFollowRedirects(false);
            opened.setUseCaches(false);
            opened.setRequestProperty("Authorization", "Bearer " + token);
            opened.setRequestProperty("Accept", "application/json");
            headers.forEach(opened::setRequestProperty);
            if (body != null) {
                opened.setRequestProperty("Content-Type", "application/json");
                opened.setDoOutput(true);
                try (OutputStream output = opened.getOutputStream()) {
                    output.write(body.getBytes(StandardCharsets.UTF_8));
                }
            }
            connection = opened;
            if (isAborted) {
                opened.disconnect();
                throw new IOException("the call was aborted");
            }
            int status = opened.getResponseCode();
            // From here on the socket may serve another call, which an abort must not close.
            connection = null;
            // The JDK keeps the connection alive only if the whole answer is read.
            try (InputStream answer = Http.answerOf(opened)) {
                return parse(status, Http.read(answer, Integer.MAX_VALUE));
            }
        }
    }

    /** It is no refusal, since a proxy may answer so for a while, and results must outlast that. */
    private static final class WrongUrl extends IOException {
        private static final long serialVersionUID = 1;

        WrongUrl(int status) {
            super("the status is " + status + ", and Belfry's API is not there; belfry.url must be a scheduler's"
                    + " address, such as http://host:8899, without /api/v1");
        }
    }

    @SuppressWarnings("unchecked")
    private static Map<String, Object> parse(int status, String text) throws IOException {
        Map<String, Object> answer;
        try {
            answer = text.isEmpty() ? Collections.emptyMap() : (Map<String, Object>) Json.parse(text);
        } catch (RuntimeException notJson) {
            if (status == HttpURLConnection.HTTP_ENTITY_TOO_LARGE) {
                throw new BelfryException(status, "a proxy before the scheduler finds the request too large", null);
            }
            if (status == HttpURLConnection.HTTP_NOT_FOUND) {
                throw new WrongUrl(status);
            }
            // Such as the page of a proxy that has no scheduler behind it.
            throw new IOException("its answer has the status " + status + " and is not Belfry's; check belfry.url");
        }
        if (status == HttpURLConnection.HTTP_NOT_FOUND && !isAboutAResource(answer)) {
            throw new WrongUrl(status);
        }
        if (status == HttpURLConnection.HTTP_UNAUTHORIZED) {
            // The scheduler's own advice is to log in, which is for people.
            throw new BelfryException(
                    status,
                    "the token is wrong or has expired; check belfry.token, which must be an admin's API token",
                    null);
        }
        if (status < 200 || status >= 300) {
            Object detail = answer.getOrDefault("detail", "the answer has the status " + status);
            throw new BelfryException(status, String.valueOf(detail), null);
        }
        return answer;
    }

    /** Whether a 404 is Belfry's, for something such as a job, and not for a path that it does not serve. */
    private static boolean isAboutAResource(Map<String, Object> answer) {
        return answer.containsKey("detail")
                && !String.valueOf(answer.get("detail")).startsWith("this version has no route");
    }
}
