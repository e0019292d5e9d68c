package belfry.spring;

import belfry.sdk.Belfry;
import java.time.Duration;
import java.time.Instant;
import java.time.OffsetDateTime;
import java.time.format.DateTimeParseException;
import java.time.temporal.ChronoUnit;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.springframework.beans.factory.DisposableBean;
import org.springframework.beans.factory.FactoryBean;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationContextAware;
import org.springframework.context.ApplicationListener;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.core.Ordered;

/** Makes the {@link Belfry} bean from the {@code belfry.*} properties, and closes it before any bean is destroyed. */
final class ConnectionFactory
        implements FactoryBean<Belfry>,
                ApplicationContextAware,
                InitializingBean,
                DisposableBean,
                Ordered,
                ApplicationListener<ContextClosedEvent> {
    private static final Pattern DURATION = Pattern.compile("([0-9]{1,9})(ms|s|m|h)");

    private ConfigurableApplicationContext context;
    private Belfry belfry;

    @Override
    public void setApplicationContext(ApplicationContext context) {
        this.context = (ConfigurableApplicationContext) context;
    }

    @Override
    public void afterPropertiesSet() {
        Belfry.Builder builder = Belfry.newBuilder(property("belfry.url"), property("belfry.token"))
                .group(property("belfry.group"));
        withDuration("belfry.instance-timeout", builder::instanceTimeout);
        withDuration("belfry.shutdown-timeout", builder::shutdownTimeout);
        belfry = builder.startAt(time("belfry.start-at")).build();
    }

    @Override
    public Belfry getObject() {
        return belfry;
    }

    @Override
    public Class<?> getObjectType() {
        return Belfry.class;
    }

    /** Some beans stop working as soon as they hear of the close, and a running shard may still need them. */
    @Override
    public int getOrder() {
        return HIGHEST_PRECEDENCE;
    }

    @Override
    public void onApplicationEvent(ContextClosedEvent event) {
        if (event.getApplicationContext() == context) {
            belfry.close();
        }
    }

    /** A context that fails to start sends no event. */
    @Override
    public void destroy() {
        belfry.close();
    }

    /** It asks the file's property placeholders, and then the environment. Null if neither has it. */
    private String property(String name) {
        String placeholder = "${" + name + "}";
        try {
            String value = context.getBeanFactory().resolveEmbeddedValue(placeholder);
            return placeholder.equals(value) ? context.getEnvironment().getProperty(name) : value;
        } catch (IllegalArgumentException absent) {
            return context.getEnvironment().getProperty(name);
        }
    }

    private Instant time(String name) {
        String text = property(name);
        try {
            return text == null || text.trim().isEmpty()
                    ? null
                    : OffsetDateTime.parse(text.trim()).toInstant();
        } catch (DateTimeParseException error) {
            throw new IllegalArgumentException(
                    name + " must be a time such as 2027-01-31T16:00:00Z, not '" + text + "'");
        }
    }

    private void withDuration(String name, Consumer<Duration> setter) {
        String text = property(name);
        if (text == null || text.trim().isEmpty()) {
            return;
        }
        Matcher parts = DURATION.matcher(text.trim());
        if (!parts.matches()) {
            throw new IllegalArgumentException(
                    name + " must be a duration such as 500ms, 10s or 5m, not '" + text + "'");
        }
        setter.accept(Duration.of(Long.parseLong(parts.group(1)), unit(parts.group(2))));
    }

    private static ChronoUnit unit(String suffix) {
        switch (suffix) {
            case "ms":
                return ChronoUnit.MILLIS;
            case "s":
                return ChronoUnit.SECONDS;
            case "m":
                return ChronoUnit.MINUTES;
            default:
                return ChronoUnit.HOURS;
        }
    }
}
