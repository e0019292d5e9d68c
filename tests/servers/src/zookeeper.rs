use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Server, free_port};

const JAR: &str = "/usr/share/java/zookeeper.jar";
/// TLS needs these, and Debian's jar does not name them.
const TLS_JARS: &str = "/usr/share/java/netty-codec.jar:/usr/share/java/netty-resolver.jar";

pub struct ZooKeeper {
    pub server: Server,
    pub address: SocketAddr,
    _folder: TempDir,
}

impl ZooKeeper {
    pub fn is_installed() -> bool {
        Path::new(JAR).exists()
    }

    /// Alone, on loopback, with ZooKeeper's usual `tickTime`.
    pub fn start() -> Self {
        let mut zookeeper =
            Self::prepare(([127, 0, 0, 1], free_port()).into(), "tickTime=2000", 0, Command::new);
        zookeeper.restart();
        zookeeper
    }

    /// Another version than Debian's.
    pub fn start_from(class_path: &str) -> Self {
        let address = ([127, 0, 0, 1], free_port()).into();
        let mut zookeeper = Self::prepare_from(class_path, address, "tickTime=2000", 0, Command::new);
        zookeeper.restart();
        zookeeper
    }

    /// Not yet started. `command` makes the command for a program, which may be to run somewhere else.
    pub fn prepare(
        address: SocketAddr,
        settings: &str,
        id: usize,
        command: impl Fn(&'static str) -> Command,
    ) -> Self {
        Self::prepare_from(&format!("{JAR}:{TLS_JARS}"), address, settings, id, command)
    }

    fn prepare_from(
        class_path: &str,
        address: SocketAddr,
        settings: &str,
        id: usize,
        command: impl Fn(&'static str) -> Command,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (config, ip, port) = (folder.path().join("zoo.cfg"), address.ip(), address.port());
        let usual =
            "admin.enableServer=false\n4lw.commands.whitelist=srvr\nmaxClientCnxns=0\npreAllocSize=1024";
        let data = folder.path().display();
        std::fs::write(
            &config,
            format!("dataDir={data}\nclientPortAddress={ip}\nclientPort={port}\n{usual}\n{settings}\n"),
        )
        .unwrap();
        std::fs::write(folder.path().join("myid"), id.to_string()).unwrap();
        let mut java = command("java");
        java.args([
            "-Xmx768m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:-UsePerfData",
            "-Dzookeeper.preAllocSize=1024",
        ]);
        java.args(["-cp", class_path, "org.apache.zookeeper.server.quorum.QuorumPeerMain"]).arg(config);
        Self { server: Server::new(java, &folder.path().join("log"), Signal::KILL), address, _folder: folder }
    }

    pub fn restart(&mut self) {
        self.server.start();
        self.wait_until_serving();
    }

    pub fn wait_until_serving(&mut self) {
        let address = self.address;
        let status = move || {
            let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(1))?;
            stream.set_read_timeout(Some(Duration::from_secs(1)))?;
            stream.write_all(b"srvr")?;
            let mut answer = String::new();
            stream.read_to_string(&mut answer).map(|_| answer)
        };
        self.server.wait_until_ready(|| status().is_ok_and(|answer| answer.contains("Mode:")));
    }
}
