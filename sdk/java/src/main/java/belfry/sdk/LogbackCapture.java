package belfry.sdk;

import static belfry.sdk.Reflection.call;

import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Collections;

/** An appender on Logback's root logger. It is made by reflection, since the SDK does not depend on Logback. */
final class LogbackCapture {
    private static final String NAME = "belfry";
    private static final String PATTERN = "%d{\"yyyy-MM-dd'T'HH:mm:ss.SSSX\",UTC} %level %logger: %msg%n%ex";

    private final Object root;
    private final Object layout;
    private final Object appender;
    private final Method doLayout;
    private final Method isAttached;
    private final Method addAppender;

    private LogbackCapture(Object context) throws ReflectiveOperationException {
        ClassLoader loader = context.getClass().getClassLoader();
        Class<?> appenderType = loader.loadClass("ch.qos.logback.core.Appender");
        root = context.getClass().getMethod("getLogger", String.class).invoke(context, "ROOT");
        isAttached = root.getClass().getMethod("isAttached", appenderType);
        addAppender = root.getClass().getMethod("addAppender", appenderType);
        layout = loader.loadClass("ch.qos.logback.classic.PatternLayout")
                .getConstructor()
                .newInstance();
        doLayout =
                layout.getClass().getMethod("doLayout", loader.loadClass("ch.qos.logback.classic.spi.ILoggingEvent"));
        call(layout, "setContext", context);
        call(layout, "setPattern", PATTERN);
        call(layout, "start");
        appender = Proxy.newProxyInstance(loader, new Class<?>[] {appenderType}, this::answer);
    }

    /** Null unless SLF4J logs through Logback. */
    static LogbackCapture ifInUse() {
        Class<?> factory = Reflection.findClass("org.slf4j.LoggerFactory");
        if (factory == null || Reflection.findClass("ch.qos.logback.classic.LoggerContext") == null) {
            return null;
        }
        try {
            Object context = factory.getMethod("getILoggerFactory").invoke(null);
            return context.getClass().getName().startsWith("ch.qos.logback.") ? new LogbackCapture(context) : null;
        } catch (ReflectiveOperationException | LinkageError error) {
            Belfry.LOG.warning("Logback's lines will not reach the runs' logs: " + error);
            return null;
        }
    }

    void attach() {
        if (!(Boolean) Reflection.invoke(isAttached, root, appender)) {
            Reflection.invoke(addAppender, root, appender);
        }
    }

    private Object answer(Object proxy, Method method, Object[] arguments) {
        switch (method.getName()) {
            case "doAppend":
                ShardLog log = ShardLog.ofThread();
                if (log != null) {
                    log.add((String) Reflection.invoke(doLayout, layout, arguments[0]));
                }
                return null;
            case "getName":
            case "toString":
                return NAME;
            case "isStarted":
                return true;
            case "equals":
                return proxy == arguments[0];
            case "hashCode":
                return System.identityHashCode(proxy);
            case "getCopyOfAttachedFiltersList":
                return Collections.emptyList();
            default:
                return null;
        }
    }
}
