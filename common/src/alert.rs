//! Where an alert goes, as `props` describe it, and the rules for an alert rule.

use std::collections::BTreeMap;
use std::time::Duration;

use lettre::message::{Mailbox, Mailboxes};

use crate::hash::stable_hash;
use crate::invalid::{Invalid, require};
use crate::name::check_name;
use crate::props::{Props, invalid};
use crate::proto::{AlertEvent, AlertRule, Handler, Named};

const RATE_PROP: &str = "alert.maxPerMinute";
/// What DingTalk and WeCom let a robot send.
const DEFAULT_PER_MINUTE: u64 = 20;

pub struct Channel {
    pub max_per_minute: u64,
    pub way: Way,
}

pub enum Way {
    Mail(Box<Mail>),
    Hook(Hook),
}

pub struct Mail {
    pub host: String,
    pub port: u16,
    pub login: Option<(String, String)>,
    pub security: Security,
    pub trusts_any_certificate: bool,
    pub debug: bool,
    pub from: Mailbox,
    pub to: Mailboxes,
    pub cc: Mailboxes,
    pub bcc: Mailboxes,
    pub subject: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Security {
    None,
    Tls,
    StartTls,
}

pub struct Hook {
    pub url: String,
    pub keyword: String,
    pub secret: Option<String>,
    pub wait_limit: Duration,
}

impl Handler {
    pub fn sends(self) -> bool {
        !matches!(self, Self::Log | Self::Throw | Self::Ignore)
    }

    /// Whether a prop is one of its settings.
    pub fn reads(self, prop: &str) -> bool {
        let family = prop.split_once('.').map_or("", |(family, _)| family);
        self.sends() && (prop == RATE_PROP || family.eq_ignore_ascii_case(self.name()))
    }
}

impl Channel {
    /// `None` for a handler that sends nothing.
    pub fn of(handler: Handler, props: &BTreeMap<String, String>) -> Result<Option<Self>, Invalid> {
        let props = Props(props);
        let way = match handler {
            Handler::Log | Handler::Throw | Handler::Ignore => return Ok(None),
            Handler::Email => Way::Mail(read_mail(props)?.into()),
            Handler::Wechat | Handler::Dingtalk | Handler::Lark | Handler::Webhook => {
                Way::Hook(read_hook(handler, props)?)
            }
        };
        Ok(Some(Self { max_per_minute: props.positive(RATE_PROP)?.unwrap_or(DEFAULT_PER_MINUTE), way }))
    }

    /// The same for all that send to one place, and without any secret.
    pub fn receiver(&self) -> String {
        let place = match &self.way {
            Way::Mail(mail) => format!("{}:{} {}", mail.host, mail.port, mail.to),
            Way::Hook(hook) => hook.url.clone(),
        };
        format!("{:016x}", stable_hash(0, &place))
    }
}

impl AlertRule {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("name", &self.name)?;
        self.job.iter().try_for_each(|job| check_name("job", job))?;
        self.group.iter().try_for_each(|group| check_name("group", group))?;
        let handler = self.handler();
        require(handler.sends(), "type", "must be EMAIL, WECHAT, DINGTALK, LARK or WEBHOOK")?;
        Channel::of(handler, &self.props)?;
        if let Some(prop) = self.props.keys().find(|prop| !handler.reads(prop)) {
            return Err(invalid(prop, format!("is not a setting of {}", handler.name())));
        }
        let is_plain = |event| {
            !matches!(
                event,
                AlertEvent::Waiting
                    | AlertEvent::Running
                    | AlertEvent::Backlog
                    | AlertEvent::DeadLetters
                    | AlertEvent::Test
            )
        };
        require(
            self.on().all(is_plain),
            "on",
            "takes failed, missed, skipped, succeeded, atRisk, late and agentLost; the others are fields of their own",
        )?;
        let is_narrow = self.job.is_some() || self.group.is_some();
        require(
            !is_narrow || self.on().all(|event| event != AlertEvent::AgentLost),
            "on",
            "agentLost needs a rule without job and group",
        )?;
        require(self.waiting_ms != Some(0), "waitingFor", "must be more than zero")?;
        require(self.running_ms != Some(0), "runningFor", "must be more than zero")?;
        let has_threshold =
            self.waiting_ms.or(self.running_ms).is_some() || self.backlog.or(self.dead_letters).is_some();
        require(
            has_threshold || !self.on.is_empty(),
            "on",
            "name an event, or give waitingFor, runningFor, backlog or deadLetters",
        )
    }

    pub fn covers(&self, job: &str, group: &str) -> bool {
        self.job.as_ref().is_none_or(|own| own == job) && self.group.as_ref().is_none_or(|own| own == group)
    }
}

fn read_hook(handler: Handler, props: Props) -> Result<Hook, Invalid> {
    let prop = |name: &str| format!("{}.{name}", handler.name().to_lowercase());
    let connecting = props.positive(&prop("connectTimeoutMilliseconds"))?.unwrap_or(3000);
    let reading = props.positive(&prop("readTimeoutMilliseconds"))?.unwrap_or(5000);
    Ok(Hook {
        url: props.url(&prop(if handler == Handler::Webhook { "url" } else { "webhook" }))?,
        keyword: props.0.get(&prop("keyword")).cloned().unwrap_or_default(),
        secret: props.word(&prop("secret")).map(str::to_owned),
        wait_limit: Duration::from_millis((connecting + reading).min(60_000)),
    })
}

fn read_mail(props: Props) -> Result<Mail, Invalid> {
    let not_address = |name: &str| invalid(name, "must be mail addresses, with commas between them");
    let addresses = |name: &str| match props.word(name) {
        Some(text) => text.trim_end_matches(',').parse::<Mailboxes>().map_err(|_| not_address(name)),
        None => Ok(Mailboxes::new()),
    };
    let host = props.required("email.host")?;
    let port = props.required("email.port")?.parse().ok().filter(|port| *port > 0);
    let password = || props.required("email.password").map(|_| props.0["email.password"].clone());
    let login =
        props.word("email.username").map(|name| password().map(|password| (name.to_owned(), password)));
    let trusted = props.word("email.ssl.trust").unwrap_or_default();
    props.required("email.to")?;
    Ok(Mail {
        host: host.to_owned(),
        port: port.ok_or_else(|| invalid("email.port", "must be from 1 to 65,535"))?,
        login: login.transpose()?,
        security: match (props.flag("email.starttls")?, props.flag("email.useSsl")?) {
            (Some(true), Some(true)) => {
                return Err(invalid("email.starttls", "give this or email.useSsl, not both"));
            }
            (Some(true), _) => Security::StartTls,
            (_, Some(false)) => Security::None,
            (_, Some(true) | None) => Security::Tls,
        },
        trusts_any_certificate: trusted.split([' ', ',']).any(|name| name == "*" || name == host),
        debug: props.flag("email.debug")?.unwrap_or(false),
        from: props
            .required("email.from")?
            .parse()
            .map_err(|_| invalid("email.from", "must be a mail address"))?,
        to: addresses("email.to")?,
        cc: addresses("email.cc")?,
        bcc: addresses("email.bcc")?,
        subject: props
            .word("email.subject")
            .unwrap_or("ElasticJob error message")
            .replace(char::is_control, " "),
    })
}
