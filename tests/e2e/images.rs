//! Pulling images from a real registry, and running them as Docker would.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

macro_rules! registry {
    () => {{
        needs!(Registry::is_available(), Registry::NEEDS);
        Registry::start()
    }};
}

#[track_caller]
fn output(api: &Api, job: Value) -> String {
    api.put_job("job", job);
    api.output_of("job")
}

#[track_caller]
fn assert_pull_fails(api: &Api, job: Value, message: &str) {
    api.put_job("job", job);
    let reason = api.run_to_end("job")["reason"].take();
    assert!(
        reason["code"] == "fetchFailed" && reason["message"].as_str().unwrap().contains(message),
        "{reason}"
    );
}

#[test]
fn an_images_entry_point_variables_user_and_folder_apply() {
    let (registry, belfry) = (registry!(), Belfry::start(&[]));
    registry.add_layer("base", "app", r#"mkdir srv && chown 1000 srv && printf '#!/bin/sh\necho "$1 $A $B $HOME $PWD $(id)"; touch own\n' > srv/entry && chmod +x srv/entry"#);
    registry.run("umoci config --image images:app --config.entrypoint ./entry --config.cmd word --config.env A=image --config.env B=image --config.user app --config.workingdir /srv");
    let image = registry.push("app", "team/app:1", "");
    let printed = output(&belfry, json!({ "image": image, "env": { "B": "job" } }));
    assert_eq!(printed, "word image job /home/app /srv uid=1000(app) gid=50(staff) groups=44(video)\n");
    assert_eq!(
        output(&belfry, json!({ "image": image, "command": "ls; id -u", "user": "root" })),
        "entry\n0\n"
    );
    assert_eq!(belfry.runs("job=job")[0]["imageDigest"], registry.digest("team/app:1"));

    belfry.file("my-app/start.sh", "touch own; echo $PWD $(id -u)");
    success(belfry.cli(&["deploy", belfry.path("my-app").to_str().unwrap()]));
    assert_eq!(output(&belfry, json!({ "image": image, "appName": "my-app" })), "/belfry/app 1000\n");

    belfry.put_job("job", json!({ "image": registry.image("base") }));
    assert!(belfry.run_to_end("job")["reason"]["message"].as_str().unwrap().contains("no entry point"));
    belfry.put_job("job", json!({ "image": image, "memoryMB": 2 }));
    assert!(belfry.run_to_end("job")["reason"]["message"].as_str().unwrap().contains("raise memoryMB"));
}

#[test]
fn layers_are_shared_pulled_once_and_hide_what_they_delete() {
    let (registry, belfry) = (registry!(), Belfry::start(&[]));
    registry.add_layer("base", "lower", "mkdir -p d/emptied d/gone && touch d/emptied/old d/gone/old d/deleted && echo kept > d/kept && ln d/kept d/link");
    registry.add_layer(
        "lower",
        "upper",
        "mkdir -p d/emptied && touch d/.wh.deleted d/.wh.gone d/emptied/.wh..wh..opq d/emptied/new",
    );
    registry.run("echo inserted > inserted && umoci insert --image images:upper inserted /d/inserted");
    let command = "find /d -type f | sort | xargs; cat /d/link /d/inserted";
    let meant = "/d/emptied/new /d/inserted /d/kept /d/link\nkept\ninserted\n";

    belfry.put_job("wide", json!({ "image": registry.push("lower", "app:lower", ""), "command": "true", "shardingTotalCount": 20, "memoryMB": 64 }));
    belfry.output_of("wide");
    assert_eq!(registry.downloads(), 3, "two layers and the configuration");
    assert_eq!(
        output(&belfry, json!({ "image": registry.push("upper", "app:upper", ""), "command": command })),
        meant
    );
    assert_eq!(registry.downloads(), 6);

    for (name, flags) in [("docker", "--format v2s2"), ("zstd", "--dest-compress-format zstd")] {
        registry.add_layer("upper", name, &format!("touch {name}"));
        assert_eq!(
            output(&belfry, json!({ "image": registry.push(name, name, flags), "command": command })),
            meant
        );
    }
    assert!(
        registry
            .run(&format!("skopeo inspect --raw --tls-verify=false docker://{}", registry.image("zstd")))
            .contains("tar+zstd")
    );

    // An agent that starts again still has them, and needs no registry for a digest.
    let (downloads, agent) = (registry.downloads(), belfry.agent_pid().unwrap());
    let records = || {
        belfry
            .path("data/agent/belfry-work/images")
            .read_dir()
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().file_name().len() == 64)
            .count()
    };
    wait_until("the images to be on disk", || records() == 4);
    signal(agent, Signal::TERM);
    wait_until("another agent", || {
        !is_alive(agent) && belfry.agent()["state"] == "ready" && belfry.agent()["connected"] == true
    });
    let image = format!("{}@{}", registry.image("app"), registry.digest("app:upper"));
    assert_eq!(
        (output(&belfry, json!({ "image": image, "command": command })).as_str(), registry.downloads()),
        (meant, downloads)
    );
}

