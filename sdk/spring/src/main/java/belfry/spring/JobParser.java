package belfry.spring;

import java.util.stream.Stream;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.RuntimeBeanReference;
import org.springframework.beans.factory.support.BeanDefinitionBuilder;
import org.springframework.beans.factory.support.ManagedMap;
import org.springframework.beans.factory.support.ManagedProperties;
import org.springframework.beans.factory.xml.BeanDefinitionParser;
import org.springframework.beans.factory.xml.ParserContext;
import org.springframework.util.StringUtils;
import org.springframework.util.xml.DomUtils;
import org.w3c.dom.Element;
import org.w3c.dom.NamedNodeMap;

/** Reads {@code <job>}. Its values are checked later, by {@link JobAttributes}, once placeholders are resolved. */
final class JobParser implements BeanDefinitionParser {
    @Override
    public BeanDefinition parse(Element element, ParserContext context) {
        Bootstraps.define(
                context,
                element.getAttribute("id"),
                StringUtils.hasText(element.getAttribute("cron")),
                new RuntimeBeanReference(element.getAttribute("registry-center-ref")),
                job(element, context),
                configuration(element, context));
        return null;
    }

    private static Object job(Element element, ParserContext context) {
        if (Stream.of("job-ref", "job-type", "class")
                        .filter(element::hasAttribute)
                        .count()
                != 1) {
            String problem =
                    "job '" + element.getAttribute("id") + "' needs exactly one of job-ref, job-type and class";
            context.getReaderContext().error(problem, element);
        }
        if (element.hasAttribute("job-ref")) {
            return new RuntimeBeanReference(element.getAttribute("job-ref"));
        }
        if (element.hasAttribute("class")) {
            return BeanDefinitionBuilder.genericBeanDefinition(element.getAttribute("class"))
                    .getBeanDefinition();
        }
        return element.getAttribute("job-type");
    }

    private static BeanDefinition configuration(Element element, ParserContext context) {
        ManagedMap<String, String> values = new ManagedMap<>();
        NamedNodeMap attributes = element.getAttributes();
        for (int index = 0; index < attributes.getLength(); index++) {
            values.put(
                    attributes.item(index).getNodeName(), attributes.item(index).getNodeValue());
        }
        Element props = DomUtils.getChildElementByTagName(element, "props");
        return BeanDefinitionBuilder.rootBeanDefinition(JobAttributes.class, "toConfiguration")
                .addConstructorArgValue(values)
                .addConstructorArgValue(
                        props == null
                                ? new ManagedProperties()
                                : context.getDelegate().parsePropsElement(props))
                .getBeanDefinition();
    }
}
