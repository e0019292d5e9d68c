package belfry.sdk;

import java.time.Instant;
import java.util.logging.Handler;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import java.util.logging.SimpleFormatter;

/** Copies the lines of java.util.logging and of Logback to the {@link ShardLog} of the thread that logs them. */
final class LogCapture extends Handler {
    private static final LogCapture HANDLER = new LogCapture();
    private static final Logger ROOT = Logger.getLogger("");
    private static final LogbackCapture LOGBACK = LogbackCapture.ifInUse();

    private final SimpleFormatter formatter = new SimpleFormatter();

    private LogCapture() {}

    /** It is called again before new work, because reloading a logging configuration removes all handlers. */
    static synchronized void install() {
        if (LOGBACK != null) {
            LOGBACK.attach();
        }
        boolean isInstalled = false;
        boolean reachesLogback = false;
        for (Handler handler : ROOT.getHandlers()) {
            isInstalled |= handler == HANDLER;
            reachesLogback |= LOGBACK != null && handler.getClass().getName().endsWith(".SLF4JBridgeHandler");
        }
        if (reachesLogback) {
            ROOT.removeHandler(HANDLER);
        } else if (!isInstalled) {
            ROOT.addHandler(HANDLER);
        }
    }

    @Override
    public void publish(LogRecord record) {
        ShardLog log = ShardLog.ofThread();
        if (log == null) {
            return;
        }
        log.add(Instant.ofEpochMilli(record.getMillis()) + " " + record.getLevel() + " " + record.getLoggerName() + ": "
                + formatter.formatMessage(record));
        if (record.getThrown() != null) {
            log.add(Attempt.traceOf(record.getThrown()));
        }
    }

    @Override
    public void flush() {}

    @Override
    public void close() {}
}
