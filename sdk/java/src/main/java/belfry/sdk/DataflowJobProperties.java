package belfry.sdk;

/** The props of a {@link DataflowJob}. */
public final class DataflowJobProperties {
    public static final String STREAM_PROCESS_KEY = "streaming.process";

    private DataflowJobProperties() {}
}
