use std::process::Command;

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{BINARY, wait_for};

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub url: String,
    pub token: String,
}

impl Api {
    pub fn new(url: &str) -> Self {
        let client = Client::builder().no_proxy().tls_certs_only([]).timeout(None).build().unwrap();
        Self { client, url: url.to_owned(), token: String::new() }
    }

    pub fn login(&self, username: &str, password: &str) -> Option<Self> {
        let (_, body) = self.call(
            "POST",
            "/api/login",
            &json!({ "username": username, "password": password }).to_string(),
        );
        let token = serde_json::from_str::<Value>(&body).ok()?["accessToken"].as_str()?.to_owned();
        Some(Self { token, ..self.clone() })
    }

    /// Makes an API token, and gives the API as its holder.
    #[track_caller]
    pub fn with_token(&self, name: &str, rights: Value) -> Self {
        let made = self.ok("PUT", &format!("/api/v1/tokens/{name}"), rights);
        Self { token: made["token"].as_str().unwrap().to_owned(), ..self.clone() }
    }

    pub fn port(&self) -> u16 {
        self.url.rsplit_once(':').unwrap().1.parse().unwrap()
    }

    /// Leases the next shard of a pull job, and finishes it so. Gives the run without its shards.
    #[track_caller]
    pub fn serve_shard(&self, job: &str, verdict: &Value) -> Value {
        let leases = self.ok("POST", &format!("/api/v1/jobs/{job}/leases"), json!({ "wait": "20s" }));
        let finish = format!("/api/v1/leases/{}/finish?brief=true", id_of(&leases["items"][0]));
        self.ok("POST", &finish, verdict.clone())
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.client
            .request(method.parse().unwrap(), format!("{}{path}", self.url))
            .header("accessToken", &self.token)
    }

    pub fn call(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        let response = self.request(method, path).body(body.to_owned()).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    /// A client command that calls this API.
    pub fn cli(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(arguments)
            .env("BELFRY_URL", &self.url)
            .env("BELFRY_TOKEN", &self.token)
            .env("no_proxy", "*");
        command
    }

    #[track_caller]
    pub fn ok(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, text) =
            self.call(method, path, &if body.is_null() { String::new() } else { body.to_string() });
        assert!(status < 300, "{method} {path}: {status} {text}");
        if text.is_empty() { Value::Null } else { serde_json::from_str(&text).unwrap() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.ok("GET", path, Value::Null)
    }

    #[track_caller]
    pub fn post(&self, path: &str) -> Value {
        self.ok("POST", path, Value::Null)
    }

    #[track_caller]
    pub fn put_job(&self, name: &str, job: Value) -> Value {
        self.ok("PUT", &format!("/api/v1/jobs/{name}"), job)
    }

    /// Publishes a small app, with `extra` over the usual fields, and a job of the same name that runs it.
    #[track_caller]
    pub fn put_app_and_job(&self, name: &str, url: &str, extra: Value) {
        let mut app =
            json!({ "appURL": url, "bootstrapScript": "bin/start.sh", "cpuCount": 0.1, "memoryMB": 16 });
        app.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap_or_default());
        self.ok("PUT", &format!("/api/v1/apps/{name}"), app);
        self.put_job(name, json!({ "appName": name, "overlap": "allow" }));
    }

    #[track_caller]
    pub fn submit(&self, job: &str) -> String {
        self.post(&format!("/api/v1/jobs/{job}/runs"))["id"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn submit_with(&self, job: &str, submission: Value) -> Value {
        self.ok("POST", &format!("/api/v1/jobs/{job}/runs"), submission)
    }

    /// The status and the `detail` of a call that must fail.
    #[track_caller]
    pub fn refused(&self, method: &str, path: &str, body: Value) -> (u16, String) {
        let (status, text) =
            self.call(method, path, &if body.is_null() { String::new() } else { body.to_string() });
        assert!(status >= 400, "{method} {path}: {status} {text}");
        (
            status,
            serde_json::from_str::<Value>(&text)
                .map_or(text, |problem| problem["detail"].as_str().unwrap_or_default().to_owned()),
        )
    }

    #[track_caller]
    pub fn wait_for_state(&self, id: &str, state: &str) -> Value {
        wait_for(&format!("the run to be {state}"), || Some(self.run(id)).filter(|run| run["state"] == state))
    }

    pub fn run(&self, id: &str) -> Value {
        self.get(&format!("/api/v1/runs/{id}"))
    }

    #[track_caller]
    pub fn finished(&self, id: &str) -> Value {
        wait_for("the run to finish", || Some(self.run(id)).filter(|run| !run["endedAt"].is_null()))
    }

    #[track_caller]
    pub fn run_to_end(&self, job: &str) -> Value {
        self.finished(&self.submit(job))
    }

    /// Runs the job, which must succeed, and gives what its first shard printed.
    #[track_caller]
    pub fn output_of(&self, job: &str) -> String {
        let run = self.run_to_end(job);
        let log = self.log(run["id"].as_str().unwrap(), "");
        assert_eq!(run["state"], "succeeded", "{run}\n{log}");
        log
    }

    pub fn log(&self, id: &str, query: &str) -> String {
        self.call("GET", &format!("/api/v1/runs/{id}/logs?{query}"), "").1
    }

    /// Every page, earliest first.
    pub fn runs(&self, query: &str) -> Vec<Value> {
        let (mut runs, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page = self.get(&format!("/api/v1/runs?{query}&cursor={from}"));
            runs.extend(page["items"].as_array().unwrap().iter().cloned());
            cursor = page["next"].as_str().map(str::to_owned);
        }
        runs.reverse();
        runs
    }

    pub fn explain(&self, job: &str) -> Value {
        self.get(&format!("/api/v1/jobs/{job}/explain"))["reasons"][0].clone()
    }

    pub fn agent(&self) -> Value {
        self.get("/api/v1/agents")["items"][0].take()
    }

    /// Checks that the job's scheduled runs and skipped counts cover a gapless row of times, each once.
    #[track_caller]
    pub fn assert_each_time_once(&self, job: &str, period_ms: i64) -> Vec<Value> {
        let runs = self.runs(&format!("job={job}"));
        for pair in runs.windows(2) {
            let next = millis(&pair[0]["scheduledAt"]) + pair[0]["count"].as_i64().unwrap() * period_ms;
            assert_eq!(next, millis(&pair[1]["scheduledAt"]), "{pair:?}");
        }
        runs
    }
}

#[track_caller]
pub fn id_of(item: &Value) -> &str {
    item["id"].as_str().unwrap_or_else(|| panic!("{item} has no id"))
}

pub fn millis(time: &Value) -> i64 {
    belfry_common::time::parse_time(time.as_str().unwrap()).unwrap()
}

pub fn attempt_states(run: &Value, shard: usize) -> Vec<&str> {
    run["shards"][shard]["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|attempt| attempt["state"].as_str().unwrap())
        .collect()
}
