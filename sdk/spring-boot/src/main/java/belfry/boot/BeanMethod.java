package belfry.boot;

import java.lang.annotation.Annotation;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.aop.support.AopUtils;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.core.MethodIntrospector;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** A method of a bean that has one of Belfry's annotations. */
final class BeanMethod<A extends Annotation> {
    final String beanName;
    final Class<?> beanType;
    final Method method;
    final A annotation;
    private final ConfigurableListableBeanFactory beans;

    private BeanMethod(
            ConfigurableListableBeanFactory beans, String beanName, Class<?> beanType, Method method, A annotation) {
        this.beans = beans;
        this.beanName = beanName;
        this.beanType = beanType;
        this.method = method;
        this.annotation = annotation;
    }

    /** It reads only the beans' types, so lazy beans are found too, and stay lazy. */
    static <A extends Annotation> List<BeanMethod<A>> findAll(ConfigurableListableBeanFactory beans, Class<A> wanted) {
        List<BeanMethod<A>> found = new ArrayList<>();
        for (String name : beans.getBeanNamesForType(Object.class, true, false)) {
            Class<?> type = ScopedProxyUtils.isScopedTarget(name) ? null : typeOf(beans, name);
            if (type != null && !type.getName().startsWith("org.springframework.")) {
                methodsOf(type, wanted)
                        .forEach((method, own) -> found.add(new BeanMethod<>(beans, name, type, method, own)));
            }
        }
        return found;
    }

    /** Calls it through the bean's proxy, so that advice such as a transaction applies. */
    Object invoke(Object... arguments) {
        Object bean = beans.getBean(beanName);
        Method invocable = AopUtils.selectInvocableMethod(method, bean.getClass());
        ReflectionUtils.makeAccessible(invocable);
        try {
            return invocable.invoke(bean, arguments);
        } catch (InvocationTargetException error) {
            ReflectionUtils.rethrowRuntimeException(error.getCause());
            throw new AssertionError(error);
        } catch (IllegalAccessException error) {
            throw new IllegalStateException("cannot call " + this, error);
        }
    }

    /** Replaces the placeholders in a value of the annotation. */
    String resolve(String value) {
        String resolved = beans.resolveEmbeddedValue(value);
        return resolved == null ? "" : resolved.trim();
    }

    IllegalStateException mistake(String problem) {
        return new IllegalStateException(
                "@" + annotation.annotationType().getSimpleName() + " on " + this + ": " + problem);
    }

    @Override
    public String toString() {
        return beanType.getSimpleName() + "." + method.getName();
    }

    private static Class<?> typeOf(ConfigurableListableBeanFactory beans, String name) {
        Object singleton = beans.isCurrentlyInCreation(name) ? null : beans.getSingleton(name);
        boolean isMade = singleton != null && !(singleton instanceof FactoryBean);
        Class<?> type = isMade ? AopProxyUtils.ultimateTargetClass(singleton) : beans.getType(name, false);
        return type == null ? null : ClassUtils.getUserClass(type);
    }

    private static <A extends Annotation> Map<Method, A> methodsOf(Class<?> type, Class<A> wanted) {
        MethodIntrospector.MetadataLookup<A> lookup =
                method -> AnnotatedElementUtils.findMergedAnnotation(method, wanted);
        try {
            return MethodIntrospector.selectMethods(type, lookup);
        } catch (IllegalStateException | LinkageError unreadable) {
            // A library's class may have methods for other libraries that the application lacks.
            return Collections.emptyMap();
        }
    }
}
