package belfry.spring;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.beans.factory.xml.NamespaceHandlerSupport;
import org.springframework.beans.factory.xml.ParserContext;
import org.w3c.dom.Element;

/** Reads the elements of ElasticJob's XML namespace. */
final class NamespaceHandler extends NamespaceHandlerSupport {
    private static final Log LOG = LogFactory.getLog("belfry");

    private final Set<String> warned = ConcurrentHashMap.newKeySet();

    @Override
    public void init() {
        registerBeanDefinitionParser("zookeeper", this::parseConnection);
        registerBeanDefinitionParser("job", new JobParser());
        registerBeanDefinitionParser("job-scanner", new JobScanner());
        registerBeanDefinitionParser("rdb-tracing", this::ignore);
        registerBeanDefinitionParser("snapshot", this::ignore);
    }

    private BeanDefinition parseConnection(Element element, ParserContext context) {
        if (element.hasAttribute("server-lists")) {
            warnOnce("The ZooKeeper attributes of <" + element.getTagName() + "> have no effect with Belfry");
        }
        BeanDefinition connection = new RootBeanDefinition(ConnectionFactory.class);
        context.getRegistry().registerBeanDefinition(element.getAttribute("id"), connection);
        return connection;
    }

    private BeanDefinition ignore(Element element, ParserContext context) {
        warnOnce("<" + element.getTagName() + "> has no effect with Belfry, and can be removed");
        return null;
    }

    private void warnOnce(String message) {
        if (warned.add(message)) {
            LOG.warn(message);
        }
    }
}
