package belfry.boot;

import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.aopalliance.intercept.MethodInvocation;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.util.ClassUtils;

/** Has one {@link RetryQueue} for each {@link BelfryRetry} method. */
final class RetryQueues {
    private final ConfigurableListableBeanFactory beans;
    private final JobFactory jobs;
    private final Map<List<Object>, RetryQueue> byTypeAndMethod = new ConcurrentHashMap<>();

    RetryQueues(ConfigurableListableBeanFactory beans, JobFactory jobs) {
        this.beans = beans;
        this.jobs = jobs;
    }

    /** So that this instance also serves the calls that other instances have queued. */
    void openAll() {
        findAll();
        byTypeAndMethod.values().forEach(RetryQueue::open);
    }

    RetryQueue of(MethodInvocation invocation) {
        Class<?> type = ClassUtils.getUserClass(AopProxyUtils.ultimateTargetClass(invocation.getThis()));
        Method method = AopUtils.getMostSpecificMethod(invocation.getMethod(), type);
        List<Object> key = Arrays.asList(type, method);
        // A method may be called while the application is still starting.
        if (!byTypeAndMethod.containsKey(key)) {
            findAll();
        }
        RetryQueue queue = byTypeAndMethod.get(key);
        if (queue == null) {
            throw new IllegalStateException("@BelfryRetry on " + method + ": no bean is declared with that class");
        }
        return queue;
    }

    private void findAll() {
        for (BeanMethod<BelfryRetry> found : BeanMethod.findAll(beans, BelfryRetry.class)) {
            RetryQueue queue = new RetryQueue(found, JsonMapping.find(beans), jobs);
            RetryQueue earlier = byTypeAndMethod.putIfAbsent(Arrays.asList(found.beanType, found.method), queue);
            if (earlier != null && !earlier.beanName().equals(found.beanName)) {
                throw found.mistake("two beans have that class, so the queue could not tell which one to call");
            }
        }
    }
}
