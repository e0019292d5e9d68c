//! Which database, from a JDBC or a native URL.

use std::str::FromStr;

use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

const EXAMPLE: &str = "such as postgres://user@host/belfry or jdbc:mysql://host:3306/belfry";

#[derive(Clone, Debug)]
pub struct Database {
    /// If there are several, they replicate one database, and one of them takes writes.
    pub(super) hosts: Vec<Host>,
    /// PostgreSQL's `search_path`.
    pub(super) schema: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) enum Host {
    Postgres(Box<PgConnectOptions>),
    MySql(Box<MySqlConnectOptions>),
}

impl Database {
    /// The user and the password that are given apart beat those in the URL. No error quotes the URL.
    pub fn parse(text: &str, username: Option<String>, password: Option<String>) -> Result<Self, String> {
        let native = if text.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("jdbc:")) {
            &text[5..]
        } else {
            text
        };
        let urls = one_for_each_host(native).into_iter().map(|url| Url::parse(&url));
        let urls = urls
            .collect::<Result<Vec<_>, _>>()
            .map_err(|problem| format!("is not a URL {EXAMPLE}: {problem}"))?;
        let schema = urls[0]
            .query_pairs()
            .find(|(name, _)| name == "currentSchema")
            .map(|(_, value)| value.into_owned());
        let hosts = urls.into_iter().map(|url| Host::parse(url, username.clone(), password.clone()));
        Ok(Self { hosts: hosts.collect::<Result<_, _>>()?, schema })
    }

    pub fn describe(&self) -> String {
        let name = match &self.hosts[0] {
            Host::Postgres(options) => options.get_database(),
            Host::MySql(options) => options.get_database(),
        };
        format!(
            "database {} at {}",
            name.unwrap_or_default(),
            Vec::from_iter(self.hosts.iter().map(Host::describe)).join(",")
        )
    }
}

/// For `postgres://user@one,two:5433/db`, and for `mysql:replication://one,two/db` and its like.
fn one_for_each_host(url: &str) -> Vec<String> {
    let Some((scheme, rest)) = url.split_once("://") else { return vec![url.to_owned()] };
    let scheme = scheme.split(':').next().unwrap_or(scheme);
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    hosts.split(',').map(|host| format!("{scheme}://{user}{}{path}", host.trim())).collect()
}

impl Host {
    fn parse(mut url: Url, username: Option<String>, password: Option<String>) -> Result<Self, String> {
        let is_postgres = match url.scheme() {
            "postgres" | "postgresql" => true,
            "mysql" | "mariadb" => false,
            other => {
                return Err(format!(
                    "'{other}' is not supported; use PostgreSQL, MySQL or MariaDB, {EXAMPLE}"
                ));
            }
        };
        if url.path().trim_matches('/').is_empty() || url.cannot_be_a_base() {
            return Err(format!("must name a host and a database, {EXAMPLE}"));
        }
        let given: Vec<_> = url.query_pairs().into_owned().collect();
        let in_query =
            |wanted: &str| given.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.clone());
        let (username, password) = (username.or(in_query("user")), password.or(in_query("password")));
        let translate = if is_postgres { postgres_parameter } else { mysql_parameter };
        let mut parameters: Vec<_> =
            given.iter().filter_map(|(name, value)| translate(name, value)).collect();
        parameters.sort_by_key(|(precedence, ..)| *precedence);
        url.query_pairs_mut().clear().extend_pairs(parameters.iter().map(|(_, name, value)| (name, value)));
        let unreadable = |error: sqlx::Error| error.to_string();
        macro_rules! options {
            ($type:ty) => {{
                let mut options =
                    <$type>::from_str(url.as_str()).map_err(unreadable)?.disable_statement_logging();
                if let Some(username) = &username {
                    options = options.username(username);
                }
                if let Some(password) = &password {
                    options = options.password(password);
                }
                Box::new(options)
            }};
        }
        Ok(if is_postgres {
            // pgbouncer refuses this parameter, and no column holds a float.
            Self::Postgres(options!(PgConnectOptions).extra_float_digits(None).into())
        } else {
            Self::MySql(options!(MySqlConnectOptions))
        })
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Postgres(options) => format!("{}:{}", options.get_host(), options.get_port()),
            Self::MySql(options) => format!("{}:{}", options.get_host(), options.get_port()),
        }
    }
}

