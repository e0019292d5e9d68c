package belfry.boot;

import belfry.sdk.Belfry;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Condition;
import org.springframework.context.annotation.ConditionContext;
import org.springframework.context.annotation.Conditional;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.type.AnnotatedTypeMetadata;

/** Health and metrics, for an application that has Actuator or Micrometer. Spring Boot 4 moved the health classes. */
@Configuration(proxyBeanMethods = false)
@Conditional(Monitoring.HasUrl.class)
class Monitoring {
    /** Not DOWN, which would take every instance out of its load balancer whenever no scheduler answers. */
    private static final String DEGRADED = "DEGRADED";

    private static String status(List<String> problems) {
        return problems.isEmpty() ? "UP" : DEGRADED;
    }

    private static Map<String, Object> details(Belfry belfry, List<String> problems) {
        Map<String, Object> details = new LinkedHashMap<>();
        details.put("instance", belfry.getInstanceId());
        details.put("activeAttempts", belfry.getActiveAttempts());
        details.put("problems", problems);
        return details;
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "org.springframework.boot.actuate.health.HealthIndicator")
    @ConditionalOnProperty(name = "management.health.belfry.enabled", matchIfMissing = true)
    static class Boot3Health {
        @Bean
        org.springframework.boot.actuate.health.HealthIndicator belfryHealthIndicator(Belfry belfry) {
            return () -> {
                List<String> problems = belfry.getProblems();
                return org.springframework.boot.actuate.health.Health.status(status(problems))
                        .withDetails(details(belfry, problems))
                        .build();
            };
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "org.springframework.boot.health.contributor.HealthIndicator")
    @ConditionalOnProperty(name = "management.health.belfry.enabled", matchIfMissing = true)
    static class Boot4Health {
        @Bean
        org.springframework.boot.health.contributor.HealthIndicator belfryHealthIndicator(Belfry belfry) {
            return () -> {
                List<String> problems = belfry.getProblems();
                return org.springframework.boot.health.contributor.Health.status(status(problems))
                        .withDetails(details(belfry, problems))
                        .build();
            };
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(name = "io.micrometer.core.instrument.binder.MeterBinder")
    static class Micrometer {
        @Bean
        Metrics belfryMetrics(Belfry belfry) {
            return new Metrics(belfry);
        }
    }

    static final class HasUrl implements Condition {
        @Override
        public boolean matches(ConditionContext context, AnnotatedTypeMetadata metadata) {
            return context.getEnvironment().containsProperty("belfry.url")
                    || context.getEnvironment().containsProperty("belfry.url[0]");
        }
    }
}
