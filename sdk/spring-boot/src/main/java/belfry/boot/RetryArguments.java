package belfry.boot;

import java.lang.reflect.Type;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Arrays;
import java.util.Base64;
import java.util.StringJoiner;
import org.springframework.context.expression.MethodBasedEvaluationContext;
import org.springframework.core.DefaultParameterNameDiscoverer;
import org.springframework.core.GenericTypeResolver;
import org.springframework.expression.Expression;
import org.springframework.expression.ParseException;
import org.springframework.expression.spel.standard.SpelExpressionParser;

/** The arguments of a {@link BelfryRetry} method as a JSON array, and their key. */
final class RetryArguments {
    private static final int MAX_KEY_BYTES = 200;

    private final BeanMethod<BelfryRetry> target;
    private final JsonMapping json;
    private final Type[] types;
    private final Expression key;

    RetryArguments(BeanMethod<BelfryRetry> target, JsonMapping json) {
        if (json == null) {
            throw target.mistake("it needs Jackson, such as from spring-boot-starter-json, to store the arguments");
        }
        this.target = target;
        this.json = json;
        this.types = Arrays.stream(target.method.getGenericParameterTypes())
                .map(type -> GenericTypeResolver.resolveType(type, target.beanType))
                .toArray(Type[]::new);
        String expression = target.annotation.key();
        try {
            this.key = expression.isEmpty() ? null : new SpelExpressionParser().parseExpression(expression);
        } catch (ParseException error) {
            throw target.mistake("key: " + error.getMessage());
        }
    }

    String write(Object[] values) {
        StringJoiner array = new StringJoiner(",", "[", "]");
        for (int index = 0; index < types.length; index++) {
            try {
                array.add(json.write(values[index], types[index]));
            } catch (RuntimeException error) {
                throw new IllegalArgumentException(
                        "cannot write the " + types[index].getTypeName() + " of " + target + " as JSON: "
                                + error.getMessage(),
                        error);
            }
        }
        // If they cannot be read back, the caller must learn it now, and not the queue later.
        read(array.toString());
        return array.toString();
    }

    Object[] read(String array) {
        try {
            return json.readArray(array, types);
        } catch (RuntimeException error) {
            throw new IllegalArgumentException(
                    "cannot read the " + types.length + " arguments of " + target + " from JSON: " + error.getMessage(),
                    error);
        }
    }

    String key(Object[] values, String array) {
        if (key == null) {
            return hash(array);
        }
        String own = key.getValue(
                new MethodBasedEvaluationContext(null, target.method, values, new DefaultParameterNameDiscoverer()),
                String.class);
        if (own == null || own.isEmpty()) {
            throw target.mistake("the key " + key.getExpressionString() + " is empty");
        }
        return own.getBytes(StandardCharsets.UTF_8).length > MAX_KEY_BYTES ? hash(own) : own;
    }

    private static String hash(String text) {
        try {
            byte[] digest = MessageDigest.getInstance("SHA-256").digest(text.getBytes(StandardCharsets.UTF_8));
            return Base64.getUrlEncoder().withoutPadding().encodeToString(digest);
        } catch (NoSuchAlgorithmException impossible) {
            throw new AssertionError(impossible);
        }
    }
}