/// A parameter as the driver spells it, after a number that says which wins if several set the same.
type Parameter = Option<(u8, String, String)>;

fn postgres_parameter(name: &str, value: &str) -> Parameter {
    let (precedence, name, value) = match name {
        "ssl" if value != "false" => (0, "sslmode", "verify-full"),

        "ApplicationName" => (0, "application_name", value),
        "sslmode" | "sslrootcert" | "sslcert" | "sslkey" | "host" | "port" | "options"
        | "application_name" => (1, name, value),
        // The rest tune Java's driver.
        _ => return None,
    };
    Some((precedence, name.to_owned(), value.to_owned()))
}

fn mysql_parameter(name: &str, value: &str) -> Parameter {
    let (precedence, name, value) = match (name, value) {
        ("useSSL" | "useSsl", "false") => (0, "ssl-mode", "disabled"),
        ("useSSL" | "useSsl" | "requireSSL", "true") => (1, "ssl-mode", "required"),
        ("verifyServerCertificate", "true") => (2, "ssl-mode", "verify_ca"),
        // MariaDB's driver has its own names for the modes.
        ("sslMode", "disable") => (3, "ssl-mode", "disabled"),
        ("sslMode", "trust") => (3, "ssl-mode", "required"),
        ("sslMode", "verify-ca") => (3, "ssl-mode", "verify_ca"),
        ("sslMode", "verify-full") => (3, "ssl-mode", "verify_identity"),
        ("sslMode" | "sslmode" | "ssl-mode", _) => (3, "ssl-mode", value),
        ("serverSslCert", _) => (3, "ssl-ca", value),
        ("ssl-ca" | "ssl-cert" | "ssl-key" | "socket", _) => (3, name, value),
        _ => return None,
    };
    Some((precedence, name.to_owned(), value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, username: Option<&str>) -> Result<String, String> {
        let database = Database::parse(text, username.map(str::to_owned), None)?;
        let details = match &database.hosts[0] {
            Host::Postgres(options) => format!("{} {:?}", options.get_username(), options.get_ssl_mode()),
            Host::MySql(options) => format!("{} {:?}", options.get_username(), options.get_ssl_mode()),
        };
        Ok(format!("{}, {details}", database.describe()))
    }

    #[test]
    fn jdbc_and_native_urls_name_the_same_things() {
        for (text, username, expected) in [
            (
                "jdbc:mysql://db/log?useSSL=false&serverTimezone=UTC",
                Some("ej"),
                "log at db:3306, ej Disabled",
            ),
            (
                "JDBC:mariadb://db:1/log?user=ej&verifyServerCertificate=true&useSSL=true",
                None,
                "log at db:1, ej VerifyCa",
            ),
            (
                "jdbc:mysql://db/log?sslMode=VERIFY_IDENTITY&user=a",
                Some("b"),
                "log at db:3306, b VerifyIdentity",
            ),
            (
                "jdbc:postgresql://db:2/log?user=ej&ssl=true&loginTimeout=3",
                None,
                "log at db:2, ej VerifyFull",
            ),
            ("postgres://ej:p%40ss@db:3/log?sslmode=require&ssl=true", None, "log at db:3, ej Require"),
            (
                "postgres://ej:a,b@one:1,two/log?target_session_attrs=read-write",
                None,
                "log at one:1,two:5432, ej Prefer",
            ),
            ("jdbc:mysql:replication://one,two:2/log", Some("ej"), "log at one:3306,two:2, ej Preferred"),
        ] {
            assert_eq!(read(text, username), Ok(format!("database {expected}")));
        }
    }

    #[test]
    fn an_unusable_url_is_refused_without_quoting_it() {
        for (text, said) in [
            ("jdbc:h2:mem:hunter2", "'h2' is not supported"),
            ("mysql://ej:hunter2@db", "must name a host and a database"),
            ("postgres://ej:hunter2@a:1,b:x/log", "is not a URL"),
        ] {
            let error = read(text, None).unwrap_err();
            assert!(error.contains(said) && !error.contains("hunter2"), "{error}");
        }
    }
}
