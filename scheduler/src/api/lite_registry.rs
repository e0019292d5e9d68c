//! The connection to the ZooKeeper of Lite jobs.

use std::sync::{Arc, OnceLock};

use belfry_sdk::lite::{self, Admin, Registry, RegistryConfig};
use tokio::sync::Semaphore;

/// Each call holds a thread while ZooKeeper answers.
const MAX_CALLS: usize = 32;

/// It connects when it is first asked.
pub struct LiteRegistry {
    pub config: RegistryConfig,
    registry: OnceLock<Registry>,
    pub calls: Arc<Semaphore>,
}

impl LiteRegistry {
    pub fn new(config: RegistryConfig) -> Arc<Self> {
        Arc::new(Self { config, registry: OnceLock::new(), calls: Semaphore::new(MAX_CALLS).into() })
    }

    pub fn admin(&self, namespace: &str) -> lite::Result<Admin> {
        let registry = match self.registry.get() {
            Some(registry) => registry,
            None => Registry::connect(self.config.clone()).map(|new| self.registry.get_or_init(|| new))?,
        };
        Ok(Admin::new(&registry.in_namespace(namespace)?))
    }
}
