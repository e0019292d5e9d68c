package belfry.spring;

import belfry.sdk.Belfry;
import java.util.Map;
import org.springframework.beans.factory.annotation.AnnotatedBeanDefinition;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.RuntimeBeanReference;
import org.springframework.beans.factory.xml.BeanDefinitionParser;
import org.springframework.beans.factory.xml.ParserContext;
import org.springframework.context.annotation.ClassPathScanningCandidateComponentProvider;
import org.springframework.core.env.Environment;
import org.springframework.util.StringUtils;
import org.w3c.dom.Element;

/** Reads {@code <job-scanner>}, which makes a job of each class that has ElasticJob's annotation. */
final class JobScanner implements BeanDefinitionParser {
    private static final String ANNOTATION = "org.apache.shardingsphere.elasticjob.annotation.ElasticJobConfiguration";

    @Override
    public BeanDefinition parse(Element element, ParserContext context) {
        Environment environment = context.getReaderContext().getEnvironment();
        ClassPathScanningCandidateComponentProvider scanner =
                new ClassPathScanningCandidateComponentProvider(false, environment);
        scanner.setResourceLoader(context.getReaderContext().getResourceLoader());
        scanner.addIncludeFilter((type, types) -> type.getAnnotationMetadata().hasAnnotation(ANNOTATION));
        String packages = environment.resolveRequiredPlaceholders(element.getAttribute("base-package"));
        for (String name : StringUtils.tokenizeToStringArray(packages, ",; \t\n")) {
            scanner.findCandidateComponents(name).forEach(job -> define((AnnotatedBeanDefinition) job, context));
        }
        return null;
    }

    private static void define(AnnotatedBeanDefinition job, ParserContext context) {
        Map<String, Object> settings = job.getMetadata().getAnnotationAttributes(ANNOTATION);
        String connection = (String) settings.get("registryCenter");
        Bootstraps.define(
                context,
                (String) settings.get("jobName"),
                StringUtils.hasText((String) settings.get("cron")),
                connection.isEmpty() ? new RuntimeBeanReference(Belfry.class) : new RuntimeBeanReference(connection),
                job,
                null);
    }
}
