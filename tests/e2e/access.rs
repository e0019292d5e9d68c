//! Who may do what.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::*;

const LOGIN: &str = r#"{"username":"root","password":"pwd"}"#;
const LEGACY_TOKEN: &str = "eyJhdXRoVXNlcm5hbWUiOiJyb290IiwiYXV0aFBhc3N3b3JkIjoicHdkIn0=";

fn status_with(belfry: &Belfry, token: &str) -> u16 {
    let in_own_header =
        Api { token: token.to_owned(), ..Api::new(&belfry.url) }.call("GET", "/api/app/list", "").0;
    let as_bearer = Api::new(&belfry.url).request("GET", "/api/v1/apps").bearer_auth(token).send().unwrap();
    assert_eq!(as_bearer.status(), in_own_header);
    in_own_header
}

#[test]
fn nobody_gets_nothing_and_a_guest_only_reads() {
    let belfry = Belfry::start(&[]);
    belfry.put_job("kept", json!({ "command": "true" }));
    let (nobody, guest) = (Api::new(&belfry.url), belfry.login("guest", "guest").unwrap());
    assert_eq!(nobody.call("GET", "/api/unknown", ""), (401, r#"{"message":"Unauthorized."}"#.to_owned()));
    for path in ["/api/job/jobs", "/api/v1/jobs/kept", "/api/v1/cluster"] {
        assert_eq!([nobody.call("GET", path, "").0, guest.call("GET", path, "").0], [401, 200], "{path}");
    }
    for (method, path) in [
        ("POST", "/api/job/trigger"),
        ("DELETE", "/api/job/kept/deregister"),
        ("POST", "/api/v1/jobs/kept/runs"),
        ("DELETE", "/api/v1/jobs/kept"),
    ] {
        assert_eq!(
            [nobody.call(method, path, "kept").0, guest.call(method, path, "kept").0],
            [401, 403],
            "{path}"
        );
    }
    assert!(belfry.runs("").is_empty());
    assert_eq!(belfry.path("data").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_token_outlives_a_restart_but_not_its_password() {
    let mut belfry = Belfry::start(&[]);
    let token = belfry.token.clone();
    belfry.crash_and_restart();
    assert_eq!([status_with(&belfry, &token), status_with(&belfry, &format!("{token}A"))], [200, 401]);
    belfry.settings.push("auth_password=changed".into());
    belfry.crash_and_restart();
    assert_eq!(status_with(&belfry, &token), 401);
    assert!(belfry.login("root", "pwd").is_none());
}

#[test]
fn elasticjobs_constant_token_works_only_when_asked_for() {
    assert_eq!(status_with(&Belfry::start(&[]), LEGACY_TOKEN), 401);
    assert_eq!(status_with(&Belfry::start(&["legacy_token=true"]), LEGACY_TOKEN), 200);
}

#[test]
fn the_documented_password_fails_for_web_pages_and_proxies_and_failures_are_slowed() {
    let belfry = Belfry::start(&[]);
    let began = Instant::now();
    for (header, value) in
        [("Host", "rebound.example"), ("Origin", "http://page.example"), ("X-Forwarded-For", "192.0.2.1")]
    {
        assert_eq!(
            belfry.request("POST", "/api/login").header(header, value).body(LOGIN).send().unwrap().status(),
            401,
            "{header}"
        );
    }
    assert!(began.elapsed() >= Duration::from_millis(700));
    assert_eq!(
        belfry
            .request("POST", "/api/login")
            .header("Host", "localhost:8899")
            .body(LOGIN)
            .send()
            .unwrap()
            .status(),
        200
    );
}

#[test]
fn the_documented_password_fails_for_another_user() {
    needs!(is_root() && succeeds("curl --version"), "root and curl");
    let belfry = Belfry::start(&[]);
    let login_as = |uid| {
        let mut curl = Command::new("curl");
        curl.uid(uid).args(["-s", "--noproxy", "*", "-d", LOGIN, &format!("{}/api/login", belfry.url)]);
        String::from_utf8(curl.output().unwrap().stdout).unwrap()
    };
    assert!(login_as(0).contains("accessToken"));
    assert!(login_as(65534).contains("Unauthorized"));
}
