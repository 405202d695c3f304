//! `replay`: a recording through the filters and outputs of `watch`, whole or for some time.

mod coverage;
mod limits;
mod net;
mod player;
mod restore;
mod secrets;
mod selection;
mod selector;
mod time;

use std::io::IsTerminal;
use std::path::Path;
use std::pin::pin;

use anyhow::{Result, ensure};
use kube_informer_recording::Recording;

use self::player::Player;
use crate::args::{Connection, Replay, UsageError};
use crate::render::narrator::Narrator;
use crate::render::summary::Verdict;
use crate::stderr::say;
use crate::stop::{self, Worker};
use crate::timeline::object::stack_for;

pub(crate) async fn run(args: Replay, connection: Connection) -> Result<Verdict> {
    let mut signalled = pin!(stop::signalled()?);
    // A wrong call is not to wait for standard input.
    args.targets()?;
    let file = args.file.clone();
    let recording = tokio::select! {
        recording = tokio::task::spawn_blocking(move || open(&file)) => recording??,
        () = &mut signalled => return Ok(Verdict::Unknown),
    };
    let view = &args.view;
    let (time_is_up, stack, narrator) =
        (stop::after(view.run_for), stack_for(view.max_depth), Narrator::new(view));
    let (summary, is_moment) = (narrator.summary.clone(), args.at.is_some());
    let player = Player::new(args, recording, connection.namespace, narrator)?;
    let asked_to_stop = async {
        tokio::select! {
            () = signalled => Ok(()),
            () = time_is_up => Ok(()),
        }
    };
    Worker::spawn(stack, |stop| player.play(stop))?.run_until(asked_to_stop).await?;
    let summary = summary.lock();
    summary.lines(None).into_iter().filter(|_| !is_moment).for_each(say);
    Ok(summary.verdict())
}

fn open(file: &Path) -> Result<Recording> {
    if file != Path::new("-") {
        return Ok(Recording::open(file)?);
    }
    let stdin = std::io::stdin().lock();
    ensure!(!stdin.is_terminal(), UsageError("- stands for standard input, which is a terminal".into()));
    Ok(Recording::from_stream(file, stdin)?)
}
