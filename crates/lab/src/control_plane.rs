//! etcd, the API server, the controller manager and the scheduler, and who may talk to them.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::addresses::{self, CONTROL_PLANE};
use crate::api::Verb;
use crate::{Lab, etcd};

const API_SERVER: &str = "kube-apiserver";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
pub(crate) const SCHEDULER: &str = "kube-scheduler";

impl Lab {
    /// The administrator's kubeconfig. It works from any host of the lab, and not from outside.
    pub fn kubeconfig(&self) -> String {
        self.path("kubeconfig")
    }

    /// Makes a user who has only these ClusterRole `rules`, and returns the path of their kubeconfig.
    ///
    /// The user is the service account `default/<user>`.
    pub fn kubeconfig_for(&self, user: &str, rules: &Value) -> Result<String> {
        const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
        const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";
        let metadata = json!({"name": user});
        self.create(ACCOUNTS, &json!({"metadata": metadata}))?;

        // A rule that means nothing else, to see when the authorizer has read the role.
        let mut rules = rules.as_array().context("the rules must be a list")?.clone();
        rules.push(json!({"nonResourceURLs": ["/lab"], "verbs": ["get"]}));
        self.create(&format!("{RBAC}/clusterroles"), &json!({"metadata": metadata, "rules": rules}))?;
        let binding = json!({
            "metadata": metadata,
            "roleRef": {"kind": "ClusterRole", "name": user},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": user}],
        });
        self.create(&format!("{RBAC}/clusterrolebindings"), &binding)?;
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:default:{user}"),
            "nonResourceAttributes": {"path": "/lab", "verb": "get"},
        }});
        self.wait_until("the role is in force", || {
            Ok(self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)?["status"]["allowed"] == true)
        })?;

        let request = json!({"spec": {"expirationSeconds": 86400}});
        let reply = self.create(&format!("{ACCOUNTS}/{user}/token"), &request)?;
        let token = reply["status"]["token"].as_str().context("the API server gave no token")?;
        self.write_kubeconfig(&format!("kubeconfig-{user}"), user, token)
    }

    /// Kills the API server. etcd keeps the cluster.
    pub fn stop_api_server(&self) {
        self.daemons.kill(|_, name| name == API_SERVER);
    }

    /// Starts the API server again, and waits until it is ready.
    pub fn start_api_server(&self) -> Result<()> {
        self.launch_api_server()?;
        self.wait_for_api_server()
    }

    pub fn restart_api_server(&self) -> Result<()> {
        self.stop_api_server();
        self.start_api_server()
    }

    /// Kills the API server, the controller manager and the scheduler.
    pub fn stop_control_plane(&self) {
        self.daemons.kill(|_, name| [API_SERVER, CONTROLLER_MANAGER, SCHEDULER].contains(&name));
    }

    pub fn start_control_plane(&self) -> Result<()> {
        self.start_api_server()?;
        self.start_controllers()
    }

    /// Stops the controller manager, so that endpoints and replacements fall behind the pods.
    pub fn freeze_controller_manager(&self) -> Result<()> {
        self.daemons.signal("cp", CONTROLLER_MANAGER, Signal::SIGSTOP)
    }

    pub fn thaw_controller_manager(&self) -> Result<()> {
        self.daemons.signal("cp", CONTROLLER_MANAGER, Signal::SIGCONT)
    }

    fn write_secret(&self, file: &str, text: &str) -> Result<String> {
        let path = self.path(file);
        File::create(&path)?.set_permissions(Permissions::from_mode(0o600))?;
        fs::write(&path, text)?;
        Ok(path)
    }

    fn write_kubeconfig(&self, file: &str, user: &str, token: &str) -> Result<String> {
        let server = format!("https://{}:6443", addresses::lan(CONTROL_PLANE).v4);
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority": self.path("ca.crt")}}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
        });
        self.write_secret(file, &format!("{kubeconfig:#}\n"))
    }

    fn make_credentials(&self) -> Result<()> {
        // Elliptic curves, as RSA keys are slow to make and to shake hands with.
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30";
        let (outer, inner) = (addresses::lan(CONTROL_PLANE).v4, addresses::cluster_ip(1).v4);
        for arguments in [
            "ecparam -name prime256v1 -genkey -noout -out accounts.key".to_owned(),
            format!("{request} -subj /CN=lab-ca -keyout ca.key -out ca.crt"),
            format!(
                "{request} -subj /CN=kube-apiserver -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key \
                 -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{outer},IP:{inner}"
            ),
        ] {
            self.run(self.command("cp", "openssl").args(arguments.split(' ')))?.success()?;
        }
        let mut random = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut random)?;
        let token = format!("{:032x}", u128::from_ne_bytes(random));
        self.write_secret("tokens.csv", &format!("{token},admin,admin,system:masters\n"))?;
        self.write_kubeconfig("kubeconfig", "admin", &token).map(drop)
    }

    /// Starts a program on `cp`. Paths in `flags` are relative to the state directory.
    fn start_component(&self, program: &str, flags: &str, more: &[String]) -> Result<()> {
        let mut command = self.command("cp", program);
        // The lab's Go programs collect seldom, which the largest fleet has no room for.
        command.env("GOMEMLIMIT", "10GiB");
        self.daemons.start("cp", program, command.args(flags.split_whitespace()).args(more))
    }

    pub(crate) fn start_storage(&self) -> Result<()> {
        let mut etcd = self.command("cp", "etcd");
        etcd.args(["--data-dir=etcd", "--heartbeat-interval=20", "--election-timeout=100"]);
        etcd.arg(format!("--quota-backend-bytes={}", 8_u64 << 30)).env("GOMEMLIMIT", "3GiB");
        // A variable, because an etcd too old for the flag ignores it.
        self.daemons.start("cp", "etcd", etcd.env("ETCD_UNSAFE_NO_FSYNC", "true"))?;
        self.make_credentials()?;
        // An API server that finds no etcd waits a second before it looks again.
        self.wait_until("etcd answers", || etcd::version(self).map(|_| true))
    }

    pub(crate) fn launch_api_server(&self) -> Result<()> {
        // Without TaintNodesByCondition, a node that registers as Ready takes pods at once.
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:2379 --advertise-address={} --service-cluster-ip-range={}
             --tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv
             --authorization-mode=RBAC --service-account-issuer=https://lab.test
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
             --allow-privileged --enable-aggregator-routing --kubelet-preferred-address-types=InternalIP
             --disable-admission-plugins=TaintNodesByCondition --profiling=false",
            addresses::lan(CONTROL_PLANE).v4,
            addresses::cluster_ip(0).with_prefix().join(","),
        );
        self.start_component(API_SERVER, &flags, &self.options.api_server_flags)
    }

    pub(crate) fn wait_for_api_server(&self) -> Result<()> {
        self.wait_until("the API server is ready", || Ok(self.request(Verb::Get, "/readyz", &Value::Null)? == "ok"))
    }

    pub(crate) fn start_controllers(&self) -> Result<()> {
        let common = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --profiling=false
                      --kube-api-qps=500 --kube-api-burst=1000";
        let manager = format!(
            "{common} --service-account-private-key-file=accounts.key --root-ca-file=ca.crt
             --flex-volume-plugin-dir=flex --node-monitor-period=1s --node-monitor-grace-period={}ms",
            self.options.node_monitor_grace.as_millis(),
        );
        self.start_component(CONTROLLER_MANAGER, &manager, &[])?;
        self.start_component(SCHEDULER, common, &[])
    }

    /// A namespace takes no pods before it has this account.
    pub(crate) fn wait_for_service_account(&self, namespace: &str) -> Result<()> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/default");
        self.wait_until(&format!("namespace {namespace} has its service account"), || self.exists(&path))
    }
}
