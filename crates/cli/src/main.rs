//! `kubectl deltas`: see what changed in a cluster, who changed it, and what you missed.

mod args;
mod cluster;
mod completion;
mod field_path;
mod json;
mod lab;
mod render;
mod replay;
mod run_scope;
mod serve;
mod state;
mod stderr;
mod stdout;
mod stop;
mod sweep;
mod text;
mod timeline;
mod types;
mod watch;

use anyhow::Result;
use args::{Cli, Command, UsageError};
use clap::Parser;
use render::summary::Verdict;
use stdout::PipeClosed;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    if let Some(answer) = completion::answer_kubectl(std::env::args_os().skip(1)) {
        return drop(stdout::print(&answer));
    }
    let cli = Cli::parse_from(args::normalize(std::env::args_os()));
    stderr::log_at(cli.verbosity);
    let code = match run(cli) {
        Ok(None | Some(Verdict::Unchanged)) => 0,
        Ok(Some(Verdict::Changed)) => 3,
        Ok(Some(Verdict::Unknown)) => 4,
        Err(error) if error.is::<PipeClosed>() => 0,
        Err(ref error) if let Some(sweep::Exit(code)) = error.downcast_ref() => *code,
        Err(error) => {
            stderr::quote(format!("error: {}", cluster::describe(error.as_ref())));
            if error.is::<UsageError>() { 2 } else { 1 }
        }
    };
    stderr::flush();
    // Returning would wait for the lock on standard output, which a blocked writer holds.
    std::process::exit(code);
}

/// Gives what `--exit-code` has to report.
fn run(Cli { command, connection, .. }: Cli) -> Result<Option<Verdict>> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Lab { experiment } => lab::run(experiment, connection).await.map(|()| None),
            Command::Watch(args) => Ok(args.view.exit_code.then_some(watch::run(args, connection).await?)),
            Command::Replay(args) => Ok(args.view.exit_code.then_some(replay::run(args, connection).await?)),
            Command::Serve(args) => serve::run(args).await.map(|()| None),
            Command::Sweep(args) => sweep::run(args, connection).await.map(|()| None),
            Command::Completions { shell } => stdout::print(&completion::script(shell)).map(|()| None),
        }
    });
    // A name lookup or a credential plugin that hangs must not hold up the exit.
    runtime.shutdown_background();
    std::mem::forget(kube_informer_connect::finish_saving());
    outcome
}
