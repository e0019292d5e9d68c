package belfry.sdk;

import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.UnsupportedEncodingException;
import java.net.HttpURLConnection;
import java.net.MalformedURLException;
import java.net.URI;
import java.net.URISyntaxException;
import java.net.URL;
import java.net.URLEncoder;

/** What the scheduler's client and HTTP jobs both need of the JDK's HTTP client. */
final class Http {
    private Http() {}

    /** The error does not quote the text, which may hold a password. */
    static URL url(String setting, String text) {
        String problem = setting + " must be a URL such as http://host:8899";
        try {
            URL url = new URI(new URI(text.trim()).toASCIIString()).toURL();
            if (!url.getProtocol().matches("https?") || url.getHost().isEmpty()) {
                throw new IllegalArgumentException(problem);
            }
            return url;
        } catch (URISyntaxException error) {
            throw new IllegalArgumentException(problem + ": " + error.getReason());
        } catch (MalformedURLException | IllegalArgumentException error) {
            throw new IllegalArgumentException(problem);
        }
    }

    /** Makes text one segment of a path, or one value of a query. */
    static String encode(String text) {
        try {
            return URLEncoder.encode(text, "UTF-8").replace("+", "%20");
        } catch (UnsupportedEncodingException impossible) {
            throw new AssertionError(impossible);
        }
    }

    static InputStream answerOf(HttpURLConnection connection) throws IOException {
        InputStream answer =
                connection.getResponseCode() < 400 ? connection.getInputStream() : connection.getErrorStream();
        return answer == null ? new ByteArrayInputStream(new byte[0]) : answer;
    }

    /** Reads to the end, or to about the limit. */
    static String read(InputStream input, int maxBytes) throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        byte[] buffer = new byte[8192];
        for (int count = input.read(buffer); count >= 0 && bytes.size() < maxBytes; count = input.read(buffer)) {
            bytes.write(buffer, 0, count);
        }
        return bytes.toString("UTF-8");
    }

    /** Ends a call that another thread waits in. It takes a thread, since closing can block behind a read. */
    static void abort(HttpURLConnection connection) {
        Threads.startDaemon("belfry-abort", () -> {
            try {
                connection.disconnect();
            } catch (RuntimeException endedMeanwhile) {
                return;
            }
        });
    }
}
