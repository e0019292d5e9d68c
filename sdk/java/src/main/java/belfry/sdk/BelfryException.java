package belfry.sdk;

/** A call to the scheduler was refused, or no scheduler answered it. */
public final class BelfryException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final int status;
    /** Every address answered, but none as a scheduler's API. */
    final boolean isWrongUrl;

    BelfryException(int status, String message, Throwable cause) {
        this(status, message, cause, false);
    }

    BelfryException(int status, String message, Throwable cause, boolean isWrongUrl) {
        super(message, cause);
        this.isWrongUrl = isWrongUrl;
        this.status = status;
    }

    /** The HTTP status, or 0 if there was no answer. */
    public int getStatus() {
        return status;
    }

    /** Whether the same call may succeed later with nothing changed. */
    boolean isTemporary() {
        return status == 0 || status == 408 || status == 429 || status >= 500;
    }

    BelfryException within(String subject) {
        return new BelfryException(status, subject + ": " + getMessage(), getCause(), isWrongUrl);
    }
}
