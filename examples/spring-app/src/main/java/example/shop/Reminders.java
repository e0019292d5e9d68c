package example.shop;

import belfry.boot.BelfryJob;
import belfry.sdk.ShardingContext;
import java.time.Duration;
import org.springframework.stereotype.Component;

/** A job written for Belfry. Start it with {@code belfry run welcome --parameter ann@example.com}. */
@Component
public class Reminders {
    private final Mailer mailer;

    Reminders(Mailer mailer) {
        this.mailer = mailer;
    }

    /** It holds no thread during the three days, and any instance may send the reminder. */
    @BelfryJob(failover = true, maxConcurrentRuns = 100)
    public void welcome(ShardingContext context, String address) {
        if (context.getState() == null) {
            mailer.send(new Mailer.Mail(address, "Welcome"));
            context.saveState("welcomed");
            context.resumeAfter(Duration.ofDays(3));
        } else {
            mailer.send(new Mailer.Mail(address, "How do you like the shop?"));
        }
    }
}
