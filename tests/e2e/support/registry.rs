use std::path::PathBuf;
use std::process::Command;

use belfry_test_servers::{Server, free_port};
use rustix::process::Signal;
use tempfile::TempDir;

use super::certificates::issue_for;
use super::{Scratch, is_root, run_in, succeeds};

/// Shell that fills the current folder with a small system: busybox, bash, and the users `root` and `app`.
const BASE: &str =
    "mkdir -p bin etc tmp && chmod 1777 tmp && cp /bin/busybox bin/ && cp /bin/bash-static bin/bash
    for name in $(bin/busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done
    printf 'root:x:0:0::/root:/bin/sh\\napp:x:1000:50::/home/app:/bin/sh\\n' > etc/passwd
    printf 'staff:x:50:\\nvideo:x:44:app\\n' > etc/group";

/// Debian's `docker-registry` on loopback, and an OCI layout in which umoci builds its images.
pub struct Registry {
    pub server: Server,
    pub host: String,
    folder: TempDir,
}

impl Registry {
    pub const NEEDS: &str = "root, runc, docker-registry, umoci, skopeo, busybox-static and bash-static";

    pub fn is_available() -> bool {
        is_root()
            && succeeds(
                "for tool in runc docker-registry umoci skopeo busybox bash-static; do command -v $tool || exit; done",
            )
    }

    /// With the image `base`.
    pub fn start() -> Self {
        let (folder, host) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        let mut command = Command::new("docker-registry");
        command.args(["serve", "config.yml"]).current_dir(folder.path());
        let mut registry =
            Self { server: Server::new(command, &folder.path().join("log"), Signal::KILL), host, folder };
        registry.restart_with("", "");
        registry.run("umoci init --layout images && umoci new --image images:base");
        registry.add_layer("base", "base", BASE);
        registry.push("base", "base", "");
        registry
    }

    /// Serves other hosts from now on, with a certificate of `own-ca.pem`.
    pub fn move_to(&mut self, address: &str) {
        issue_for(self, "own", address);
        self.host = format!("{address}:{}", free_port());
        self.restart_with("tls: {certificate: cert.pem, key: key.pem}", "");
    }

    /// With more lines for its `http` section, and more sections.
    pub fn restart_with(&mut self, http: &str, sections: &str) {
        self.server.stop();
        let host = self.host.clone();
        let storage =
            format!("storage: {{filesystem: {{rootdirectory: {}}}}}", self.path("storage").display());
        self.file("config.yml", &format!("version: 0.1\nlog: {{level: error}}\n{storage}\nhttp:\n  addr: {host}\n  {http}\n{sections}\n"));
        self.server.start();
        self.server.wait_until_ready(|| std::net::TcpStream::connect(&host).is_ok());
    }

    /// Makes the image `name` of the image `from` and of what the script leaves in an empty folder.
    pub fn add_layer(&self, from: &str, name: &str, script: &str) {
        self.run(&format!(
            "rm -rf layer && mkdir layer && (cd layer && {script}) && tar -C layer --sort=name -cf layer.tar .
            umoci raw add-layer --image images:{from} --tag {name} layer.tar"
        ));
    }

    /// Gives its reference. `flags` are skopeo's.
    pub fn push(&self, name: &str, to: &str, flags: &str) -> String {
        self.run(&format!(
            "skopeo copy -q --dest-tls-verify=false {flags} oci:images:{name} docker://{}",
            self.image(to)
        ));
        self.image(to)
    }

    pub fn image(&self, name: &str) -> String {
        format!("{}/{name}", self.host)
    }

    pub fn digest(&self, name: &str) -> String {
        let digest = self.run(&format!(
            "skopeo inspect --raw --tls-verify=false docker://{} | sha256sum",
            self.image(name)
        ));
        format!("sha256:{}", &digest[..64])
    }

    /// Of layers and configurations.
    pub fn downloads(&self) -> usize {
        self.server
            .log()
            .lines()
            .filter(|line| {
                line.contains("\"GET /v2/") && line.contains("/blobs/") && line.contains("belfry/")
            })
            .count()
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        run_in(self.folder.path(), script)
    }
}

impl Scratch for Registry {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}
