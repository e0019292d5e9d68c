package belfry.sdk;

/** The end of what an attempt has logged. A thread that is bound to it adds its log lines here. */
final class ShardLog {
    /** The scheduler keeps the last 64 KiB. */
    private static final int MAX_CHARACTERS = 64 << 10;

    private static final ThreadLocal<ShardLog> OF_THREAD = new ThreadLocal<>();

    private final StringBuilder text = new StringBuilder();

    /** Null on a thread that runs no attempt. */
    static ShardLog ofThread() {
        return OF_THREAD.get();
    }

    static void unbind() {
        OF_THREAD.remove();
    }

    void bind() {
        OF_THREAD.set(this);
    }

    synchronized void add(String line) {
        String whole = String.valueOf(line);
        text.append(whole).append(whole.endsWith("\n") ? "" : "\n");
        // Cutting at twice the limit keeps the cost of a line constant.
        if (text.length() > 2 * MAX_CHARACTERS) {
            text.delete(0, text.length() - MAX_CHARACTERS);
        }
    }

    synchronized String text() {
        return text.substring(Math.max(0, text.length() - MAX_CHARACTERS));
    }
}
