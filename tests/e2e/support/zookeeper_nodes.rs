use belfry_test_servers::ZooKeeper;
use tokio::runtime::Runtime;
use zookeeper_client::{Acls, Client, CreateMode, Error};

/// A test's own session with ZooKeeper, without a digest.
pub struct Nodes {
    client: Client,
    runtime: Runtime,
}

impl Nodes {
    pub fn of(zookeeper: &ZooKeeper) -> Self {
        let runtime = Runtime::new().unwrap();
        let connector = Client::connector().with_session_timeout(std::time::Duration::from_secs(30));
        Self { client: runtime.block_on(connector.connect(&zookeeper.address.to_string())).unwrap(), runtime }
    }

    pub fn put(&self, path: &str, text: &str) {
        self.runtime.block_on(async {
            self.client.mkdir(path, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await.unwrap();
            self.client.set_data(path, text.as_bytes(), None).await.unwrap();
        });
    }

    pub fn text(&self, path: &str) -> String {
        String::from_utf8(self.runtime.block_on(self.client.get_data(path)).unwrap().0).unwrap()
    }

    pub fn delete(&self, path: &str) {
        self.runtime.block_on(self.client.delete(path, None)).unwrap();
    }

    pub fn children(&self, path: &str) -> Result<Vec<String>, Error> {
        self.runtime.block_on(self.client.list_children(path)).map(|mut names| {
            names.sort();
            names
        })
    }
}
