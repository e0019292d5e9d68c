package belfry.boot;

import belfry.sdk.Belfry;
import belfry.sdk.RecordedRun;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.springframework.boot.ExitCodeEvent;
import org.springframework.boot.ExitCodeGenerator;
import org.springframework.boot.context.event.ApplicationFailedEvent;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.boot.context.event.ApplicationStartedEvent;
import org.springframework.context.ApplicationEvent;
import org.springframework.context.ApplicationListener;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.event.ContextClosedEvent;
import org.springframework.util.StringUtils;

/** Records the application's runners as one run, from before the first until after the last. */
final class TaskRecorder implements ApplicationListener<ApplicationEvent> {
    /** The name may also be inside a value, as in a JDBC URL or in JSON. All that follows it is masked. */
    private static final Pattern SECRET_OPTION =
            Pattern.compile("(?is)((?:pass|pwd|secret|token|key|credential|digest)(?:[^=\"]*=|[^=\"]*\"\\s*[:=])).*");

    private static final Pattern URL_PASSWORD = Pattern.compile("(://[^/:@]*:)[^/@]*@");
    private static final String MASK = "******";

    private final Belfry belfry;
    private final BelfryProperties.Task settings;
    private final ConfigurableApplicationContext context;
    private volatile RecordedRun run;
    private volatile Thread runnerThread;
    private volatile int exitCode;
    private volatile boolean hasEnded;

    TaskRecorder(Belfry belfry, BelfryProperties.Task settings, ConfigurableApplicationContext context) {
        this.belfry = belfry;
        this.settings = settings;
        this.context = context;
    }

    /** The events of child contexts come here too, and are left alone. */
    @Override
    public void onApplicationEvent(ApplicationEvent event) {
        if (event instanceof ApplicationStartedEvent) {
            if (((ApplicationStartedEvent) event).getApplicationContext() == context) {
                begin(((ApplicationStartedEvent) event).getArgs());
            }
        } else if (run != null && !hasEnded) {
            endAt(event);
        }
    }

    private void begin(String[] arguments) {
        String name = StringUtils.hasText(settings.getName())
                ? settings.getName().trim()
                : context.getEnvironment().getProperty("spring.application.name");
        if (!StringUtils.hasText(name)) {
            throw new IllegalStateException("belfry.task.enabled needs belfry.task.name or spring.application.name");
        }
        List<String> shown = Arrays.stream(arguments).map(TaskRecorder::masked).collect(Collectors.toList());
        String parentId =
                StringUtils.hasText(settings.getParentId()) ? settings.getParentId() : System.getenv("BELFRY_RUN_ID");
        runnerThread = Thread.currentThread();
        run = RecordedRun.begin(belfry, name, shown, textOrNull(settings.getExternalId()), textOrNull(parentId));
    }

    private void endAt(ApplicationEvent event) {
        if (event instanceof ExitCodeEvent) {
            exitCode = ((ExitCodeEvent) event).getExitCode();
        } else if (event instanceof ApplicationReadyEvent
                && ((ApplicationReadyEvent) event).getApplicationContext() == context) {
            end(generatedExitCode(), null);
        } else if (event instanceof ApplicationFailedEvent
                && ((ApplicationFailedEvent) event).getApplicationContext() == context) {
            end(exitCode == 0 ? 1 : exitCode, ((ApplicationFailedEvent) event).getException());
        } else if (event instanceof ContextClosedEvent
                && ((ContextClosedEvent) event).getApplicationContext() == context) {
            // On the runners' own thread this is SpringApplication.exit, and on any other a signal or System.exit.
            boolean isOwnExit = Thread.currentThread() == runnerThread;
            end(
                    isOwnExit ? exitCode : 1,
                    isOwnExit ? null : new IllegalStateException("it was stopped before its runners ended"));
        }
    }

    private void end(int code, Throwable error) {
        hasEnded = true;
        run.finish(code, error);
    }

    /** As SpringApplication.exit finds it. */
    private int generatedExitCode() {
        return context.getBeanProvider(ExitCodeGenerator.class)
                .orderedStream()
                .mapToInt(ExitCodeGenerator::getExitCode)
                .filter(code -> code != 0)
                .findFirst()
                .orElse(0);
    }

    /** Arguments such as {@code --belfry.token=...} are common, and anyone who may read the run sees them. */
    private static String masked(String argument) {
        String withoutSecret = SECRET_OPTION.matcher(argument).replaceFirst("$1" + MASK);
        return URL_PASSWORD.matcher(withoutSecret).replaceAll("$1" + MASK + "@");
    }

    private static String textOrNull(String text) {
        return StringUtils.hasText(text) ? text.trim() : null;
    }
}
