package belfry.boot;

import belfry.sdk.Belfry;
import belfry.sdk.ElasticJobListener;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.ApplicationListener;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.annotation.Role;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.core.Ordered;

/** Runs the application's jobs with Belfry, unless {@code belfry.enabled} is false. */
@AutoConfiguration
@ConditionalOnProperty(name = "belfry.enabled", matchIfMissing = true)
@EnableConfigurationProperties(BelfryProperties.class)
@Import({ConfiguredJobs.class, Monitoring.class})
public class BelfryAutoConfiguration {
    BelfryAutoConfiguration() {}

    /** It is lazy, so that an application without jobs, such as in a test, needs no scheduler's address. */
    @Bean
    @Lazy
    @ConditionalOnMissingBean
    Belfry belfry(BelfryProperties properties, ConfigurableApplicationContext context) {
        Belfry belfry = Belfry.newBuilder(String.join(",", properties.getUrl()), properties.getToken())
                .group(properties.getGroup())
                .startAt(properties.getStartAt())
                .instanceTimeout(properties.getInstanceTimeout())
                .shutdownTimeout(properties.getShutdownTimeout())
                .build();
        context.addApplicationListener(new Closer(context, belfry));
        return belfry;
    }

    @Bean
    JobFactory belfryJobFactory(ObjectProvider<Belfry> belfry, ObjectProvider<ElasticJobListener> listeners) {
        return new JobFactory(belfry, listeners);
    }

    @Bean
    RetryQueues belfryRetryQueues(ConfigurableListableBeanFactory beans, JobFactory jobs) {
        return new RetryQueues(beans, jobs);
    }

    @Bean
    @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
    static RetryAdvice belfryRetryAdvice(ObjectProvider<RetryQueues> queues) {
        return new RetryAdvice(queues);
    }

    @Bean
    JobStarter belfryJobStarter(ConfigurableListableBeanFactory beans, JobFactory jobs, RetryQueues queues) {
        return new JobStarter(beans, jobs, queues);
    }

    @Bean
    @ConditionalOnProperty("belfry.task.enabled")
    TaskRecorder belfryTaskRecorder(
            Belfry belfry, BelfryProperties properties, ConfigurableApplicationContext context) {
        return new TaskRecorder(belfry, properties.getTask(), context);
    }

    /** Lets the running shards finish first, since some beans stop working as soon as they hear of the close. */
    private static final class Closer implements ApplicationListener<ContextClosedEvent>, Ordered {
        private final ConfigurableApplicationContext context;
        private final Belfry belfry;

        Closer(ConfigurableApplicationContext context, Belfry belfry) {
            this.context = context;
            this.belfry = belfry;
        }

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
    }
}
