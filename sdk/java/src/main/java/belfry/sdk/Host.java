package belfry.sdk;

import java.lang.management.ManagementFactory;
import java.util.UUID;

/** The names by which the scheduler shows this process. */
final class Host {
    /** The JVM gives {@code PID@HOST}, and Java 8 has no other way to the process id. */
    private static final String[] PROCESS =
            ManagementFactory.getRuntimeMXBean().getName().split("@", 2);

    private Host() {}

    static String name() {
        String name = PROCESS[PROCESS.length - 1].replaceAll("[^A-Za-z0-9._-]", "-");
        return name.substring(0, Math.min(63, name.length()));
    }

    /** It ends in a random part, since containers repeat both the host's name and the process id. */
    static String newInstanceId() {
        String pid = PROCESS[0].replaceAll("[^0-9]", "");
        return name() + "-" + pid + "-" + UUID.randomUUID().toString().substring(0, 8);
    }
}
