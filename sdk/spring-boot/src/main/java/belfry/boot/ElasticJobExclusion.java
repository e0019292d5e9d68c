package belfry.boot;

import org.springframework.boot.autoconfigure.AutoConfigurationImportFilter;
import org.springframework.boot.autoconfigure.AutoConfigurationMetadata;
import org.springframework.context.EnvironmentAware;
import org.springframework.core.env.Environment;

/** Turns ElasticJob's own starter off if it is still on the class path, since both would run every job. */
final class ElasticJobExclusion implements AutoConfigurationImportFilter, EnvironmentAware {
    private Environment environment;

    @Override
    public void setEnvironment(Environment environment) {
        this.environment = environment;
    }

    @Override
    public boolean[] match(String[] classNames, AutoConfigurationMetadata metadata) {
        // The same test as that of BelfryAutoConfiguration, so that exactly one of the two starters is on.
        boolean isEnabled = !"false".equalsIgnoreCase(environment.getProperty("belfry.enabled"));
        boolean[] isKept = new boolean[classNames.length];
        for (int index = 0; index < classNames.length; index++) {
            String name = classNames[index];
            isKept[index] = !isEnabled || name == null || !name.startsWith("org.apache.shardingsphere.elasticjob.");
        }
        return isKept;
    }
}
