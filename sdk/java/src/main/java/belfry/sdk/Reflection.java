package belfry.sdk;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.UndeclaredThrowableException;

/** Calls into libraries that the SDK does not depend on. What the called code throws passes through. */
final class Reflection {
    private Reflection() {}

    /** Null if the class is not on the class path. */
    static Class<?> findClass(String name) {
        ClassLoader loader = Thread.currentThread().getContextClassLoader();
        try {
            return Class.forName(name, false, loader == null ? Reflection.class.getClassLoader() : loader);
        } catch (ClassNotFoundException absent) {
            return null;
        }
    }

    /** The first class or interface above this one that has such a name, or null. */
    static Class<?> supertype(Class<?> type, String packagePrefix, String simpleName) {
        if (type == null
                || type.getName().startsWith(packagePrefix) && type.getName().endsWith("." + simpleName)) {
            return type;
        }
        for (Class<?> implemented : type.getInterfaces()) {
            Class<?> found = supertype(implemented, packagePrefix, simpleName);
            if (found != null) {
                return found;
            }
        }
        return supertype(type.getSuperclass(), packagePrefix, simpleName);
    }

    static Method method(Class<?> type, String name, int parameterCount) {
        for (Method method : type.getMethods()) {
            if (method.getName().equals(name) && method.getParameterCount() == parameterCount) {
                return method;
            }
        }
        throw new IllegalStateException(type.getName() + " has no method " + name);
    }

    static Object call(Object target, String name, Object... arguments) {
        return invoke(method(target.getClass(), name, arguments.length), target, arguments);
    }

    static Object invoke(Method method, Object target, Object... arguments) {
        try {
            return method.invoke(target, arguments);
        } catch (IllegalAccessException error) {
            throw new IllegalStateException("cannot call " + method, error);
        } catch (InvocationTargetException error) {
            Throwable cause = error.getCause();
            if (cause instanceof Error) {
                throw (Error) cause;
            }
            throw cause instanceof RuntimeException
                    ? (RuntimeException) cause
                    : new UndeclaredThrowableException(cause);
        }
    }
}
