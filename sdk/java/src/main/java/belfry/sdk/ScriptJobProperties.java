package belfry.sdk;

/** The props of a job of the type {@code SCRIPT}. */
public final class ScriptJobProperties {
    public static final String SCRIPT_KEY = "script.command.line";

    private ScriptJobProperties() {}
}
