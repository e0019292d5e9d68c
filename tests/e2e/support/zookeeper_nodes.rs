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

    /// A line for each node from here down: its path, its version and its bytes in hexadecimal.
    pub fn export(&self, path: &str) -> String {
        let (data, stat) = self.runtime.block_on(self.client.get_data(path)).unwrap();
        let below =
            self.children(path).unwrap().into_iter().map(|name| self.export(&format!("{path}/{name}")));
        format!("{path}\t{}\t{}\n", stat.version, belfry_common::app::hexadecimal(&data))
            + &String::from_iter(below)
    }

    pub fn import(&self, lines: &str) {
        for line in lines.lines() {
            let [path, version, digits] = Vec::from_iter(line.split('\t'))[..] else { panic!("{line}") };
            let data = Vec::from_iter(
                (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()),
            );
            self.runtime
                .block_on(self.client.create(
                    path,
                    &data,
                    &CreateMode::Persistent.with_acls(Acls::anyone_all()),
                ))
                .unwrap();
            (0..version.parse().unwrap()).for_each(|_: u32| {
                _ = self.runtime.block_on(self.client.set_data(path, &data, None)).unwrap()
            });
        }
    }

    /// The data of all its children together.
    pub fn bytes_below(&self, path: &str) -> Vec<u8> {
        let read = |name: String| self.runtime.block_on(self.client.get_data(&format!("{path}/{name}"))).ok();
        self.children(path).unwrap().into_iter().filter_map(read).flat_map(|(data, _)| data).collect()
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