#[test]
fn an_index_gives_the_agents_platform_and_a_failed_pull_says_why() {
    let (mut registry, belfry) = (registry!(), Belfry::start(&[]));
    registry.add_layer("base", "foreign", "touch foreign");
    registry.run("umoci config --image images:foreign --architecture s390x");
    let (foreign, store) = (
        registry.push("foreign", "foreign", ""),
        "buildah --root store --runroot run --storage-driver vfs manifest",
    );
    for (list, images) in [("both", "foreign base"), ("other", "foreign")] {
        registry.run(&format!(
            "{store} create {list}; for image in {images}; do {store} add {list} oci:images:$image; done
            {store} push -q --all --tls-verify=false {list} docker://{}",
            registry.image(list)
        ));
    }
    assert_eq!(
        output(&belfry, json!({ "image": registry.image("both"), "command": "test ! -e /foreign" })),
        ""
    );
    assert_eq!(belfry.runs("job=job")[0]["imageDigest"], registry.digest("both"));

    registry.add_layer("base", "damaged", "head -c 9999 /dev/urandom > noise");
    let damaged = registry.push("damaged", "damaged", "");
    registry.run(&format!(
        "layer=$(skopeo inspect --tls-verify=false docker://{damaged} | jq -r '.Layers[1][7:]')
        printf XXXX | dd of=$(echo storage/docker/registry/v2/blobs/sha256/*/$layer/data) bs=1 seek=500 conv=notrunc"
    ));
    for (image, message) in [
        (foreign, "it is for linux/s390x"),
        (registry.image("other"), "it is for linux/s390x"),
        (registry.image("base:missing"), "not found"),
        (format!("{}@sha256:{}", registry.image("base"), "0".repeat(64)), "not found"),
        (damaged, "does not match its digest"),
    ] {
        assert_pull_fails(&belfry, json!({ "image": image, "command": "true" }), message);
    }

    registry.server.stop();
    assert_pull_fails(
        &belfry,
        json!({ "image": registry.image("base:never"), "command": "true" }),
        "cannot reach",
    );
    assert!(
        output(&belfry, json!({ "image": registry.image("both"), "command": "true" }))
            .contains("using the agent's last copy")
    );
}

#[test]
fn logins_and_authorities_are_checked_even_for_an_image_that_the_agent_has() {
    let mut registry = registry!();
    let pinned = format!("{}@{}", registry.image("base"), registry.digest("base"));
    issue(&registry, "own");
    registry.run("htpasswd -Bbc users ci 'pass:word'");
    let tls = "tls: {certificate: cert.pem, key: key.pem}";
    registry.restart_with(tls, "auth: {htpasswd: {realm: test, path: users}}");
    let job = |image: &str, secret: Option<&str>| json!({ "image": image, "command": "true", "imagePullSecret": secret });
    assert_pull_fails(&Belfry::start(&[]), job(&pinned, None), "is not trusted");

    let mut belfry = Belfry::stopped(&[]);
    belfry.variables.push(("SSL_CERT_FILE".into(), registry.path("own-ca.pem").display().to_string()));
    belfry.restart();
    assert!(
        belfry
            .refused("PUT", "/api/v1/jobs/job", job(&pinned, Some("right")))
            .1
            .contains("no secret 'right'")
    );
    let config =
        json!({ "auths": { &registry.host: { "username": "ci", "password": "pass:word" } } }).to_string();
    for (name, value) in [("right", "ci:pass:word\n"), ("config", &config), ("wrong", "ci:guess")] {
        belfry.ok("PUT", &format!("/api/v1/secrets/{name}"), json!({ "value": value }));
    }
    for image in [&registry.image("base"), &pinned] {
        output(&belfry, job(image, Some("right")));
        output(&belfry, job(image, Some("config")));
        assert_pull_fails(&belfry, job(image, None), "wants a login");
        assert_pull_fails(&belfry, job(image, Some("wrong")), "refused the login");
    }
    // Each login has downloaded the configuration and the layer for itself.
    assert_eq!(registry.downloads(), 4);
    assert_eq!(belfry.refused("DELETE", "/api/v1/secrets/wrong", Value::Null).0, 409);

    // A registry that sends its clients to a token service, as Docker Hub does.
    let token = registry.run(
        r#"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tokens -keyout tokens.key -out tokens.pem 2> /dev/null
        encode() { basenc -w 0 --base64url | tr -d =; }
        header=$(printf '{"alg":"RS256","x5c":["%s"]}' "$(openssl x509 -in tokens.pem -outform der | base64 -w 0)" | encode)
        claims=$(printf '{"iss":"test","aud":"test","exp":9999999999,"access":[{"type":"repository","name":"base","actions":["pull"]}]}' | encode)
        printf '{"token":"%s"}' "$header.$claims.$(printf %s "$header.$claims" | openssl dgst -sha256 -sign tokens.key | encode)""#,
    );
    let tokens = FileServer::start(Serve::Whole(token.into()));
    registry.restart_with(
        tls,
        &format!(
            "auth: {{token: {{realm: '{}', service: test, issuer: test, rootcertbundle: tokens.pem}}}}",
            tokens.url("token")
        ),
    );
    output(&belfry, job(&registry.image("base"), None));
    assert!(tokens.requests() > 0);
}

#[test]
fn all_shards_of_a_run_use_one_digest_even_if_the_tag_moves_and_the_leader_changes() {
    let (registry, mut belfry) = (registry!(), Belfry::stopped(&[]));
    belfry.settings.push(format!("agent_allow_mounts={}", belfry.folder.path().display()));
    belfry.restart();
    for version in ["one", "two"] {
        registry.add_layer("base", version, &format!("echo {version} > version"));
    }
    let (image, first) = (registry.push("one", "app", ""), registry.digest("app"));
    let command = format!("{}; {}", belfry.mark("$(cat /version)"), belfry.gate());
    let job = json!({ "image": image, "command": command, "shardingTotalCount": 4, "maxConcurrentShards": 2, "mounts": [belfry.folder.path()] });
    belfry.put_job("job", job);
    let id = belfry.submit("job");
    belfry.wait_for_marks(2);
    registry.push("two", "app", "");
    belfry.crash_and_restart();
    belfry.open_gate();
    assert_eq!(
        (&belfry.finished(&id)["imageDigest"], belfry.marks()),
        (&json!(first), vec!["one".to_owned(); 4])
    );
    assert_eq!(
        (&belfry.run_to_end("job")["imageDigest"], belfry.marks()[4..].concat()),
        (&json!(registry.digest("app")), "two".repeat(4))
    );
    assert!(success(belfry.cli(&["runs", "job", "--json"])).contains(&first));
}

#[test]
fn the_cache_is_bounded_and_keeps_what_is_in_use() {
    let (registry, belfry) = (registry!(), Belfry::start(&["agent_image_cache_mb=30"]));
    let image = |name: &str, megabytes: u32| {
        registry.add_layer("base", name, &format!("head -c {megabytes}M /dev/zero > {name}"));
        registry.push(name, name, "")
    };
    let kept = || {
        run_in(
            &belfry.path("data/agent/belfry-work/images"),
            "ls -d */files/file-* 2> /dev/null | sed 's,.*/,,' | sort | xargs",
        )
    };
    belfry.put_job(
        "service",
        json!({ "image": image("file-a", 10), "command": "sleep 600", "jobExecutionType": "DAEMON" }),
    );
    wait_until("the service to have its image", || kept() == "file-a\n");
    for name in ["file-b", "file-c", "file-d"] {
        output(&belfry, json!({ "image": image(name, 10), "command": "true" }));
        // An image counts as in use until then, so a newer one could go in its place.
        let folder = belfry.path("data/agent/belfry-work/images").display().to_string();
        wait_until("it to be synced", || {
            succeeds(&format!("test -e $(dirname {folder}/*/files/{name})/../layer.json"))
        });
    }
    wait_until("the others to make way", || kept() == "file-a file-d\n");
    assert_pull_fails(&belfry, json!({ "image": image("file-e", 40), "command": "true" }), "limit of 30 MiB");
    assert_eq!(kept(), "file-a file-d\n");
}

#[test]
fn an_agent_without_a_runtime_gets_no_such_work() {
    let mut belfry = Belfry::stopped(&[]);
    belfry.variables.push(("PATH".into(), "/nonexistent".into()));
    belfry.restart();
    assert_eq!(
        belfry.put_job("job", json!({ "image": "127.0.0.1:9/app" }))["warnings"][0]["code"],
        "capability"
    );
    belfry.submit("job");
    let reason = belfry.explain("job");
    assert!(
        reason["code"] == "capability" && reason["message"].as_str().unwrap().contains("install runc"),
        "{reason}"
    );
    for (job, field) in [
        (json!({ "image": "Debian" }), "image"),
        (json!({ "command": "true", "imagePullSecret": "own" }), "imagePullSecret"),
        (json!({ "command": "true", "mounts": ["data:/data"] }), "mounts"),
        (json!({ "command": "true", "network": "bridge" }), "network"),
        (json!({ "pull": true, "sandbox": true }), "sandbox"),
    ] {
        let (status, detail) = belfry.refused("PUT", "/api/v1/jobs/bad", job);
        assert!(status == 400 && detail.starts_with(field), "{detail}");
    }
}

/// Belfry runs its own image, whose base is a real Debian.
#[test]
fn the_dockerfiles_image_runs_the_quick_start() {
    let (registry, debian) = (registry!(), std::env::var("BELFRY_TEST_DEBIAN"));
    needs!(
        debian.is_ok() && succeeds("command -v buildah"),
        "buildah, and a Debian root in BELFRY_TEST_DEBIAN"
    );
    let (project, image) = (env!("CARGO_MANIFEST_DIR"), registry.image("belfry"));
    let buildah = "buildah --root $PWD/store --runroot $PWD/run --storage-driver vfs";
    registry.run(&format!(
        "mkdir -p built/source/target/dist empty && strip -o built/source/target/dist/belfry {BINARY}
        debian=$({buildah} from scratch) && {buildah} add -q $debian {} / && {buildah} commit -q --rm $debian localhost/debian
        sed '/ AS build$/,/^$/d' {project}/deploy/Dockerfile > Dockerfile
        {buildah} build -q --isolation chroot --pull-never --from localhost/debian --build-context build=$PWD/built -f Dockerfile -t belfry empty
        {buildah} push -q --tls-verify=false --compression-format zstd --compression-level 1 belfry docker://{image}",
        debian.unwrap()
    ));

    let (outer, port) = (Belfry::start(&[]), belfry_test_servers::free_port());
    let env = json!({ "BELFRY_AUTH_PASSWORD": PASSWORD, "BELFRY_HTTP_PORT": port.to_string() });
    outer.put_job("belfry", json!({ "image": image, "env": env, "memoryMB": 1024 }));
    let (id, anonymous) = (outer.submit("belfry"), Api::new(&format!("http://127.0.0.1:{port}")));
    wait_until("the scheduler in the container", || {
        assert!(outer.run(&id)["endedAt"].is_null(), "{}\n{}", outer.run(&id), outer.log(&id, ""));
        anonymous.request("GET", "/healthz").send().is_ok_and(|answer| answer.status() == 200)
    });
    let inner = anonymous.login("root", PASSWORD).unwrap();
    success(inner.cli(&["deploy", &format!("{project}/examples/my-job")]));
    let jobs = outer
        .file("jobs.yaml", "jobs: [{jobName: hello, appName: my-job, every: 1m, shardingTotalCount: 3}]");
    success(inner.cli(&["apply", "-f", &jobs]));
    assert!(success(inner.cli(&["run", "hello", "--wait"])).contains("[2] "));
    assert!(
        output(&inner, json!({ "command": "id -un; cat /etc/os-release" }))
            .starts_with("belfry\nPRETTY_NAME=\"Debian")
    );
}
