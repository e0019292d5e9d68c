package example.shop;

import belfry.boot.BelfryRetry;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.stereotype.Component;

/** It only logs its mails. One to an address without an {@code @} fails, goes to a queue, and ends as a dead letter. */
@Component
public class Mailer {
    private static final Logger LOG = LoggerFactory.getLogger(Mailer.class);

    public record Mail(String to, String subject) {}

    @BelfryRetry(rethrow = false)
    public void send(Mail mail) {
        if (!mail.to().contains("@")) {
            throw new IllegalStateException("the mail server refused '" + mail.to() + "'");
        }
        LOG.info("Sent '{}' to {}", mail.subject(), mail.to());
    }
}
