package belfry.boot;

import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.autoproxy.AbstractBeanFactoryAwareAdvisingPostProcessor;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.annotation.AnnotationMatchingPointcut;
import org.springframework.beans.factory.ObjectProvider;

/** Puts a proxy before each bean that has a {@link BelfryRetry} method. */
final class RetryAdvice extends AbstractBeanFactoryAwareAdvisingPostProcessor {
    private static final long serialVersionUID = 1;

    RetryAdvice(ObjectProvider<RetryQueues> queues) {
        MethodInterceptor interceptor =
                invocation -> queues.getObject().of(invocation).call(invocation);
        advisor =
                new DefaultPointcutAdvisor(new AnnotationMatchingPointcut(null, BelfryRetry.class, true), interceptor);
        setProxyTargetClass(true);
        // Outside the other advice, so that each attempt has a transaction of its own.
        setBeforeExistingAdvisors(true);
    }
}
