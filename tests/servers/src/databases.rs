use std::net::{IpAddr, Ipv4Addr};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{User, geteuid};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Server, free_port, signal, wait_until};

/// It has characters that a URL must escape.
const PASSWORD: &str = "p@ss/word";
const MARIADBD: &str = "/usr/sbin/mariadbd";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    PostgreSql,
    MariaDb,
    MySql,
}

/// A server with a user `belfry`, who owns an empty database `belfry`.
pub struct Database {
    pub server: Server,
    pub kind: Kind,
    pub ip: IpAddr,
    pub port: u16,
    folder: TempDir,
}

impl Kind {
    pub fn is_installed(self) -> bool {
        match self {
            Self::PostgreSql => postgres_program("postgres").exists(),
            Self::MariaDb => Path::new(MARIADBD).exists() && Path::new("/usr/bin/mariadb").exists(),
            Self::MySql => mysql_program("mysqld").exists(),
        }
    }
}

impl Database {
    pub fn start(kind: Kind) -> Self {
        Self::start_at(kind, Ipv4Addr::LOCALHOST.into(), None)
    }

    /// `namespace_of` is a process in the network namespace that has this address.
    pub fn start_at(kind: Kind, ip: IpAddr, namespace_of: Option<u32>) -> Self {
        let (folder, port) = (folder_for(kind), free_port());
        let (home, data) = (folder.path().display(), folder.path().join("data"));
        let command = |program: PathBuf| command_in(&folder, &program, namespace_of);
        let (server, end_with) = match kind {
            Kind::PostgreSql => {
                let options = [
                    "--no-sync",
                    "--no-locale",
                    "-EUTF8",
                    "-Uadmin",
                    "--auth-local=trust",
                    "--auth-host=scram-sha-256",
                ];
                succeed(command(postgres_program("initdb")).args(options).arg(&data));
                let rules = std::fs::read_to_string(data.join("pg_hba.conf")).unwrap();
                std::fs::write(data.join("pg_hba.conf"), rules + "host all all samenet scram-sha-256\n")
                    .unwrap();
                (postgres(command, &folder, ip, port), Signal::QUIT)
            }
            Kind::MariaDb => {
                let options = [
                    "--no-defaults",
                    &format!("--datadir={}", data.display()),
                    &format!("--tmpdir={home}"),
                    "--innodb-log-file-size=16M",
                ];
                succeed(command("mariadb-install-db".into()).args(options).args([
                    "--auth-root-authentication-method=normal",
                    "--skip-test-db",
                    "--skip-name-resolve",
                ]));
                let mut server = command(MARIADBD.into());
                server.args(options).args([
                    &format!("--bind-address={ip}"),
                    "--skip-name-resolve",
                    &format!("--port={port}"),
                    &format!("--socket={home}/socket"),
                ]);
                (server, Signal::KILL)
            }
            Kind::MySql => {
                let user = User::from_uid(geteuid()).unwrap().unwrap().name;
                let options = [
                    "--no-defaults",
                    &format!("--datadir={}", data.display()),
                    &format!("--tmpdir={home}"),
                    &format!("--user={user}"),
                    "--innodb-redo-log-capacity=32M",
                    "--performance-schema=OFF",
                    "--skip-log-bin",
                ];
                succeed(command(mysql_program("mysqld")).args(options).arg("--initialize-insecure"));
                let mut server = command(mysql_program("mysqld"));
                server.args(options).args([
                    &format!("--bind-address={ip}"),
                    "--mysqlx=OFF",
                    &format!("--port={port}"),
                    &format!("--socket={home}/socket"),
                ]);
                (server, Signal::KILL)
            }
        };
        let mut database = Self {
            server: Server::new(server, &folder.path().join("log"), end_with),
            kind,
            ip,
            port,
            folder,
        };
        database.restart();
        let setup = match kind {
            Kind::PostgreSql => [
                format!("CREATE USER belfry PASSWORD '{PASSWORD}'"),
                "CREATE DATABASE belfry OWNER belfry".into(),
            ],
            Kind::MariaDb | Kind::MySql => [
                "CREATE DATABASE belfry".into(),
                format!("CREATE USER belfry IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON belfry.* TO belfry"),
            ],
        };
        for statement in setup.iter() {
            succeed(&mut database.client(None, statement));
        }
        database
    }

    /// A streaming replica of this PostgreSQL, without which no commit here returns.
    pub fn start_synchronous_replica(&self) -> Self {
        let (folder, port, kind, ip) = (folder_for(self.kind), free_port(), self.kind, self.ip);
        let command = |program: PathBuf| command_in(&folder, &program, None);
        let mut copy = command(postgres_program("pg_basebackup"));
        copy.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-Uadmin", "-Ddata", "-h"]);
        succeed(copy.arg(self.folder.path()).arg(format!("--port={}", self.port)));
        let server =
            Server::new(postgres(command, &folder, ip, port), &folder.path().join("log"), Signal::QUIT);
        let mut replica = Self { server, kind, ip, port, folder };
        replica.restart();
        self.sql("ALTER SYSTEM SET synchronous_standby_names = '*'");
        self.sql("SELECT pg_reload_conf()");
        wait_until("the replica to be synchronous", || {
            self.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
        });
        replica
    }

    /// PostgreSQL has a process for each connection.
    pub fn signal_all(&self, with: Signal) {
        self.server.signal(with);
        let children = Command::new("pgrep").arg(format!("-P{}", self.server.pid())).output().unwrap();
        for pid in String::from_utf8(children.stdout).unwrap().lines() {
            signal(pid.parse().unwrap(), with);
        }
    }

