package belfry.sdk;

import static belfry.sdk.HttpJobProperties.CONNECT_TIMEOUT_KEY;
import static belfry.sdk.HttpJobProperties.CONTENT_TYPE_KEY;
import static belfry.sdk.HttpJobProperties.DATA_KEY;
import static belfry.sdk.HttpJobProperties.METHOD_KEY;
import static belfry.sdk.HttpJobProperties.READ_TIMEOUT_KEY;
import static belfry.sdk.HttpJobProperties.URI_KEY;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** Sends one request from the application for each shard. A status of 400 or more fails the attempt. */
final class HttpJob implements SimpleJob {
    private static final String URL_KEY = "http.url";
    private static final String HEADER_PREFIX = "http.header.";
    private static final List<String> KEYS = Arrays.asList(
            URI_KEY, URL_KEY, METHOD_KEY, DATA_KEY, CONTENT_TYPE_KEY, CONNECT_TIMEOUT_KEY, READ_TIMEOUT_KEY);
    private static final List<String> METHODS = Arrays.asList("GET", "HEAD", "OPTIONS", "POST", "PUT", "DELETE");
    private static final List<String> METHODS_WITH_BODY = Arrays.asList("POST", "PUT", "DELETE");
    private static final int MAX_LOGGED_BYTES = 64 << 10;

    private final URL url;
    private final String method;
    private final String data;
    private final String contentType;
    private final int connectTimeoutMillis;
    private final int readTimeoutMillis;
    private final Map<String, String> headers = new LinkedHashMap<>();

    HttpJob(Map<String, String> props) {
        url = Http.url(URI_KEY, props.getOrDefault(URI_KEY, props.getOrDefault(URL_KEY, "")));
        method = props.getOrDefault(METHOD_KEY, "").trim().toUpperCase(Locale.ROOT);
        if (!METHODS.contains(method)) {
            throw new IllegalArgumentException(METHOD_KEY + " must be one of " + METHODS);
        }
        // Without a body, the JDK would send a POST again after a broken reply.
        String usualData = method.equals("POST") ? "" : null;
        data = METHODS_WITH_BODY.contains(method) ? props.getOrDefault(DATA_KEY, usualData) : null;
        contentType = props.get(CONTENT_TYPE_KEY);
        connectTimeoutMillis = millis(props, CONNECT_TIMEOUT_KEY, "3000");
        readTimeoutMillis = millis(props, READ_TIMEOUT_KEY, "5000");
        props.forEach((key, value) -> {
            if (key.startsWith(HEADER_PREFIX)) {
                headers.put(key.substring(HEADER_PREFIX.length()), value);
            } else if (key.startsWith("http.") && !KEYS.contains(key)) {
                throw new IllegalArgumentException("the prop " + key + " is none of " + KEYS + " and http.header.NAME");
            }
        });
    }

    @Override
    public void execute(ShardingContext context) {
        try {
            HttpURLConnection connection = open(context);
            context.onCancel = () -> Http.abort(connection);
            if (data != null) {
                connection.setDoOutput(true);
                byte[] body = data.getBytes(StandardCharsets.UTF_8);
                // With a fixed length, the JDK does not send the request a second time after a broken reply.
                connection.setFixedLengthStreamingMode(body.length);
                try (OutputStream output = connection.getOutputStream()) {
                    output.write(body);
                }
            }
            int status = connection.getResponseCode();
            try (InputStream answer = Http.answerOf(connection)) {
                context.log(Http.read(answer, MAX_LOGGED_BYTES));
            }
            if (status >= 400 || status >= 300 && !headers.isEmpty()) {
                throw new IllegalStateException("the server answered " + status);
            }
        } catch (IOException error) {
            throw new UncheckedIOException("the request to " + url.getHost() + " failed: " + error, error);
        }
    }

    private HttpURLConnection open(ShardingContext context) throws IOException {
        HttpURLConnection connection = (HttpURLConnection) url.openConnection();
        connection.setRequestMethod(method);
        connection.setConnectTimeout(connectTimeoutMillis);
        connection.setReadTimeout(readTimeoutMillis);
        // A header may hold a credential, which must not go to another server.
        connection.setInstanceFollowRedirects(headers.isEmpty());
        connection.setRequestProperty(HttpJobProperties.SHARDING_CONTEXT_KEY, context.toJson());
        if (contentType != null) {
            connection.setRequestProperty("Content-Type", contentType);
        }
        headers.forEach(connection::setRequestProperty);
        return connection;
    }

    private static int millis(Map<String, String> props, String key, String usual) {
        String text = props.getOrDefault(key, usual).trim();
        if (!text.matches("[0-9]{1,9}")) {
            throw new IllegalArgumentException(key + " must be a number of milliseconds, not '" + text + "'");
        }
        return Integer.parseInt(text);
    }
}
