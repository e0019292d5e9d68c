package belfry.boot;

import belfry.sdk.JobConfiguration;
import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.ScheduleJobBootstrap;
import java.util.Map;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.support.BeanDefinitionRegistry;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.boot.context.properties.bind.BindHandler;
import org.springframework.boot.context.properties.bind.Bindable;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.bind.handler.NoUnboundElementsBindHandler;
import org.springframework.boot.context.properties.source.UnboundElementsSourceFilter;
import org.springframework.context.annotation.ImportBeanDefinitionRegistrar;
import org.springframework.core.env.Environment;
import org.springframework.core.type.AnnotationMetadata;
import org.springframework.util.ClassUtils;
import org.springframework.util.StringUtils;

/** Defines a bootstrap bean for each job in {@code elasticjob.jobs}, so early that any bean can have it injected. */
final class ConfiguredJobs implements ImportBeanDefinitionRegistrar {
    private static final Log LOG = LogFactory.getLog("belfry");

    private final Environment environment;
    private final BeanFactory beans;
    private final ClassLoader classLoader;

    ConfiguredJobs(Environment environment, BeanFactory beans, ClassLoader classLoader) {
        this.environment = environment;
        this.beans = beans;
        this.classLoader = classLoader;
    }

    @Override
    public void registerBeanDefinitions(AnnotationMetadata metadata, BeanDefinitionRegistry registry) {
        BindHandler strict = new NoUnboundElementsBindHandler(BindHandler.DEFAULT, new UnboundElementsSourceFilter());
        ElasticJobProperties properties =
                Binder.get(environment).bindOrCreate("elasticjob", Bindable.of(ElasticJobProperties.class), strict);
        if (!properties.isEnabled()) {
            return;
        }
        warnOfNoEffect("elasticjob.reg-center", properties.getRegCenter());
        warnOfNoEffect("elasticjob.tracing", properties.getTracing());
        warnOfNoEffect("elasticjob.dump", properties.getDump());
        properties.getJobs().forEach((name, job) -> {
            try {
                define(name, job, registry);
            } catch (IllegalArgumentException error) {
                throw new IllegalArgumentException("elasticjob.jobs." + name + ": " + error.getMessage(), error);
            }
        });
    }

    private void define(String name, JobProperties job, BeanDefinitionRegistry registry) {
        boolean hasClass = StringUtils.hasText(job.getElasticJobClass());
        if (hasClass == StringUtils.hasText(job.getElasticJobType())) {
            throw new IllegalArgumentException("give exactly one of elasticJobClass and elasticJobType");
        }
        boolean hasCron = StringUtils.hasText(job.getCron());
        boolean hasBeanName = StringUtils.hasText(job.getJobBootstrapBeanName());
        if (!hasCron && !hasBeanName) {
            throw new IllegalArgumentException("give it a cron, or a jobBootstrapBeanName to make it a one-off job");
        }
        Class<?> type = hasClass ? load(job.getElasticJobClass().trim()) : null;
        JobConfiguration configuration = job.toConfiguration(name);
        RootBeanDefinition bootstrap =
                new RootBeanDefinition(hasCron ? ScheduleJobBootstrap.class : OneOffJobBootstrap.class);
        bootstrap.setInstanceSupplier(() -> {
            Object code = hasClass ? beans.getBean(type) : job.getElasticJobType();
            JobFactory jobs = beans.getBean(JobFactory.class);
            return hasCron ? jobs.scheduled(code, configuration) : jobs.oneOff(code, configuration);
        });
        bootstrap.setLazyInit(false);
        registry.registerBeanDefinition(
                hasBeanName ? job.getJobBootstrapBeanName().trim() : name + "ScheduleJobBootstrap", bootstrap);
    }

    private Class<?> load(String className) {
        try {
            return ClassUtils.forName(className, classLoader);
        } catch (ClassNotFoundException error) {
            throw new IllegalArgumentException("elasticJobClass: there is no class " + className);
        } catch (NoClassDefFoundError error) {
            throw new IllegalArgumentException("elasticJobClass: " + className + " needs " + error.getMessage()
                    + "; if that is ElasticJob's, keep its jar on the class path");
        }
    }

    private static void warnOfNoEffect(String key, Map<String, String> values) {
        if (!values.isEmpty()) {
            LOG.warn(key + " has no effect with Belfry, and can be removed");
        }
    }
}
