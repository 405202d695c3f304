//! `sweep`: the testkit's sweep, of a program and the steps of a KUTTL test.

use anyhow::Result;
use kube_informer_testkit::Sweep;

use crate::args::{self, Connection, UsageError};
use crate::text::escape;
use crate::{stderr, stdout, stop};

/// Ends the command with this code. All that there was to say is said.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
pub(crate) struct Exit(pub(crate) i32);

pub(crate) async fn run(args: args::Sweep, connection: Connection) -> Result<()> {
    if connection.kubeconfig.is_some() || connection.context.is_some() || connection.server.is_some() {
        let why =
            "a sweep starts servers of its own, and takes no --kubeconfig, --context or --server; see --real";
        return Err(UsageError(why.into()).into());
    }
    // Its cases come minutes later.
    if let Some(older) = &args.upgrade_from {
        which::which(older)
            .map_err(|error| UsageError(format!("cannot run {}: {error}", older.display())))?;
    }
    let signalled = stop::signalled()?;
    let outcome = tokio::select! {
        // To drop the sweep ends its processes.
        () = signalled => return Err(Exit(130).into()),
        outcome = sweep(args, connection.namespace).run() => outcome,
    };
    let print = |text: String| {
        stdout::print(&String::from_iter(text.lines().map(|line| format!("{}\n", escape(line)))))
    };
    match outcome {
        Ok(report) => print(format!(
            "The rights that the program asked for in these runs. Other steps may need more:\n{}\n{report}",
            report.least_role()
        )),
        Err(finding) if finding.is_finding() => {
            // A reader that has gone must not turn a finding into a success.
            _ = print(finding.to_string());
            Err(Exit(1).into())
        }
        Err(mistake) => {
            format!("error: {mistake}").lines().for_each(stderr::say);
            Err(Exit(2).into())
        }
    }
}

fn sweep(args: args::Sweep, namespace: Option<String>) -> Sweep<'static> {
    let mut sweep = Sweep::program(&args.program).for_the_command().quiet_for(args.quiet_for);
    sweep = args.crds.iter().fold(sweep, Sweep::crds_from);
    sweep = args.setup.iter().fold(sweep, Sweep::setup_from).steps_from(&args.steps);
    sweep = args.role.iter().fold(sweep, Sweep::role_from);
    sweep = args.skip.iter().fold(sweep, Sweep::skip);
    sweep = args.fail_on.iter().fold(sweep, Sweep::fail_on);
    sweep = args.ignore.iter().fold(sweep, |sweep, (kind, pointer)| sweep.ignore(kind, pointer));
    sweep = namespace.into_iter().fold(sweep, Sweep::namespace);
    sweep = args.only.into_iter().fold(sweep, Sweep::only);
    sweep = args.longest_retry.into_iter().fold(sweep, Sweep::longest_retry);
    sweep = args.jobs.into_iter().fold(sweep, Sweep::jobs);
    sweep = args.junit.into_iter().fold(sweep, Sweep::junit);
    sweep = args.save_to.into_iter().fold(sweep, Sweep::save_to);
    if let Some(older) = args.upgrade_from {
        sweep = sweep.upgrade_from_program([older].into_iter().chain(args.program.into_iter().skip(1)));
    }
    if args.kubelet {
        sweep = sweep.kubelet();
    }
    if args.real {
        sweep = sweep.server(|server| server.real(true));
    }
    sweep
}
