package belfry.spring;

import belfry.sdk.OneOffJobBootstrap;
import belfry.sdk.ScheduleJobBootstrap;
import org.springframework.beans.factory.config.ConstructorArgumentValues;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.beans.factory.xml.ParserContext;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ApplicationContextAware;
import org.springframework.context.ApplicationListener;
import org.springframework.context.event.ContextRefreshedEvent;

/** Defines a job's bootstrap as a bean. It takes shards once the whole context is ready. */
final class Bootstraps {
    private Bootstraps() {}

    /** The configuration is null for a job whose class has it in an annotation. */
    static void define(
            ParserContext context, String name, boolean hasCron, Object belfry, Object job, Object configuration) {
        if (context.getRegistry().containsBeanDefinition(name)) {
            context.getReaderContext().error("the job '" + name + "' has the id of another bean", null);
        }
        RootBeanDefinition bootstrap =
                new RootBeanDefinition(hasCron ? ScheduleJobBootstrap.class : OneOffJobBootstrap.class);
        ConstructorArgumentValues arguments = bootstrap.getConstructorArgumentValues();
        arguments.addIndexedArgumentValue(0, belfry);
        arguments.addIndexedArgumentValue(1, job, Object.class.getName());
        if (configuration != null || !hasCron) {
            arguments.addIndexedArgumentValue(2, configuration);
        }
        if (!hasCron) {
            bootstrap.setFactoryMethodName("deferred");
        }
        bootstrap.setLazyInit(false);
        context.getRegistry().registerBeanDefinition(name, bootstrap);
        RootBeanDefinition starter = new RootBeanDefinition(Starter.class);
        // An id may be a placeholder, which Spring would resolve in a reference but not in the bean's name.
        starter.setInstanceSupplier(() -> new Starter(name));
        context.getReaderContext().registerWithGeneratedName(starter);
    }

    private static final class Starter implements ApplicationContextAware, ApplicationListener<ContextRefreshedEvent> {
        private final String bootstrapName;
        private ApplicationContext context;

        Starter(String bootstrapName) {
            this.bootstrapName = bootstrapName;
        }

        @Override
        public void setApplicationContext(ApplicationContext context) {
            this.context = context;
        }

        @Override
        public void onApplicationEvent(ContextRefreshedEvent event) {
            if (event.getApplicationContext() == context) {
                Object bootstrap = context.getBean(bootstrapName);
                if (bootstrap instanceof ScheduleJobBootstrap) {
                    ((ScheduleJobBootstrap) bootstrap).schedule();
                } else {
                    ((OneOffJobBootstrap) bootstrap).start();
                }
            }
        }
    }
}
