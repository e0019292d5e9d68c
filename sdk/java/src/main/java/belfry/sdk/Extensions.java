package belfry.sdk;

import static belfry.sdk.Reflection.invoke;
import static belfry.sdk.Reflection.method;

import java.util.Map;
import java.util.Properties;
import java.util.ServiceLoader;
import java.util.concurrent.ExecutorService;
import java.util.function.Consumer;

/** Finds the application's listeners, error handlers and thread pools in {@code META-INF/services}, by their types. */
final class Extensions {
    private Extensions() {}

    static ElasticJobListener listener(String type) {
        for (ElasticJobListener listener : ServiceLoader.load(ElasticJobListener.class)) {
            if (type.equals(listener.getType())) {
                return listener;
            }
        }
        Object listener = find(service("infra.listener.ElasticJobListener"), type);
        if (listener == null) {
            throw new IllegalArgumentException(
                    "jobListenerTypes: no listener has the type '" + type + "'; list its class in META-INF/services");
        }
        return ElasticJobAdapters.listener(listener);
    }

    static Consumer<Throwable> errorHandler(String type, String jobName, Map<String, String> props) {
        Class<?> service = service("error.handler.JobErrorHandler");
        Object handler = find(service, type);
        if (handler == null) {
            throw new IllegalArgumentException("jobErrorHandlerType: '" + type + "' is none of "
                    + Definition.SCHEDULERS_HANDLERS + ", and no JobErrorHandler in META-INF/services has that type");
        }
        Properties properties = new Properties();
        properties.putAll(props);
        invoke(method(service, "init", 1), handler, properties);
        return error -> invoke(method(service, "handleException", 2), handler, jobName, error);
    }

    static ExecutorService threadPool(String type, String jobName) {
        Class<?> service = service("infra.handler.threadpool.JobExecutorServiceHandler");
        Object handler = find(service, type);
        if (handler == null) {
            throw new IllegalArgumentException("jobExecutorServiceHandlerType: '" + type + "' is neither CPU nor"
                    + " SINGLE_THREAD, and no JobExecutorServiceHandler in META-INF/services has that type");
        }
        return (ExecutorService) invoke(method(service, "createExecutorService", 1), handler, jobName);
    }

    private static Class<?> service(String name) {
        return Reflection.findClass(ElasticJobAdapters.PACKAGE + name);
    }

    private static Object find(Class<?> service, String type) {
        if (service != null) {
            for (Object provider : ServiceLoader.load(service)) {
                if (type.equals(invoke(method(service, "getType", 0), provider))) {
                    return provider;
                }
            }
        }
        return null;
    }
}
