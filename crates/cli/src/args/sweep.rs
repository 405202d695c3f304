//! The arguments of `sweep`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::values::duration;

pub(super) const EXAMPLES: &str = "\
Each {port} in an argument becomes a free port. The exit code is 0 if all passed, 1 for a finding, and 2 for a wrong call.
Of the connection's flags only -n counts: it is the namespace of the steps, in place of default.

The kinds of case: crash, lost, refused, conflict, race, read, lag, outage, down, direct, upgrade, role, restart, stale, \
delete, edit, twin, namespace.

Examples:
  kubectl deltas sweep --crds config/crd/bases --steps tests/e2e/basic \\
    -- bin/manager --health-probe-bind-address=:{port}
  kubectl deltas sweep --crds crd.yaml --steps steps --role role.yaml \\
    --kubelet -- kopf run -A operator.py";

#[derive(Args, Debug)]
pub(crate) struct Sweep {
    /// A file or folder of CustomResourceDefinitions to install; may be repeated
    #[arg(long, value_name = "PATH")]
    pub(crate) crds: Vec<PathBuf>,
    /// The folder of one KUTTL test, with files such as 00-create.yaml and 00-assert.yaml
    #[arg(long, value_name = "DIR")]
    pub(crate) steps: PathBuf,
    /// A file or folder of objects to create before the program starts; may be repeated
    #[arg(long, value_name = "PATH")]
    pub(crate) setup: Vec<PathBuf>,
    /// Allow the program only what the Roles and ClusterRoles in this file or folder do; may be repeated
    #[arg(long, value_name = "PATH")]
    pub(crate) role: Vec<PathBuf>,
    /// Mark each workload ready, as a kubelet would
    #[arg(long)]
    pub(crate) kubelet: bool,
    /// Run a real kube-apiserver and etcd from KUBEBUILDER_ASSETS or PATH, in place of the embedded server
    #[arg(long)]
    pub(crate) real: bool,
    /// Also start from what this older program leaves; it gets the same arguments
    #[arg(long, value_name = "PROGRAM", help_heading = "Cases")]
    pub(crate) upgrade_from: Option<OsString>,
    /// Run only this case, such as crash-3, or this kind, such as crash
    #[arg(long, value_name = "CASE", help_heading = "Cases")]
    pub(crate) only: Option<String>,
    /// Leave out these cases, kinds or checks
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Cases")]
    pub(crate) skip: Vec<String>,
    /// Do not compare this field, such as Secret:/data/password; may be repeated
    #[arg(long, value_name = "KIND:POINTER", value_parser = field, help_heading = "Cases")]
    pub(crate) ignore: Vec<(String, String)>,
    /// Fail on what is else only noted: surplus, drift or leftover
    #[arg(long, value_name = "NOTE", value_delimiter = ',', help_heading = "Cases")]
    pub(crate) fail_on: Vec<String>,
    /// The program is at rest once it has changed nothing for this long
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration, help_heading = "Cases")]
    pub(crate) quiet_for: Duration,
    /// Wait for a retry after this long before reporting a failure [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = "Cases")]
    pub(crate) longest_retry: Option<Duration>,
    /// How many cases run at once [default: four for each core, or one for each with --real]
    #[arg(short, long, value_name = "COUNT", help_heading = "Cases")]
    pub(crate) jobs: Option<usize>,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE", help_heading = "Results")]
    pub(crate) junit: Option<PathBuf>,
    /// Save the recordings and logs of failing runs here [default: a new temporary folder]
    #[arg(long, value_name = "DIR", help_heading = "Results")]
    pub(crate) save_to: Option<PathBuf>,
    /// The operator, which must read KUBECONFIG, and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    pub(crate) program: Vec<OsString>,
}

fn field(text: &str) -> Result<(String, String), String> {
    match text.split_once(':').unwrap_or((text, "")) {
        (kind, pointer) if kind.chars().all(char::is_alphanumeric) && !kind.is_empty() => {
            Ok((kind.into(), pointer.into()))
        }
        _ => Err("expected a kind and a JSON pointer, such as Secret:/data/password".into()),
    }
}
