//! Real registries, each on loopback and free ports, and killed when dropped.

use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::json;
use tempfile::TempDir;

use support::Port;
use support::eventually;

pub const SECRET: &str = "b6e1c1a2-5d0e-4c57-9a53-0c3f4e7d8a91";

pub struct Program {
    url: String,
    command: Command,
    child: Option<Child>,
    /// The first is the API's. Holding them keeps other tests off them, also over a restart.
    ports: [Port; 4],
    dir: TempDir,
}

impl Program {
    pub fn consul() -> Self {
        let mut consul = Self::new("consul");
        consul.url = format!("consul://{}", consul.ports[0].addr);
        consul.configure_consul("http");
        consul.command.arg("-dev");
        consul.start();
        consul
    }

    /// A client agent, in the cluster of this Consul server.
    pub fn another_consul_agent(&self) -> Self {
        let mut agent = Self::new("consul");
        agent.url = format!("consul://{}", agent.ports[0].addr);
        agent.configure_consul("http");
        let server = self.ports[2].addr.to_string();
        agent.command.args(["-node", "second-agent", "-data-dir", "data", "-join", &server]);
        agent.start();
        agent
    }

    /// With https alone, and refusing whoever lacks the token.
    pub fn secure_consul() -> Self {
        let mut consul = Self::new("consul");
        for args in [&["ca", "create"][..], &["cert", "create", "-server"]] {
            let mut tls = Command::new("consul");
            assert!(
                tls.arg("tls")
                    .args(args)
                    .current_dir(&consul.dir)
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        }
        let ca = consul.ca();
        consul.url =
            format!("consul+https://{SECRET}@{}?ca={}", consul.ports[0].addr, ca.display());
        consul.configure_consul("https");
        let security = format!(
            r#"cert_file = "dc1-server-consul-0.pem"
               key_file = "dc1-server-consul-0-key.pem"
               acl {{
                 enabled = true
                 default_policy = "deny"
                 tokens {{ master = "{SECRET}", agent = "{SECRET}" }}
               }}"#
        );
        consul.command.args(["-dev", "-hcl", &security]);
        consul.start();
        consul
    }

    /// r-nacos, a server that speaks Nacos's v1, with its login on.
    pub fn rnacos() -> Self {
        let mut rnacos = Self::new("rnacos");
        let [http, grpc, console, _] = rnacos.ports.each_ref().map(|port| port.addr);
        rnacos.url = format!("nacos://admin:{SECRET}@{http}");
        (rnacos.command)
            .envs([("RNACOS_SDK_HOST", "127.0.0.1"), ("RNACOS_CONSOLE_HOST", "127.0.0.1")])
            .env("RNACOS_DATA_DIR", rnacos.dir.path())
            .env("RNACOS_HTTP_PORT", http.port().to_string())
            .env("RNACOS_GRPC_PORT", grpc.port().to_string())
            .env("RNACOS_HTTP_CONSOLE_PORT", console.port().to_string())
            .env("RNACOS_ENABLE_OPEN_API_AUTH", "true")
            .env("RNACOS_INIT_ADMIN_PASSWORD", SECRET);
        rnacos.start();
        rnacos
    }

    fn new(program: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let mut command = Command::new(program);
        command.current_dir(&dir).stdout(Stdio::null()).env("RUST_LOG", "error");
        let ports = [(); 4].map(|()| Port::reserve());
        Self { url: String::new(), command, child: None, ports, dir }
    }

    fn configure_consul(&mut self, api: &str) {
        let [api_port, server, serf, _] = self.ports.each_ref().map(|port| port.addr.port());
        let mut ports = json!({
            "server": server, "serf_lan": serf,
            "http": -1, "dns": -1, "grpc": -1, "serf_wan": -1,
        });
        ports[api] = json!(api_port);
        let config = json!({ "disable_update_check": true, "ports": ports });
        std::fs::write(self.dir.path().join("agent.json"), config.to_string()).unwrap();
        self.command.args(["agent", "-bind", "127.0.0.1", "-config-file", "agent.json"]);
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    fn ca(&self) -> PathBuf {
        self.dir.path().join("consul-agent-ca.pem")
    }

    /// Returns once the registry takes registrations.
    pub fn start(&mut self) {
        let child = self.child.insert(self.command.spawn().expect("the program is on PATH"));
        eventually("the registry listens", || {
            assert_eq!(child.try_wait().unwrap(), None, "the registry has exited");
            TcpStream::connect(self.ports[0].addr).is_ok()
        });
        let registry = lameduck::fleet::registry(&self.url).unwrap();
        let canary = lameduck::fleet::Instance::new("canary", self.ports[3].addr);
        eventually("the registry works", || {
            registry
                .register(&canary)
                .and(registry.list("canary"))
                .is_ok_and(|list| list.contains(&canary.addr()))
        });
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.kill();
    }
}
