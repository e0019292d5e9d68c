//! The servers that hold the election and the store.

use belfry_test_servers::{Database, Kind, Server, ZooKeeper};
use rustix::process::Signal;

use crate::support::*;

pub enum Backend {
    ZooKeeper(Vec<ZooKeeper>),
    Sql(Box<Database>),
}

impl Backend {
    pub fn start(database: Option<Kind>, hosts: &[Host]) -> Self {
        match database {
            None => Self::ZooKeeper(start_zookeepers(hosts)),
            Some(kind) => Self::Sql(Database::start_at(kind, hosts[0].ip, hosts[0].namespace_of).into()),
        }
    }

    pub fn empty_cluster(&self, settings: &[&str]) -> Cluster {
        match self {
            Self::ZooKeeper(zookeepers) => {
                let servers =
                    Vec::from_iter(zookeepers.iter().map(|zookeeper| zookeeper.address.to_string()));
                Cluster::empty(&servers.join(","), &[settings, &["zk_digest=belfry:faults"]].concat())
            }
            Self::Sql(database) => Cluster::on_database(&database.url(), settings),
        }
    }

    pub fn server(&mut self, index: usize) -> &mut Server {
        match self {
            Self::ZooKeeper(zookeepers) => &mut zookeepers[index].server,
            Self::Sql(database) => &mut database.server,
        }
    }

    /// With its child processes.
    pub fn signal(&mut self, index: usize, with: Signal) {
        match self {
            Self::ZooKeeper(_) => self.server(index).signal(with),
            Self::Sql(database) => database.signal_all(with),
        }
    }

    pub fn end(&mut self, index: usize, with: Signal) {
        let is_postgres = matches!(self, Self::Sql(database) if database.kind == Kind::PostgreSql);
        // These are PostgreSQL's signals for a crash of all its processes, and for a stop that waits for no client.
        let of_postgres = if with == Signal::KILL { Signal::QUIT } else { Signal::INT };
        self.server(index).end(if is_postgres { of_postgres } else { with });
    }

    pub fn wait_until_serving(&mut self) {
        match self {
            Self::ZooKeeper(zookeepers) => zookeepers.iter_mut().for_each(ZooKeeper::wait_until_serving),
            Self::Sql(database) => database.wait_until_serving(),
        }
    }
}

fn start_zookeepers(hosts: &[Host]) -> Vec<ZooKeeper> {
    let members: String =
        hosts.iter().enumerate().map(|(id, host)| format!("server.{id}={}:2888:3888\n", host.ip)).collect();
    let settings = format!("tickTime=500\ninitLimit=10\nsyncLimit=4\ncnxTimeout=1000\n{members}");
    let prepare = |(id, host): (usize, &Host)| {
        ZooKeeper::prepare((host.ip, 2181).into(), &settings, id, |program| host.command(program))
    };
    let mut zookeepers: Vec<_> = hosts.iter().enumerate().map(prepare).collect();
    for zookeeper in zookeepers.iter_mut() {
        zookeeper.server.start();
    }
    zookeepers.iter_mut().for_each(ZooKeeper::wait_until_serving);
    zookeepers
}
