import belfry.sdk.JobBootstrap;
import java.util.Collections;
import java.util.Map;

/** A job's {@code jobClass} chooses {@link Greet} or {@link Orders}, and its {@code beanName} a bean. */
public final class App {
    private App() {}

    public static void main(String[] arguments) {
        // With Spring this is JobBootstrap.setBeanLookup(applicationContext::getBean).
        Map<String, Object> beans = Collections.singletonMap("frenchGreet", new Greet("bonjour"));
        JobBootstrap.setBeanLookup(beans::get);
        JobBootstrap.execute();
    }
}
