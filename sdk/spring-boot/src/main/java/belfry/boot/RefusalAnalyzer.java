package belfry.boot;

import belfry.sdk.BelfryException;
import org.springframework.boot.diagnostics.AbstractFailureAnalyzer;
import org.springframework.boot.diagnostics.FailureAnalysis;

/** Prints the reason, in place of a stack trace, when a call to the scheduler stops the start. */
final class RefusalAnalyzer extends AbstractFailureAnalyzer<BelfryException> {
    @Override
    protected FailureAnalysis analyze(Throwable failure, BelfryException cause) {
        return new FailureAnalysis("Belfry: " + cause.getMessage(), null, cause);
    }
}
