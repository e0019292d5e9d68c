//! One set of behaviours as a process, in a sandbox and in a container, under an agent that is root and one that is not.

mod behaviours;
mod forbidden;

use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Process,
    Sandbox,
    Image,
}

/// A scheduler whose jobs all have one kind of isolation, and see the test's folder.
struct Isolated {
    belfry: Belfry,
    kind: Kind,
    is_rootless: bool,
    registry: Option<Registry>,
}

impl Isolated {
    fn start(kind: Kind, is_rootless: bool) -> Self {
        let mut belfry = Belfry::stopped(&["agent_resources=disk=/dev/zero;gpu=3", "exclusive_lease=3s"]);
        belfry.settings.push(format!("agent_allow_mounts={}", belfry.folder.path().display()));
        // A scheduler that is not root refuses root's default login while any test has a sandbox.
        belfry.settings.push(format!("auth_password={PASSWORD}"));
        let mut command = belfry.command();
        if is_rootless {
            for_remote_agents(&belfry);
            let mut own = Command::new(belfry.path("belfry"));
            own.args(command.get_args())
                .current_dir(belfry.path(""))
                .env("no_proxy", "*")
                .uid(NOBODY)
                .gid(NOBODY);
            own.env("HOME", "/nonexistent").env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
            command = own;
        }
        belfry.spawn(command);
        Self { belfry, kind, is_rootless, registry: (kind == Kind::Image).then(Registry::start) }
    }

    #[track_caller]
    fn put(&self, name: &str, mut job: Value) {
        if let Some(registry) = &self.registry {
            job["image"] = registry.image("base").into();
        }
        if self.kind != Kind::Process {
            job["sandbox"] = true.into();
            if job["mounts"].is_null() {
                job["mounts"] = json!([self.belfry.folder.path()]);
            }
        }
        self.put_job(name, job);
    }

    #[track_caller]
    fn output(&self, job: Value) -> String {
        self.put("job", job);
        self.output_of("job")
    }

    fn deploy(&self, script: &str, flags: &[&str]) {
        self.file("my-app/start.sh", script);
        success(self.cli(&[&["deploy", self.path("my-app").to_str().unwrap()], flags].concat()));
    }
}

impl Deref for Isolated {
    type Target = Belfry;

    fn deref(&self) -> &Belfry {
        &self.belfry
    }
}

macro_rules! tests {
    ($module:ident $kind:ident $is_rootless:literal: $($from:ident::$test:ident)*) => {
        mod $module {
            use super::*;
            $(
                #[test]
                fn $test() {
                    needs!(Registry::is_available(), Registry::NEEDS);
                    $from::$test(Isolated::start(Kind::$kind, $is_rootless));
                }
            )*
        }
    };
}

macro_rules! with_each_isolation {
    ([$($behaviour:ident),* $(,)?], [$($forbidden:ident),* $(,)?]) => {
        tests!(process Process false: $(behaviours::$behaviour)*);
        tests!(sandbox Sandbox false: $(behaviours::$behaviour)* $(forbidden::$forbidden)*);
        tests!(image Image false: $(behaviours::$behaviour)* $(forbidden::$forbidden)*);
        tests!(rootless_sandbox Sandbox true: $(behaviours::$behaviour)* $(forbidden::$forbidden)*);
        tests!(rootless_image Image true: $(behaviours::$behaviour)* $(forbidden::$forbidden)*);
    };
}

with_each_isolation!(
    [
        endings_are_named_and_use_is_measured,
        a_cancel_signals_once_and_children_are_ended_or_waited_for,
        secrets_devices_state_and_inputs_arrive,
        a_worker_stays_between_runs,
        a_health_check_runs_beside_its_replica,
        an_app_is_set_up_once_for_each_version,
        nothing_is_left_after_the_agent_is_killed,
    ],
    [
        a_job_reaches_nothing_of_belfry_or_of_other_attempts,
        mounts_and_the_network_are_only_what_was_allowed,
        a_setups_link_does_not_lead_the_agent_out_of_the_app
    ]
);

#[test]
fn a_user_mounts_only_what_it_could_reach_and_no_key_is_shown() {
    needs!(Registry::is_available(), Registry::NEEDS);
    let (registry, mut belfry) = (Registry::start(), Belfry::stopped(&["agent_allow_users=nobody"]));
    let folder = belfry.folder.path().display().to_string();
    run_in(belfry.folder.path(), "mkdir -p closed/open && chmod 700 closed");
    let keys = ["new", "old"].map(|name| belfry.file(&format!("keys/{name}"), &name.repeat(20)));
    belfry
        .settings
        .extend([format!("agent_allow_mounts={folder}"), format!("secrets_key_file={}", keys.join(","))]);
    belfry.restart();
    for image in [None, Some(registry.image("base"))] {
        let job = |user: &str, source: &str| {
            let command = "cat /in/* 2> /dev/null; touch $HOME/own";
            json!({ "image": image, "user": user, "command": command, "mounts": [format!("{folder}/{source}:/in")] })
        };
        belfry.put_job("job", job("nobody", "closed/open"));
        assert!(
            belfry.run_to_end("job")["reason"]["message"].as_str().unwrap().contains("Permission denied")
        );
        belfry.put_job("job", job("nobody", "keys"));
        assert_eq!(belfry.output_of("job"), "");
    }
}
