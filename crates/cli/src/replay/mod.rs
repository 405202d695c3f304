//! `replay`: a recording through the filters and outputs of `watch`, whole or for some time.

mod coverage;
mod limits;
mod net;
mod player;
mod secrets;
mod selection;
mod selector;
mod time;

use anyhow::Result;

use self::player::Player;
use crate::{
    args::{Connection, Replay},
    render::{narrator::Narrator, summary::Verdict},
    stderr::say,
    stop::{self, Worker},
    timeline::object::stack_for,
};

pub(crate) async fn run(args: Replay, connection: Connection) -> Result<Verdict> {
    let signalled = stop::signalled()?;
    let view = &args.view;
    let (time_is_up, stack, narrator) =
        (stop::after(view.run_for), stack_for(view.max_depth), Narrator::new(view));
    let (summary, is_moment) = (narrator.summary.clone(), args.at.is_some());
    let player = Player::new(args, connection.namespace, narrator)?;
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
