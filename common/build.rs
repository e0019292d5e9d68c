fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors =
        protox::compile(["model.proto", "store.proto", "agent.proto", "mesos.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_transport(false)
        .btree_map(".")
        // Most runs have none of these, and there may be very many runs.
        .boxed(".belfry.RunRecord.definition_copy")
        .boxed(".belfry.RunRecord.skipped")
        .boxed(".belfry.RunRecord.tags")
        .boxed(".belfry.RunRecord.lineage")
        .boxed(".belfry.RunRecord.pipeline")
        .boxed(".belfry.ShardRecord.files")
        .boxed(".belfry.Report.files")
        .boxed(".belfry.Report.outcome")
        .boxed(".belfry.Launch.image")
        .boxed(".belfry.Report.host")
        .boxed(".belfry.AttemptRecord.host")
        .boxed(".belfry.AttemptRecord.listening")
        .boxed(".belfry.AttemptRecord.leaving")
        .boxed(".belfry.Report.listening")
        .boxed(".belfry.Launch.health_check")
        .boxed(".belfry.JobSpec.health_check")
        // Each link keeps space for many messages, and most are small.
        .boxed(".belfry.LeaderMessage.kind.launch")
        // prost derives these only for a message without a map.
        .message_attribute(".belfry.Demand", "#[derive(Eq, Hash)]")
        .enum_attribute(".", "#[allow(clippy::large_enum_variant)]")
        .compile_fds(descriptors)?;
    Ok(())
}
