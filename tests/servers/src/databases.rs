use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{User, geteuid};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::{Server, free_port};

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
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let (home, data) = (folder.path().display(), folder.path().join("data"));
        // MySQL may be installed where only this user can reach it, and the others do not run as root.
        let nobody =
            (geteuid().is_root() && kind != Kind::MySql).then(|| User::from_name("nobody").unwrap().unwrap());
        std::os::unix::fs::chown(folder.path(), nobody.as_ref().map(|user| user.uid.as_raw()), None).unwrap();
        let command = |program: PathBuf| {
            let mut command = Command::new(program);
            nobody.as_ref().map(|user| command.uid(user.uid.as_raw()).gid(user.gid.as_raw()));
            command.current_dir(folder.path());
            command
        };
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
                let mut server = command(postgres_program("postgres"));
                server.arg("-D").arg(&data).args([
                    "-h",
                    "127.0.0.1",
                    "-p",
                    &port.to_string(),
                    "-k",
                    &home.to_string(),
                ]);
                (server, Signal::QUIT)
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
                    "--bind-address=127.0.0.1",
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
                    "--bind-address=127.0.0.1",
                    "--mysqlx=OFF",
                    &format!("--port={port}"),
                    &format!("--socket={home}/socket"),
                ]);
                (server, Signal::KILL)
            }
        };
        let mut database =
            Self { server: Server::new(server, &folder.path().join("log"), end_with), kind, port, folder };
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

    pub fn restart(&mut self) {
        self.server.start();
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
            "{scheme}://belfry:{}@127.0.0.1:{port}/belfry{query}",
            PASSWORD.replace('@', "%40").replace('/', "%2F")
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
