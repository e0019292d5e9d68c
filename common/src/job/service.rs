//! A job's `ports`, `healthCheck` and `update`: their defaults and their rules.

use super::Definition;
use crate::invalid::{Invalid, require};
use crate::ports;
use crate::proto::{HealthCheck, JobSpec, UpdatePolicy};

const MAX_CHECK_BYTES: usize = 4096;

impl HealthCheck {
    pub fn interval_ms(&self) -> u64 {
        self.every_ms.unwrap_or(5000)
    }

    pub fn limit_ms(&self) -> u64 {
        self.timeout_ms.unwrap_or(2000)
    }

    pub fn failures_allowed(&self) -> u32 {
        self.failures.unwrap_or(3)
    }

    pub fn time_to_start_ms(&self) -> u64 {
        self.start_period_ms.unwrap_or(5000)
    }

    /// Empty unless it is a command.
    pub fn arguments(&self) -> Vec<String> {
        match &self.shell {
            Some(line) => ["/bin/sh", "-c", line].map(str::to_owned).into(),
            None => self.argv.clone(),
        }
    }

    /// The port that it connects to, among the job's.
    pub fn port_among<'a>(&'a self, ports: &'a [String]) -> Option<&'a String> {
        let named = self.tcp.as_ref().filter(|name| !name.is_empty()).or(self.port.as_ref());
        named.or(ports.first())
    }

    fn validate(&self, ports: &[String]) -> Result<(), Invalid> {
        let arguments = self.arguments();
        let kinds = [self.http.is_some(), self.tcp.is_some(), !arguments.is_empty()];
        let count = kinds.into_iter().filter(|is_given| *is_given).count();
        require(count == 1, "healthCheck", "must have exactly one of http, tcp and command")?;
        if let Some(path) = &self.http {
            let is_path =
                path.starts_with('/') && path.len() <= MAX_CHECK_BYTES && !path.contains(char::is_control);
            require(is_path, "healthCheck.http", "must be a path such as /healthz")?;
        }
        if arguments.is_empty() {
            let port = self.port_among(ports);
            let port =
                port.ok_or_else(|| Invalid::new("healthCheck", "needs a port; add `ports: [http]`"))?;
            let problem = format!("'{port}' is not one of the names in ports");
            require(ports.contains(port), "healthCheck.port", &problem)?;
            let is_one = self.port.as_ref().is_none_or(|own| own == port);
            require(is_one, "healthCheck.port", "differs from the port in tcp; give it once")?;
        } else {
            let text = self.shell.clone().unwrap_or_else(|| arguments.concat());
            let is_command = !text.trim().is_empty() && text.len() <= MAX_CHECK_BYTES && !text.contains('\0');
            require(is_command, "healthCheck.command", "must be a command of up to 4,096 bytes")?;
            require(self.port.is_none(), "healthCheck.port", "is only for http and tcp")?;
        }
        require(self.interval_ms() >= 50, "healthCheck.every", "must be at least 50ms")?;
        require(self.limit_ms() > 0, "healthCheck.timeout", "must be more than zero")?;
        require(self.failures_allowed() > 0, "healthCheck.failures", "must be at least 1")
    }
}

impl UpdatePolicy {
    pub fn unavailable_allowed(&self) -> usize {
        self.max_unavailable.unwrap_or(1) as usize
    }

    pub fn rolls_back(&self) -> bool {
        self.rollback.unwrap_or(true)
    }

    pub fn time_limit_ms(&self) -> u64 {
        self.deadline_ms.unwrap_or(300_000)
    }
}

impl JobSpec {
    /// Without a check, only time shows that a process does not end at once.
    pub fn min_healthy_ms(&self) -> u64 {
        let usual = if self.health_check.is_some() { 1000 } else { 5000 };
        self.update.and_then(|update| update.min_healthy_ms).unwrap_or(usual)
    }

    pub fn stop_delay_ms(&self) -> u64 {
        let usual = if self.ports.is_empty() { 0 } else { 5000 };
        self.update.and_then(|update| update.stop_delay_ms).unwrap_or(usual)
    }

    /// Whether a shard's next process may start while its last still lives.
    pub fn may_have_two_copies(&self) -> bool {
        !self.exclusive && !self.gang && self.uses.is_empty()
    }
}

impl Definition {
    /// Whether it is a service whose replicas are replaced a few at a time.
    pub fn is_rolled(&self) -> bool {
        self.is_service() && self.spec.update.is_some()
    }

    pub(super) fn check_service(&self) -> Result<(), Invalid> {
        let spec = &self.spec;
        ports::check_names(&spec.ports)?;
        require(spec.ports.is_empty() || !spec.no_network, "ports", "cannot be reached with network: none")?;
        for variable in spec.ports.iter().map(|name| ports::variable(name)) {
            let is_free = !spec.env.contains_key(&variable) && !spec.secrets.contains_key(&variable);
            require(is_free, &format!("env.{variable}"), "is set by Belfry, for the job's ports")?;
        }
        if let Some(check) = &spec.health_check {
            require(self.is_service(), "healthCheck", "is for a service: a DAEMON without a schedule")?;
            check.validate(&spec.ports)?;
        }
        let Some(update) = spec.update else { return Ok(()) };
        require(update.canary() <= spec.shard_count, "update.canary", "is more than shardingTotalCount")?;
        require(update.time_limit_ms() > 0, "update.deadline", "must be more than zero")?;
        require(
            self.is_service() || update.canary() > 0,
            "update",
            "needs canary, since only a service has replicas to replace. Other jobs take a change with their next run",
        )?;
        require(
            update.unavailable_allowed() > 0 || spec.may_have_two_copies(),
            "update.maxUnavailable",
            "0 starts each replacement beside its replica, which exclusive, gang and uses rule out",
        )
    }
}
