//! PostgreSQL and MySQL or MariaDB behind one small blocking interface, for the store and the history.

mod address;
mod any;
mod connection;
mod session;

pub use address::Database;
pub use any::{AnySql, Dialect};
pub use connection::{Connection, Row, Value};
pub use session::{Part, Session, Table};
