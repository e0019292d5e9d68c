package belfry.tests.spring;

import belfry.tests.support.Scheduler;
import java.util.ArrayList;
import java.util.List;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** Starts real Spring Boot applications in this JVM. */
final class Applications {
    private Applications() {}

    /** Each setting is {@code KEY=VALUE}, and is given on the command line. */
    static ConfigurableApplicationContext start(Scheduler scheduler, Class<?> beans, String... settings) {
        List<String> arguments = new ArrayList<>();
        for (String setting : settings) {
            arguments.add("--" + setting);
        }
        return scheduler.closedAtEnd(new SpringApplicationBuilder(AutoConfigured.class, beans)
                .properties("belfry.url=" + scheduler.url(), "belfry.token=" + scheduler.token())
                .properties("spring.main.banner-mode=off", "spring.application.name=shop")
                .registerShutdownHook(false)
                .run(arguments.toArray(new String[0])));
    }

    @EnableAutoConfiguration
    static class AutoConfigured {}

    static class NoBeans {}
}
