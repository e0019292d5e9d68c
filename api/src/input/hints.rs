//! What an unknown field was probably meant to be.

use belfry_common::invalid::Invalid;

/// Our fields, and what Kubernetes, Nomad, Airflow and others call them: in lower case, without `_` and `-`.
const OTHER_NAMES: [(&str, &str); 29] = [
    ("after", "dependson dependencies needs requires upstream"),
    ("appName", "app artifact"),
    ("appURL", "url source"),
    ("catchUp", "startingdeadlineseconds"),
    ("command", "cmd script args run exec entrypoint bashcommand"),
    ("constraints", "nodeselector node host agent affinity"),
    ("count", "limit capacity slots size"),
    ("cpuCount", "cpu cpus cores"),
    ("cron", "schedule crontab periodic scheduleinterval cronexpression"),
    ("disabled", "enabled suspend suspended paused"),
    ("env", "environment variables vars"),
    ("every", "interval period"),
    ("group", "namespace team queue pool"),
    ("healthCheck", "check checks livenessprobe readinessprobe"),
    ("http", "path httpget url"),
    ("jobName", "name id job"),
    ("killGrace", "killtimeout terminationgraceperiodseconds graceperiod"),
    ("maxConcurrentRuns", "concurrency maxactiveruns"),
    ("maxUnavailable", "maxparallel"),
    ("memoryMB", "memory mem ram"),
    ("minHealthy", "minhealthytime minreadyseconds"),
    ("overlap", "concurrencypolicy prohibitoverlap"),
    ("retry", "retries backofflimit maxretries restartpolicy"),
    ("rollback", "autorevert"),
    ("stopDelay", "shutdowndelay"),
    ("shardingTotalCount", "shards replicas parallelism instances count"),
    ("timeZone", "tz zone"),
    ("user", "runas runasuser username owner"),
    ("timeout", "activedeadlineseconds executiontimeout timelimit"),
];

pub fn unknown_field(unknown: &str, known: &[&str]) -> Invalid {
    let plain = unknown.to_lowercase().replace(['_', '-'], "");
    let by_other_name = OTHER_NAMES
        .iter()
        .find(|(ours, theirs)| known.contains(ours) && theirs.split(' ').any(|name| name == plain));
    let likeness = |name: &str| strsim::jaro_winkler(&name.to_lowercase(), &plain);
    let by_spelling =
        known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.85);
    let hint = match by_other_name.map(|(ours, _)| ours).or(by_spelling) {
        _ if plain.contains("gpu") && known.contains(&"uses") => {
            "ask for GPUs with uses, as in {gpu: 1}".to_owned()
        }
        _ if plain.contains("gpu") => "count GPUs as a resource, which jobs name in uses".to_owned(),
        Some(name) => format!("did you mean {name}?"),
        None => "leave it out".to_owned(),
    };
    Invalid::new(unknown, format!("is not a known field; {hint}"))
}
