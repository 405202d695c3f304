//! What asks a manager to shut down.

use futures::future::BoxFuture;
use futures::stream::{BoxStream, FuturesUnordered};
use futures::{StreamExt, stream};

use crate::error::{Error, ErrorKind};

/// The first of the program's own, or else each of the process's from this call on. It never ends.
pub(super) fn signals(own: Vec<BoxFuture<'static, ()>>) -> Result<BoxStream<'static, ()>, Error> {
    let signals = match own.is_empty() {
        true => of_the_process().map_err(|error| {
            Error::new(ErrorKind::Config, format!("cannot listen for signals: {error}")).with_source(error)
        })?,
        false => FuturesUnordered::from_iter(own).take(1).boxed(),
    };
    Ok(signals.chain(stream::pending()).boxed())
}

#[cfg(unix)]
fn of_the_process() -> std::io::Result<BoxStream<'static, ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let each = |kind: SignalKind| {
        signal(kind).map(|mut signal| stream::poll_fn(move |context| signal.poll_recv(context)))
    };
    Ok(stream::select(each(SignalKind::terminate())?, each(SignalKind::interrupt())?).boxed())
}

#[cfg(windows)]
fn of_the_process() -> std::io::Result<BoxStream<'static, ()>> {
    let mut signal = tokio::signal::windows::ctrl_c()?;
    Ok(stream::poll_fn(move |context| signal.poll_recv(context)).boxed())
}
