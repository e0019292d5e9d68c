//! `belfry calendar`.

use std::path::PathBuf;

use belfry_api::calendar::Calendar;
use reqwest::Method;

use super::output::joined;
use super::{Session, read_text};
use crate::client::Answer;
use crate::failure::Usage;

#[derive(clap::Args)]
pub struct Show {
    /// The calendar's name
    name: String,
    /// First make the all-day events of this iCalendar file its holidays
    #[arg(long, value_name = "FILE")]
    import: Option<PathBuf>,
}

pub async fn show(Show { name, import }: Show, session: &Session) -> anyhow::Result<()> {
    let path = ["calendars", &name];
    let calendar: Answer<Calendar> = match import {
        Some(file) => {
            let text = read_text(&file)?;
            let is_ics = text.trim_start().to_ascii_uppercase().starts_with("BEGIN:VCALENDAR");
            anyhow::ensure!(
                is_ics,
                Usage(format!(
                    "{} does not begin with BEGIN:VCALENDAR, as an .ics file does",
                    file.display()
                ))
            );
            let sent = session
                .client
                .send(Method::PUT, &path, &[], |request| Ok(request.body(text.clone())))
                .await?;
            Answer::read(sent).await?
        }
        None => session.client.get(&path, &[]).await?,
    };
    session.print(&calendar, || {
        let weekend = format!("Weekend: {}", joined(calendar.weekend.as_deref().unwrap_or_default()));
        Vec::from_iter([weekend].into_iter().chain(calendar.dates.iter().flatten().cloned())).join("\n")
    });
    Ok(())
}
