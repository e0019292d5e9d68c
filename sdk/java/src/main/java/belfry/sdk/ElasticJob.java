package belfry.sdk;

/** A {@link SimpleJob} or a {@link DataflowJob}. */
public interface ElasticJob {}
