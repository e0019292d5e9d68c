//! Alerts by SMTP.

use std::time::Duration;

use anyhow::Context;
use belfry_common::alert::{Mail, Security};
use lettre::message::MultiPart;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};

use super::hooks::escape_markup;

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn send(mail: Mail, text: &str) -> anyhow::Result<()> {
    let parameters = || {
        TlsParameters::builder(mail.host.clone())
            .dangerous_accept_invalid_certs(mail.trusts_any_certificate)
            .dangerous_accept_invalid_hostnames(mail.trusts_any_certificate)
            .build()
    };
    let tls = match mail.security {
        Security::None => Tls::None,
        Security::Tls => Tls::Wrapper(parameters()?),
        Security::StartTls => Tls::Required(parameters()?),
    };
    let mut server =
        AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&mail.host).port(mail.port).tls(tls);
    if let Some((name, password)) = mail.login {
        server = server.credentials(Credentials::new(name, password));
    }
    let mut message = Message::builder().from(mail.from).subject(mail.subject).message_id(None);
    message = mail.to.into_iter().fold(message, |message, to| message.to(to));
    message = mail.cc.into_iter().fold(message, |message, cc| message.cc(cc));
    message = mail.bcc.into_iter().fold(message, |message, bcc| message.bcc(bcc));
    let text = text
        .replace("\r\n", "\n")
        .replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), " ");
    let html = format!("<pre>{}</pre>", escape_markup(&text));
    let message = message.multipart(MultiPart::alternative_plain_html(text, html))?;
    let server = server.build::<Tokio1Executor>();
    let answer = tokio::time::timeout(TIMEOUT, server.send(message))
        .await
        .ok()
        .context("the mail server took over 30 s")??;
    if mail.debug {
        tracing::info!(
            "{} took a mail: {} {}",
            mail.host,
            answer.code(),
            answer.first_line().unwrap_or_default()
        );
    }
    Ok(())
}
