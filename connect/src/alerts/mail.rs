//! Alerts by SMTP.

use std::time::Duration;

use anyhow::Context;
use belfry_common::alert::{Mail, Security};
use lettre::Message;
use lettre::message::MultiPart;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use lettre::transport::smtp::response::Response;

use super::hooks::escape_markup;

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn send(mail: &Mail, text: &str) -> anyhow::Result<()> {
    let mut message = Message::builder().from(mail.from.clone()).subject(&mail.subject).message_id(None);
    message = mail.to.iter().cloned().fold(message, |message, to| message.to(to));
    message = mail.cc.iter().cloned().fold(message, |message, cc| message.cc(cc));
    message = mail.bcc.iter().cloned().fold(message, |message, bcc| message.bcc(bcc));
    let text = text
        .replace("\r\n", "\n")
        .replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), " ");
    let html = format!("<pre>{}</pre>", escape_markup(&text));
    let message = message.multipart(MultiPart::alternative_plain_html(text, html))?;

    let answer = tokio::time::timeout(TIMEOUT, transmit(mail, &message))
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

async fn transmit(mail: &Mail, message: &Message) -> anyhow::Result<Response> {
    let tls = || {
        TlsParameters::builder(mail.host.clone())
            .dangerous_accept_invalid_certs(mail.trusts_any_certificate)
            .dangerous_accept_invalid_hostnames(mail.trusts_any_certificate)
            .build()
    };
    let (name, address) = (ClientId::default(), (mail.host.as_str(), mail.port));
    let tls_from_the_start = matches!(mail.security, Security::Tls).then(tls).transpose()?;
    let mut server =
        AsyncSmtpConnection::connect_tokio1(address, Some(TIMEOUT), &name, tls_from_the_start, None).await?;
    if matches!(mail.security, Security::StartTls) {
        server.starttls(tls()?, &name).await?;
    }
    // A relay that trusts its network offers no login. JavaMail then sends without one, too.
    let takes_login = server.server_info().get_auth_mechanism(DEFAULT_MECHANISMS).is_some();
    if let Some((user, password)) = mail.login.clone().filter(|_| takes_login) {
        server.auth(DEFAULT_MECHANISMS, &Credentials::new(user, password)).await?;
    }
    let answer = match server.send(message.envelope(), &message.formatted()).await {
        Err(error) if mail.login.is_some() && !takes_login => {
            anyhow::bail!("{error}; the server offers no login by PLAIN or LOGIN, perhaps only over TLS")
        }
        answer => answer?,
    };
    let _ = server.quit().await;
    Ok(answer)
}