    pub fn restart(&mut self) {
        self.server.start();
        self.wait_until_serving();
    }

    pub fn wait_until_serving(&mut self) {
        let mut ping = self.client(None, "SELECT 1");
        self.server.wait_until_ready(|| ping.output().unwrap().status.success());
    }

    pub fn url(&self) -> String {
        self.url_through(self.port)
    }

    pub fn url_through(&self, port: u16) -> String {
        let scheme = if self.kind == Kind::PostgreSql { "postgres" } else { "mysql" };
        // MySQL offers TLS by default, which would hide the statements from a proxy.
        let query = if self.kind == Kind::MySql && port != self.port { "?ssl-mode=DISABLED" } else { "" };
        format!(
            "{scheme}://belfry:{}@{}:{port}/belfry{query}",
            PASSWORD.replace('@', "%40").replace('/', "%2F"),
            self.ip
        )
    }

    /// The same as ElasticJob's settings.
    pub fn jdbc_settings(&self) -> [String; 3] {
        let (scheme, query) = if self.kind == Kind::PostgreSql {
            ("postgresql", "")
        } else {
            ("mysql", "?useSSL=false&serverTimezone=UTC")
        };
        [
            format!("event_trace_rdb_url=jdbc:{scheme}://127.0.0.1:{}/belfry{query}", self.port),
            "event_trace_rdb_username=belfry".into(),
            format!("event_trace_rdb_password={PASSWORD}"),
        ]
    }

    /// Runs a statement in the database, and gives the bare values that it printed.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        succeed(&mut self.client(Some("belfry"), statement))
    }

    /// As SQL. For MariaDB it needs Debian's mariadb-client.
    pub fn dump(&self) -> String {
        let home = self.folder.path().display().to_string();
        match self.kind {
            Kind::PostgreSql => succeed(Command::new(postgres_program("pg_dump")).args([
                "-Uadmin",
                "-h",
                &home,
                "-p",
                &self.port.to_string(),
                "belfry",
            ])),
            Kind::MariaDb | Kind::MySql => succeed(Command::new("mariadb-dump").args([
                "--no-defaults",
                "-uroot",
                "--hex-blob",
                "--skip-comments",
                &format!("--socket={home}/socket"),
                "belfry",
            ])),
        }
    }

    pub fn load(&self, dump: &Path) {
        self.sql(&format!(
            "{} {}",
            if self.kind == Kind::PostgreSql { "\\i" } else { "source" },
            dump.display()
        ));
    }

    fn client(&self, database: Option<&str>, statement: &str) -> Command {
        let home = self.folder.path().display().to_string();
        let mut client = Command::new(match self.kind {
            Kind::PostgreSql => postgres_program("psql"),
            Kind::MariaDb => "mariadb".into(),
            Kind::MySql => mysql_program("mysql"),
        });
        match self.kind {
            Kind::PostgreSql => client.args([
                "-XAt",
                "-Uadmin",
                "-h",
                &home,
                "-p",
                &self.port.to_string(),
                "-c",
                statement,
                database.unwrap_or("postgres"),
            ]),
            Kind::MariaDb | Kind::MySql => client
                .args([
                    "--no-defaults",
                    "-uroot",
                    "-BN",
                    "--default-character-set=utf8mb4",
                    &format!("--socket={home}/socket"),
                    "-e",
                    statement,
                ])
                .args(database),
        };
        client
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // A frozen child would not end with its parent.
        if !self.server.has_exited() {
            self.signal_all(Signal::CONT);
        }
    }
}

/// It belongs to the user that the server runs as.
fn folder_for(kind: Kind) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    // MySQL may be installed where only this user can reach it, and the others do not run as root.
    if geteuid().is_root() && kind != Kind::MySql {
        let nobody = User::from_name("nobody").unwrap().unwrap();
        std::os::unix::fs::chown(folder.path(), Some(nobody.uid.as_raw()), Some(nobody.gid.as_raw()))
            .unwrap();
    }
    folder
}

/// It runs as the folder's owner.
fn command_in(folder: &TempDir, program: &Path, namespace_of: Option<u32>) -> Command {
    let owner = folder.path().metadata().unwrap();
    let mut command = Command::new(if namespace_of.is_some() { Path::new("nsenter") } else { program });
    if let Some(pid) = namespace_of {
        command.arg(format!("--net=/proc/{pid}/ns/net"));
        command.args([format!("--setuid={}", owner.uid()), format!("--setgid={}", owner.gid())]).arg(program);
    } else if geteuid().is_root() {
        command.uid(owner.uid()).gid(owner.gid());
    }
    command.current_dir(folder.path());
    command
}

fn postgres(command: impl Fn(PathBuf) -> Command, folder: &TempDir, ip: IpAddr, port: u16) -> Command {
    let mut server = command(postgres_program("postgres"));
    server.args(["-Ddata", "-h", &ip.to_string(), "-p", &port.to_string(), "-k"]).arg(folder.path());
    server
}

/// Debian has no MySQL, so `bin/test.sh` installs conda-forge's and names its folder.
fn mysql_program(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("BELFRY_TEST_MYSQL").unwrap_or_default()).join(name)
}

fn postgres_program(name: &str) -> PathBuf {
    let versions =
        std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten().map(|entry| entry.path());
    versions
        .filter(|version| version.join("bin/postgres").exists())
        .max()
        .unwrap_or_default()
        .join("bin")
        .join(name)
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
