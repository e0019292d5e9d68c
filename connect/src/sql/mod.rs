//! PostgreSQL and MySQL or MariaDB behind one small blocking interface, for the store, the history and the traces.

mod address;
mod any;
mod connection;
mod session;
#[cfg(feature = "sqlite")]
mod sqlite;

pub use address::Database;
pub use any::{AnySql, Dialect};
pub use connection::{Connection, Row, Value};
pub use session::{Part, Session, Table, is_outage};
